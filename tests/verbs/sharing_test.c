/* Programs that outnumber the CPUs. */
#include <sched.h>

#include "support/endpoint.h"

/* Without turns, each message costs a time slice of empty polls: tens of thousands. */
TEST_PAIR(poll__two_on_one_cpu_take_turns)
{
	enum {
		MESSAGES = 200
	};
	uint64_t ours = sched_getcpu(), theirs = exchange_number(peer, ours), empty_polls = 0;
	cpu_set_t one;
	struct ibv_wc wc;

	CPU_ZERO(&one);
	CPU_SET(is_first(peer) ? ours : theirs, &one);
	assert_ok(sched_setaffinity(0, sizeof(one), &one));
	struct endpoint *e = connect_to(peer);

	post_receive(e);
	barrier(peer);
	for (int i = 0; i < MESSAGES; i++) {
		if (is_first(peer))
			perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
		while (!ibv_poll_cq(e->recv_cq, 1, &wc))
			empty_polls++;
		post_receive(e);
		if (!is_first(peer))
			perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	}
	assert_in_range(empty_polls, 0, MESSAGES * 2000);
}
