/*
 * A private copy of an eventfd, ours or a peer's, that is signalled on the data path. Each costs
 * the program a descriptor, so there is a budget, and whoever gets none needs a slower way.
 */
#pragma once

#include "os/util.h"

/* All zero while it is closed. */
struct av_wakeup {
	_Atomic int fd;
	_Atomic uint64_t trusted_until;
};

/* Before our first thread starts: enlarges the descriptor table, which later takes milliseconds. */
void av_wakeup_prepare(void);
/* Whether the budget has room for another. */
bool av_wakeup_affordable(void);
/* Copies a descriptor that is marked AV_FD_EVENTS, if the budget allows. One caller at a time. */
void av_wakeup_open(struct av_wakeup *wakeup, int fd);
void av_wakeup_close(struct av_wakeup *wakeup);

static inline bool av_wakeup_is_open(const struct av_wakeup *wakeup)
{
	return av_acquire(&wakeup->fd);
}

/* Adds to the eventfd. False if it is not open, or the program has closed it. Keeps errno. */
bool av_wakeup_signal(struct av_wakeup *wakeup, uint64_t count);
