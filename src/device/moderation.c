/* CQ moderation. Only the owner fires such a CQ, since only it can count the entries. */
#include "device/moderation.h"

#include <errno.h>

#include "device/object.h"
#include "os/clock.h"

void av_cq_trigger(struct av_cq *cq)
{
	struct av_moderation *moderation = &cq->moderation;

	if (!cq->armed)
		return;
	if (++moderation->waiting >= moderation->count) {
		av_cq_fire_locked(cq);
	} else if (moderation->waiting == 1) {
		moderation->deadline = av_now() + moderation->period;
		av_timer_arm(&moderation->timer, moderation->deadline);
	}
}

static void period_ended(struct av_timer *timer)
{
	struct av_cq *cq = av_container(timer, struct av_cq, moderation.timer);

	av_lock(&cq->lock);
	if (cq->moderation.waiting && av_now() < cq->moderation.deadline) {
		av_timer_arm(timer, cq->moderation.deadline);
	} else if (cq->moderation.waiting) {
		cq->moderation.waiting = 0;
		av_cq_fire_locked(cq);
	}
	av_unlock(&cq->lock);
}

int av_cq_moderate(struct av_cq *cq, unsigned count, unsigned microseconds)
{
	static const char call[] = "ibv_modify_cq";

	if (av_check_own(call, &cq->object) || av_begin_call(call, cq->object.context))
		return errno;
	if (microseconds > AV_MAX_MODERATION_PERIOD)
		return av_fail_call(call, "cq_period", OVER_LIMIT, microseconds,
				    AV_MAX_MODERATION_PERIOD);
	av_lock(&cq->lock);
	if (!cq->moderation.timer.expired)
		cq->moderation.timer.expired = period_ended;
	cq->moderation.count = microseconds ? count : 0;
	cq->moderation.period = microseconds * AV_MICROSECOND;
	cq->owner_fires = cq->moderation.count > 1;
	av_unlock(&cq->lock);
	return 0;
}

void av_moderation_end(struct av_moderation *moderation)
{
	if (moderation->timer.expired)
		av_timer_cancel(&moderation->timer);
}
