/* An adapter serves a process that is stopped, as in a debugger, and does not wait for one that
 * sleeps. */
#include "verbs/common.h"

TEST_PAIR(target__stopped_right_after_connecting_is_served, .env = "ANYVERBS_MEMORY=mapped")
{
	struct endpoint *e = connect_to(peer, .state = IBV_QPS_INIT, SHORT_TIMEOUT);

	post_receive(e, .local = e->buffer + 64, .length = 8);
	barrier(peer);
	advance_to(e, IBV_QPS_RTS);
	barrier(peer);
	if (is_first(peer)) {
		stop_peer(peer);
		each_one_sided(opcode)
			perform(e, IBV_WC_SUCCESS, opcode);
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
		continue_peer(peer);
	} else {
		expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	}
}

/* It is stopped before we first contact it, and for many times the QP's timeout. */
TEST_PAIR(target__stopped_fails_no_request_and_holds_up_no_call, .each = EACH_MEMORY)
{
	enum {
		MESSAGES = 300, /* more than a completion ring holds */
		LARGE = 20000
	};
	struct endpoint *e = connect_to(peer, .depth = 512, .cq_size = 512, SHORT_TIMEOUT,
					.state = is_first(peer) ? IBV_QPS_INIT : IBV_QPS_RTS);
	int posted = MESSAGES;

	for (int i = 0; i < MESSAGES && !is_first(peer); i++)
		post_receive(e, .local = e->buffer + LARGE, .length = LARGE);
	barrier(peer);
	if (!is_first(peer)) {
		for (int i = 0; i < MESSAGES; i++)
			expect_completion(e->recv_cq, IBV_WC_SUCCESS);
		return;
	}
	stop_peer(peer);
	advance_to(e, IBV_QPS_RTS);
	for (int i = 0; i < MESSAGES; i++)
		post(e, i % 3 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE_WITH_IMM,
		     .length = i % 7 ? 8 : LARGE);
	each_one_sided(opcode) {
		post(e, opcode);
		posted++;
	}
	struct endpoint *loop = open_endpoint();

	connect_locally(loop, loop);
	perform(loop, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	assert_ok(ibv_dereg_mr(register_memory(e->pd, e->buffer, e->setup.size, FULL_ACCESS)));
	close_endpoint(loop);
	sleep_ms(250);
	continue_peer(peer);
	while (posted--)
		expect_completion(e->send_cq, IBV_WC_SUCCESS);
}

/* There are more than a completion ring holds. The second round is no first contact. */
TEST_PAIR(target__stopped_gets_its_datagrams_later_and_delays_no_other)
{
	enum {
		BURST = 600,
		LENGTH = 500,
		STRIDE = GRH_BYTES + LENGTH
	};
	struct endpoint *e = connect_to(peer, .type = IBV_QPT_UD, .depth = BURST, .cq_size = BURST,
					.size = BURST * STRIDE);

	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < BURST && !is_first(peer); i++)
			post_receive(e, .local = e->buffer + i * STRIDE, .length = STRIDE);
		barrier(peer);
		if (is_first(peer)) {
			stop_peer(peer);
			for (size_t i = 0; i < BURST; i++) {
				fill_pattern(e->buffer, LENGTH, i);
				perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = LENGTH);
			}
			post_receive(e, .local = e->buffer + STRIDE, .length = STRIDE);
			perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .qpn = e->local.qpn);
			expect_completion(e->recv_cq, IBV_WC_SUCCESS);
			continue_peer(peer);
		}
		for (size_t i = 0; i < BURST && !is_first(peer); i++) {
			expect_completion(e->recv_cq, IBV_WC_SUCCESS);
			expect_pattern(e->buffer + i * STRIDE + GRH_BYTES, LENGTH, i);
		}
	}
}

static enum ibv_wc_status send_and_oversleep(const struct endpoint *e)
{
	post(e, IBV_WR_SEND);
	sleep_ms(50);
	post_receive(e);
	return next_completion(e->send_cq).status;
}

TEST(receive__after_a_sleep_is_too_late)
{
	struct endpoint *e = open_endpoint(.rnr_retry = 0);

	e->remote = e->local;
	advance_to(e, IBV_QPS_RTS);
	/* A round in which our engine has no CPU for the whole sleep is rightly forgiven. */
	wait_until(send_and_oversleep(e) == IBV_WC_RNR_RETRY_EXC_ERR ||
		   (expect_completion(e->recv_cq, IBV_WC_SUCCESS), false));
}
