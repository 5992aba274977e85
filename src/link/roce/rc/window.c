/* Additive increase and multiplicative decrease, with RFC 6298's estimate of the round trip. */
#include "link/roce/rc/window.h"

#include "os/clock.h"

/* With these, a path that loses one packet in 1,000 keeps about 100 in flight. */
#define GROWTH_PER_ROUND_TRIP 4
#define TENTHS_KEPT 7

/* Beyond this size it grows only while packets are not just waiting in a queue. */
#define AMPLE_WINDOW 256
#define HARMLESS_WAIT (50 * AV_MICROSECOND)

#define LEAST_TIMEOUT (500 * AV_MICROSECOND)
#define FIRST_TIMEOUT (10 * AV_MILLISECOND)
#define MOST_TIMEOUT AV_SECOND
#define MOST_DOUBLINGS 11

void av_window_init(struct av_window *window, uint32_t limit)
{
	limit = AV_MAX(AV_MIN(limit, AV_MAX_WINDOW), AV_FIRST_WINDOW);
	*window = (struct av_window){.size = AV_FIRST_WINDOW,
				     .least = AV_MIN_WINDOW,
				     .limit = limit,
				     .threshold = limit,
				     .growth = GROWTH_PER_ROUND_TRIP};
}

void av_window_acknowledged(struct av_window *window, uint32_t packets)
{
	if (window->size >= AMPLE_WINDOW &&
	    window->round_trip > 2 * window->shortest_trip + HARMLESS_WAIT)
		return;
	if (window->size < window->threshold) {
		window->size = AV_MIN(window->size + packets, window->threshold);
		return;
	}
	window->credit += packets * window->growth;
	packets = window->credit / window->size;
	window->credit %= window->size;
	window->size = AV_MIN(window->size + packets, window->limit);
}

void av_window_shrink(struct av_window *window)
{
	window->size = AV_MAX(window->size * TENTHS_KEPT / 10, window->least);
	window->threshold = window->size;
	window->credit = 0;
}

void av_window_restart(struct av_window *window)
{
	window->threshold = AV_MAX(window->threshold, window->size);
	window->size = AV_MIN_WINDOW;
}

void av_window_measured(struct av_window *window, uint64_t round_trip)
{
	uint64_t error =
		AV_MAX(round_trip, window->round_trip) - AV_MIN(round_trip, window->round_trip);

	if (!window->round_trip || round_trip < window->shortest_trip)
		window->shortest_trip = round_trip;
	if (!window->round_trip) {
		window->round_trip = round_trip + 1;
		window->deviation = round_trip / 2;
		return;
	}
	window->deviation = (3 * window->deviation + error) / 4;
	window->round_trip = (7 * window->round_trip + round_trip) / 8 + 1;
}

uint64_t av_window_timeout(const struct av_window *window, unsigned waits)
{
	uint64_t timeout = FIRST_TIMEOUT;

	if (window->round_trip)
		timeout = AV_MAX(2 * window->round_trip + 4 * window->deviation, LEAST_TIMEOUT);
	return AV_MIN(timeout << AV_MIN(waits, MOST_DOUBLINGS), MOST_TIMEOUT);
}
