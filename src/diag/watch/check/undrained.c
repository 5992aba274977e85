/* What is thrown away when a QP is reset or destroyed. Flushes are not missed. */
#include "device/object.h"
#include "diag/site.h"
#include "diag/watch/check/state.h"

struct unpolled {
	uint64_t requests, receives;
};

static void count_unpolled(struct av_qp *qp, struct av_cq *cq, struct unpolled *unpolled)
{
	const struct av_cqe *cqe;

	if (!cq)
		return;
	av_lock(&cq->lock);
	for (uint32_t age = 0; (cqe = av_cq_unpolled(cq, age)); age++)
		if (cqe->wc.qp_num == qp->ibv.qp_num && !cqe->wc.status)
			++*(cqe->wc.opcode & IBV_WC_RECV ? &unpolled->receives
							 : &unpolled->requests);
	av_unlock(&cq->lock);
}

void av_check_resetting(struct av_qp *qp)
{
	struct unpolled unpolled = {qp->sq.posted - qp->sq.completed + qp->sq.held, 0};
	AV_TEXT(what, 96);

	count_unpolled(qp, av_cq(qp->ibv.send_cq), &unpolled);
	if (qp->ibv.recv_cq != qp->ibv.send_cq)
		count_unpolled(qp, av_cq(qp->ibv.recv_cq), &unpolled);
	if (!unpolled.requests && !unpolled.receives)
		return;
	av_text_add(&what, "QP 0x%06x was %s before it was drained", qp->ibv.qp_num,
		    av_list_linked(&qp->object.node) ? "reset" : "destroyed");
	av_check_advise(
		&(struct av_cause){AV_CAUSE_UNDRAINED_QP, {unpolled.requests, unpolled.receives}},
		what.data, NULL, av_site_keep(av_call_site));
}
