/* Kernel-style verbs in the first process, against ordinary libibverbs in the second. */
#include <mlx4ib.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "support/endpoint.h"

#define SIZE 4096
#define ALL_ACCESS                                                                \
	(IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_WRITE | \
	 IB_ACCESS_REMOTE_ATOMIC)
#define assert_error_pointer(pointer, error) assert_int_equal(PTR_ERR_OR_ZERO(pointer), -(error))

static struct ib_device *device;
static int removals;
static _Atomic int completions, events[IB_EVENT_GID_CHANGE + 1];

static void add(struct ib_device *added)
{
	device = added;
}

static void remove_device(struct ib_device *removed)
{
	assert_ptr_equal(removed, device);
	removals++;
}

static struct ib_client client = {.name = "test", .add = add, .remove = remove_device};

struct side {
	struct ib_pd *pd;
	struct ib_cq *cq;
	struct ib_mr *mr;
	struct ib_qp *qp;
	uint8_t *buffer;
	u64 dma;
	struct card remote;
};

static void on_completion(struct ib_cq *cq, void *context)
{
	assert_ptr_equal(cq, ((struct side *)context)->cq);
	completions++;
}

static void on_event(struct ib_event *event, void *context)
{
	struct side *side = context;

	assert_ptr_equal(event->device, device);
	assert_ptr_equal(event->element.qp,
			 event->event == IB_EVENT_CQ_ERR ? (void *)side->cq : side->qp);
	events[event->event]++;
}

static struct ib_qp_init_attr init_attr(struct side *side, enum ib_qp_type type)
{
	return (struct ib_qp_init_attr){.event_handler = on_event,
					.qp_context = side,
					.send_cq = side->cq,
					.recv_cq = side->cq,
					.cap = {8, 8, 2, 2, 0},
					.qp_type = type};
}

static struct side *open_side(enum ib_qp_type type, int entries)
{
	static struct side side;

	assert_ok(ib_register_client(&client));
	side.pd = ib_alloc_pd(device);
	side.cq = ib_create_cq(device, on_completion, on_event, &side, entries, 0);
	side.mr = ib_get_dma_mr(side.pd, ALL_ACCESS);
	side.buffer = ib_dma_alloc_coherent(device, SIZE, &side.dma, GFP_KERNEL);

	struct ib_qp_init_attr init = init_attr(&side, type);

	side.qp = ib_create_qp(side.pd, &init);
	assert_false(IS_ERR(side.mr) || IS_ERR(side.qp) || !side.buffer);
	return &side;
}

static struct ib_qp_attr attributes_for(const struct card *remote)
{
	return (struct ib_qp_attr){.port_num = 2,
				   .qp_access_flags = ALL_ACCESS,
				   .qkey = DEFAULT_QKEY,
				   .path_mtu = IB_MTU_1024,
				   .dest_qp_num = remote->qpn,
				   .rq_psn = remote->psn,
				   .max_dest_rd_atomic = 1,
				   .max_rd_atomic = 1,
				   .min_rnr_timer = 1,
				   .timeout = 20,
				   .retry_cnt = 7,
				   .rnr_retry = 7,
				   .ah_attr = {.dlid = remote->lid, .port_num = 2}};
}

/* On port 2, by LID. The peer calls connect_to. */
static struct side *connect_side(struct peer *peer, enum ib_qp_type type, int entries)
{
	static const int masks[2][3] = {
		{IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS,
		 IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN |
			 IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER,
		 IB_QP_SQ_PSN | IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY |
			 IB_QP_MAX_QP_RD_ATOMIC},
		{IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_QKEY, 0, IB_QP_SQ_PSN},
	};
	struct side *side = open_side(type, entries);
	struct ib_port_attr port;

	assert_ok(ib_query_port(device, 2, &port));
	exchange(peer,
		 &(struct card){.address = side->dma,
				.rkey = side->mr->rkey,
				.qpn = side->qp->qp_num,
				.lid = port.lid},
		 &side->remote, sizeof(side->remote));

	struct ib_qp_attr attr = attributes_for(&side->remote);

	for (attr.qp_state = IB_QPS_INIT; attr.qp_state <= IB_QPS_RTS; attr.qp_state++)
		assert_ok(ib_modify_qp(
			side->qp, &attr,
			IB_QP_STATE | masks[type == IB_QPT_UD][attr.qp_state - IB_QPS_INIT]));
	barrier(peer);
	return side;
}

