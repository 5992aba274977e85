/*
 * A public report: on a QP set up for SEND through the standalone DEVX interface, a correct WRITE
 * fails. The QP's rwe was set in INIT2RTR, with an opt_param_mask of 0.
 */
#include <devx/devx.h>
#include <stdlib.h>

#include "mlx5/expect.h"

enum {
	LENGTH = 48,
	ARRAY_BYTES = 4096
};

enum fix {
	AS_REPORTED,
	IN_RST2INIT,
	WITH_THE_MASK,
	NEVER_SET
};

static struct {
	void *context, *uar;
	uint32_t uar_id, pd, key;
	struct hand_cq cq;
	struct hand qp;
} it;

static struct devx_obj_handle *create(struct mailbox in, uint32_t *number)
{
	uint32_t out[DEVX_ST_SZ_DW(create_qp_out)];
	struct devx_obj_handle *object =
		devx_obj_create(it.context, &in, sizeof(in), out, sizeof(out));

	assert_non_null(object);
	*number = DEVX_GET(create_qp_out, out, qpn);
	return object;
}

static void modify(struct devx_obj_handle *qp, struct mailbox in)
{
	uint32_t out[DEVX_ST_SZ_DW(rst2init_qp_out)];

	assert_ok(devx_obj_modify(qp, &in, sizeof(in), out, sizeof(out)));
}

static void *add_rings(size_t size, struct place *place, void **record)
{
	void *memory = map_pages(size);
	size_t offset;

	assert_non_null(devx_umem_reg(it.context, memory, size, 7, &place->umem));
	*record = devx_alloc_dbrec(it.context, &place->record_umem, &offset);
	assert_non_null(*record);
	place->record_offset = offset;
	return memory;
}

static struct path own_path(void)
{
	struct mailbox in = command_for(MLX5_CMD_OP_QUERY_HCA_CAP, 0);
	uint32_t out[DEVX_ST_SZ_DW(query_hca_cap_out)];
	struct path path = {.qpn = it.qp.number};

	assert_ok(devx_query_gid(it.context, 1, 0, path.gid.raw));
	assert_ok(devx_cmd(it.context, &in, DEVX_ST_SZ_BYTES(query_hca_cap_in), out, sizeof(out)));
	if (DEVX_GET(query_hca_cap_out, out, capability.cmd_hca_cap.port_type) ==
	    MLX5_CAP_PORT_TYPE_ETH)
		return path;
	in = command_for(MLX5_CMD_OP_QUERY_HCA_VPORT_CONTEXT, 0);
	DEVX_SET(query_hca_vport_context_in, in.bytes, port_num, 1);
	assert_ok(devx_cmd(it.context, &in, sizeof(in), out, sizeof(out)));
	path.lid = (uint16_t)DEVX_GET(query_hca_vport_context_out, out, hca_vport_context.lid);
	return path;
}

static void connect_to_itself(struct devx_obj_handle *qp, enum fix fix)
{
	struct path path = own_path();
	struct mailbox init = init_command(it.qp.number), rtr = rtr_command(it.qp.number, &path);

	DEVX_SET(qpc, QPC(init), rwe, fix == IN_RST2INIT);
	DEVX_SET(qpc, QPC(rtr), rre, fix != NEVER_SET);
	DEVX_SET(qpc, QPC(rtr), rwe, fix != NEVER_SET);
	DEVX_SET(init2rtr_qp_in, rtr.bytes, opt_param_mask, fix == WITH_THE_MASK ? 0xa : 0);
	modify(qp, init);
	modify(qp, rtr);
	modify(qp, rts_command(it.qp.number));
}

static void set_up(uint8_t *array, enum fix fix)
{
	struct devx_device **devices = devx_get_device_list(NULL);
	struct place place;
	uint32_t eqn, umem;
	void *rings, *record;

	it.context = devx_open_device(devices[0]);
	devx_free_device_list(devices);
	assert_ok(devx_alloc_uar(it.context, &it.uar_id, &it.uar, NULL));
	create(command_for(MLX5_CMD_OP_ALLOC_PD, 0), &it.pd);

	assert_ok(devx_query_eqn(it.context, 0, &eqn));
	rings = add_rings(CQ_BYTES, &place, &record);
	it.cq = fresh_cq(rings, record, it.uar);
	create(cq_command(it.uar_id, eqn, place), &it.cq.number);

	assert_non_null(devx_umem_reg(it.context, array, ARRAY_BYTES, 7, &umem));
	create(mkey_command(it.pd, umem, array, ARRAY_BYTES), &it.key);
	it.key = it.key << 8 | KEY_TAG;

	rings = add_rings(QP_BYTES, &place, &record);
	it.qp = fresh_qp(rings, record, it.uar, &it.cq);
	connect_to_itself(create(qp_command(it.pd, it.uar_id, it.cq.number, place), &it.qp.number),
			  fix);
}

