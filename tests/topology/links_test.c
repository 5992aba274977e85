/* `anyverbs link` on one host, with traffic in flight. */
#include <unistd.h>

#include "cm/common.h"
#include "topology/outages.h"

#define TWO_DEVICES .env = "ANYVERBS_DEVICES=2 ANYVERBS_AS=mlx5"
#define SECOND "/sys/class/infiniband/mlx5_1"
/* Eight tries of 17 ms. */
#define BRIEF_TIMEOUT .timeout = 12

static int count_devices(void)
{
	int count;

	ibv_free_device_list(ibv_get_device_list(&count));
	return count;
}

TEST_PAIR(down__times_out_the_requests_to_it, TWO_DEVICES, .each = EACH_MEMORY | EACH_LINK)
{
	struct endpoint *e = connect_to(peer, .device = !is_first(peer), BRIEF_TIMEOUT);
	struct endpoint *other = connect_to(peer);

	if (!is_first(peer)) {
		assert_int_equal(expect_event(e->context, IBV_EVENT_PORT_ERR).element.port_num, 1);
		assert_int_equal(port_state(e), IBV_PORT_DOWN);
		assert_int_equal(state_of(e->qp), IBV_QPS_RTS);
		expect_file(SECOND "/ports/1/state", "1: DOWN\n");
		expect_file(SECOND "/ports/1/counters/link_downed", "1\n");
		return;
	}

	struct stream *stream = start_stream(e);

	expect_file(SECOND "/ports/1/state", "4: ACTIVE\n");
	anyverbs("link down mlx5_1");
	assert_int_equal(await_failure(stream), IBV_WC_RETRY_EXC_ERR);
	expect_stderr(NULL, "note[link-down]");
	expect_file(SECOND "/ports/1/state", "1: DOWN\n");
	expect_no_event(e->context);
	perform(other, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
}

TEST_PAIR(down__for_less_than_the_timeout_loses_nothing, TWO_DEVICES, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .device = is_first(peer));

	if (!is_first(peer))
		return;

	struct stream *stream = start_stream(e);

	anyverbs("link down mlx5_1");
	anyverbs("link down mlx5_1");
	anyverbs("link up mlx5_1");
	expect_progress(stream, 100);
	stop_stream(stream);
	expect_event(e->context, IBV_EVENT_PORT_ERR);
	expect_event(e->context, IBV_EVENT_PORT_ACTIVE);
	expect_no_event(e->context);
	expect_file(SECOND "/ports/1/state", "4: ACTIVE\n");
}

TEST_PAIR(down__reaches_a_stopped_target_which_hears_of_it_later, TWO_DEVICES)
{
	struct endpoint *e = connect_to(peer, .device = !is_first(peer), BRIEF_TIMEOUT);

	if (!is_first(peer)) {
		expect_event(e->context, IBV_EVENT_PORT_ERR);
		expect_event(e->context, IBV_EVENT_PORT_ACTIVE);
		return;
	}

	struct stream *stream = start_stream(e);

	stop_peer(peer);
	anyverbs("link down mlx5_1");
	assert_int_equal(await_failure(stream), IBV_WC_RETRY_EXC_ERR);
	anyverbs("link up mlx5_1");
	continue_peer(peer);
}

TEST(down__holds_for_later_programs_and_for_one_port)
{
	anyverbs("link down anyverbs0:2");

	struct endpoint *first = open_endpoint(), *second = open_endpoint(.port = 2);

	assert_int_equal(port_state(first), IBV_PORT_ACTIVE);
	assert_int_equal(port_state(second), IBV_PORT_DOWN);
	expect_no_event(second->context);
	anyverbs("link up anyverbs0");
	assert_int_equal(expect_event(second->context, IBV_EVENT_PORT_ACTIVE).element.port_num, 2);
}

