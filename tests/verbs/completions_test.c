/* Completion queues, channels and asynchronous events. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>

#include "verbs/common.h"

static void send_message(struct peer *peer, const struct endpoint *e, unsigned flags)
{
	if (!is_first(peer))
		post_receive(e);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND, .flags = IBV_SEND_SIGNALED | flags));
}

static void expect_notification(struct peer *peer, const struct endpoint *e, bool expected)
{
	if (is_first(peer))
		return;
	if (expected)
		assert_ptr_equal(next_notification(e->channel), e->recv_cq);
	assert_false(is_readable(e->channel->fd, QUIET_MS));
}

TEST_PAIR(notify__once_for_each_arming, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .with_channel = true);

	send_message(peer, e, 0);
	assert_ok(ibv_req_notify_cq(e->recv_cq, 0));
	if (!is_first(peer)) {
		/* Hardware may announce an entry that was waiting when the CQ was armed. */
		expect_completion(e->recv_cq, IBV_WC_SUCCESS);
		if (is_readable(e->channel->fd, QUIET_MS))
			next_notification(e->channel);
	}
	assert_ok(ibv_req_notify_cq(e->recv_cq, 0));
	assert_ok(ibv_req_notify_cq(e->recv_cq, 0));
	send_message(peer, e, 0);
	send_message(peer, e, 0);
	expect_notification(peer, e, true);
	send_message(peer, e, 0);
	expect_notification(peer, e, false);
}

TEST_PAIR(notify__solicited_only_ignores_the_rest)
{
	struct endpoint *e = connect_to(peer, .with_channel = true);

	assert_ok(ibv_req_notify_cq(e->recv_cq, 1));
	send_message(peer, e, 0);
	expect_notification(peer, e, false);
	send_message(peer, e, IBV_SEND_SOLICITED);
	expect_notification(peer, e, true);

	assert_ok(ibv_req_notify_cq(e->recv_cq, 1));
	post_receive(e);
	force_state(e->qp, IBV_QPS_ERR);
	expect_notification(peer, e, true);
}

TEST_PAIR(notify__any_overrides_solicited_in_either_order)
{
	struct endpoint *e = connect_to(peer, .with_channel = true);

	for (int first = 0; first < 2; first++) {
		assert_ok(ibv_req_notify_cq(e->recv_cq, first));
		assert_ok(ibv_req_notify_cq(e->recv_cq, !first));
		send_message(peer, e, 0);
		expect_notification(peer, e, true);
		if (!is_first(peer))
			expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	}
}

TEST_PAIR(channel__is_an_ordinary_descriptor, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .with_channel = true);
	struct epoll_event ready = {.events = EPOLLIN};
	int set = epoll_create1(0);
	struct ibv_cq *cq;
	void *context;

	assert_ok(fcntl(e->channel->fd, F_SETFL, O_NONBLOCK));
	assert_errno(ibv_get_cq_event(e->channel, &cq, &context) == -1, EAGAIN);
	assert_ok(epoll_ctl(set, EPOLL_CTL_ADD, dup(e->channel->fd), &ready));
	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	post(e, IBV_WR_RDMA_WRITE);
	assert_int_equal(epoll_wait(set, &ready, 1, TIMEOUT_MS), 1);
	assert_ptr_equal(next_notification(e->channel), e->send_cq);
	assert_int_equal(epoll_wait(set, &ready, 1, 0), 0);
	expect_completion(e->send_cq, IBV_WC_SUCCESS);
}

/* The usual loop: arm, poll once more, and only then sleep. */
static void sleep_for_message(const struct endpoint *e)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(e->recv_cq, 1, &wc) == 0) {
		assert_ok(ibv_req_notify_cq(e->recv_cq, 0));
		if (ibv_poll_cq(e->recv_cq, 1, &wc))
			break;
		assert_true(is_readable(e->channel->fd, TIMEOUT_MS));
		next_notification(e->channel);
	}
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
}

TEST_PAIR(notify__loses_no_wake_up_in_a_ping_pong, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .with_channel = true);

	post_receive(e, .local = e->buffer + 30000, .length = 30000);
	for (int round = 0; round < 2000; round++) {
		if (round || !is_first(peer))
			sleep_for_message(e);
		post_receive(e, .local = e->buffer + 30000, .length = 30000);
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = round % 8 ? 8 : 20000);
	}
}