static void send_to_itself(uint8_t *array)
{
	struct wqe wqe;
	unsigned seen = 0;

	hand_arm(&it.cq, false);
	expect_no_cqe(&it.cq);
	hand_receive(&it.qp, array + 100, LENGTH, it.key);
	wqe_begin(&wqe, &it.qp, MLX5_OPCODE_SEND, 0);
	wqe_data(&wqe, array, LENGTH, it.key);
	hand_post(&it.qp, &wqe);
	for (int i = 0; i < 2; i++) {
		struct mlx5_cqe64 cqe = hand_wait(&it.cq);

		seen |= 1U << cqe_opcode(&cqe);
		hand_arm(&it.cq, false);
	}
	assert_int_equal(seen, 1 << MLX5_CQE_REQ | 1 << MLX5_CQE_RESP_SEND);
	expect_pattern(array + 100, LENGTH, 1);
}

static void send_then_write(enum fix fix)
{
	uint8_t stack[ARRAY_BYTES + 3] = {0}, *array = stack + 3;
	struct wqe wqe;

	fill_pattern(array, LENGTH, 1);
	set_up(array, fix);
	send_to_itself(array);

	wqe_begin(&wqe, &it.qp, MLX5_OPCODE_RDMA_WRITE, 0);
	wqe_remote(&wqe, (uintptr_t)array + 200, it.key);
	wqe_data(&wqe, array, LENGTH, it.key);
	if (fix == IN_RST2INIT || fix == WITH_THE_MASK) {
		run(&it.qp, &wqe);
		expect_pattern(array + 200, LENGTH, 1);
		expect_no_cqe(&it.cq);
		assert_string_equal(stderr_of(NULL), "");
	} else {
		hand_post(&it.qp, &wqe);
		expect_failure(&it.cq, 1, MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
		expect_filled(array + 200, LENGTH, 0);
	}
	assert_ok(devx_close_device(it.context));
}

TEST(report__write_fails_and_names_rwe_and_the_mask, .each = EACH_LINK)
{
	send_then_write(AS_REPORTED);
	expect_stderr(NULL, "error[devx-access-ignored]");
	expect_stderr(NULL, "rwe");
	expect_stderr(NULL, "opt_param_mask");
	expect_stderr(NULL, "opcode 0x08 (RDMA_WRITE), opmod 0, index 1");
}

TEST(report__fixed_in_rst2init, .each = EACH_LINK)
{
	send_then_write(IN_RST2INIT);
}

TEST(report__fixed_by_the_mask, .each = EACH_LINK)
{
	send_then_write(WITH_THE_MASK);
}

TEST(report__the_mask_is_not_blamed_if_rwe_was_never_set)
{
	send_then_write(NEVER_SET);
	expect_stderr(NULL, "error[devx-qp-access]");
}

TEST(standalone__finds_no_device_without_the_option, .env = "ANYVERBS_AS=anyverbs")
{
	int count = -1;
	struct devx_device **devices = devx_get_device_list(&count);

	assert_int_equal(count, 0);
	assert_null(devices[0]);
	devx_free_device_list(devices);
	expect_stderr(NULL, "--as mlx5");
}

TEST(standalone__gives_back_uars_and_records)
{
	uint8_t array[ARRAY_BYTES];
	struct place place;
	size_t offset;

	set_up(array, IN_RST2INIT);
	void *record = devx_alloc_dbrec(it.context, &place.record_umem, &offset);

	devx_free_dbrec(it.context, record);
	devx_free_uar(it.context, it.uar);
	assert_string_equal(stderr_of(NULL), "");
	devx_free_dbrec(it.context, it.qp.record);
	expect_stderr(NULL, "in-use");
	devx_free_uar(it.context, array);
	expect_stderr(NULL, "bad-argument");
	assert_ok(devx_close_device(it.context));
}