static struct ib_wc next_wc(struct side *side, enum ib_wc_status status)
{
	struct ib_wc wc;

	wait_until(ib_poll_cq(side->cq, 1, &wc) == 1);
	assert_int_equal(wc.status, status);
	assert_ptr_equal(wc.qp, side->qp);
	return wc;
}

static void start(struct side *side, struct ib_send_wr wr, struct ib_sge sge)
{
	struct ib_send_wr *bad;

	wr.sg_list = &sge;
	wr.num_sge = 1;
	assert_ok(ib_post_send(side->qp, &wr, &bad));
}

static struct ib_wc rdma(struct side *side, enum ib_wr_opcode opcode, struct ib_sge sge,
			 enum ib_wc_status status)
{
	start(side,
	      (struct ib_send_wr){.opcode = opcode,
				  .wr.rdma = {side->remote.address, side->remote.rkey}},
	      sge);
	return next_wc(side, status);
}

static void receive(struct side *side)
{
	struct ib_sge sge = {side->dma, SIZE, device->local_dma_lkey};
	struct ib_recv_wr *bad;

	assert_ok(ib_post_recv(side->qp, &(struct ib_recv_wr){NULL, 9, &sge, 1}, &bad));
}

TEST(clients__and_queries)
{
	struct ib_client other = {.name = "other"};
	struct ib_device_attr attr;
	struct ib_port_attr port;
	union ib_gid gid;
	u16 pkey;

	assert_ok(ib_register_client(&client));
	assert_ok(ib_register_client(&other));
	assert_int_equal(ib_register_client(&client), -EEXIST);
	assert_string_equal(device->name, "anyverbs0");
	assert_int_equal(device->phys_port_cnt, 2);
	ib_set_client_data(device, &client, &attr);
	assert_ptr_equal(ib_get_client_data(device, &client), &attr);
	assert_null(ib_get_client_data(device, &other));

	assert_ok(ib_query_device(device, &attr));
	assert_int_equal(attr.fw_ver, UINT64_C(1) << 32);
	assert_true(attr.max_qp > 0 && attr.max_qp_rd_atom > 0);
	assert_ok(ib_query_port(device, 2, &port));
	assert_int_equal(port.state, IB_PORT_ACTIVE);
	assert_int_equal(port.link_layer, IB_LINK_LAYER_INFINIBAND);
	assert_int_equal(ib_query_port(device, 0, &port), -EINVAL);
	assert_ok(ib_query_gid(device, 1, 0, &gid));
	assert_int_equal(gid.raw[0], 0xfe);
	assert_int_equal(ib_query_gid(device, 3, 0, &gid), -EINVAL);
	assert_ok(ib_query_pkey(device, 1, 0, &pkey));
	assert_int_equal(pkey, 0xffff);

	ib_unregister_client(&client);
	ib_unregister_client(&other);
	assert_int_equal(removals, 1);
	assert_null(ib_get_client_data(device, &client));
	expect_stderr(NULL, "[client-twice]");
	ib_unregister_client(&client);
	expect_stderr(NULL, "[client-unknown]");
}

TEST(objects__fail_with_error_pointers_and_negative_numbers)
{
	struct side *side = open_side(IB_QPT_RC, 5);
	struct ib_qp_init_attr init = init_attr(side, IB_QPT_GSI);
	struct ib_qp_attr attr = {.qp_state = IB_QPS_RTS};

	assert_int_equal(side->cq->cqe, 7);
	assert_error_pointer(ib_create_cq(device, NULL, NULL, NULL, 0, 0), EINVAL);
	assert_error_pointer(ib_create_cq(device, NULL, NULL, NULL, INT32_MAX, 0), EINVAL);
	assert_error_pointer(ib_get_dma_mr(side->pd, IB_ACCESS_REMOTE_WRITE), EINVAL);
	assert_error_pointer(ib_create_qp(side->pd, &init), EINVAL);
	init = init_attr(side, IB_QPT_RC);
	init.recv_cq = ERR_PTR(-ENOMEM);
	assert_error_pointer(ib_create_qp(side->pd, &init), EINVAL);
	expect_stderr(NULL, "init_attr->recv_cq is not an object but ERR_PTR(-ENOMEM)");
	assert_int_equal(ib_modify_qp(side->qp, &attr, IB_QP_STATE), -EINVAL);
	assert_true(ib_dma_mapping_error(device, ib_dma_map_single(device, &attr, 8, DMA_NONE)));
	assert_null(dma_alloc(0, &side->dma));

	assert_int_equal(ib_destroy_cq(side->cq), -EBUSY);
	assert_ok(ib_destroy_qp(side->qp));
	assert_int_equal(ib_dealloc_pd(side->pd), -EBUSY);
	assert_ok(ib_dereg_mr(side->mr));
	assert_ok(ib_destroy_cq(side->cq));
	assert_ok(ib_dealloc_pd(side->pd));
	expect_stderr(NULL, "[error-pointer]");
	expect_stderr(NULL, "[kernel-unsupported]");
}

