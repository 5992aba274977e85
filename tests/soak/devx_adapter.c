/* Ends whose QP is made by DEVX commands, in memory of ours. */
#include <devx/devx_prm.h>
#include <string.h>
#include <sys/mman.h>

#include "soak/rings.h"

#define RECEIVE_STRIDE (MAX_SGES * 16)
#define RECEIVE_BYTES (QUEUE_DEPTH * RECEIVE_STRIDE)
#define RECORD_OFFSET (RECEIVE_BYTES + SEND_BLOCKS * MLX5_SEND_WQE_BB)
#define MEMORY_BYTES (RECORD_OFFSET + 64)

/* Every transition has the same layout, and takes from the context only what concerns it. */
static void command(struct end *end, uint16_t opcode)
{
	const struct rings *r = end->state;
	const struct setup *setup = &end->e.setup;
	uint32_t in[DEVX_ST_SZ_DW(rst2init_qp_in)] = {0}, out[DEVX_ST_SZ_DW(rst2init_qp_out)];
	void *qpc = DEVX_ADDR_OF(rst2init_qp_in, in, qpc);
	void *path = DEVX_ADDR_OF(qpc, qpc, primary_address_path);

	DEVX_SET(rst2init_qp_in, in, opcode, opcode);
	DEVX_SET(rst2init_qp_in, in, qpn, end->local.qpn);
	DEVX_SET(qpc, qpc, rre, 1);
	DEVX_SET(qpc, qpc, rwe, 1);
	DEVX_SET(qpc, qpc, rae, 1);
	DEVX_SET(qpc, qpc, mtu, setup->mtu);
	DEVX_SET(qpc, qpc, log_msg_max, 30);
	DEVX_SET(qpc, qpc, remote_qpn, end->remote.qpn);
	DEVX_SET(qpc, qpc, next_rcv_psn, end->remote.psn);
	DEVX_SET(qpc, qpc, next_send_psn, end->local.psn);
	DEVX_SET(qpc, qpc, log_rra_max, __builtin_ctz(setup->dest_reads));
	DEVX_SET(qpc, qpc, log_sra_max, __builtin_ctz(setup->reads));
	DEVX_SET(qpc, qpc, min_rnr_nak, setup->rnr_timer);
	DEVX_SET(qpc, qpc, retry_count, setup->retry_count);
	DEVX_SET(qpc, qpc, rnr_retry, setup->rnr_retry);
	DEVX_SET(ads, path, vhca_port_num, setup->port);
	DEVX_SET(ads, path, ack_timeout, setup->timeout);
	DEVX_SET(ads, path, src_addr_index, setup->gid_index);
	DEVX_SET(ads, path, hop_limit, 64);
	memcpy(DEVX_ADDR_OF(ads, path, rgid_rip), &end->remote.gid, sizeof(end->remote.gid));
	assert_ok(mlx5dv_devx_obj_modify(r->object, in, sizeof(in), out, sizeof(out)));
}

static void open_qp(struct end *end)
{
	uint32_t in[DEVX_ST_SZ_DW(create_qp_in)] = {0}, out[DEVX_ST_SZ_DW(create_qp_out)];
	void *qpc = DEVX_ADDR_OF(create_qp_in, in, qpc);
	struct rings *r = rings_open_cq(end);
	char *memory = map_pages(MEMORY_BYTES);
	struct mlx5dv_pd pd = {0};

	assert_ok(mlx5dv_init_obj(&(struct mlx5dv_obj){.pd = {end->e.pd, &pd}}, MLX5DV_OBJ_PD));
	assert_non_null(r->umem = mlx5dv_devx_umem_reg(end->e.context, memory, MEMORY_BYTES, 0));
	assert_non_null(r->uar = mlx5dv_devx_alloc_uar(end->e.context, MLX5DV_UAR_ALLOC_TYPE_NC));
	r->qp = (struct mlx5dv_qp){.dbrec = (__be32 *)(memory + RECORD_OFFSET),
				   .sq = {memory + RECEIVE_BYTES, SEND_BLOCKS, MLX5_SEND_WQE_BB},
				   .rq = {memory, QUEUE_DEPTH, RECEIVE_STRIDE},
				   .bf.reg = r->uar->reg_addr};
	DEVX_SET(create_qp_in, in, opcode, MLX5_CMD_OP_CREATE_QP);
	DEVX_SET(create_qp_in, in, wq_umem_id, r->umem->umem_id);
	DEVX_SET(qpc, qpc, pd, pd.pdn);
	DEVX_SET(qpc, qpc, cqn_snd, r->cq.cqn);
	DEVX_SET(qpc, qpc, cqn_rcv, r->cq.cqn);
	DEVX_SET(qpc, qpc, uar_page, r->uar->page_id);
	DEVX_SET(qpc, qpc, log_sq_size, __builtin_ctz(SEND_BLOCKS));
	DEVX_SET(qpc, qpc, log_rq_size, __builtin_ctz(QUEUE_DEPTH));
	DEVX_SET(qpc, qpc, log_rq_stride, __builtin_ctz(MAX_SGES));
	DEVX_SET(qpc, qpc, dbr_umem_id, r->umem->umem_id);
	DEVX_SET64(qpc, qpc, dbr_addr, RECORD_OFFSET);
	assert_non_null(r->object = mlx5dv_devx_obj_create(end->e.context, in, sizeof(in), out,
							   sizeof(out)));
	end->local.qpn = DEVX_GET(create_qp_out, out, qpn);
	command(end, MLX5_CMD_OP_RST2INIT_QP);
}

static bool connect_qp(struct end *end)
{
	command(end, MLX5_CMD_OP_INIT2RTR_QP);
	command(end, MLX5_CMD_OP_RTR2RTS_QP);
	return true;
}

static void halt(struct end *end)
{
	command(end, MLX5_CMD_OP_2ERR_QP);
}

static void close_qp(struct end *end)
{
	struct rings *r = end->state;

	assert_ok(mlx5dv_devx_obj_destroy(r->object));
	assert_ok(mlx5dv_devx_umem_dereg(r->umem));
	mlx5dv_devx_free_uar(r->uar);
	assert_ok(munmap(r->qp.rq.buf, MEMORY_BYTES));
	rings_close(end);
}

const struct adapter devx_adapter = {
	COUNTER_DEVX, open_qp, connect_qp,     rings_post, rings_post_receives,
	rings_poll,   halt,    verbs_withdraw, close_qp};
