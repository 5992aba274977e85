/* Ends that write mlx5 WQEs and read CQEs themselves. */
#include <stdlib.h>
#include <string.h>

#include "soak/rings.h"

#define MAX_WQE_BYTES 1024
#define UNIT 16

static const uint8_t opcodes[] = {
	[IBV_WR_RDMA_WRITE] = MLX5_OPCODE_RDMA_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = MLX5_OPCODE_RDMA_WRITE_IMM,
	[IBV_WR_SEND] = MLX5_OPCODE_SEND,
	[IBV_WR_SEND_WITH_IMM] = MLX5_OPCODE_SEND_IMM,
	[IBV_WR_RDMA_READ] = MLX5_OPCODE_RDMA_READ,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = MLX5_OPCODE_ATOMIC_CS,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = MLX5_OPCODE_ATOMIC_FA,
};

struct rings *rings_open_cq(struct end *end)
{
	struct rings *r = end->state = calloc(1, sizeof(*r));

	verbs_open_as(end, SOAK_SETUP());
	assert_ok(mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {cq_of(end), &r->cq}}, MLX5DV_OBJ_CQ));
	return r;
}

static void open_rings(struct end *end)
{
	struct rings *r = rings_open_cq(end);

	assert_ok(mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {end->e.qp, &r->qp}}, MLX5DV_OBJ_QP));
}

/* To an adapter a length of 0 means 2 GiB, so empty entries are left out. */
static void *add_pointers(struct mlx5_wqe_data_seg *to, const struct ibv_sge *sges, int count)
{
	for (int i = 0; i < count; i++)
		if (sges[i].length)
			mlx5dv_set_data_seg(to++, sges[i].length, sges[i].lkey, sges[i].addr);
	return to;
}

static char *add_inline(char *to, const struct ibv_send_wr *wr)
{
	char *bytes = to + sizeof(__be32), *end = bytes;

	for (int i = 0; i < wr->num_sge; i++)
		end = mempcpy(end, (void *)wr->sg_list[i].addr, wr->sg_list[i].length);
	*(__be32 *)to = htobe32((end - bytes) | MLX5_INLINE_SEG);
	return end == bytes ? to : end;
}

/* Returns the size in units. */
static uint8_t build(char *wqe, const struct ibv_send_wr *wr, uint32_t qpn, uint16_t index)
{
	bool atomic = wr->opcode > IBV_WR_RDMA_READ,
	     swaps = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
	char *next = wqe + UNIT;

	if (wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_SEND_WITH_IMM)
		next = mempcpy(next,
			       &(struct mlx5_wqe_raddr_seg){
				       htobe64(wr->wr.rdma.remote_addr),
				       htobe32(atomic ? wr->wr.atomic.rkey : wr->wr.rdma.rkey), 0},
			       UNIT);
	if (atomic)
		next = mempcpy(
			next,
			&(struct mlx5_wqe_atomic_seg){
				htobe64(swaps ? wr->wr.atomic.swap : wr->wr.atomic.compare_add),
				htobe64(swaps ? wr->wr.atomic.compare_add : 0)},
			UNIT);
	next = wr->send_flags & IBV_SEND_INLINE
		       ? add_inline(next, wr)
		       : add_pointers((void *)next, wr->sg_list, wr->num_sge);
	uint8_t units = (next - wqe + UNIT - 1) / UNIT;

	mlx5dv_set_ctrl_seg((void *)wqe, index, opcodes[wr->opcode], 0, qpn,
			    (wr->send_flags & IBV_SEND_SIGNALED ? MLX5_WQE_CTRL_CQ_UPDATE : 0) |
				    (wr->send_flags & IBV_SEND_FENCE ? MLX5_WQE_CTRL_FENCE : 0),
			    units, 0, wr->imm_data);
	return units;
}

