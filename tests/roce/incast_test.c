/* Many QPs at once, on a network that loses only what overflows a socket. */
#include "roce/hosts.h"
#include "roce/incast.h"

#define LINUX_RMEM_MAX 212992
#define DEAD_QPS 200

TEST(incast__16_senders_with_256_qps_lose_none)
{
	run_incast((struct incast){16, 256, IBV_WR_RDMA_WRITE, .milliseconds = 1000});
}

TEST(incast__at_the_default_rmem_max)
{
	run_incast((struct incast){16, 256, IBV_WR_RDMA_WRITE, .milliseconds = 1000,
				   .rmem_max = LINUX_RMEM_MAX});
}

TEST(incast__of_read_responses)
{
	run_incast((struct incast){8, 256, IBV_WR_RDMA_READ, .milliseconds = 500,
				   .rmem_max = LINUX_RMEM_MAX});
}

/* Posts a WRITE on each of many QPs whose peers do not exist. They complete on the first's CQ. */
static struct endpoint *write_to_nobody(const struct endpoint *live, uint8_t timeout)
{
	struct endpoint *first = NULL;

	for (unsigned i = 0; i < DEAD_QPS; i++) {
		struct endpoint *e = open_on_wire(.beside = first, .timeout = timeout);

		first = first ? first : e;
		e->remote = live->remote;
		e->remote.qpn ^= 0x400000;
		advance_to(e, IBV_QPS_RTS);
		post(e, IBV_WR_RDMA_WRITE, .length = 1 << 16);
	}
	return first;
}

TEST_PAIR(host_window__is_not_held_by_qps_that_get_no_answer)
{
	become_host(peer);
	struct endpoint *live = connect_on_wire(peer, .timeout = 16);

	if (!is_first(peer))
		return;
	write_to_nobody(live, 0);
	for (unsigned i = 0; i < 200; i++)
		expect_working(live, 1 << 16);
}

TEST_PAIR(host_window__lets_waiting_qps_time_out)
{
	become_host(peer);
	struct endpoint *live = connect_on_wire(peer, .timeout = 16);

	if (!is_first(peer))
		return;
	struct endpoint *dead = write_to_nobody(live, 12);

	/* Half of them fail while the host answers another QP, and the rest while it is silent. */
	for (unsigned failed = 0; failed < DEAD_QPS; failed++) {
		struct ibv_wc wc;

		wait_until((failed < DEAD_QPS / 2 ? expect_working(live, 8) : (void)0,
			    ibv_poll_cq(dead->send_cq, 1, &wc)));
		assert_int_equal(wc.status, IBV_WC_RETRY_EXC_ERR);
	}
}
