/* What --check finds around the start and the end of objects, and in the device's tolerances. */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>

#include "device/late_side.h"
#include "device/timing.h"
#include "diag/explained.h"

static void replace_pages(void *start, size_t length)
{
	assert_ptr_equal(mmap(start, length, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 start);
}

MISTAKE(peer_reads_unmapped_memory, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .size = 2 * page_size());

	if (is_first(peer))
		replace_pages(e->buffer + page_size(), page_size());
	barrier(peer);
	if (!is_first(peer))
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ,
			.remote = e->remote.address + page_size() - (wrong ? 4 : 8));
	barrier(peer);
	if (!is_first(peer))
		return;
	if (!wrong)
		close_endpoint(e);
	expect_if_wrong("error[stale-region]", "An RDMA READ from QP 0x%06x", e->remote.qpn);
	expect_if_wrong("error[stale-region]", "replace_pages (");
}

TEST(peer_writes_discarded_memory__is_reported_by_deregistration)
{
	struct loop loop = open_loop();

	assert_ok(madvise(loop.b->buffer, page_size(), MADV_DONTNEED));
	perform(loop.a, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	close_endpoint(loop.b);
	assert_int_equal(count_messages("error[stale-region]"), 1);
}

TEST(shared_memory__loses_nothing_by_being_discarded)
{
	struct loop loop = open_loop();
	void *page =
		mmap(NULL, page_size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = register_memory(loop.b->pd, page, page_size(), FULL_ACCESS);

	assert_ok(madvise(page, page_size(), MADV_DONTNEED));
	perform(loop.a, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .remote = (uintptr_t)page,
		.rkey = mr->rkey);
	assert_ok(ibv_dereg_mr(mr));
	expect_silence();
}

static void expect_refusal(int result, const char *call, const char *kind)
{
	assert_int_equal(result, EINVAL);
	expect_message("error[destroyed-object]", "%s was given a destroyed %s", call, kind);
}

static void use_destroyed_objects(void)
{
	struct endpoint *e = open_loop(.with_srq = true, .send_ops = RC_SEND_OPS).a;
	struct ibv_qp_ex *builder = ibv_qp_to_qp_ex(e->qp);
	struct ibv_qp_init_attr init = {
		.send_cq = e->send_cq, .recv_cq = e->recv_cq, .qp_type = IBV_QPT_RC};
	struct ibv_wc wc;

	assert_ok(ibv_destroy_qp(e->qp));
	expect_refusal(try_post(e, IBV_WR_SEND), "ibv_post_send", "QP");
	expect_message("error[destroyed-object]", "It was destroyed in use_destroyed_objects (");
	ibv_wr_start(builder);
	ibv_wr_send(builder);
	expect_refusal(ibv_wr_complete(builder), "ibv_wr_complete", "QP");
	expect_refusal(ibv_destroy_qp(e->qp), "ibv_destroy_qp", "QP");
	assert_ok(ibv_destroy_srq(e->srq));
	expect_refusal(try_post_receive(e), "ibv_post_srq_recv", "SRQ");
	assert_ok(ibv_destroy_cq(e->send_cq));
	expect_refusal(-ibv_poll_cq(e->send_cq, 1, &wc), "ibv_poll_cq", "CQ");
	expect_refusal(ibv_create_qp(e->pd, &init) ? 0 : errno, "ibv_create_qp", "CQ");
	assert_ok(ibv_close_device(e->context));
	expect_refusal(ibv_dereg_mr(e->mr), "ibv_dereg_mr", "memory region");
	expect_refusal(ibv_req_notify_cq(e->recv_cq, 0), "ibv_req_notify_cq", "CQ");
}

TEST(destroyed_objects__are_refused)
{
	use_destroyed_objects();
}

TEST(destroyed_objects__are_refused_by_a_connectx, .env = "ANYVERBS_AS=mlx5")
{
	use_destroyed_objects();
}

TEST(destroyed_address_handle__is_refused)
{
	struct endpoint *e = open_loop(.type = IBV_QPT_UD).a;

	assert_ok(ibv_destroy_ah(e->ah));
	expect_refusal(try_post(e, IBV_WR_SEND), "ibv_post_send", "address handle");
}

TEST(destroyed_objects__are_freed_in_the_end)
{
	struct ibv_context *context = open_device();

	for (int i = 0; i < 10000; i++)
		assert_ok(ibv_dealloc_pd(ibv_alloc_pd(context)));
	expect_silence();
}

MISTAKE(undrained_qp)
{
	struct endpoint *e = connect_to(peer);

	post_receive(e, .length = 8, .local = e->buffer + 64);
	post_receive(e, .length = 8, .local = e->buffer + 128);
	barrier(peer);
	if (is_first(peer))
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	barrier(peer);
	if (is_first(peer))
		post(e, IBV_WR_RDMA_WRITE);
	if (!wrong)
		expect_completion(is_first(peer) ? e->send_cq : e->recv_cq, IBV_WC_SUCCESS);
	barrier(peer);
	force_state(e->qp, IBV_QPS_ERR);
	assert_ok(ibv_destroy_qp(e->qp));
	expect_if_wrong("warning[undrained-qp]", "%d of requests, and %d of messages",
			is_first(peer), !is_first(peer));
}

MISTAKE(one_poll_for_each_event)
{
	struct endpoint *e = connect_to(peer, .with_channel = true);

	if (!is_first(peer))
		return;
	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	post(e, IBV_WR_RDMA_WRITE);
	next_notification(e->channel);
	post(e, IBV_WR_RDMA_WRITE);
	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	for (int polls = wrong ? 1 : 2; polls--;)
		expect_completion(e->send_cq, IBV_WC_SUCCESS);
	next_notification(e->channel);
	expect_if_wrong("warning[connectx-wakeup]", "CQ %u held entries", e->send_cq->handle);
}

/* The device waits for as long as the late side is in one of its calls. */
static void receive_late(struct loop loop)
{
	AV_SLOW_CALL;

	post_receive(loop.b);
	perform(loop.a, IBV_WC_SUCCESS, IBV_WR_SEND);
	expect_completion(loop.b->recv_cq, IBV_WC_SUCCESS);
	expect_silence();
	post(loop.a, IBV_WR_SEND, .id = 3);
	sleep_ms(5);
	post_receive(loop.b);
	expect_completion(loop.a->send_cq, IBV_WC_SUCCESS);
}

TEST(late_receive__is_forgiven_with_a_warning)
{
	receive_late(open_loop(.rnr_retry = 0));
	expect_message("warning[late-receive]", "SEND (wr_id 3)");
}

TEST(late_receive__of_a_datagram_too)
{
	receive_late(open_loop(.type = IBV_QPT_UD));
	expect_message("warning[late-receive]", "SEND (wr_id 3)");
}

TEST(late_receive__is_fine_while_hardware_retries)
{
	receive_late(open_loop(.rnr_retry = 7));
	expect_silence();
}

TEST(late_rtr__is_forgiven_with_a_warning)
{
	struct loop loop = open_loop(SHORT_TIMEOUT);
	struct ibv_wc wc;
	AV_SLOW_CALL;

	force_state(loop.b->qp, IBV_QPS_RESET);
	advance_to(loop.b, IBV_QPS_INIT);
	post(loop.a, IBV_WR_RDMA_WRITE);
	wait_until(!ibv_poll_cq(loop.a->send_cq, 1, &wc) && av_tolerance_uses(AV_LATE_RTR));
	advance_to(loop.b, IBV_QPS_RTS);
	expect_completion(loop.a->send_cq, IBV_WC_SUCCESS);
	expect_message("warning[late-rtr]", "was not yet in RTR");
}

static struct rdma_cm_id *expect_cm_event(struct rdma_event_channel *channel,
					  enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	assert_ok(rdma_get_cm_event(channel, &event));
	assert_int_equal(event->event, type);
	struct rdma_cm_id *id = event->id;

	assert_ok(rdma_ack_cm_event(event));
	return id;
}

static void connect_to_listener(bool late)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct sockaddr_in address = {AF_INET, .sin_port = htons(7000 + late),
				      .sin_addr = {htonl(INADDR_LOOPBACK)}};
	struct rdma_conn_param terms = {.qp_num = 5};
	struct rdma_cm_id *server, *client;
	AV_SLOW_CALL;

	assert_ok(rdma_create_id(channel, &server, NULL, RDMA_PS_TCP));
	assert_ok(rdma_create_id(channel, &client, NULL, RDMA_PS_TCP));
	assert_ok(rdma_bind_addr(server, (struct sockaddr *)&address));
	assert_ok(rdma_resolve_addr(client, NULL, (struct sockaddr *)&address, 1000));
	expect_cm_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_ok(rdma_resolve_route(client, 1000));
	expect_cm_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	if (!late)
		assert_ok(rdma_listen(server, 1));
	assert_ok(rdma_connect(client, &terms));
	if (late) {
		wait_until(av_tolerance_uses(AV_LATE_LISTENER));
		assert_ok(rdma_listen(server, 1));
	}
	assert_ok(rdma_accept(expect_cm_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST), &terms));
	expect_cm_event(channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
}

TEST(late_listener__is_forgiven_with_a_warning)
{
	connect_to_listener(false);
	expect_silence();
	connect_to_listener(true);
	expect_message("warning[late-listener]", "127.0.0.1:7001");
}