TEST_PAIR(rdma__both_ways_with_a_libibverbs_peer, .each = EACH_MEMORY)
{
	if (!is_first(peer)) {
		struct endpoint *e = connect_to(peer, .port = 2);

		fill_pattern(e->buffer, SIZE, 1);
		barrier(peer);
		barrier(peer);
		expect_filled(e->buffer, 100, 7);
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .length = SIZE);
		expect_pattern(e->buffer, SIZE, 1);
		return;
	}

	struct side *side = connect_side(peer, IB_QPT_RC, 16);
	struct ib_qp_init_attr init;
	struct ib_qp_attr attr;
	char stack[100];

	barrier(peer);
	assert_int_equal(rdma(side, IB_WR_RDMA_READ,
			      (struct ib_sge){side->dma, SIZE, side->mr->lkey}, IB_WC_SUCCESS)
				 .opcode,
			 IB_WC_RDMA_READ);
	expect_pattern(side->buffer, SIZE, 1);
	memset(stack, 7, sizeof(stack));

	u64 dma = ib_dma_map_single(device, stack, sizeof(stack), DMA_TO_DEVICE);

	assert_false(ib_dma_mapping_error(device, dma));
	rdma(side, IB_WR_RDMA_WRITE, (struct ib_sge){dma, sizeof(stack), device->local_dma_lkey},
	     IB_WC_SUCCESS);
	ib_dma_unmap_single(device, dma, sizeof(stack), DMA_TO_DEVICE);
	assert_ok(ib_query_qp(side->qp, &attr, ~0, &init));
	assert_int_equal(attr.qp_state, IB_QPS_RTS);
	assert_int_equal(attr.ah_attr.dlid, side->remote.lid);
	assert_int_equal(init.sq_sig_type, IB_SIGNAL_ALL_WR);
	barrier(peer);
}

TEST_PAIR(atomics__plain_and_masked)
{
	if (!is_first(peer)) {
		struct endpoint *e = connect_to(peer, .port = 2);

		barrier(peer);
		assert_int_equal(*(uint64_t *)e->buffer, 0xab0100);
		return;
	}

	struct side *side = connect_side(peer, IB_QPT_RC, 16);
	const struct {
		enum ib_wr_opcode opcode;
		u64 compare_add, compare_add_mask, swap, swap_mask, old;
		enum ib_wc_opcode completed;
	} steps[] = {
		{IB_WR_ATOMIC_FETCH_AND_ADD, 0xff, 0, 0, 0, 0, IB_WC_FETCH_ADD},
		{IB_WR_MASKED_ATOMIC_FETCH_AND_ADD, 0x101, 0x80, 0, 0, 0xff,
		 IB_WC_MASKED_FETCH_ADD},
		{IB_WR_MASKED_ATOMIC_CMP_AND_SWP, 0x1ee, 0xff00, 0xabffff, 0xff0000, 0x100,
		 IB_WC_MASKED_COMP_SWAP},
	};

	for (size_t i = 0; i < 3; i++) {
		start(side,
		      (struct ib_send_wr){.opcode = steps[i].opcode,
					  .wr.atomic = {side->remote.address, steps[i].compare_add,
							steps[i].swap, steps[i].compare_add_mask,
							steps[i].swap_mask, side->remote.rkey}},
		      (struct ib_sge){side->dma, 8, side->mr->lkey});
		assert_int_equal(next_wc(side, IB_WC_SUCCESS).opcode, steps[i].completed);
		assert_int_equal(*(u64 *)side->buffer, steps[i].old);
	}
	barrier(peer);
}

static void read_into(struct peer *peer, u64 (*address)(struct side *side))
{
	if (!is_first(peer)) {
		connect_to(peer, .port = 2);
		return;
	}

	struct side *side = connect_side(peer, IB_QPT_RC, 16);

	rdma(side, IB_WR_RDMA_READ, (struct ib_sge){address(side), 8, side->mr->lkey},
	     IB_WC_LOC_PROT_ERR);
	expect_stderr(NULL, "[lkey-dma]");
}