TEST_PAIR(cq__overrun_raises_an_event_and_spares_other_cqs, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .cq_size = 4), *healthy = connect_to(peer);
	int count = e->send_cq->cqe + 2;

	for (int i = 0; i < count; i++)
		if (is_first(peer))
			post(e, IBV_WR_RDMA_WRITE);
	if (is_first(peer))
		assert_ptr_equal(expect_event(e->context, IBV_EVENT_CQ_ERR).element.cq, e->send_cq);
	expect_success(peer, healthy, REQUEST(healthy, IBV_WR_RDMA_WRITE));
}

TEST_PAIR(cq__overrun_by_messages_while_the_owner_sleeps)
{
	struct endpoint *e = connect_to(peer, .cq_size = is_first(peer) ? 64 : 4);

	for (int i = 0; i < 32; i++)
		post_receive(e);
	barrier(peer);
	for (int i = 0; i < 32 && is_first(peer); i++)
		post(e, IBV_WR_SEND);
	if (!is_first(peer))
		assert_ptr_equal(expect_event(e->context, IBV_EVENT_CQ_ERR).element.cq, e->recv_cq);
}

TEST_PAIR(cq__holds_as_many_messages_as_it_says_unpolled, .each = EACH_MEMORY)
{
	enum {
		MESSAGES = 5000
	};
	struct endpoint *e = connect_to(peer, .cq_size = MESSAGES, .depth = MESSAGES);

	for (unsigned i = 0; i < MESSAGES; i++)
		post_receive(e, .id = i);
	barrier(peer);
	for (unsigned i = 0; i < MESSAGES && is_first(peer); i++)
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = i % 300);
	barrier(peer);
	for (unsigned i = 0; i < MESSAGES && !is_first(peer); i++) {
		struct ibv_wc wc = expect_completion(e->recv_cq, IBV_WC_SUCCESS);

		assert_true(wc.wr_id == i && wc.byte_len == i % 300);
	}
}

TEST_PAIR(resize_cq__keeps_the_waiting_entries)
{
	struct endpoint *e = connect_to(peer, .cq_size = 8);

	for (unsigned i = 0; i < 40; i++) {
		post_receive(e, .id = i);
		expect_success(peer, e, REQUEST(e, IBV_WR_SEND));
		if (i == 5)
			assert_ok(ibv_resize_cq(e->recv_cq, 100));
	}
	if (is_first(peer))
		return;
	assert_true(e->recv_cq->cqe >= 100);
	assert_int_equal(ibv_resize_cq(e->recv_cq, 2), EINVAL);
	for (unsigned i = 0; i < 40; i++) {
		assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).wr_id, i);
		if (i == 36)
			assert_ok(ibv_resize_cq(e->recv_cq, 4));
	}
}

static uint64_t device_clock(struct ibv_context *context)
{
	struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};

	assert_ok(ibv_query_rt_values_ex(context, &values));
	return values.raw_clock.tv_sec * 1000000000ULL + values.raw_clock.tv_nsec;
}

