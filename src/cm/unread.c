/* What the connection manager needs to know of a connection's QP. */
#include "cm/internal.h"
#include "device/cq.h"
#include "device/qp.h"

static bool holds_receive(struct av_cq *cq, uint32_t qp_number)
{
	bool found = false;

	av_cq_collect_unattended(cq);
	av_lock(&cq->lock);
	for (uint32_t i = 0; !found && i < av_load(&cq->count); i++) {
		const struct ibv_wc *wc = &cq->ring[(cq->head + i) & cq->mask].wc;

		found = wc->qp_num == qp_number && !wc->status && wc->opcode & IBV_WC_RECV;
	}
	av_unlock(&cq->lock);
	return found;
}

bool av_cm_has_unread_message(uint32_t qp_number)
{
	struct av_qp *qp = av_qp_get(qp_number);

	if (!qp)
		return false;
	struct av_cq *cq = av_cq(qp->ibv.recv_cq);
	bool found = cq && !cq->sink && holds_receive(cq, qp_number);

	av_qp_put(qp);
	return found;
}