static u64 a_pointer(struct side *side)
{
	return (uintptr_t)side->buffer;
}

static u64 past_the_end(struct side *side)
{
	return ib_dma_map_single(device, side->buffer, 100, DMA_FROM_DEVICE) + 93;
}

static u64 mapped_for_reading(struct side *side)
{
	return ib_dma_map_single(device, side->buffer, 100, DMA_TO_DEVICE);
}

TEST_PAIR(dma__a_pointer_is_no_address)
{
	read_into(peer, a_pointer);
}

TEST_PAIR(dma__fails_alike_on_a_connectx, .env = "ANYVERBS_AS=mlx5")
{
	read_into(peer, a_pointer);
}

TEST_PAIR(dma__a_mapping_ends)
{
	read_into(peer, past_the_end);
}

TEST_PAIR(dma__a_mapping_has_a_direction)
{
	read_into(peer, mapped_for_reading);
}

TEST_PAIR(dma__unmapping_shuts_the_peer_out, .each = EACH_MEMORY)
{
	if (!is_first(peer)) {
		struct endpoint *e = connect_to(peer, .port = 2);

		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
		barrier(peer);
		barrier(peer);
		perform(e, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE);
		expect_stderr(NULL, "[rkey-dma]");
		return;
	}

	struct side *side = connect_side(peer, IB_QPT_RC, 16);

	barrier(peer);
	ib_dma_free_coherent(device, SIZE, side->buffer, side->dma);
	barrier(peer);
	wait_until(events[IB_EVENT_QP_ACCESS_ERR] == 1);
}

TEST_PAIR(notification__is_one_shot_and_reports_missed_entries)
{
	if (!is_first(peer)) {
		struct endpoint *e = connect_to(peer, .port = 2);

		for (int i = 0; i < 3; i++) {
			barrier(peer);
			perform(e, IBV_WC_SUCCESS, IBV_WR_SEND_WITH_IMM, .immediate = 5);
			barrier(peer);
		}
		return;
	}

	struct side *side = connect_side(peer, IB_QPT_RC, 16);
	struct ib_wc wc[40];

	for (int i = 0; i < 3; i++) {
		receive(side);
		if (i != 1)
			assert_int_equal(
				ib_req_notify_cq(side->cq,
						 IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS),
				i > 0);
		barrier(peer);
		barrier(peer);
		wait_until(completions == 1 + i / 2);
		sleep_ms(QUIET_MS);
		assert_int_equal(completions, 1 + i / 2);
	}
	assert_ok(ib_req_notify_cq(side->cq, IB_CQ_SOLICITED));
	assert_int_equal(ib_poll_cq(side->cq, 40, wc), 3);
	assert_int_equal(wc[2].wr_id, 9);
	assert_int_equal(wc[2].opcode, IB_WC_RECV);
	assert_int_equal(wc[2].wc_flags, IB_WC_WITH_IMM);
	assert_int_equal(wc[2].ex.imm_data, 5);
	assert_int_equal(wc[2].byte_len, 8);
}

TEST_PAIR(post__stops_at_the_first_bad_request)
{
	if (!is_first(peer)) {
		connect_to(peer, .port = 2);
		return;
	}

	struct side *side = connect_side(peer, IB_QPT_RC, 1);
	struct ib_send_wr second = {.opcode = IB_WR_LSO}, *bad = NULL;
	struct ib_send_wr first = {.next = &second, .opcode = IB_WR_RDMA_WRITE};
	int error;

	assert_int_equal(ib_post_send(side->qp, &first, &bad), -EINVAL);
	assert_ptr_equal(bad, &second);
	next_wc(side, IB_WC_SUCCESS);
	second = (struct ib_send_wr){.num_sge = 33};
	assert_int_equal(ib_post_send(side->qp, &second, &bad), -EINVAL);
	first.next = NULL;
	wait_until((error = ib_post_send(side->qp, &first, &bad)));
	assert_true(error == -ENOMEM);
	wait_until(events[IB_EVENT_CQ_ERR] == 1);
}

