/* --fault: what is struck, and how the device behaves afterwards. */
#include <string.h>

#include "diag/explained.h"

#define FAULT(spec) .env = "ANYVERBS_FAULT=" spec

TEST_PAIR(fail__the_nth_write_and_both_qps, FAULT("fail=REM_ACCESS_ERR:op=write:nth=2"))
{
	struct endpoint *e = connect_to(peer);

	if (!is_first(peer)) {
		expect_event(e->context, IBV_EVENT_QP_ACCESS_ERR);
		assert_int_equal(state_of(e->qp), IBV_QPS_ERR);
		expect_filled(e->buffer, 8, 0);
		return;
	}
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ);
	memset(e->buffer, 1, 8);
	perform(e, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .flags = 0);
	perform(e, IBV_WC_WR_FLUSH_ERR, IBV_WR_RDMA_READ);
	expect_message("note[injected-status]", "asked for IBV_WC_REM_ACCESS_ERR");
}

TEST(fail__by_size_and_qp, FAULT("fail:qp=2:min=100"))
{
	struct loop loop = open_loop();

	perform(loop.a, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = 100);
	perform(loop.b, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = 99);
	perform(loop.b, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE, .length = 100);
}

TEST(fail__a_receive, FAULT("fail=LOC_LEN_ERR:op=recv:nth=2"))
{
	struct loop loop = open_loop();

	for (int i = 0; i < 3; i++)
		post_receive(loop.b);
	post(loop.a, IBV_WR_SEND);
	post(loop.a, IBV_WR_SEND);
	expect_completion(loop.b->recv_cq, IBV_WC_SUCCESS);
	expect_completion(loop.b->recv_cq, IBV_WC_LOC_LEN_ERR);
	expect_completion(loop.b->recv_cq, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(state_of(loop.b->qp), IBV_QPS_ERR);
}

TEST(errno__fails_the_call_and_no_other,
     FAULT("errno=EPERM:call=ibv_reg_mr:nth=3,errno:call=ibv_post_*:times=2"))
{
	struct loop loop = open_loop();

	assert_errno(!ibv_reg_mr(loop.a->pd, loop.a->buffer, 8, 0), EPERM);
	expect_message("note[injected-errno]", "ibv_reg_mr failed with EPERM");
	register_memory(loop.a->pd, loop.a->buffer, 8, 0);
	assert_int_equal(try_post_receive(loop.b), ENOMEM);
	assert_int_equal(try_post(loop.a, IBV_WR_SEND), ENOMEM);
	post_receive(loop.b);
	perform(loop.a, IBV_WC_SUCCESS, IBV_WR_SEND);
}

/* Which of 64 sends are dropped, as bits. */
static void tell_drops(struct peer *parent)
{
	struct loop loop = open_loop(.type = IBV_QPT_UC);
	uint64_t dropped = 0;

	for (size_t i = 0; i < 64; i++) {
		loop.a->buffer[0] = 1;
		perform(loop.a, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = 1,
			.remote = loop.a->remote.address + i);
		dropped |= (uint64_t)!loop.b->buffer[i] << i;
	}
	tell_number(parent, dropped);
}

TEST(share__follows_the_seed)
{
	uint64_t first =
		hear_number(spawn_with(tell_drops, "ANYVERBS_FAULT=fail:share=50%,seed=7"));

	assert_in_range(__builtin_popcountll(first), 16, 48);
	assert_int_equal(
		hear_number(spawn_with(tell_drops, "ANYVERBS_FAULT=fail:share=50%,seed=7")), first);
	assert_int_not_equal(
		hear_number(spawn_with(tell_drops, "ANYVERBS_FAULT=fail:share=50%,seed=8")), first);
	assert_int_equal(
		hear_number(spawn_with(tell_drops, "ANYVERBS_FAULT=fail:every=4:from=5:times=2")),
		0x880);
	assert_int_equal(hear_number(spawn_with(tell_drops, "ANYVERBS_FAULT=fail:program=other")),
			 0);
	assert_int_equal(hear_number(spawn_with(
				 tell_drops,
				 "ANYVERBS_FAULT=fail:rank=1:nth=1,fail:rank=0:nth=2 PMI_RANK=1")),
			 1);
}

TEST(delay__keeps_the_order_and_needs_no_polling, FAULT("delay=1ms-30ms"))
{
	struct loop loop = open_loop(.with_channel = true);

	for (uint64_t i = 0; i < 20; i++)
		post_receive(loop.b, .id = i);
	assert_ok(ibv_req_notify_cq(loop.b->recv_cq, 0));
	for (uint32_t i = 0; i < 20; i++)
		post(loop.a, IBV_WR_SEND, .length = i);
	next_notification(loop.b->channel);
	for (uint32_t i = 0; i < 20; i++)
		assert_int_equal(expect_completion(loop.b->recv_cq, IBV_WC_SUCCESS).byte_len, i);
}

TEST(late__delivers_first_and_wakes_a_sleeper, FAULT("late=200ms:op=write"))
{
	struct loop loop = open_loop(.with_channel = true);
	uint64_t start = now_ms();
	struct ibv_wc wc;

	loop.a->buffer[0] = 9;
	assert_ok(ibv_req_notify_cq(loop.a->send_cq, 0));
	post(loop.a, IBV_WR_RDMA_WRITE);
	assert_int_equal(loop.b->buffer[0], 9);
	next_notification(loop.a->channel);
	assert_int_equal(ibv_poll_cq(loop.a->send_cq, 1, &wc), 1);
	assert_true(now_ms() - start >= 199);
}

TEST(late__holds_the_events_of_later_entries_too, FAULT("late=100ms:nth=1"))
{
	struct endpoint *e = open_loop(.with_channel = true).a;
	struct ibv_wc wc[2];

	post(e, IBV_WR_RDMA_WRITE, .id = 1);
	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	post(e, IBV_WR_RDMA_WRITE, .id = 2);
	next_notification(e->channel);
	assert_int_equal(ibv_poll_cq(e->send_cq, 2, wc), 2);
	assert_int_equal(wc[0].wr_id, 1);
}

TEST(late__raises_no_event_that_was_not_asked_for, FAULT("late=1ms"))
{
	struct loop loop = open_loop(.with_channel = true);

	post_receive(loop.b);
	assert_ok(ibv_req_notify_cq(loop.b->recv_cq, 1));
	perform(loop.a, IBV_WC_SUCCESS, IBV_WR_SEND);
	expect_completion(loop.b->recv_cq, IBV_WC_SUCCESS);
	assert_false(is_readable(loop.b->channel->fd, QUIET_MS));
}

TEST(break__at_a_request, FAULT("break:nth=2"))
{
	struct loop loop = open_loop(SHORT_TIMEOUT);

	post_receive(loop.a);
	perform(loop.a, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	perform(loop.a, IBV_WC_WR_FLUSH_ERR, IBV_WR_RDMA_WRITE);
	expect_completion(loop.a->recv_cq, IBV_WC_WR_FLUSH_ERR);
	expect_event(loop.a->context, IBV_EVENT_QP_FATAL);
	expect_message("note[injected-break]", "IBV_EVENT_QP_FATAL");
	perform(loop.b, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE);
}

TEST(break__an_idle_connection, FAULT("break:after=500ms:qp=2"))
{
	struct loop loop = open_loop();

	assert_ptr_equal(expect_event(loop.b->context, IBV_EVENT_QP_FATAL).element.qp, loop.b->qp);
	assert_int_equal(state_of(loop.b->qp), IBV_QPS_ERR);
	assert_int_equal(state_of(loop.a->qp), IBV_QPS_RTS);
}

static enum ibv_port_state port_state(const struct endpoint *e)
{
	struct ibv_port_attr port;

	assert_ok(ibv_query_port(e->context, 1, &port));
	return port.state;
}

TEST(port_down__for_good, FAULT("port-down=1"))
{
	struct loop loop = open_loop(SHORT_TIMEOUT);

	perform(loop.a, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE);
	assert_int_equal(expect_event(loop.a->context, IBV_EVENT_PORT_ERR).element.port_num, 1);
	assert_int_equal(port_state(loop.a), IBV_PORT_DOWN);
	expect_message("note[port-down]", "port 1 is down");
}

TEST(port_down__briefly_is_survived, FAULT("port-down=1:for=50ms"))
{
	struct loop loop = open_loop();

	perform(loop.a, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	expect_event(loop.a->context, IBV_EVENT_PORT_ERR);
	expect_event(loop.a->context, IBV_EVENT_PORT_ACTIVE);
	assert_int_equal(port_state(loop.a), IBV_PORT_ACTIVE);
}

TEST(fatal__flushes_and_refuses_but_lets_go, FAULT("fatal:op=write"))
{
	struct loop loop = open_loop();

	post_receive(loop.b);
	perform(loop.a, IBV_WC_WR_FLUSH_ERR, IBV_WR_RDMA_WRITE);
	expect_event(loop.b->context, IBV_EVENT_DEVICE_FATAL);
	expect_completion(loop.b->recv_cq, IBV_WC_WR_FLUSH_ERR);
	assert_errno(!ibv_alloc_pd(loop.a->context), EIO);
	expect_message("note[device-fatal]", "ibv_alloc_pd failed with EIO");
	close_endpoint(loop.a);
	close_endpoint(loop.b);
}
