/*
 * What becomes of registered memory in a new process: the child gets a copy of the adopted pages.
 */
#pragma once

#include <sys/types.h>

#include "memory/kernel.h"

/* Installs the fork handlers. Idempotent. */
void av_memory_watch_forks(void);

/*
 * For the calls that run no fork handlers, and share no memory. The parent calls begin and end
 * around the call; the child calls only av_enter_child, before it touches any memory but its stack.
 * stack is the part of another stack that the child starts on, or empty. parent_waits is for
 * CLONE_VFORK.
 */
struct av_raw_fork {
	bool locked;
	uint64_t signals;
};

/* False, with errno, if the child could not have its copy. Call end in any case. It keeps errno. */
bool av_begin_raw_fork(struct av_raw_fork *fork, struct av_range stack, bool parent_waits);
void av_end_raw_fork(const struct av_raw_fork *fork, bool has_child);
void av_enter_child(const struct av_raw_fork *fork);
