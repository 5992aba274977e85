/* The one test that has to sit out SCIF's ten seconds. */
#include "common.h"

TEST_PAIR(connect__is_refused_when_nobody_accepts_for_ten_seconds)
{
	if (is_first(peer)) {
		scif_epd_t listener = listen_on(2000, 4);

		barrier(peer);
		barrier(peer);
		wait_until(!events_of(listener));
		return;
	}
	barrier(peer);

	uint64_t began = now_ms();
	scif_epd_t polled = begin_connecting(2000);

	assert_explained(connect_to(open_endpoint(), 2000), ECONNREFUSED, "scif-not-accepted");
	assert_true(now_ms() - began >= 9999);
	assert_true(await_events(polled, POLLOUT) & POLLOUT);
	assert_fails(connect_to(polled, 2000), ECONNREFUSED);
	barrier(peer);
}
