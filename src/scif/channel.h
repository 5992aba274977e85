/*
 * All that the two ends of a connection share: one sparse file, mapped by both. Neither end trusts
 * a number that it reads here to be in range.
 */
#pragma once

#include "memory/region/range.h"

#define RING_BYTES 4096U
#define RING_CAPACITY (RING_BYTES - 1)
#define MAX_WINDOWS 65536U

#define WINDOW_OPEN (1U << 31)

struct window {
	/*
	 * WINDOW_OPEN, above a count of holds. While it is not 0 the other members do not change.
	 */
	_Atomic uint32_t state;
	_Atomic av_range_id range_id;
	_Atomic uint32_t protection;
	_Atomic uint64_t offset, length, address;
};

struct side {
	/* A futex, rung whenever something changes that this side may be waiting for. */
	AV_OWN_LINE _Atomic uint32_t bell;
	_Atomic uint32_t sleepers;
	_Atomic uint32_t queued; /* bytes in the ring, which this side reads */

	AV_OWN_LINE _Atomic bool closed;
	/* Counts of this side's late transfers and signals. All up to `finished` are complete. */
	_Atomic uint32_t started, finished;

	AV_OWN_LINE char ring[RING_BYTES];

	AV_OWN_LINE _Atomic uint32_t version; /* a sequence lock over the next two */
	_Atomic uint32_t window_count;
	_Atomic uint16_t by_offset[MAX_WINDOWS]; /* indices of windows, lingering ones included */
	struct window windows[MAX_WINDOWS];
};

/* Leaves PENDING once, by compare-and-swap. */
enum verdict {
	PENDING,
	ACCEPTED,
	NOT_LISTENING,
	BACKLOG_FULL,
	TIMED_OUT,
	WITHDRAWN,
};

struct channel {
	_Atomic uint32_t verdict;
	struct side caller, callee;
};
