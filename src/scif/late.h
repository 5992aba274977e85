/* Work that completes after its call: transfers under --fault delay or --chaos, and the signals
 * behind them.
 */
#pragma once

#include "scif/copy.h"

/* Counts of a side's late work wrap at this mask, which leaves a mark one bit to name the side. */
#define COUNT_MASK ((1U << 30) - 1)

static inline bool has_finished(const struct side *side, uint32_t count)
{
	return ((side->finished - count) & COUNT_MASK) <= COUNT_MASK / 2;
}

static inline bool has_late_work(const struct side *side)
{
	return side->started != side->finished;
}

struct signal {
	struct side *after; /* the side whose work so far must complete first */
	struct transfer stores[2];
	uint64_t values[2];
};

/* Returns as copy_part does. */
int store_signal(struct link *link, struct signal *signal);

/* On success these take over the holds. A transfer goes in two parts, with a gap between them. */
bool transfer_late(struct link *link, const struct transfer *transfer, uint64_t delay,
		   uint64_t gap);
bool signal_late(struct link *link, const struct signal *signal);

/* Completes our own late work at once, and gives the peer's a moment. */
void complete_late_work(struct link *link);
/* In a forked child. */
void forget_late_work(void);
