/*
 * The first half of the proof that pages may move: no other thread of the process runs, or is
 * inside a system call. All under the registry's lock.
 *
 * A held thread may own any lock. So code that runs meanwhile calls nothing of libc but syscall(),
 * and is built without the sanitizers (see CMakeLists.txt).
 */
#pragma once

#include "memory/kernel.h"
#include "memory/region/reason.h"

struct av_hold {
	bool by_tracer;      /* else the program has one thread, and the engine is frozen */
	unsigned safe_calls; /* enum av_call */
	uint64_t signals, began;
};

enum av_hold_purpose {
	AV_HOLD_TO_MOVE,
	AV_HOLD_TO_FORK /* the engine's lock may be ours, and the hold may end early */
};

/* On success signals are blocked too. */
enum av_reason av_hold_threads(struct av_hold *hold, enum av_hold_purpose purpose);
void av_release_threads(const struct av_hold *hold);

/* Runs work in a process that shares our memory, while the calling thread is held as well. */
enum av_reason av_run_aside(const struct av_hold *hold, int (*work)(void *argument),
			    void *argument);

/*
 * Without the lock: the program has started a process that shares its memory, and cannot be held.
 */
void av_note_sharer(void);
/* In a forked child. */
void av_hold_forget(void);
