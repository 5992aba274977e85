/* Running the WQEs that a send ring's doorbell record announces. */
#include "api/mlx5/send.h"

#include <byteswap.h>

#include "api/mlx5/audit.h"
#include "api/mlx5/decode.h"

enum {
	BLOCK = MLX5_SEND_WQE_BB,
	SHORT_BYTES = 1024,
	BLOCKS_AHEAD = 4, /* to prefetch: each comes from the program's core */
};

void av_send_ring_read(const struct av_ring *ring, uint32_t index, uint32_t blocks, uint8_t *to)
{
	for (size_t i = 0; i < blocks; i++)
		memcpy(to + i * BLOCK, av_ring_at(ring, index++), BLOCK);
}

void av_send_ring_write(const struct av_ring *ring, uint32_t index, uint32_t blocks,
			const uint8_t *from)
{
	for (size_t i = 0; i < blocks; i++)
		memcpy(av_ring_at(ring, index++), from + i * BLOCK, BLOCK);
}

static AV_COLD bool blame_control(const struct av_mlx5_qp *qp, const uint8_t *wqe, uint16_t index,
				  uint16_t record, struct av_cause *cause)
{
	struct av_wqe_control control = av_wqe_control(wqe);
	uint32_t first = av_be32_at(wqe), second = av_be32_at(wqe + 4),
		 number = qp->device->ibv.qp_num;
	const struct av_ring *ring = &qp->send.ring;

	if (!first && !second)
		return av_refuse(cause, WQE_BLANK, index,
				 (uint64_t)(index & (ring->count - 1)) * BLOCK, record);
	if (control.qp_number != number && bswap_32(second) >> 8 == number)
		return av_refuse(cause, WQE_BYTE_ORDER, second, bswap_32(second));
	if (control.qp_number != number)
		return av_refuse(cause, WQE_QP_NUMBER, control.qp_number, number);
	if ((uint16_t)(bswap_32(first) >> 8) == index)
		return av_refuse(cause, WQE_BYTE_ORDER, first, bswap_32(first));
	return av_refuse(cause, WQE_INDEX, control.index, index, ring->count);
}

/* Copies and checks the WQE at index. *blocks is how far to step, whatever the outcome. */
static bool read_wqe(struct av_mlx5_qp *qp, uint16_t index, uint16_t record,
		     struct av_wqe_control *control, struct av_decoded *decoded, uint32_t *blocks,
		     struct av_cause *cause)
{
	const struct av_ring *ring = &qp->send.ring;
	uint32_t announced = (uint16_t)(record - index), needed;

	av_send_ring_read(ring, index, 1, decoded->wqe);
	*control = av_wqe_control(decoded->wqe);
	needed = av_wqe_blocks(control->ds);
	*blocks = announced > ring->count ? announced : AV_MIN(needed, announced);
	if (announced > ring->count)
		return av_refuse(cause, SQ_OVERRUN, record, index, ring->count);
	/* With its bytes swapped, a first WQE would pass for a NOP with an opmod. */
	if (control->qp_number != qp->device->ibv.qp_num || control->index != index ||
	    (!index && control->opcode == MLX5_OPCODE_NOP && control->opmod))
		return blame_control(qp, decoded->wqe, index, record, cause);
	if (needed > announced)
		return av_refuse(cause, WQE_BEYOND_RECORD, control->ds, needed, index, record);
	av_send_ring_read(ring, index + 1U, needed - 1, decoded->wqe + BLOCK);
	return av_wqe_decode(qp, control, decoded, cause);
}

static struct av_mlx5_cq *send_cq(const struct av_mlx5_qp *qp)
{
	return av_mlx5_cq(av_cq(qp->device->ibv.send_cq));
}

static AV_COLD int post_failure(struct av_mlx5_qp *qp, uint64_t wr_id, const struct av_cause *cause,
				const void *site)
{
	struct av_extended_wr failure = {.wr = {.wr_id = wr_id, .opcode = AV_WR_FAIL},
					 .cause = cause};
	struct ibv_send_wr *bad_wr;

	return av_qp_post(qp->device, &failure.wr, &bad_wr, site, false);
}

