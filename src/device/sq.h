/* For device/ alone: the send queue. All but the first two need the QP's lock. */
#pragma once

#include "device/request.h"

bool av_sq_create(struct av_qp *qp);
void av_sq_expired(struct av_timer *timer);
/* Completes every request as flushed, and gives the count. */
unsigned av_sq_flush(struct av_qp *qp);
void av_sq_reset(struct av_qp *qp);

/* For device/chaos/, which runs the queue in its own way. */
bool av_sq_runs_in_device(const struct av_wqe *wqe);
/* The request with this count, if it may run now. */
struct av_wqe *av_sq_due(struct av_qp *qp, uint32_t count);
/* Runs any request but that of a link with a transmit. */
enum av_step av_sq_execute(struct av_qp *qp, const struct av_wqe *wqe, struct av_cause *cause);
/* Completes the oldest request. With a cause it fails. */
void av_sq_conclude(struct av_qp *qp, const struct av_cause *cause);

AV_INLINE struct av_wqe *av_sq_at(const struct av_sq *sq, uint32_t count)
{
	return (struct av_wqe *)(sq->ring + (size_t)(count & sq->mask) * sq->stride);
}

extern const uint8_t av_completion_opcodes[32];

AV_INLINE enum ibv_wc_opcode av_completion_opcode(const struct ibv_send_wr *wr)
{
	if (unlikely(wr->opcode == AV_WR_MASKED_ATOMIC) &&
	    ((const struct av_extended_wr *)wr)->atomic.kind == AV_FETCH_ADD)
		return IBV_WC_FETCH_ADD;
	return av_completion_opcodes[wr->opcode % 32];
}

/* Counts the oldest request as completed, and makes its entry if it has failed or is signalled. */
AV_INLINE void av_sq_finish(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
			    const struct av_outcome *failure, bool watching)
{
	struct av_sq *sq = &qp->sq;
	uint32_t count = ++sq->completed;

	if (unlikely(qp->self_retiring))
		av_release(&sq->retired, count);
	if (!failure)
		av_add(&qp->request_bytes, length);
	if (!failure && unlikely(AV_FETCHES >> wr->opcode % 32 & 1))
		av_add(&qp->read_bytes, length);
	if (!failure && !(wr->send_flags & IBV_SEND_SIGNALED) && !qp->signal_all)
		return;

	struct av_cq *cq = av_cq(qp->ibv.send_cq);
	struct av_cqe spare;

	sq->signalled = count;
	av_lock(&cq->lock);
	struct av_cqe *cqe = av_cq_reserve(cq, &spare, watching);

	*cqe = (struct av_cqe){
		.wc.wr_id = wr->wr_id,
		.wc.status = failure ? failure->status : IBV_WC_SUCCESS,
		.wc.opcode = av_completion_opcode(wr),
		.wc.vendor_err = failure ? failure->vendor_error : 0,
		.wc.byte_len = length,
		.wc.qp_num = qp->ibv.qp_num,
		.retired = qp->self_retiring ? NULL : &sq->retired,
		.retired_value = count,
		.wr_opcode = (uint8_t)wr->opcode,
	};
	av_cq_commit(cq, cqe, &spare);
	av_unlock(&cq->lock);
}
