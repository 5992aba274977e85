/* Gathers the flushes that follow a failure for a moment, so that they make one line. */
#include <inttypes.h>

#include "diag/counters.h"
#include "diag/watch/incident.h"
#include "os/clock.h"

#define GATHERING (200 * AV_MILLISECOND)

struct flushes {
	uint64_t sends, receives;
	uint32_t first_qp;
	bool several_qps;
};

static void report_due(struct av_timer *timer AV_UNUSED)
{
	av_flushes_report();
}

static struct av_lock lock;
static struct flushes gathered;
static struct av_timer timer = {.expired = report_due};

void av_watch_flushed(struct av_qp *qp, unsigned sends, unsigned receives, bool after_failure)
{
	av_count(av_qp_port_id(qp), AV_REQUEST_FLUSHES, sends);
	av_count(av_qp_port_id(qp), AV_RESPONDER_FLUSHES, receives);
	if (!after_failure || (!sends && !receives))
		return;
	av_lock(&lock);
	if (!gathered.first_qp)
		gathered.first_qp = qp->ibv.qp_num;
	gathered.several_qps |= gathered.first_qp != qp->ibv.qp_num;
	gathered.sends += sends;
	gathered.receives += receives;
	av_unlock(&lock);
	av_timer_arm(&timer, av_now() + GATHERING);
}

void av_flushes_report(void)
{
	av_lock(&lock);
	struct flushes flushes = gathered;

	gathered = (struct flushes){0};
	av_unlock(&lock);
	if (!flushes.first_qp)
		return;
	AV_TEXT(what, 160);

	av_text_add(&what, "after the failure, ");
	if (flushes.sends)
		av_text_add(&what, "%" PRIu64 " request%s %s", flushes.sends,
			    av_plural(flushes.sends), flushes.receives ? "and " : "");
	if (flushes.receives)
		av_text_add(&what, "%" PRIu64 " receive%s ", flushes.receives,
			    av_plural(flushes.receives));
	av_text_add(&what, "on QP 0x%06x%s completed with IBV_WC_WR_FLUSH_ERR", flushes.first_qp,
		    flushes.several_qps ? " and others" : "");
	av_report(&(struct av_report){.severity = AV_NOTE,
				      .cause = &(struct av_cause){.code = AV_CAUSE_FLUSHED},
				      .what = what.data,
				      .brief = true});
}

void av_flushes_forget(void)
{
	lock = (struct av_lock){0};
	gathered = (struct flushes){0};
	timer = (struct av_timer){.expired = report_due};
}
