/* DEVX commands, their refusals, and event channels. */
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mlx5/expect.h"

static struct devx_end end;
static _Alignas(8) uint8_t buffer[256];

static void expect_status(int error, const struct mailbox *out, uint8_t status,
			  const char *explanation)
{
	assert_int_equal(error, EREMOTEIO);
	assert_int_equal(DEVX_GET(mbox_out, out->bytes, status), status);
	assert_int_not_equal(DEVX_GET(mbox_out, out->bytes, syndrome), 0);
	expect_stderr(NULL, explanation);
}

static void refuse_create(struct mailbox in, size_t length, uint8_t status, const char *explanation)
{
	struct mailbox out;

	assert_null(mlx5dv_devx_obj_create(end.context, &in, length, &out, sizeof(out)));
	expect_status(errno, &out, status, explanation);
}

static void refuse_modify(struct mailbox in, uint8_t status, const char *explanation)
{
	struct mailbox out;

	expect_status(mlx5dv_devx_obj_modify(end.qp_object, &in, sizeof(in), &out, sizeof(out)),
		      &out, status, explanation);
}

TEST(create__is_refused_with_a_status)
{
	devx_open(&end, buffer, sizeof(buffer));
	devx_add_cq(&end, NULL);
	const struct mailbox good =
		qp_command(end.pd, end.uar->page_id, end.cq.number, end.qp_place);
	struct mailbox in = good;

	refuse_create(command_for(0x908, 0), 16, MLX5_CMD_STAT_BAD_OP_ERR, "[devx-opcode]");
	expect_stderr(NULL, "(CREATE_RQ, status");
	expect_stderr(NULL, "0x908 is CREATE_RQ, which a ConnectX has, but which is not emulated");
	refuse_create(command_for(0x7777, 0), 16, MLX5_CMD_STAT_BAD_OP_ERR, "0x7777 is no command");
	refuse_create(command_for(MLX5_CMD_OP_NOP, 0), 16, MLX5_CMD_STAT_BAD_OP_ERR,
		      "mlx5dv_devx_general_cmd");
	refuse_create(in, DEVX_ST_SZ_DW(create_qp_in), MLX5_CMD_STAT_BAD_INP_LEN_ERR,
		      "[devx-input-length]");
	DEVX_SET(qpc, QPC(in), cqn_rcv, 999);
	refuse_create(in, sizeof(in), MLX5_CMD_STAT_BAD_RES_ERR, "cqn_rcv");
	in = good;
	DEVX_SET(qpc, QPC(in), st, 5);
	refuse_create(in, sizeof(in), MLX5_CMD_STAT_BAD_PARAM_ERR, "[devx-not-emulated]");
	in = good;
	DEVX_SET64(qpc, QPC(in), dbr_addr, (uintptr_t)end.qp.record);
	refuse_create(in, sizeof(in), MLX5_CMD_STAT_BAD_PARAM_ERR, "[devx-umem-range]");
	in = good;
	DEVX_SET64(create_qp_in, in.bytes, wq_umem_offset, 8);
	refuse_create(in, sizeof(in), MLX5_CMD_STAT_BAD_PARAM_ERR, "[devx-alignment]");

	/* No refusal has kept hold of the umem. */
	assert_ok(mlx5dv_devx_umem_dereg(end.qp_umem));
	expect_stderr(NULL, "[devx-wrong-call]");
	expect_stderr(NULL, "[devx-no-object]");
}

TEST(transition__is_refused_with_a_status)
{
	devx_open(&end, buffer, sizeof(buffer));
	devx_add_cq(&end, NULL);
	devx_add_qp(&end, NULL);
	refuse_modify(rts_command(end.qp.number), MLX5_CMD_STAT_BAD_QP_STATE_ERR,
		      "[devx-qp-state]");
	refuse_modify(init_command(end.qp.number + 1), MLX5_CMD_STAT_BAD_RES_ERR,
		      "[devx-other-object]");
	refuse_modify(command_for(MLX5_CMD_OP_RST2INIT_QP, end.qp.number),
		      MLX5_CMD_STAT_BAD_PARAM_ERR, "vhca_port_num");
	expect_stderr(NULL, "[devx-field]");
}

