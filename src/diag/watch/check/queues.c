/*
 * QPs and their CQs: what polling and changes of state release, and whether a CQ is large enough.
 */
#include "diag/text.h"
#include "diag/watch/check/state.h"

static struct av_checked_cq *checked_cq(struct ibv_cq *cq)
{
	return cq && !av_cq(cq)->sink && !av_cq(cq)->ignore_overrun ? av_cq(cq)->object.watch
								    : NULL;
}

/* The size that is reported is one less than what fits. */
static uint64_t room_in(const struct ibv_cq *cq)
{
	return (uint64_t)cq->cqe + 1;
}

/* A receive completes only if the peer sends, so requests alone prove that a CQ is too small. */
void av_queues_expect(struct av_checked_qp *qp, bool of_request, struct av_finding *finding)
{
	struct ibv_cq *cq = of_request ? qp->qp->ibv.send_cq : qp->qp->ibv.recv_cq;
	struct av_checked_cq *checked = checked_cq(cq);

	if (!checked)
		return;
	++*(of_request ? &qp->expected_sends : &qp->expected_receives);
	checked->expected++;
	checked->expected_of_requests += of_request;

	bool is_bug = checked->expected_of_requests > room_in(cq);

	if (checked->expected <= room_in(cq) || finding->is_bug ||
	    (is_bug ? checked->overcommitted : checked->warned))
		return;
	av_refuse(&finding->cause, CQ_TOO_SMALL, cq->handle, (uint64_t)cq->cqe, checked->expected);
	finding->other_site = NULL;
	finding->is_bug = checked->overcommitted = is_bug;
	checked->warned = true;
}

static void stop_expecting(struct av_checked_qp *qp, bool of_requests, uint32_t count)
{
	struct av_checked_cq *checked =
		checked_cq(of_requests ? qp->qp->ibv.send_cq : qp->qp->ibv.recv_cq);
	uint32_t *expected = of_requests ? &qp->expected_sends : &qp->expected_receives;

	count = AV_MIN(count, *expected);
	*expected -= count;
	if (!checked)
		return;
	checked->expected -= count;
	checked->expected_of_requests -= of_requests ? count : 0;
}

void av_check_polled(struct av_cq *cq, const struct av_cqe *cqe)
{
	struct av_qp *qp = av_qp_get(cqe->wc.qp_num);
	struct av_finding finding = {0};

	av_check_lock();
	struct av_checked_qp *checked = qp ? av_checked_qp(qp) : NULL;

	if (cq->object.watch)
		((struct av_checked_cq *)cq->object.watch)->polled++;
	if (checked && cqe->wc.opcode & IBV_WC_RECV) {
		stop_expecting(checked, false, 1);
		av_sends_answered(checked, &finding);
	} else if (checked) {
		stop_expecting(checked, true, 1);
		if (cqe->retired)
			av_sends_release(checked, cqe->retired_value, &finding);
	}
	av_check_conclude(&finding);
	if (qp)
		av_qp_put(qp);
}

static void empty(struct av_checked_qp *checked)
{
	av_sends_drop(checked);
	av_receives_drop(&checked->receives);
	stop_expecting(checked, true, UINT32_MAX);
	stop_expecting(checked, false, UINT32_MAX);
}

static bool has_other_process(const struct av_qp *qp)
{
	return av_transport_type(qp->type)->connected &&
	       (!qp->route.dest_port ||
		av_block_owner(qp->attr.dest_qp_num / AV_NUMBERS_PER_BLOCK) != av_fabric_self());
}

void av_check_modified(struct av_qp *qp)
{
	av_check_lock();
	struct av_checked_qp *checked = av_checked_qp(qp);

	if (checked && qp->state == IBV_QPS_RTR)
		checked->has_other_process = has_other_process(qp);
	if (checked && qp->state == IBV_QPS_ERR)
		av_sends_drop(checked);
	if (checked && qp->state == IBV_QPS_RESET) {
		empty(checked);
		av_store(&av_qp_watch(qp)->finished, 0);
	}
	av_check_unlock();
}

/* Only where every slot must bring a completion: unsignalled requests may share a small CQ. */
static void depths_of(const struct av_qp *qp, struct ibv_cq *cqs[2], uint64_t depths[2])
{
	cqs[0] = qp->ibv.send_cq;
	cqs[1] = qp->ibv.recv_cq;
	depths[0] = qp->signal_all ? qp->attr.cap.max_send_wr : 0;
	depths[1] = qp->ibv.srq ? 0 : qp->attr.cap.max_recv_wr;
}

void av_queues_add_qp(struct av_qp *qp)
{
	struct av_cause cause = {0};
	struct ibv_cq *cqs[2];
	uint64_t depths[2];

	if (!av_qp_watch(qp) || qp->opened)
		return;
	depths_of(qp, cqs, depths);
	av_check_lock();
	av_sends_add_qp(qp);
	if (qp->ibv.qp_type == IBV_QPT_UD && av_receives_of(qp))
		av_receives_of(qp)->for_datagrams = true;
	for (size_t i = 0; av_checked_qp(qp) && i < AV_COUNT(cqs); i++) {
		struct av_checked_cq *checked = checked_cq(cqs[i]);

		if (checked && (checked->fed_by += depths[i]) > room_in(cqs[i]) && !checked->warned)
			checked->warned = !av_refuse(&cause, CQ_TOO_SMALL, cqs[i]->handle,
						     (uint64_t)cqs[i]->cqe, checked->fed_by);
	}
	av_check_unlock();
	if (cause.code) {
		AV_TEXT(what, 96);

		av_text_add(&what, "QP 0x%06x can overflow its CQ once its queues are full",
			    qp->ibv.qp_num);
		av_check_advise(&cause, what.data, NULL, qp->object.site);
	}
}

void av_queues_remove_qp(struct av_qp *qp)
{
	struct ibv_cq *cqs[2];
	uint64_t depths[2];
	struct av_finding finding = {0};

	depths_of(qp, cqs, depths);
	av_check_lock();
	if (av_checked_qp(qp)) {
		for (size_t i = 0; i < AV_COUNT(cqs); i++)
			if (checked_cq(cqs[i]))
				checked_cq(cqs[i])->fed_by -= depths[i];
		empty(av_checked_qp(qp));
		av_live_copy_end(&av_checked_qp(qp)->live_copy, &finding);
		av_sends_remove_qp(qp);
	}
	av_check_conclude(&finding);
}
