/* Driving rings by hand, as a program for the hardware would. */
#include "mlx5/hand.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	UNIT = 16,
	BLOCK = MLX5_SEND_WQE_BB,
	SPINS = 2000,
	NAPS = 300000,
	NAP_US = 100,
};

void requirement_failed(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: not true: %s (errno: %m)\n", file, line, condition);
	abort();
}

void wqe_set_ds(struct wqe *wqe, uint32_t ds)
{
	wqe->bytes[7] = (uint8_t)ds;
}

void wqe_begin(struct wqe *wqe, const struct hand *hand, uint8_t opcode, uint8_t opmod)
{
	memset(wqe->bytes, 0, BLOCK);
	mlx5dv_set_ctrl_seg(&wqe->control, (uint16_t)hand->sent, opcode, opmod, hand->number,
			    MLX5_WQE_CTRL_CQ_UPDATE, 1, 0, 0);
	wqe->size = UNIT;
}

void wqe_add(struct wqe *wqe, const void *segment, size_t size)
{
	REQUIRE(size <= sizeof(wqe->bytes) - wqe->size);
	memcpy(wqe->bytes + wqe->size, segment, size);
	wqe->size += (size + UNIT - 1) / UNIT * UNIT;
	wqe_set_ds(wqe, wqe->size / UNIT);
}

void wqe_remote(struct wqe *wqe, uint64_t address, uint32_t rkey)
{
	wqe_add(wqe, &(struct mlx5_wqe_raddr_seg){htobe64(address), htobe32(rkey), 0xdeadbeef},
		UNIT);
}

void wqe_data(struct wqe *wqe, const void *address, uint32_t length, uint32_t lkey)
{
	wqe_add(wqe,
		&(struct mlx5_wqe_data_seg){htobe32(length), htobe32(lkey),
					    htobe64((uintptr_t)address)},
		UNIT);
}

void wqe_inline(struct wqe *wqe, const void *bytes, uint32_t length)
{
	struct {
		__be32 count;
		uint8_t bytes[sizeof(wqe->bytes)];
	} segment;

	REQUIRE(length <= sizeof(segment.bytes));
	segment.count = htobe32(length | MLX5_INLINE_SEG);
	memcpy(segment.bytes, bytes, length);
	wqe_add(wqe, &segment, sizeof(segment.count) + length);
}

void hand_write(struct hand *hand, const struct wqe *wqe)
{
	for (size_t at = 0; at < wqe->size; at += BLOCK)
		memcpy(hand->sends + (size_t)(hand->sent++ & (hand->blocks - 1)) * BLOCK,
		       wqe->bytes + at, BLOCK);
}

void hand_record(struct hand *hand, uint32_t value)
{
	__atomic_store_n(&hand->record[MLX5_SND_DBR], htobe32(value), __ATOMIC_RELEASE);
}

void hand_ring(struct hand *hand, const struct wqe *wqe)
{
	__atomic_store_n(hand->bell, wqe->doorbell, __ATOMIC_RELEASE);
}

void hand_post(struct hand *hand, const struct wqe *wqe)
{
	hand_write(hand, wqe);
	hand_record(hand, (uint16_t)hand->sent);
	hand_ring(hand, wqe);
}

void hand_receive(struct hand *hand, void *address, uint32_t length, uint32_t lkey)
{
	struct mlx5_wqe_data_seg *segment =
		(void *)(hand->receives + (size_t)(hand->received++ & (hand->receive_count - 1)) *
						  hand->receive_stride);

	mlx5dv_set_data_seg(segment, length, lkey, (uintptr_t)address);
	if (hand->receive_stride > UNIT)
		mlx5dv_set_data_seg(segment + 1, 0, MLX5_INVALID_LKEY, 0);
	__atomic_store_n(&hand->record[MLX5_RCV_DBR], htobe32((uint16_t)hand->received),
			 __ATOMIC_RELEASE);
}

bool hand_poll(struct hand_cq *cq, struct mlx5_cqe64 *cqe)
{
	const struct mlx5_cqe64 *slot =
		(struct mlx5_cqe64 *)(cq->ring +
				      ((cq->consumed & (cq->count - 1)) + 1UL) * cq->stride) -
		1;
	uint8_t op_own = __atomic_load_n(&slot->op_own, __ATOMIC_ACQUIRE);

	if (op_own >> 4 == MLX5_CQE_INVALID ||
	    (op_own & MLX5_CQE_OWNER_MASK) != !!(cq->consumed & cq->count))
		return false;
	*cqe = *slot;
	__atomic_store_n(&cq->record[0], htobe32(++cq->consumed & 0xffffff), __ATOMIC_RELEASE);
	return true;
}

struct mlx5_cqe64 hand_wait(struct hand_cq *cq)
{
	struct mlx5_cqe64 cqe;

	for (unsigned round = 0; !hand_poll(cq, &cqe); round++) {
		REQUIRE(round < SPINS + NAPS);
		if (round >= SPINS)
			usleep(NAP_US);
	}
	return cqe;
}

void hand_arm(struct hand_cq *cq, bool solicited_only)
{
	uint32_t word = (cq->armings++ & 3) << 28 | (solicited_only ? MLX5_CQ_DB_REQ_NOT_SOL : 0) |
			(cq->consumed & 0xffffff);

	__atomic_store_n(&cq->record[1], htobe32(word), __ATOMIC_RELEASE);
	__atomic_store_n((uint64_t *)(cq->uar + MLX5_CQ_DOORBELL),
			 htobe64((uint64_t)word << 32 | cq->number), __ATOMIC_RELEASE);
}

uint8_t cqe_opcode(const struct mlx5_cqe64 *cqe)
{
	return cqe->op_own >> 4;
}

uint8_t cqe_syndrome(const struct mlx5_cqe64 *cqe)
{
	return ((const uint8_t *)cqe)[offsetof(struct mlx5_err_cqe, syndrome)];
}

/* They last as long as the process, which is one case. */
struct hand_cq *expose_cq(struct ibv_cq *cq)
{
	static struct hand_cq made[32];
	static size_t count;
	struct mlx5dv_cq out = {0};

	REQUIRE(count < sizeof(made) / sizeof(*made));
	REQUIRE(!mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {cq, &out}}, MLX5DV_OBJ_CQ));
	made[count] = (struct hand_cq){out.buf,
				       out.cq_uar,
				       out.dbrec,
				       out.cqe_cnt,
				       out.cqe_size,
				       out.cqn,
				       be32toh(out.dbrec[0]),
				       0};
	return &made[count++];
}

struct hand *expose_qp(struct ibv_qp *qp)
{
	static struct hand made[16];
	static size_t count;
	struct mlx5dv_qp out = {0};

	REQUIRE(count < sizeof(made) / sizeof(*made));
	REQUIRE(!mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {qp, &out}}, MLX5DV_OBJ_QP));
	made[count] = (struct hand){
		.sends = out.sq.buf,
		.receives = out.rq.buf,
		.record = out.dbrec,
		.bell = out.bf.reg,
		.blocks = out.sq.wqe_cnt,
		.receive_count = out.rq.wqe_cnt,
		.receive_stride = out.rq.stride,
		.number = qp->qp_num,
		.sent = be32toh(out.dbrec[MLX5_SND_DBR]),
		.received = be32toh(out.dbrec[MLX5_RCV_DBR]),
		.send_cq = expose_cq(qp->send_cq),
	};
	made[count].recv_cq = qp->recv_cq && qp->recv_cq != qp->send_cq ? expose_cq(qp->recv_cq)
									: made[count].send_cq;
	return &made[count++];
}
