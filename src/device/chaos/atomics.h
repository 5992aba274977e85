/*
 * An adapter's atomic reads the word, and writes it a little later. Only other atomics are kept
 * from coming in between. We stretch that gap, without a lock that a stopped process could keep.
 *
 * Every atomic through an adapter raises its `begun` before it acts and `ended` afterwards. A split
 * one notes both, equal, and then samples the word. It writes with a compare-and-swap against a
 * value that it saw *before* it found `begun` unchanged. So whatever it overwrites was stored by a
 * CPU or a WRITE. In any doubt it starts over as a true atomic. A process without --chaos counts
 * nothing, so while the fabric has one, no atomic is split.
 */
#pragma once

#include "memory/access/copy.h"
#include "topology/ports.h"

struct av_split_atomic {
	struct av_atomic whole;
	struct av_atomic next; /* the true atomic to apply now */
	uint64_t sampled, result;
	uint32_t begun;
	av_port_id port;
	uint8_t tries;
	bool counted, gave_up;
};

void av_atomics_start(void);
/* Around an atomic that is not split. port is the target's, or 0 if it could be any. */
void av_atomic_begins(av_port_id port);
void av_atomic_ends(av_port_id port);

/* False if it cannot be split now. Otherwise apply `next`, pause, and go on below. */
bool av_split_begin(struct av_split_atomic *split, av_port_id port, const struct av_atomic *whole);
/* Takes what `next` returned. True once `result` is known; otherwise apply the new `next`. */
bool av_split_continue(struct av_split_atomic *split, uint64_t returned);
/* Always follows a begin that succeeded; it may be repeated. */
void av_split_end(struct av_split_atomic *split);
