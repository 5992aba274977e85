/* Explains the overrun of a CQ. */
#include <inttypes.h>

#include "diag/watch/incident.h"
#include "os/clock.h"
#include "os/settings.h"

#define LISTED_QPS 6

static _Atomic unsigned unexplained;

void av_watch_overrun(struct av_cq *cq AV_UNUSED)
{
	unexplained++;
}

void av_overruns_await(void)
{
	uint64_t deadline = av_now() + AV_SECOND;

	for (unsigned round = 0; av_load(&unexplained) && av_now() < deadline;)
		av_back_off(&round);
}

void av_overruns_forget(void)
{
	av_store(&unexplained, 0);
}

static void list_feeders(const struct av_cq *cq, struct av_text *text)
{
	uint64_t total = 0;
	unsigned count = 0;

	av_list_each(node, &av_objects[AV_QP]) {
		const struct av_qp *qp = av_container(node, struct av_qp, object.node);
		uint32_t sends = qp->ibv.send_cq == &cq->ibv ? qp->sq.capacity : 0;
		uint32_t receives =
			qp->ibv.recv_cq == &cq->ibv && qp->receives ? qp->receives->capacity : 0;

		total += (uint64_t)sends + receives;
		if ((sends || receives) && count++ < LISTED_QPS)
			av_text_add_line(text,
					 "QP 0x%06x feeds it with up to %u sends and %u receives.",
					 qp->ibv.qp_num, sends, receives);
	}
	if (count > 1)
		av_text_add_line(text, "In all, %u QPs can bring it %" PRIu64 " completions.",
				 count, total);
}

void av_watch_overrun_settled(struct av_cq *cq, const struct av_cause *cause)
{
	AV_TEXT(what, 96);
	AV_TEXT(evidence, 640);

	av_text_add(&what, "CQ %u raised IBV_EVENT_CQ_ERR", cq->ibv.handle);
	list_feeders(cq, &evidence);
	av_report(&(struct av_report){.cause = cause,
				      .what = what.data,
				      .evidence = evidence.data,
				      .site = cq->object.site,
				      .finding = av_settings()->check});
	unexplained--;
}

void av_overrun_destroying(struct av_cq *cq)
{
	av_lock(&cq->lock);
	bool unsettled = cq->overrun && !cq->overrun_settled;

	av_unlock(&cq->lock);
	if (unsettled)
		av_watch_overrun_settled(
			cq, &(struct av_cause){AV_CAUSE_CQ_OVERRUN,
					       {cq->ibv.handle, (uint64_t)cq->ibv.cqe}});
}
