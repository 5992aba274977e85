/* From the device's completions to the hardware's. */
#include "api/mlx5/cqe.h"

#include "api/mlx5/qp.h"

enum {
	SOLICITED_BIT = 1 << 1,  /* in op_own */
	GRH_IN_BUFFER = 1 << 28, /* in flags_rqpn */
};

static struct av_queue *find_queue(uint32_t number, enum av_object_kind kind)
{
	struct av_object *object = av_record_peek(number);

	return object && object->kind == kind ? object->provider : NULL;
}

static bool translate_request(struct av_mlx5_qp *qp, struct av_cqe *entry, struct mlx5_cqe64 *cqe)
{
	const struct av_posted *posted = av_posted_at(&qp->send, entry->retired_value - 1);

	/* sq_sig_all belongs to the library, so a hand-built WQE speaks for itself. */
	if (posted->by_hand && !posted->signalled && !entry->wc.status)
		return false;
	if (posted->raw)
		entry->wc.opcode = (enum ibv_wc_opcode)MLX5DV_WC_RAW_WQE;
	cqe->sop_drop_qpn = htobe32((uint32_t)posted->opcode << 24 | entry->wc.qp_num);
	cqe->wqe_counter = htobe16(posted->index);
	cqe->op_own = (entry->wc.status ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ) << 4;
	return true;
}

static uint8_t receive_opcode(const struct ibv_wc *wc)
{
	if (wc->status)
		return MLX5_CQE_RESP_ERR;
	if (wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM)
		return MLX5_CQE_RESP_WR_IMM;
	if (wc->wc_flags & IBV_WC_WITH_INV)
		return MLX5_CQE_RESP_SEND_INV;
	return wc->wc_flags & IBV_WC_WITH_IMM ? MLX5_CQE_RESP_SEND_IMM : MLX5_CQE_RESP_SEND;
}

static void translate_receive(struct av_receive_ring *ring, struct av_cqe *entry,
			      struct mlx5_cqe64 *cqe)
{
	const struct ibv_wc *wc = &entry->wc;

	cqe->wqe_counter = htobe16(av_receive_completed(ring, &entry->wc.wr_id));
	cqe->sop_drop_qpn = htobe32(wc->qp_num);
	cqe->op_own = (uint8_t)(receive_opcode(wc) << 4 | (entry->solicited ? SOLICITED_BIT : 0));
	if (wc->status)
		return;
	cqe->ml_path = wc->dlid_path_bits;
	cqe->slid = htobe16(wc->slid);
	cqe->flags_rqpn = htobe32((wc->wc_flags & IBV_WC_GRH ? GRH_IN_BUFFER : 0) |
				  (wc->sl & 0xfU) << 24 | (wc->src_qp & AV_NUMBER_MASK));
	if (wc->wc_flags & IBV_WC_WITH_INV)
		cqe->imm_inval_pkey = htobe32(wc->invalidated_rkey);
	else if (wc->wc_flags & IBV_WC_WITH_IMM)
		cqe->imm_inval_pkey = wc->imm_data;
}

/* The QP of an XRC receive may be in another process, so a shared queue is found by the wr_id. */
static struct av_receive_ring *receive_ring_of(struct av_mlx5_qp *qp, const struct ibv_wc *wc)
{
	if (qp && qp->receive.ring.count)
		return &qp->receive;
	struct av_mlx5_srq *srq =
		(struct av_mlx5_srq *)find_queue(av_shared_receive_queue(wc->wr_id), AV_SRQ);

	return srq ? &srq->receive : NULL;
}

bool av_cqe_translate(struct av_cqe *entry, bool cq_exposed, struct mlx5_cqe64 *cqe)
{
	struct av_mlx5_qp *qp = (struct av_mlx5_qp *)find_queue(entry->wc.qp_num, AV_QP);
	bool received = entry->wc.opcode & IBV_WC_RECV;
	struct av_receive_ring *ring = received ? receive_ring_of(qp, &entry->wc) : NULL;

	if (received ? !ring : !qp)
		return false; /* its queue is being destroyed */

	/* A program that has the rings need never call ibv_poll_cq, which would free the slot. */
	if (entry->retired && (cq_exposed || (ring ? ring->queue : &qp->queue)->exposed)) {
		av_release(entry->retired, entry->retired_value);
		entry->retired = NULL;
	}
	*cqe = (struct mlx5_cqe64){.srqn_uidx = htobe32(qp ? qp->user_index : 0)};
	if (received)
		translate_receive(ring, entry, cqe);
	else if (!translate_request(qp, entry, cqe))
		return false;

	if (entry->wc.status) {
		uint8_t *vendor = (uint8_t *)cqe + offsetof(struct mlx5_err_cqe, vendor_err_synd);

		vendor[0] = (uint8_t)entry->wc.vendor_err;
		vendor[1] = av_cqe_syndrome(entry->wc.status);
	} else {
		cqe->byte_cnt = htobe32(entry->wc.byte_len);
		cqe->timestamp = htobe64(entry->timestamp);
	}
	return true;
}
