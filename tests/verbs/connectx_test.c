/* What Linux and libmlx5 check and give, beyond the rules of the transport. */
#include <linux/capability.h>
#include <sys/syscall.h>

#include "verbs/common.h"

#define open_looped(...) looped(open_endpoint(__VA_ARGS__))

static struct endpoint *looped(struct endpoint *e)
{
	connect_locally(e, e);
	return e;
}

TEST(inline__does_not_go_with_a_read_or_an_atomic)
{
	for (enum ibv_wr_opcode opcode = IBV_WR_RDMA_READ; opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD;
	     opcode++) {
		struct endpoint *e = open_looped();

		perform(e, IBV_WC_SUCCESS, opcode);
		assert_int_equal(try_post(e, opcode, .length = 4096, .flags = IBV_SEND_INLINE),
				 ENOMEM);
		perform(e, IBV_WC_LOC_QP_OP_ERR, opcode, .flags = IBV_SEND_INLINE);
	}
	expect_stderr(NULL, "inline-fetch");
}

TEST_PAIR(inline__reaches_the_most_of_a_connectx)
{
	struct endpoint *e = connect_to(peer, .inline_size = 828);
	uint8_t bytes[828];

	fill_pattern(bytes, sizeof(bytes), 1);
	post_receive(e);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .local = bytes, .length = sizeof(bytes),
		.flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED);
	expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	expect_pattern(e->buffer, sizeof(bytes), 1);
}

TEST(max_send_sge__of_0_takes_a_buffer_only_from_a_builder)
{
	struct endpoint *e = open_looped(.sges = 0, .send_ops = RC_SEND_OPS);
	struct ibv_qp_ex *builder = ibv_qp_to_qp_ex(e->qp);

	assert_int_equal(e->cap.max_send_sge, 0);
	assert_int_equal(e->cap.max_recv_sge, 1);
	ibv_wr_start(builder);
	builder->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(builder, e->mr->rkey, e->local.address);
	ibv_wr_set_sge(builder, e->mr->lkey, e->local.address + 8, 8);
	assert_ok(ibv_wr_complete(builder));
	expect_completion(e->send_cq, IBV_WC_SUCCESS);
	assert_int_equal(try_post(e, IBV_WR_RDMA_WRITE), ENOMEM);
}

TEST(max_recv_sge__is_at_most_the_next_power_of_two)
{
	struct endpoint *e = open_looped(.sges = 2);
	struct ibv_recv_wr *bad, wr = {.sg_list = (struct ibv_sge[3]){{0}}, .num_sge = 3};

	assert_int_equal(ibv_post_recv(e->qp, &wr, &bad), EINVAL);
}

TEST(post_send__checks_opcode_and_num_sge_of_any_request)
{
	struct endpoint *e = open_looped();
	struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_LOCAL_INV, .num_sge = 100};

	assert_int_equal(ibv_post_send(e->qp, &wr, &bad), ENOMEM);
	for (unsigned opcode = 16; opcode < 40; opcode++)
		assert_int_equal(try_post(e, opcode), EINVAL);
}

TEST(reg_mr__needs_the_iova_at_the_offset_of_the_address)
{
	struct endpoint *e = open_endpoint();

	assert_errno(!ibv_reg_mr_iova(e->pd, e->buffer + 64, 100, 0x100000, FULL_ACCESS), EINVAL);
	expect_stderr(NULL, "iova-offset");
	assert_non_null(ibv_reg_mr_iova(e->pd, e->buffer + 64, 100, 0x100040, FULL_ACCESS));
}

TEST(reg_mr__for_windows_needs_writable_pages, .each = EACH_MEMORY)
{
	struct endpoint *e = open_endpoint();
	void *page = map_pages(page_size());

	assert_ok(mprotect(page, page_size(), PROT_READ));
	assert_errno(!ibv_reg_mr(e->pd, page, 8, IBV_ACCESS_MW_BIND), EFAULT);
	assert_non_null(ibv_reg_mr(e->pd, page, 8, IBV_ACCESS_REMOTE_READ));
	assert_errno(!ibv_reg_mr(e->pd, page, 8, 1 << 8 /* FLUSH_GLOBAL */), EOPNOTSUPP);
}

TEST(rereg_mr__refuses_a_null_region_and_a_null_address)
{
	struct endpoint *e = open_endpoint();

	assert_int_equal(ibv_rereg_mr(ibv_alloc_null_mr(e->pd), IBV_REREG_MR_CHANGE_ACCESS, NULL,
				      NULL, 0, 0),
			 IBV_REREG_MR_ERR_INPUT);
	assert_int_equal(ibv_rereg_mr(e->mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, NULL, 8, 0),
			 IBV_REREG_MR_ERR_INPUT);
}

