/* Mistakes in WQEs and doorbells: what the ring shows, and what the explanation names. */
#include <byteswap.h>

#include "mlx5/expect.h"

static struct devx_end end;
static struct hand *const hand = &end.qp;
static _Alignas(8) uint8_t buffer[256];
static struct wqe wqe;

static void build_write(void)
{
	wqe_begin(&wqe, hand, MLX5_OPCODE_RDMA_WRITE, 0);
	wqe_remote(&wqe, (uintptr_t)buffer + 128, end.key);
	wqe_data(&wqe, buffer, 48, end.key);
}

static void start(void)
{
	devx_loop(&end, buffer, sizeof(buffer));
	memset(buffer, 1, 48);
	build_write();
}

static void expect_refusal(uint8_t syndrome, const char *code, const char *detail)
{
	expect_failure(&end.cq, 0, syndrome);
	expect_stderr(NULL, code);
	expect_stderr(NULL, detail);
	expect_filled(buffer + 128, 48, 0);
}

static void expect_malformed(const char *code, const char *detail)
{
	hand_post(hand, &wqe);
	expect_refusal(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR, code, detail);
}

TEST(wqe__names_another_qp)
{
	start();
	wqe.control.qpn_ds = htobe32(0xabcdefU << 8 | 3);
	expect_malformed("error[wqe-qp-number]", "QP 0xabcdef, ds 3");

	/* What follows is flushed, signalled or not. */
	build_write();
	wqe.control.fm_ce_se = 0;
	hand_post(hand, &wqe);
	expect_failure(&end.cq, 1, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
}

TEST(wqe__has_the_wrong_index)
{
	start();
	wqe.bytes[2] = 9;
	expect_malformed("error[wqe-index]", "index 9");
}

TEST(wqe__is_little_endian)
{
	start();
	wqe.control.qpn_ds = bswap_32(wqe.control.qpn_ds);
	expect_malformed("error[wqe-byte-order]", "htobe32");
}

TEST(wqe__has_a_little_endian_opcode)
{
	start();
	wqe.control.opmod_idx_opcode = bswap_32(wqe.control.opmod_idx_opcode);
	expect_malformed("error[wqe-byte-order]", "htobe32");
}

TEST(wqe__has_an_unknown_opcode)
{
	start();
	wqe.bytes[3] = 0x7f;
	expect_malformed("error[wqe-opcode]", "opcode 0x7f (unknown)");
}

TEST(wqe__is_in_the_receive_ring)
{
	start();
	hand->sends = hand->receives;
	expect_malformed("error[wqe-blank]", "all zero");
}

TEST(ds__is_too_small)
{
	start();
	wqe_set_ds(&wqe, 1);
	expect_malformed("error[wqe-too-short]", "ds is 1");
}

TEST(ds__is_in_bytes)
{
	start();
	wqe_set_ds(&wqe, 48);
	expect_malformed("error[wqe-beyond-record]", "ds is 48");
}

TEST(ds__is_one_too_large)
{
	start();
	wqe_set_ds(&wqe, 4);
	hand_post(hand, &wqe);
	expect_refusal(MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, "error[wqe-empty-segment]",
		       "0 bytes, lkey 0x0");
}

TEST(ds__leaves_out_the_data)
{
	start();
	wqe_set_ds(&wqe, 2);
	run(hand, &wqe);
	expect_stderr(NULL, "warning[wqe-segment-ignored]");
	expect_filled(buffer + 128, 48, 0);
}

TEST(ds__leaves_out_inline_data)
{
	start();
	wqe.size = 32;
	wqe_inline(&wqe, buffer, 20);
	wqe_set_ds(&wqe, 3);
	expect_malformed("error[wqe-inline-length]", "ds is 3");
}

TEST(wqe__has_too_many_segments)
{
	start();
	for (int i = 0; i < 32; i++)
		wqe_data(&wqe, buffer, 1, end.key);
	expect_malformed("error[wqe-segments]", "32");
}

TEST(wqe__has_an_address_that_leads_nowhere, .env = "ANYVERBS_LINK=roce")
{
	struct endpoint *e = open_endpoint(.type = IBV_QPT_UD, .sges = 1);
	struct mlx5_wqe_av vector = {.dqp_dct = htobe32(MLX5_EXTENDED_UD_AV),
				     .grh_gid_fl = htobe32(200 << 20)};

	connect_locally(e, open_endpoint(.type = IBV_QPT_UD));
	struct hand *own = expose_qp(e->qp);

	wqe_begin(&wqe, own, MLX5_OPCODE_SEND, 0);
	wqe_add(&wqe, &vector, sizeof(vector));
	hand_post(own, &wqe);
	expect_failure(own->send_cq, 0, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
	expect_stderr(NULL, "error[wqe-address]");
}

static void *allocate_nothing(size_t size, void *data)
{
	(void)size;
	return data;
}

static void free_nothing(void *memory, void *data)
{
	assert_ptr_equal(memory, data);
}

TEST(ring__gets_no_memory_from_the_program)
{
	struct ibv_context *context = open_device();

	assert_ok(mlx5dv_set_context_attr(
		context, MLX5DV_CTX_ATTR_BUF_ALLOCATORS,
		&(struct mlx5dv_ctx_allocators){allocate_nothing, free_nothing, NULL}));
	assert_errno(!ibv_create_cq(context, 8, NULL, NULL, 0), ENOMEM);
	expect_stderr(NULL, "[ring-memory]");
}

TEST(read__into_an_inline_segment)
{
	start();
	wqe.bytes[3] = MLX5_OPCODE_RDMA_READ;
	wqe.bytes[32] = 0x80;
	expect_malformed("error[wqe-inline-target]", "RDMA_READ");
}

TEST(key__is_wrong_and_the_wqe_is_shown)
{
	start();
	wqe.size = 32;
	wqe_data(&wqe, buffer, 48, 0x1234);
	hand_post(hand, &wqe);
	expect_refusal(MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, "error[lkey-unknown]",
		       "48 bytes, lkey 0x1234");
}

TEST(send_ring__is_overrun)
{
	start();
	hand->sent += hand->blocks;
	expect_malformed("error[sq-overrun]", "65");
}

TEST(receive_ring__is_overrun)
{
	start();
	hand->received += hand->receive_count;
	hand_receive(hand, buffer, 8, end.key);
	expect_stderr(NULL, "warning[rq-overrun]");
}

TEST(record__was_not_zeroed)
{
	devx_open(&end, buffer, sizeof(buffer));
	hand->record[MLX5_SND_DBR] = hand->record[MLX5_RCV_DBR] = htobe32(7);
	devx_add_cq(&end, NULL);
	devx_add_qp(&end, NULL);
	devx_connect(&end, &end.path);
	expect_stderr(NULL, "warning[record-not-zeroed]");

	/* As on hardware, the program gets away with it once it stores values of its own. */
	expect_no_cqe(&end.cq);
	hand_receive(hand, buffer, 8, end.key);
	wqe_begin(&wqe, hand, MLX5_OPCODE_SEND, 0);
	wqe.control.fm_ce_se = 0;
	hand_post(hand, &wqe);
	expect_cqe(&end.cq, MLX5_CQE_RESP_SEND, 0);
}

TEST(record__is_not_written)
{
	start();
	hand_write(hand, &wqe);
	hand_ring(hand, &wqe);
	expect_stderr(NULL, "warning[record-not-written]");
	expect_no_cqe(&end.cq);
}

TEST(record__is_little_endian)
{
	start();
	hand_write(hand, &wqe);
	hand_record(hand, bswap_32(1));
	hand_ring(hand, &wqe);
	expect_stderr(NULL, "warning[record-byte-order]");
}

TEST(uar__is_not_rung)
{
	start();
	hand_write(hand, &wqe);
	hand_record(hand, 1);
	expect_stderr(NULL, "warning[uar-not-rung]");
}

TEST(doorbell__comes_before_rts)
{
	devx_open(&end, buffer, sizeof(buffer));
	devx_add_cq(&end, NULL);
	devx_add_qp(&end, NULL);
	build_write();
	hand_post(hand, &wqe);
	expect_stderr(NULL, "warning[doorbell-state]");
}

TEST(doorbell__with_only_the_next_index_is_no_mistake)
{
	start();
	hand_write(hand, &wqe);
	hand_record(hand, 1);
	wqe_begin(&wqe, hand, 0, 0);
	wqe_set_ds(&wqe, 0);
	hand_ring(hand, &wqe);
	expect_cqe(&end.cq, MLX5_CQE_REQ, 0);
	assert_ok(ibv_close_device(end.context));
	assert_string_equal(stderr_of(NULL), "");
}