/* A site means that the WQE came through mlx5dv_wr_raw_wqe. */
static int run_one(struct av_mlx5_qp *qp, uint16_t record, uint64_t wr_id, const void *site)
{
	struct av_send_ring *ring = &qp->send;
	uint32_t fetched = av_load(&ring->fetched), blocks;
	struct av_wqe_control control;
	struct av_decoded decoded;
	struct ibv_send_wr *wr = &decoded.request.wr, *bad_wr;
	struct av_cause cause;
	bool sound = read_wqe(qp, (uint16_t)fetched, record, &control, &decoded, &blocks, &cause);
	int error;

	*av_posted_at(ring, qp->device->sq.posted) = (struct av_posted){
		.index = (uint16_t)fetched,
		.opcode = control.opcode,
		.by_hand = true,
		.signalled = control.flags & MLX5_WQE_CTRL_CQ_UPDATE,
		.raw = site != NULL,
	};
	if (likely(sound)) {
		/* After the first lap, what lies beyond a WQE may be left over from another. */
		if (unlikely(!wr->num_sge && fetched < ring->ring.count && !site))
			av_audit_empty_wqe(qp, &control, decoded.wqe);
		if (wr->num_sge && wr->sg_list[wr->num_sge - 1].length > SHORT_BYTES)
			av_mlx5_cq_release(send_cq(qp));
		wr->wr_id = wr_id;
		error = av_qp_post(qp->device, wr, &bad_wr, site, false);
	} else {
		error = post_failure(qp, wr_id, &cause, site);
	}
	if (!error)
		av_store(&ring->fetched, fetched + blocks);
	return error;
}

int av_send_run_raw(struct av_mlx5_qp *qp, uint64_t wr_id, const void *site)
{
	uint32_t index = av_load(&qp->send.fetched);

	return run_one(
		qp,
		(uint16_t)(index +
			   av_wqe_blocks(av_wqe_control(av_ring_at(&qp->send.ring, index)).ds)),
		wr_id, site);
}

/* WQEs that the device has no room for yet stay in the ring. */
static bool has_room(struct av_mlx5_qp *qp)
{
	struct av_qp *device = qp->device;

	if (!qp->send.room) {
		av_lock(&device->lock);
		qp->send.room = device->attr.cap.max_send_wr -
				(device->sq.posted - device->sq.completed) - device->sq.held;
		av_unlock(&device->lock);
	}
	return qp->send.room;
}

bool av_send_fetch_locked(struct av_mlx5_qp *qp)
{
	struct av_send_ring *ring = &qp->send;
	uint32_t record = av_record_read(ring->record), first = av_load(&ring->fetched);

	/*
	 * An adapter reads the record only when it is rung, so what was there before does no harm.
	 */
	if (unlikely(ring->watch.stale) && record == ring->watch.stale && !av_uar_names_qp(qp))
		return false;
	ring->watch.stale = 0;
	if (av_load(&qp->device->state) < IBV_QPS_RTS)
		return false;
	if ((uint16_t)(record - first) > BLOCKS_AHEAD)
		av_mlx5_cq_gather(send_cq(qp));
	for (uint32_t index = first; (uint16_t)index != (uint16_t)record && has_room(qp);
	     index = av_load(&ring->fetched)) {
		if ((uint16_t)(record - index) > BLOCKS_AHEAD)
			__builtin_prefetch(av_ring_at(&ring->ring, index + BLOCKS_AHEAD));
		if (run_one(qp, (uint16_t)record, (uint16_t)index, NULL))
			break;
		ring->room--;
		ring->used_by_hand = true;
	}
	av_mlx5_cq_release(send_cq(qp));
	return av_load(&ring->fetched) != first;
}

bool av_send_fetch(struct av_mlx5_qp *qp)
{
	struct av_send_ring *ring = &qp->send;

	if (!ring->ring.count ||
	    (uint16_t)(av_record_read(ring->record) - av_load(&ring->fetched)) == 0)
		return false;
	av_lock(&ring->lock);
	bool ran = av_send_fetch_locked(qp);

	av_unlock(&ring->lock);
	return ran;
}