TEST(modify_qp__checks_the_rate_and_the_alternate_path, .each = EACH_LINK)
{
	struct endpoint *e = open_endpoint();
	struct ibv_qp_attr attr;

	e->remote = e->local;
	advance_to(e, IBV_QPS_INIT);
	int mask = transition_to(e, IBV_QPS_RTR, &attr);

	assert_int_equal(ibv_modify_qp(e->qp, &attr, mask | 1 << 28), EOPNOTSUPP);
	attr.ah_attr.static_rate = 1;
	assert_int_equal(ibv_modify_qp(e->qp, &attr, mask), EINVAL);
	attr.ah_attr.static_rate = 100;
	assert_int_equal(ibv_modify_qp(e->qp, &attr, mask), EINVAL);
	attr.ah_attr.static_rate = IBV_RATE_100_GBPS;
	mask |= IBV_QP_ALT_PATH;
	assert_int_equal(ibv_modify_qp(e->qp, &attr, mask), EINVAL);
	attr.alt_port_num = 1;
	assert_int_equal(ibv_modify_qp(e->qp, &attr, mask), EINVAL);
	attr.alt_ah_attr = attr.ah_attr;
	assert_int_equal(ibv_modify_qp(e->qp, &attr, mask), e->local.lid ? 0 : EINVAL);
}

TEST(modify_qp__checks_the_current_state)
{
	struct endpoint *e = open_looped();

	for (enum ibv_qp_state state = IBV_QPS_RESET; state <= IBV_QPS_ERR; state++)
		assert_int_equal(ibv_modify_qp(e->qp,
					       &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS,
								     .cur_qp_state = state},
					       IBV_QP_STATE | IBV_QP_CUR_STATE),
				 state == IBV_QPS_RTS ? 0 : EINVAL);
}

TEST(modify_qp__gives_a_controlled_qkey_only_with_cap_net_raw)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
	struct endpoint *e = open_looped(.type = IBV_QPT_UD);
	struct ibv_qp_attr attr = {.qkey = 0x80010000};

	assert_ok(syscall(SYS_capget, &header, sets));
	if (sets[0].effective & CAP_TO_MASK(CAP_NET_RAW))
		assert_ok(ibv_modify_qp(e->qp, &attr, IBV_QP_QKEY));
	sets[0].effective &= ~CAP_TO_MASK(CAP_NET_RAW);
	assert_ok(syscall(SYS_capset, &header, sets));
	assert_int_equal(ibv_modify_qp(e->qp, &attr, IBV_QP_QKEY), EPERM);
}

#define with_wrong_handle(object, check)   \
	do {                               \
		(object)->handle ^= 0x777; \
		check;                     \
		(object)->handle ^= 0x777; \
	} while (0)

TEST(handle__that_was_overwritten_finds_no_object)
{
	struct endpoint *e = open_endpoint(.with_srq = true);
	struct ibv_mw *window = ibv_alloc_mw(e->pd, IBV_MW_TYPE_1);
	struct ibv_qp_init_attr init = {
		.send_cq = e->send_cq, .recv_cq = e->recv_cq, .qp_type = IBV_QPT_RC};
	struct ibv_qp_attr attr = {0};

	with_wrong_handle(e->pd, assert_errno(!ibv_reg_mr(e->pd, e->buffer, 8, 0), ENOENT));
	with_wrong_handle(e->pd, assert_int_equal(ibv_dealloc_pd(e->pd), ENOENT));
	with_wrong_handle(e->recv_cq, assert_errno(!ibv_create_qp(e->pd, &init), ENOENT));
	with_wrong_handle(e->recv_cq, assert_int_equal(ibv_destroy_cq(e->recv_cq), ENOENT));
	with_wrong_handle(e->qp,
			  assert_int_equal(ibv_modify_qp(e->qp, &attr, IBV_QP_STATE), ENOENT));
	with_wrong_handle(e->qp, assert_int_equal(ibv_destroy_qp(e->qp), ENOENT));
	with_wrong_handle(e->srq, assert_int_equal(ibv_destroy_srq(e->srq), ENOENT));
	with_wrong_handle(e->mr, assert_int_equal(ibv_dereg_mr(e->mr), ENOENT));
	with_wrong_handle(window, assert_int_equal(ibv_dealloc_mw(window), ENOENT));
	assert_ok(ibv_dealloc_mw(window));
	close_endpoint(e);
}