TEST(option_mask__decides_bit_by_bit)
{
	devx_loop(&end, buffer, sizeof(buffer));
	struct mailbox box = command_for(MLX5_CMD_OP_RTS2RTS_QP, end.qp.number);

	DEVX_SET(rts2rts_qp_in, box.bytes, opt_param_mask, MLX5_QPC_OPT_MASK_RAE);
	DEVX_SET(qpc, QPC(box), min_rnr_nak, 3);
	devx_modify(end.qp_object, box);
	run_nop(&end.qp);
	box = devx_query(end.qp_object, MLX5_CMD_OP_QUERY_QP, end.qp.number);
	assert_int_equal(DEVX_GET(qpc, QPC(box), state), MLX5_QPC_STATE_RTS);
	assert_true(DEVX_GET(qpc, QPC(box), rwe) && DEVX_GET(qpc, QPC(box), rre) &&
		    !DEVX_GET(qpc, QPC(box), rae));
	assert_int_equal(DEVX_GET(qpc, QPC(box), min_rnr_nak), 12);
	assert_int_equal(DEVX_GET(qpc, QPC(box), remote_qpn), end.qp.number);
	assert_int_equal(DEVX_GET(qpc, QPC(box), sw_sq_wqebb_counter), 1);
	box = devx_query(end.cq_object, MLX5_CMD_OP_QUERY_CQ, end.cq.number);
	assert_int_equal(DEVX_GET(query_cq_out, box.bytes, cq_context.producer_counter), 1);
	box = devx_query(end.key_object, MLX5_CMD_OP_QUERY_MKEY, end.key >> 8);
	assert_int_equal(DEVX_GET64(query_mkey_out, box.bytes, memory_key_mkey_entry.len),
			 sizeof(buffer));
}

static void write_to(uint64_t address, uint32_t key)
{
	struct wqe wqe;

	wqe_begin(&wqe, &end.qp, MLX5_OPCODE_RDMA_WRITE, 0);
	wqe_remote(&wqe, address, key);
	wqe_inline(&wqe, "indirect", 9);
	hand_post(&end.qp, &wqe);
}

/* The list begins 64 bytes before the buffer, which its key does not cover. */
static uint32_t create_shifted_key(void)
{
	uint32_t index;

	devx_loop(&end, buffer + 64, 192);
	devx_create(&end, list_command(end.pd, end.key, buffer, buffer + 128), &index);
	write_to(124, index << 8 | KEY_TAG);
	expect_cqe(&end.cq, MLX5_CQE_REQ, 0);
	assert_string_equal((char *)buffer + 124, "indirect");
	return index << 8 | KEY_TAG;
}

