/* What the connection manager needs to know of a connection's QP. */
#include "cm/internal.h"
#include "device/chaos/chaos.h"
#include "device/cq.h"
#include "device/qp.h"

static bool holds_receive(struct av_cq *cq, uint32_t qp_number)
{
	const struct av_cqe *cqe;
	bool found = false;

	av_cq_collect_unattended(cq);
	av_lock(&cq->lock);
	if (av_chaos)
		av_chaos_push_entries(cq);
	for (uint32_t age = 0; !found && (cqe = av_cq_unpolled(cq, age)); age++)
		found = cqe->wc.qp_num == qp_number && !cqe->wc.status &&
			cqe->wc.opcode & IBV_WC_RECV;
	av_unlock(&cq->lock);
	return found;
}

bool av_cm_has_unread_message(uint32_t qp_number)
{
	struct av_qp *qp = av_qp_get(qp_number);

	if (!qp)
		return false;
	struct av_cq *cq = av_cq(qp->ibv.recv_cq);
	bool found = cq && holds_receive(cq, qp_number);

	av_qp_put(qp);
	return found;
}
