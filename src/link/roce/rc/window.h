/*
 * How many packets may be in flight, and how long an answer should take. Hardware counts on a
 * lossless network; we must share socket buffers and ordinary switches, and so behave like TCP.
 */
#pragma once

#include "os/util.h"

#define AV_MIN_WINDOW 4
#define AV_FIRST_WINDOW 32
#define AV_MAX_WINDOW 1024

struct av_window {
	uint32_t size, least, limit;
	uint32_t threshold; /* it doubles in each round trip up to here, and then grows slowly */
	uint32_t growth;    /* in each round trip, beyond the threshold */
	uint32_t credit;
	uint64_t shortest_trip;
	uint64_t round_trip, deviation; /* smoothed; 0 until measured */
};

void av_window_init(struct av_window *window, uint32_t limit);
void av_window_acknowledged(struct av_window *window, uint32_t packets);
/* After a loss or a congestion notice. */
void av_window_shrink(struct av_window *window);
/* After a silence or a pause: start from the smallest size, and grow back quickly. */
void av_window_restart(struct av_window *window);

void av_window_measured(struct av_window *window, uint64_t round_trip);
/* How long to wait for an answer before suspecting a loss, after so many waits in vain. */
uint64_t av_window_timeout(const struct av_window *window, unsigned waits);