#define UNTOUCHED 0x5a5a5a5a

static struct ibv_wc poll_over_old_values(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	memset(&wc, UNTOUCHED & 0xff, sizeof(wc));
	wait_until(ibv_poll_cq(cq, 1, &wc) == 1);
	return wc;
}

TEST(poll_cq__leaves_invalid_fields_as_they_were)
{
	struct endpoint *e = open_looped();

	post_receive(e);
	post_receive(e, .id = 2);
	post(e, IBV_WR_SEND_WITH_IMM);
	struct ibv_wc wc = poll_over_old_values(e->send_cq);

	assert_true(wc.opcode == IBV_WC_SEND && wc.wc_flags == IBV_WC_WITH_IMM);
	assert_int_equal(wc.byte_len, UNTOUCHED);
	assert_int_equal(poll_over_old_values(e->recv_cq).byte_len, 8);
	post(e, IBV_WR_RDMA_READ, .lkey = BAD_KEY, .id = 2);
	for (int i = 0; i < 2; i++) {
		wc = poll_over_old_values(i ? e->recv_cq : e->send_cq);
		assert_true(wc.status && wc.wr_id == 2 && wc.qp_num == e->qp->qp_num);
		assert_true(wc.opcode == UNTOUCHED && wc.byte_len == UNTOUCHED && !wc.wc_flags);
	}
}

static int moderate(struct ibv_cq *cq, uint16_t count, uint16_t microseconds)
{
	return ibv_modify_cq(
		cq, &(struct ibv_modify_cq_attr){IBV_CQ_ATTR_MODERATE, {count, microseconds}});
}

TEST(modify_cq__holds_the_event_for_the_count_or_the_period)
{
	struct endpoint *e = open_looped(.with_channel = true);

	assert_int_equal(moderate(e->send_cq, 3, 4096), EINVAL);
	assert_ok(moderate(e->send_cq, 3, 4095));
	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	uint64_t start = now_ms();

	post(e, IBV_WR_RDMA_WRITE);
	next_notification(e->channel);
	assert_true(now_ms() - start >= 4);
	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	for (int i = 0; i < 3; i++)
		post(e, IBV_WR_RDMA_WRITE);
	assert_true(is_readable(e->channel->fd, 0));
	close_endpoint(e);
}

TEST_PAIR(modify_cq__holds_the_event_of_another_process_too)
{
	struct endpoint *e = connect_to(peer, .with_channel = true);

	assert_ok(moderate(e->recv_cq, 100, 4095));
	assert_ok(ibv_req_notify_cq(e->recv_cq, 0));
	post_receive(e);
	uint64_t now = now_ms(), start = exchange_number(peer, now);

	post(e, IBV_WR_SEND);
	next_notification(e->channel);
	assert_true(now_ms() - start >= 4);
}

TEST(multicast__can_skip_the_qp_that_sent_it)
{
	struct endpoint *other = open_looped(.type = IBV_QPT_UD),
			*e = open_endpoint(.type = IBV_QPT_UD);
	struct ibv_qp_init_attr_ex init = {
		.send_cq = e->send_cq,
		.recv_cq = e->recv_cq,
		.cap = e->cap,
		.qp_type = IBV_QPT_UD,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.pd = e->pd,
		.create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB,
	};
	struct ibv_ah_attr group = {.grh.dgid.raw = {0xff, 0x12, [15] = 1},
				    .dlid = 0xc001,
				    .is_global = 1,
				    .port_num = 1};

	e->qp = ibv_create_qp_ex(e->context, &init);
	assert_non_null(e->qp);
	looped(e);
	for (int i = 0; i < 2; i++) {
		assert_ok(ibv_attach_mcast((i ? e : other)->qp, &group.grh.dgid, group.dlid));
		post_receive(i ? e : other);
	}
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .ah = ibv_create_ah(e->pd, &group),
		.qpn = 0xffffff);
	expect_completion(other->recv_cq, IBV_WC_SUCCESS);
	expect_no_completion(e->recv_cq);
}

#define AS_MLX5 .env = "ANYVERBS_AS=mlx5"