TEST(indirect_key__reaches_only_what_its_keys_cover)
{
	write_to(60, create_shifted_key());
	expect_failure(&end.cq, 1, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
	refuse_create(list_command(end.pd, end.key, buffer + 128, buffer), sizeof(struct mailbox),
		      MLX5_CMD_STAT_BAD_PARAM_ERR, "does not continue");
}

TEST(indirect_key__dies_with_its_key)
{
	uint32_t key = create_shifted_key();

	assert_ok(mlx5dv_devx_obj_destroy(end.key_object));
	write_to(200, key);
	expect_failure(&end.cq, 1, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
	assert_ok(ibv_close_device(end.context));
}

TEST(objects__go_only_when_unused)
{
	devx_loop(&end, buffer, sizeof(buffer));
	assert_int_equal(mlx5dv_devx_obj_destroy(end.cq_object), EBUSY);
	assert_int_equal(mlx5dv_devx_obj_destroy(end.pd_object), EBUSY);
	assert_int_equal(mlx5dv_devx_umem_dereg(end.qp_umem), EBUSY);
	hand_arm(&end.cq, false);
	run_nop(&end.qp);
	mlx5dv_devx_free_uar(end.uar);
	assert_ok(mlx5dv_devx_obj_destroy(end.qp_object));
	assert_ok(mlx5dv_devx_obj_destroy(end.cq_object));
	assert_ok(mlx5dv_devx_obj_destroy(end.key_object));
	assert_ok(mlx5dv_devx_obj_destroy(end.pd_object));
	assert_ok(mlx5dv_devx_umem_dereg(end.qp_umem));
	assert_ok(ibv_close_device(end.context));
}

TEST(rings__may_be_unmapped_while_in_use)
{
	devx_loop(&end, buffer, sizeof(buffer));
	hand_receive(&end.qp, buffer, 8, end.key);
	assert_ok(munmap(end.qp.receives, QP_BYTES + 4096));
	assert_ok(munmap(end.cq.ring, CQ_BYTES + 4096));
	sleep_ms(QUIET_MS);
	devx_modify(end.qp_object, command_for(MLX5_CMD_OP_2ERR_QP, end.qp.number));
	struct mailbox box = devx_query(end.cq_object, MLX5_CMD_OP_QUERY_CQ, end.cq.number);

	assert_int_equal(DEVX_GET(query_cq_out, box.bytes, cq_context.producer_counter), 1);
}

TEST(capabilities__honour_the_output_length)
{
	struct mailbox in = command_for(MLX5_CMD_OP_QUERY_HCA_CAP, 0), out;

	devx_open(&end, buffer, sizeof(buffer));
	memset(&out, 0xee, sizeof(out));
	assert_ok(mlx5dv_devx_general_cmd(end.context, &in, 16, &out, 100));
	expect_filled(out.bytes + 100, sizeof(out) - 100, 0xee);
	assert_int_equal(
		DEVX_GET(query_hca_cap_out, out.bytes, capability.cmd_hca_cap.log_max_cq_sz), 22);
	expect_status(mlx5dv_devx_general_cmd(end.context, &in, 16, &out, 8), &out,
		      MLX5_CMD_STAT_BAD_OUTP_LEN_ERR, "[devx-output-length]");
}

TEST(roce_address__is_the_gid, .env = "ANYVERBS_LINK=roce")
{
	struct mailbox in = command_for(MLX5_CMD_OP_QUERY_ROCE_ADDRESS, 0), out;

	devx_open(&end, buffer, sizeof(buffer));
	assert_ok(mlx5dv_devx_general_cmd(end.context, &in, 16, &out, sizeof(out)));
	assert_memory_equal(
		DEVX_ADDR_OF(query_roce_address_out, out.bytes, roce_address.source_l3_address),
		&end.path.gid, 16);
	assert_int_equal(DEVX_GET(query_roce_address_out, out.bytes, roce_address.roce_version), 0);
	in = command_for(MLX5_CMD_OP_QUERY_NIC_VPORT_CONTEXT, 0);
	assert_ok(mlx5dv_devx_general_cmd(end.context, &in, 16, &out, sizeof(out)));
	assert_true(DEVX_GET(query_nic_vport_context_out, out.bytes, nic_vport_context.roce_en));
}

TEST(cq__collapsed_and_without_an_overrun_check)
{
	devx_open(&end, buffer, sizeof(buffer));
	struct mailbox in = cq_command(end.uar->page_id, end.eqn, end.cq_place);
	const struct mlx5_cqe64 *slots = (void *)end.cq.ring;
	struct wqe wqe;

	DEVX_SET(create_cq_in, in.bytes, cq_context.cc, 1);
	DEVX_SET(create_cq_in, in.bytes, cq_context.oi, 1);
	devx_add_cq(&end, &in);
	devx_add_qp(&end, NULL);
	devx_connect(&end, &end.path);
	while (end.qp.sent < 2 * end.cq.count) {
		wqe_begin(&wqe, &end.qp, MLX5_OPCODE_NOP, 0);
		hand_post(&end.qp, &wqe);
	}
	wait_until(DEVX_GET(query_cq_out,
			    (in = devx_query(end.cq_object, MLX5_CMD_OP_QUERY_CQ, end.cq.number),
			     in.bytes),
			    cq_context.producer_counter) == end.qp.sent);
	assert_int_equal(be16toh(slots[0].wqe_counter), end.qp.sent - 1);
	assert_int_equal(cqe_opcode(&slots[1]), MLX5_CQE_INVALID);
}

static void expect_devx_event(struct mlx5dv_devx_event_channel *channel, uint64_t cookie,
			      uint8_t type, uint32_t number)
{
	uint64_t event[9];

	wait_until(is_readable(channel->fd, 0));
	assert_int_equal(mlx5dv_devx_get_event(channel, (void *)event, sizeof(event)),
			 sizeof(event));
	assert_int_equal(event[0], cookie);
	assert_int_equal(((uint8_t *)&event[1])[1], type);
	assert_int_equal(be64toh(event[8]) >> 32, number);
}

TEST(rmp__is_cyclic_and_raises_events)
{
	enum {
		COMPLETION = 0,
		LAST_WQE = 0x13
	};
	struct mlx5_wqe_data_seg *ring = map_pages(4096);
	__be32 *record = (__be32 *)&ring[128];
	uint32_t rmpn;
	struct wqe wqe;

	devx_open(&end, buffer, sizeof(buffer));
	uint32_t umem = mlx5dv_devx_umem_reg(end.context, ring, 4096, 0)->umem_id;

	devx_create(&end, rmp_command(end.pd, (struct place){umem, umem, 2048}), &rmpn);
	devx_add_cq(&end, NULL);
	struct mailbox in = qp_command(end.pd, end.uar->page_id, end.cq.number, end.qp_place);

	DEVX_SET(qpc, QPC(in), rq_type, MLX5_QPC_RQ_TYPE_SHARED);
	DEVX_SET(qpc, QPC(in), srqn_rmpn_xrqn, rmpn);
	DEVX_SET(qpc, QPC(in), user_index, 0x1234);
	end.qp.sends = end.qp.receives;
	devx_add_qp(&end, &in);
	devx_connect(&end, &end.path);

	struct mlx5dv_devx_event_channel *channel =
		mlx5dv_devx_create_event_channel(end.context, 0);
	int counter = eventfd(0, 0);

	assert_ok(mlx5dv_devx_subscribe_devx_event(channel, end.cq_object, 2,
						   (uint16_t[]){COMPLETION}, 71));
	assert_ok(mlx5dv_devx_subscribe_devx_event(channel, end.qp_object, 2,
						   (uint16_t[]){LAST_WQE}, 72));
	assert_ok(mlx5dv_devx_subscribe_devx_event_fd(channel, counter, end.qp_object, LAST_WQE));
	for (uint32_t i = 0; i < 10; i++) {
		mlx5dv_set_data_seg(&ring[i % 4 * 2 + 1], 4, end.key, (uintptr_t)buffer + i * 4UL);
		__atomic_store_n(record, htobe32(i + 1), __ATOMIC_RELEASE);
		hand_arm(&end.cq, false);
		wqe_begin(&wqe, &end.qp, MLX5_OPCODE_SEND, 0);
		wqe.control.fm_ce_se = 0;
		wqe_inline(&wqe, &i, 4);
		hand_post(&end.qp, &wqe);
		expect_devx_event(channel, 71, COMPLETION, end.cq.number);
		assert_int_equal(be32toh(expect_cqe(&end.cq, MLX5_CQE_RESP_SEND, i % 4).srqn_uidx),
				 0x1234);
		assert_int_equal(((uint32_t *)buffer)[i], i);
	}
	devx_modify(end.qp_object, command_for(MLX5_CMD_OP_2ERR_QP, end.qp.number));
	expect_devx_event(channel, 72, LAST_WQE, end.qp.number);
	wait_until(is_readable(counter, 0));
	expect_no_event(end.context);
	assert_ok(ibv_close_device(end.context));
}

static void writing_peer(struct peer *parent)
{
	struct endpoint *e = open_endpoint(.psn = 0, .mtu = IBV_MTU_512);

	connect_endpoint(parent, e);
	perform(e, IBV_WC_REM_INV_REQ_ERR, IBV_WR_RDMA_WRITE);
	expect_stderr(NULL, "error[devx-access-ignored]");
}

TEST(ignored_bit__is_explained_to_a_plain_requester_in_another_process)
{
	struct peer *requester = spawn_with(writing_peer, "ANYVERBS_AS=anyverbs");
	struct card theirs;

	devx_open(&end, buffer, sizeof(buffer));
	devx_add_cq(&end, NULL);
	devx_add_qp(&end, NULL);
	exchange(requester,
		 &(struct card){end.path.gid, (uintptr_t)buffer, end.key, end.qp.number,
				.lid = end.path.lid},
		 &theirs, sizeof(theirs));
	struct mailbox rtr =
		rtr_command(end.qp.number, &(struct path){theirs.qpn, theirs.lid, theirs.gid});

	allow_all(&rtr);
	devx_modify(end.qp_object, init_command(end.qp.number));
	devx_modify(end.qp_object, rtr);
	barrier(requester);
	join(requester);
}
