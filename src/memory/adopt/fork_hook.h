/*
 * A hook inside glibc's fork, around the system call. Fork handlers run too early and too late:
 * malloc's locks are taken after them, and the child touches its heap before them.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

typedef pid_t av_fork_function(void);

/* Not under the registry's lock, since it may allocate. */
void av_fork_hook_prepare(void);

/* The rest runs under that lock. */

bool av_fork_hook_works(void);
/* Sends the next call of _Fork to hook, which is given the real one. */
bool av_fork_hook_set(pid_t (*hook)(av_fork_function *real_fork));
/* For a fork that never got that far. */
void av_fork_hook_clear(void);