TEST_PAIR(datagrams__are_answered_through_their_completion)
{
	if (!is_first(peer)) {
		struct endpoint *e = connect_to(peer, .port = 2, .type = IBV_QPT_UD);

		post_receive(e);
		barrier(peer);
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
		assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).byte_len,
				 GRH_BYTES + 3);
		return;
	}

	struct side *side = connect_side(peer, IB_QPT_UD, 16);

	receive(side);
	barrier(peer);

	struct ib_wc wc = next_wc(side, IB_WC_SUCCESS);
	struct ib_ah *ah =
		ib_create_ah_from_wc(side->pd, &wc, (struct ib_grh *)side->buffer, wc.port_num);

	start(side,
	      (struct ib_send_wr){.opcode = IB_WR_SEND,
				  .wr.ud = {ah, wc.src_qp, DEFAULT_QKEY, 0, 0}},
	      (struct ib_sge){side->dma, 3, side->mr->lkey});
	next_wc(side, IB_WC_SUCCESS);
	assert_ok(ib_destroy_ah(ah));
}

static void on_srq_event(struct ib_event *event, void *context)
{
	assert_ptr_equal(event->element.srq, *(struct ib_srq **)context);
	events[event->event]++;
}

TEST(srq__receives_and_reports_its_limit)
{
	struct side *side = open_side(IB_QPT_UD, 16);
	struct ib_srq *srq;
	struct ib_srq_init_attr srq_attr = {on_srq_event, &srq, {4, 1, 0}};
	struct ib_qp_init_attr init = init_attr(side, IB_QPT_UD);
	struct ib_sge sge = {side->dma, SIZE, side->mr->lkey};
	struct ib_qp_attr attr = attributes_for(&(struct card){0});
	struct ib_port_attr port;

	init.srq = srq = ib_create_srq(side->pd, &srq_attr);
	init.sq_sig_type = IB_SIGNAL_REQ_WR;
	assert_ok(ib_destroy_qp(side->qp));
	side->qp = ib_create_qp(side->pd, &init);
	assert_ok(ib_query_port(device, 2, &port));
	attr.ah_attr.dlid = port.lid;
	attr.qp_state = IB_QPS_INIT;
	assert_ok(ib_modify_qp(side->qp, &attr,
			       IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_QKEY));
	attr.qp_state = IB_QPS_RTR;
	assert_ok(ib_modify_qp(side->qp, &attr, IB_QP_STATE));
	attr.qp_state = IB_QPS_RTS;
	assert_ok(ib_modify_qp(side->qp, &attr, IB_QP_STATE | IB_QP_SQ_PSN));
	assert_ok(ib_post_srq_recv(srq, &(struct ib_recv_wr){NULL, 3, &sge, 1}, NULL));
	assert_ok(ib_modify_srq(srq, &(struct ib_srq_attr){.srq_limit = 1}, IB_SRQ_LIMIT));

	struct ib_ah *ah = ib_create_ah(side->pd, &attr.ah_attr);

	start(side,
	      (struct ib_send_wr){.opcode = IB_WR_SEND,
				  .wr.ud = {ah, side->qp->qp_num, DEFAULT_QKEY, 0, 0}},
	      (struct ib_sge){side->dma, 3, side->mr->lkey});
	assert_int_equal(next_wc(side, IB_WC_SUCCESS).wr_id, 3);
	wait_until(events[IB_EVENT_SRQ_LIMIT_REACHED] == 1);
	assert_int_equal(ib_destroy_srq(srq), -EBUSY);
	assert_ok(ib_destroy_ah(ah));
	assert_ok(ib_destroy_qp(side->qp));
	assert_ok(ib_destroy_srq(srq));
}

static void on_port_event(struct ib_event_handler *handler, struct ib_event *event)
{
	assert_ptr_equal(handler->device, event->device);
	events[event->event]++;
}

TEST(event_handler__hears_of_a_port_going_down, .env = "ANYVERBS_FAULT=port-down:after=50ms")
{
	struct ib_event_handler handler;

	open_side(IB_QPT_RC, 1);
	INIT_IB_EVENT_HANDLER(&handler, device, on_port_event);
	assert_ok(ib_register_event_handler(&handler));
	wait_until(events[IB_EVENT_PORT_ERR]);
	assert_ok(ib_unregister_event_handler(&handler));
}

TEST(barrelfish__ticks_measure_time)
{
	cycles_t began = rdtsc(), per_ms;
	int uninitialized_var(zero);

	assert_int_equal(sys_debug_get_tsc_per_ms(&per_ms), SYS_ERR_OK);
	sleep_ms(5);
	assert_in_range((rdtsc() - began) / per_ms, 5, TIMEOUT_MS);
	assert_int_equal(zero + dest_lid, 0);
}
