/*
 * Sleeps that no event can end. Another thread may be about to arm or to poll, so the engine looks
 * at a sleeper's CQs now and then, and speaks only if nothing has moved between two looks.
 */
#include <fcntl.h>

#include "device/object.h"
#include "diag/site.h"
#include "diag/watch/check/state.h"
#include "os/clock.h"

#define LOOK_INTERVAL (400 * AV_MILLISECOND)

/* One thread's sleep. It is on the heap, since a cancelled thread never says that it woke. */
struct sleep {
	struct av_list node;
	const struct av_channel *channel;
	const void *site;
	unsigned looks;
	bool reported;
};

struct view {
	bool any_armed, ever_armed, event_waiting;
	uint32_t some_cq;
	uint32_t stuck_cq, stuck_entries;
	bool stuck_is_armed;
};

static void look(struct av_timer *timer);

static struct av_list sleeps = AV_LIST_INIT(sleeps);
static struct av_timer timer = {.expired = look};

static struct sleep *sleep_on(const struct av_channel *channel)
{
	av_list_each(node, &sleeps)
		if (av_container(node, struct sleep, node)->channel == channel)
			return av_container(node, struct sleep, node);
	return NULL;
}

void av_check_sleeping(struct av_channel *channel, bool asleep)
{
	bool blocks = asleep && !(fcntl(channel->ibv.fd, F_GETFL) & O_NONBLOCK);
	const void *site = av_site_keep(av_call_site);

	av_check_lock();
	struct sleep *sleep = sleep_on(channel);

	if (sleep)
		av_list_remove(&sleep->node);
	av_check_release(sleep);
	sleep = blocks ? av_check_allocate(sizeof(*sleep)) : NULL;
	if (sleep) {
		*sleep = (struct sleep){.channel = channel, .site = site};
		av_list_append(&sleeps, &sleep->node);
	}
	av_check_unlock();
	if (sleep)
		av_timer_arm(&timer, av_now() + LOOK_INTERVAL);
}

static void look_at_cq(struct av_cq *cq, struct view *view)
{
	av_lock(&cq->lock);
	av_cq_collect(cq);
	av_check_lock();
	struct av_checked_cq *checked = cq->object.watch;
	uint32_t entries = av_cq_unpolled(cq, 0) ? av_load(&cq->count) : 0;

	view->some_cq = cq->ibv.handle;
	view->any_armed |= cq->armed != AV_DISARMED;
	view->ever_armed |= av_load(&cq->record->armed) != 0;
	view->event_waiting |= av_load(&cq->event_waiting);
	if (checked) {
		bool stuck = entries && checked->held_entries &&
			     checked->polled == checked->polled_at_last_look;

		if (stuck && cq->armed != AV_ARMED_SOLICITED && !view->stuck_is_armed) {
			view->stuck_cq = cq->ibv.handle;
			view->stuck_entries = entries;
			view->stuck_is_armed = cq->armed;
		}
		checked->held_entries = entries;
		checked->polled_at_last_look = checked->polled;
	}
	av_check_unlock();
	av_unlock(&cq->lock);
}

/* Whether there is something to say. It is a bug for sure only if a completion is waiting. */
static bool judge(const struct view *view, struct av_cause *cause)
{
	if (view->event_waiting || !view->some_cq)
		return false;
	if (view->stuck_is_armed)
		return !av_refuse(cause, SLEEP_UNPOLLED, view->stuck_cq, view->stuck_entries);
	av_refuse(cause, NEVER_ARMED, view->stuck_cq ? view->stuck_cq : view->some_cq,
		  view->stuck_entries);
	return !view->any_armed && (view->stuck_cq || !view->ever_armed);
}

/* Returns whether its sleeper, if it has one, needs another look. */
static bool look_at_channel(const struct av_channel *channel)
{
	struct view view = {0};
	struct av_cause cause;
	struct av_report report = {.cause = &cause, .what = "ibv_get_cq_event may wait for ever"};

	av_list_each(node, &av_objects[AV_CQ]) {
		struct av_cq *cq = av_container(node, struct av_cq, object.node);

		if (cq->ibv.channel == &channel->ibv)
			look_at_cq(cq, &view);
	}
	av_check_lock();
	struct sleep *sleep = sleep_on(channel);
	bool due = sleep && !sleep->reported && ++sleep->looks > 2 && judge(&view, &cause);

	if (due) {
		sleep->reported = true;
		report.site = sleep->site;
	}
	bool again = sleep && !sleep->reported;

	av_check_unlock();
	report.finding = view.stuck_cq;
	report.severity = report.finding ? AV_ERROR : AV_WARNING;
	if (due)
		av_report(&report);
	return again;
}

static void look(struct av_timer *expired)
{
	bool again = false;

	pthread_mutex_lock(&av_device_lock);
	av_list_each(node, &av_objects[AV_CHANNEL])
		again |= look_at_channel(av_container(node, struct av_channel, object.node));
	pthread_mutex_unlock(&av_device_lock);
	if (again)
		av_timer_arm(expired, av_now() + LOOK_INTERVAL);
}

void av_sleep_forget(void)
{
	av_list_init(&sleeps);
	timer = (struct av_timer){.expired = look};
}
