/*
 * A ConnectX raises an event at the arming for an entry that is already there. Correct programs get
 * such events too, but poll before they wait. So one relies on it only if the thread that armed
 * takes the event with the entry still unpolled, and nothing else would have raised it.
 */
#include <pthread.h>

#include "device/object.h"
#include "diag/site.h"
#include "diag/watch/check/state.h"

void av_check_fired_at_arming(struct av_cq *cq)
{
	struct av_checked_cq *checked = cq->object.watch;

	if (checked) {
		checked->fired_at_arming = true;
		checked->arming_thread = pthread_self();
	}
}

void av_check_event_taken(struct av_cq *cq)
{
	struct av_checked_cq *checked;
	uint32_t entries = 0;

	av_lock(&cq->lock);
	av_check_lock();
	checked = cq->object.watch;
	bool suspect = checked && checked->fired_at_arming &&
		       pthread_equal(checked->arming_thread, pthread_self());

	if (checked)
		checked->fired_at_arming = false;
	av_check_unlock();
	/* A later entry would have raised the event on any adapter. */
	while (suspect && !cq->since_event && av_cq_unpolled(cq, entries))
		entries++;
	av_unlock(&cq->lock);
	if (entries)
		av_check_advise(
			&(struct av_cause){AV_CAUSE_CONNECTX_WAKEUP, {cq->ibv.handle, entries}},
			"ibv_get_cq_event returns here and on a ConnectX, but not on every adapter",
			NULL, av_site_keep(av_call_site));
}