TEST_PAIR(down__drops_datagrams, TWO_DEVICES)
{
	struct endpoint *e = connect_to(peer, .type = IBV_QPT_UD, .device = is_first(peer));

	post_receive(e);
	barrier(peer);
	if (is_first(peer)) {
		anyverbs("link down mlx5_0");
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = 1);
		anyverbs("link up mlx5_0");
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = 2);
	} else {
		assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).byte_len,
				 GRH_BYTES + 2);
	}
}

TEST_PAIR(down__holds_back_rdma_cm_until_it_is_up, TWO_DEVICES, .each = EACH_LINK)
{
	struct rdma_cm_id *id = connect_pair(peer);

	barrier(peer);
	if (!is_first(peer)) {
		barrier(peer);
		expect_quiet(id->channel);
		barrier(peer);
		await_event(id->channel, RDMA_CM_EVENT_DISCONNECTED);
		return;
	}

	struct rdma_cm_id *late = new_id(NULL, RDMA_PS_TCP);

	anyverbs("link down mlx5_0");
	assert_ok(rdma_resolve_addr(late, NULL, address("127.0.0.1", PORT), 1000));
	assert_int_equal(await_event(late->channel, RDMA_CM_EVENT_ADDR_ERROR).cm.status,
			 -ENETUNREACH);
	assert_ok(rdma_disconnect(id));
	barrier(peer);
	barrier(peer);
	anyverbs("link up mlx5_0");
}

TEST_PAIR(remove__is_fatal_to_its_contexts_for_good, TWO_DEVICES, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .device = is_first(peer), BRIEF_TIMEOUT);
	struct stream *stream = start_stream(e);

	post_receive(e);
	barrier(peer);
	if (!is_first(peer)) {
		assert_int_equal(await_failure(stream), IBV_WC_RETRY_EXC_ERR);
		expect_stderr(NULL, "note[link-removed]");
		barrier(peer);
		stop_stream(start_stream(connect_to(peer)));
		return;
	}
	anyverbs("link remove mlx5_1");
	assert_int_equal(await_failure(stream), IBV_WC_WR_FLUSH_ERR);
	expect_completion(e->recv_cq, IBV_WC_WR_FLUSH_ERR);
	expect_event(e->context, IBV_EVENT_DEVICE_FATAL);
	assert_int_equal(count_devices(), 1);
	assert_errno(!ibv_open_device(e->context->device), ENODEV);
	assert_errno(access(SECOND, F_OK), ENOENT);
	assert_errno(access("/dev/infiniband/uverbs1", F_OK), ENOENT);
	barrier(peer);

	anyverbs("link restore mlx5_1");
	assert_errno(!ibv_alloc_pd(e->context), EIO);
	expect_stderr(NULL, "note[device-removed]");
	expect_no_event(e->context);
	close_endpoint(e);
	expect_file(SECOND "/ports/1/state", "4: ACTIVE\n");
	stop_stream(start_stream(connect_to(peer, .device = 1)));
}

TEST(remove__tells_the_ids_on_it_and_rdma_cm_finds_it_again, TWO_DEVICES, .each = EACH_LINK)
{
	struct rdma_cm_id *bound = listen_on("127.0.0.2", RDMA_PS_TCP, 1);
	struct rdma_cm_id *other = listen_on("127.0.0.1", RDMA_PS_TCP, 1);
	struct rdma_cm_id *early = new_id(NULL, RDMA_PS_TCP);

	anyverbs("link remove mlx5_1");
	await_event(bound->channel, RDMA_CM_EVENT_DEVICE_REMOVAL);
	expect_quiet(other->channel);
	assert_errno(rdma_bind_addr(early, address("127.0.0.2", PORT)), EADDRNOTAVAIL);
	anyverbs("link restore mlx5_1");
	assert_ok(rdma_bind_addr(early, address("127.0.0.2", PORT)));
	assert_ptr_not_equal(early->verbs, bound->verbs);
	add_qp(early);
	destroy_id(bound);
}
