/*
 * The engine: our one background thread. It sleeps until a descriptor or a timer needs it, blocks
 * all signals, and starts on first use. Callbacks run on it one at a time, with no lock held.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "os/thread.h"

/* Zero it, then set fd and ready. */
struct av_watcher {
	int fd;
	void (*ready)(struct av_watcher *watcher, uint32_t epoll_events);
};

/* Zero it, then set expired. */
struct av_timer {
	void (*expired)(struct av_timer *timer);
	_Atomic uint64_t deadline;                 /* 0 while not armed */
	struct av_timer *child, *sibling, *before; /* its place in the heap */
};

/* Returns 0 or an errno. */
int av_engine_start(void);
/* Waits until the thread sleeps, and leaves it no more work. */
void av_engine_retire(void);
/*
 * Waits until the thread sleeps, and keeps it so. Make no other call of this file until the thaw.
 */
bool av_engine_freeze(uint64_t deadline);
void av_engine_thaw(void);
bool av_on_engine_thread(void);
/* From a callback that expects another soon: the thread polls until then. */
void av_engine_stay_awake(uint64_t until);

/*
 * Level-triggered. Unwatch before closing. A second call changes the events. Returns 0 or an errno.
 */
int av_engine_watch(struct av_watcher *watcher, uint32_t epoll_events);
/*
 * Until the next av_engine_watch, the kernel tells the engine nothing, which spares whoever makes
 * the descriptor ready some work. It does not wait: a callback that is due may still run.
 */
void av_engine_pause(struct av_watcher *watcher);
/*
 * On return the callback is not running on another thread, and never will. Hold none of its locks.
 */
void av_engine_unwatch(struct av_watcher *watcher);

/*
 * Makes the timer expire at the deadline (av_now's clock) or earlier: a timer that is already armed
 * for an earlier time stays as it is, at the cost of one load. Any lock may be held. Hand work
 * to the callback under a lock that it takes, or put a full fence before this call.
 */
void av_timer_arm(struct av_timer *timer, uint64_t deadline);
/* As av_engine_unwatch. */
void av_timer_cancel(struct av_timer *timer);
/* The same without the wait, so it may be called under a lock that the callback takes. */
void av_timer_withdraw(struct av_timer *timer);