TEST_PAIR(cq_ex__stamps_a_message_when_it_arrives)
{
	struct endpoint extended = *open_endpoint();
	struct ibv_cq_init_attr_ex wanted = {
		.cqe = 16, .wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(extended.context, &wanted);
	struct ibv_poll_cq_attr poll = {0};
	uint64_t times[3];

	assert_non_null(cq);
	extended.recv_cq = ibv_cq_ex_to_cq(cq);
	struct endpoint *e = connect_to(peer, .beside = &extended);

	assert_int_equal(ibv_start_poll(cq, &poll), ENOENT);
	times[0] = device_clock(e->context);
	for (unsigned i = 0; i < 2; i++) {
		post_receive(e, .id = i);
		expect_success(peer, e,
			       REQUEST(e, IBV_WR_SEND_WITH_IMM, .immediate = 9, .length = 30));
		times[i + 1] = device_clock(e->context);
	}
	if (is_first(peer))
		return;
	for (unsigned i = 0; i < 2; i++) {
		assert_ok(i ? ibv_next_poll(cq) : ibv_start_poll(cq, &poll));
		assert_true(cq->wr_id == i && cq->status == IBV_WC_SUCCESS);
		assert_int_equal(ibv_wc_read_opcode(cq), IBV_WC_RECV);
		assert_int_equal(ibv_wc_read_byte_len(cq), 30);
		assert_int_equal(ibv_wc_read_imm_data(cq), 9);
		assert_int_equal(ibv_wc_read_qp_num(cq), e->qp->qp_num);
		assert_in_range(ibv_wc_read_completion_ts(cq), times[i], times[i + 1]);
	}
	assert_int_equal(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
}

TEST_PAIR(destroy_qp__takes_its_completions_and_events_along)
{
	struct endpoint *kept = connect_to(peer), *e = connect_to(peer, .beside = kept);

	post_receive(e);
	post_receive(kept, .id = 1);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND));
	expect_success(peer, kept, REQUEST(e, IBV_WR_SEND));
	if (is_first(peer))
		post(e, IBV_WR_RDMA_WRITE, .rkey = BAD_KEY);
	else
		wait_until(is_readable(e->context->async_fd, 0));
	barrier(peer);
	close_endpoint(e);
	if (!is_first(peer))
		assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).wr_id, 1);
	expect_no_completion(e->send_cq);
	expect_no_completion(e->recv_cq);

	struct ibv_async_event event;
	assert_ok(fcntl(e->context->async_fd, F_SETFL, O_NONBLOCK));
	assert_errno(ibv_get_async_event(e->context, &event) == -1, EAGAIN);
}

static atomic_bool destroyed;

static void *destroy_endpoint(void *e)
{
	close_endpoint(e);
	destroyed = true;
	return NULL;
}

static pthread_t expect_blocked_destruction(struct endpoint *e)
{
	pthread_t thread;

	assert_ok(pthread_create(&thread, NULL, destroy_endpoint, e));
	sleep_ms(2 * QUIET_MS);
	assert_false(destroyed);
	return thread;
}

TEST_PAIR(destroy_cq__waits_for_events_to_be_acknowledged)
{
	struct endpoint *e = connect_to(peer, .with_channel = true);
	struct ibv_cq *cq;
	void *context;

	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	post(e, IBV_WR_RDMA_WRITE);
	assert_ok(ibv_get_cq_event(e->channel, &cq, &context));
	barrier(peer);
	pthread_t thread = expect_blocked_destruction(e);
	ibv_ack_cq_events(cq, 1);
	assert_ok(pthread_join(thread, NULL));
}

TEST(destroy_qp__waits_for_events_to_be_acknowledged)
{
	struct endpoint *e = open_endpoint(.with_srq = true);
	struct ibv_async_event event;

	connect_locally(e, e);
	force_state(e->qp, IBV_QPS_ERR);
	assert_ok(ibv_get_async_event(e->context, &event));
	pthread_t thread = expect_blocked_destruction(e);
	ibv_ack_async_event(&event);
	assert_ok(pthread_join(thread, NULL));
}

TEST(cq_ex__that_ignores_overruns_keeps_the_newest_entries)
{
	struct endpoint base = *open_endpoint();
	struct ibv_cq_ex *cq = ibv_create_cq_ex(
		base.context,
		&(struct ibv_cq_init_attr_ex){.cqe = 3,
					      .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
					      .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN});

	assert_non_null(cq);
	base.send_cq = ibv_cq_ex_to_cq(cq);
	struct endpoint *e = open_endpoint(.beside = &base);
	const uint64_t kept = base.send_cq->cqe + 1;

	connect_locally(e, e);
	for (uint64_t id = 0; id < 3 * kept; id++)
		post(e, IBV_WR_RDMA_WRITE, .id = id, .length = 0);
	expect_no_event(e->context);
	for (uint64_t id = 2 * kept; id < 3 * kept; id++)
		assert_int_equal(expect_completion(e->send_cq, IBV_WC_SUCCESS).wr_id, id);
}

TEST(destroy_cq__takes_its_unread_event_out_of_the_channel)
{
	struct endpoint *e = open_endpoint(.with_channel = true);

	connect_locally(e, e);
	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = 0);
	wait_until(is_readable(e->channel->fd, 0));
	assert_ok(ibv_destroy_qp(e->qp));
	assert_ok(ibv_destroy_cq(e->send_cq));
	assert_false(is_readable(e->channel->fd, 0));
}