TEST(mlx5__grants_the_sizes_of_libmlx5, AS_MLX5)
{
	static const struct {
		enum ibv_qp_type type;
		uint64_t send_ops;
		struct ibv_qp_cap asked, granted; /* all zeros if it is refused */
	} rows[] = {
		{IBV_QPT_RC, 0, {10, 1, 1, 1, 64}, {12, 4, 1, 1, 124}},
		{IBV_QPT_RC, 0, {128, 3, 1, 5, 64}, {204, 4, 1, 8, 124}},
		{IBV_QPT_RC, 0, {8192, 0, 1, 9, 0}, {8192, 0, 1, 0, 60}},
		{IBV_QPT_RC, 0, {8193, 0, 1, 0, 0}, {0}},
		{IBV_QPT_RC, 0, {1, 1, 1, 2, 828}, {1, 2, 1, 2, 828}},
		{IBV_QPT_RC, 0, {1, 1, 1, 1, 829}, {0}},
		{IBV_QPT_RC, IBV_QP_EX_WITH_RDMA_WRITE, {32768, 0, 2, 0, 0}, {32768, 0, 2, 0, 28}},
		{IBV_QPT_RC, IBV_QP_EX_WITH_ATOMIC_WRITE, {1, 1, 1, 1, 0}, {0}},
		{IBV_QPT_UD, 0, {100, 100, 1, 1, 0}, {128, 128, 1, 1, 60}},
		{IBV_QPT_UD, 0, {1, 0, 1, 0, 956}, {1, 0, 1, 0, 956}},
		{IBV_QPT_XRC_SEND, 0, {4, 0, 1, 0, 0}, {4, 0, 1, 0, 44}},
	};
	struct endpoint *e = open_endpoint();

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct ibv_qp_init_attr_ex init = {
			.send_cq = e->send_cq,
			.recv_cq = e->recv_cq,
			.cap = rows[i].asked,
			.qp_type = rows[i].type,
			.comp_mask = IBV_QP_INIT_ATTR_PD |
				     (rows[i].send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
			.pd = e->pd,
			.send_ops_flags = rows[i].send_ops,
		};
		struct ibv_qp *qp = ibv_create_qp_ex(e->context, &init);

		if (qp ? memcmp(&init.cap, &rows[i].granted, sizeof(init.cap)) != 0
		       : rows[i].granted.max_send_wr > 0)
			fail_with("row %zu got other sizes", i);
	}
}

TEST(mlx5__fills_a_send_queue_whose_depth_is_no_power_of_two, AS_MLX5)
{
	struct endpoint *e = open_looped(.depth = 10, .sges = 1);

	for (uint64_t lap = 0; lap < 5; lap++) {
		for (uint64_t i = 0; i < 12; i++)
			post(e, IBV_WR_SEND, .id = lap * 12 + i);
		assert_int_equal(try_post(e, IBV_WR_SEND), ENOMEM);
		for (uint64_t i = 0; i < 12; i++) {
			post_receive(e);
			assert_int_equal(expect_completion(e->send_cq, IBV_WC_SUCCESS).wr_id,
					 lap * 12 + i);
			expect_completion(e->recv_cq, IBV_WC_SUCCESS);
		}
	}
}

TEST(mlx5__has_no_sqd_no_atomic_write_and_no_zero_based_region, AS_MLX5)
{
	struct endpoint *e = open_looped(.access = FULL_ACCESS | IBV_ACCESS_ZERO_BASED);

	assert_int_equal(
		ibv_modify_qp(e->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_SQD}, IBV_QP_STATE),
		EINVAL);
	assert_int_equal(try_post(e, IBV_WR_ATOMIC_WRITE), EINVAL);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
}

TEST(mlx5__takes_no_request_in_err_unless_the_qp_reached_rts, AS_MLX5)
{
	struct endpoint *e = open_endpoint();

	advance_to(e, IBV_QPS_INIT);
	force_state(e->qp, IBV_QPS_ERR);
	assert_int_equal(try_post(e, IBV_WR_SEND), ENOMEM);
}

TEST(mlx5__answers_query_qp_from_its_context, AS_MLX5)
{
	struct endpoint *e = open_looped(.reads = 5, .dest_reads = 3, .qp_access = FULL_ACCESS);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_ok(ibv_query_qp(e->qp, &attr, IBV_QP_STATE, &init));
	assert_true(attr.max_rd_atomic == 8 && attr.max_dest_rd_atomic == 4);
	assert_int_equal(attr.qp_access_flags, REMOTE_ACCESS);
	assert_ok(ibv_query_qp(open_looped(.dest_reads = 0)->qp, &attr, IBV_QP_STATE, &init));
	assert_int_equal(attr.qp_access_flags, IBV_ACCESS_REMOTE_WRITE);
}