void rings_post(struct end *end, struct ibv_send_wr *chain)
{
	struct rings *r = end->state;
	uint64_t wqe[MAX_WQE_BYTES / sizeof(uint64_t)];

	for (const struct ibv_send_wr *wr = chain; wr; wr = wr->next) {
		memset(wqe, 0, sizeof(wqe));
		size_t size = (size_t)UNIT * build((char *)wqe, wr, end->local.qpn, r->posted);

		r->ids[r->posted % SEND_BLOCKS] = wr->wr_id;
		for (size_t done = 0; done < size; done += MLX5_SEND_WQE_BB, r->posted++)
			memcpy((char *)r->qp.sq.buf +
				       r->posted % r->qp.sq.wqe_cnt * MLX5_SEND_WQE_BB,
			       (char *)wqe + done, MLX5_SEND_WQE_BB);
	}
	__atomic_store_n(&r->qp.dbrec[MLX5_SND_DBR], htobe32(r->posted), __ATOMIC_RELEASE);
	__atomic_store_n((uint64_t *)r->qp.bf.reg, wqe[0], __ATOMIC_RELEASE);
}

void rings_post_receives(struct end *end, struct ibv_recv_wr *chain)
{
	struct rings *r = end->state;

	for (const struct ibv_recv_wr *wr = chain; wr; wr = wr->next, r->posted++) {
		char *wqe = (char *)r->qp.rq.buf + r->posted % r->qp.rq.wqe_cnt * r->qp.rq.stride;
		char *next = add_pointers((void *)wqe, wr->sg_list, wr->num_sge);

		if (next < wqe + r->qp.rq.stride)
			mlx5dv_set_data_seg((void *)next, 0, MLX5_INVALID_LKEY, 0);
		r->ids[r->posted % SEND_BLOCKS] = wr->wr_id;
	}
	__atomic_store_n(&r->qp.dbrec[MLX5_RCV_DBR], htobe32(r->posted), __ATOMIC_RELEASE);
}

static enum ibv_wc_status status_of(const struct mlx5_cqe64 *cqe, uint8_t opcode)
{
	uint8_t syndrome = ((const struct mlx5_err_cqe *)cqe)->syndrome;

	if (opcode != MLX5_CQE_REQ_ERR && opcode != MLX5_CQE_RESP_ERR)
		return IBV_WC_SUCCESS;
	if (syndrome == MLX5_CQE_SYNDROME_WR_FLUSH_ERR)
		return IBV_WC_WR_FLUSH_ERR;
	return syndrome == MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR ? IBV_WC_RETRY_EXC_ERR
								     : IBV_WC_GENERAL_ERR;
}

bool rings_poll(struct end *end, struct ibv_wc *wc)
{
	struct rings *r = end->state;
	struct mlx5_cqe64 *cqe =
		(void *)((char *)r->cq.buf + (r->polled % r->cq.cqe_cnt + 1) * r->cq.cqe_size -
			 sizeof(*cqe));
	uint8_t op_own = __atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE), opcode = op_own >> 4;

	if (opcode == MLX5_CQE_INVALID ||
	    (op_own & MLX5_CQE_OWNER_MASK) != r->polled / r->cq.cqe_cnt % 2)
		return false;
	assert_int_equal(be32toh(cqe->sop_drop_qpn) & 0xffffff, end->local.qpn);
	*wc = (struct ibv_wc){.wr_id = r->ids[be16toh(cqe->wqe_counter) % SEND_BLOCKS],
			      .status = status_of(cqe, opcode),
			      .opcode = opcode == MLX5_CQE_RESP_WR_IMM ? IBV_WC_RECV_RDMA_WITH_IMM
								       : IBV_WC_RECV,
			      .byte_len = be32toh(cqe->byte_cnt),
			      .imm_data = cqe->imm_inval_pkey,
			      .wc_flags = opcode == MLX5_CQE_RESP_SEND ? 0 : IBV_WC_WITH_IMM};
	__atomic_store_n(r->cq.dbrec, htobe32(++r->polled & 0xffffff), __ATOMIC_RELEASE);
	return true;
}

void rings_close(struct end *end)
{
	verbs_close(end);
	free(end->state);
}

const struct adapter rings_adapter = {COUNTER_RINGS, open_rings,          verbs_connect,
				      rings_post,    rings_post_receives, rings_poll,
				      verbs_halt,    verbs_withdraw,      rings_close};
