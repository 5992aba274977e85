/*
 * Arming a CQ, and firing it.
 *
 * The arming is one word in the CQ's record. The owner stores it, fences, and collects. A sender
 * stores its completion ring entry, fences, and loads it. Of the two fences one comes first, so the
 * collection sees the entry or the sender sees the arming.
 *
 * Whoever finds an entry for the arming swaps the word for AV_FIRED. The one that succeeds signals
 * the channel, so each arming gives one event, and a sender wakes the program with no thread in
 * between. A sender first checks that its entry is still in the ring: one that was collected before
 * the arming must raise nothing. If it stops or dies between the swap and the signal,
 * device/channel.c makes up for it.
 *
 * A sender that may not fire, or lacks the channel's descriptor, asks the owner's engine to
 * collect, once for each value of the word. If it dies before that, its hang-up collects.
 *
 * The word stays AV_FIRED until the program has taken the event. An arming made meanwhile is
 * published then, and an entry that comes before then merges into that event, as on a ConnectX.
 * tests/models/wakeup.pml checks the protocol.
 */
#include <errno.h>

#include "device/hooks.h"
#include "device/object.h"
#include "diag/chaos/choice.h"
#include "os/clock.h"
#include "os/yield.h"

static bool has_fired(const struct av_cq *cq)
{
	return av_arm_state(cq->published) == AV_FIRED;
}

/* The watchers decide at each entry whether it raises an event, so they must see it first. */
static bool senders_may_fire(const struct av_cq *cq)
{
	return cq->scanned && !cq->owner_fires && !av_load(&av_watching);
}

static uint64_t next_word(struct av_cq *cq, enum av_arm arm)
{
	return ++cq->armings << AV_ARM_SHIFT | (senders_may_fire(cq) ? AV_SENDERS_FIRE : 0) | arm;
}

/* False if a sender has fired first, which has spent the arming. */
static bool replace_word(struct av_cq *cq, uint64_t word)
{
	uint64_t expected = cq->published;

	if (atomic_compare_exchange_strong(&cq->record->armed, &expected, word)) {
		cq->published = word;
		return true;
	}
	cq->published = AV_FIRED;
	cq->armed = AV_DISARMED;
	av_channel_expect_signal(cq);
	return false;
}

static void publish_arming(struct av_cq *cq)
{
	if (cq->armed && !has_fired(cq) && replace_word(cq, next_word(cq, cq->armed)))
		av_full_fence();
}

static void collect_unattended(struct av_cq *cq)
{
	cq->unattended = true;
	av_cq_collect(cq);
	cq->unattended = false;
}

void av_cq_collect_unattended(struct av_cq *cq)
{
	av_lock(&cq->lock);
	/* The entry for which a sender has asked may fire nothing, so let it ask again. */
	publish_arming(cq);
	collect_unattended(cq);
	av_unlock(&cq->lock);
}

void av_cq_fire_locked(struct av_cq *cq)
{
	if (!cq->armed)
		return;
	cq->armed = AV_DISARMED;
	cq->since_event = cq->moderation.waiting = 0;
	if (has_fired(cq))
		return;
	if (cq->sink && cq->sink->notify) {
		replace_word(cq, next_word(cq, AV_DISARMED));
		cq->sink->notify(cq);
	} else if (!cq->ibv.channel) {
		replace_word(cq, next_word(cq, AV_DISARMED));
	} else if (replace_word(cq, av_fired_at(av_now()))) {
		av_channel_notify(cq);
	}
}

void av_cq_event_taken(struct av_cq *cq)
{
	av_lock(&cq->lock);
	collect_unattended(cq);
	/* The entry for which a sender fired may have been dropped. */
	if (!has_fired(cq))
		cq->armed = AV_DISARMED;
	cq->published = next_word(cq, AV_DISARMED);
	av_store(&cq->record->armed, cq->published);
	av_release(&cq->event_waiting, false);
	if (cq->armed) {
		publish_arming(cq);
		collect_unattended(cq);
	}
	av_unlock(&cq->lock);
}

bool av_cq_is_armed(const struct av_cq *cq)
{
	return cq->armed && (has_fired(cq) || av_load(&cq->record->armed) == cq->published);
}

const struct av_cqe *av_cq_unpolled(struct av_cq *cq, uint32_t age)
{
	if (cq->sink)
		return cq->sink->unpolled ? cq->sink->unpolled(cq, age) : NULL;

	const struct av_cqe *cqe = &cq->ring[(cq->head + age) & cq->mask];

	return age < av_load(&cq->count) && !cqe->held ? cqe : NULL;
}

/* A ConnectX fires at once for an unpolled entry that came after its last event. */
static bool has_unannounced_entry(struct av_cq *cq)
{
	uint32_t newest = (uint32_t)AV_MIN(cq->since_event, (uint64_t)AV_MAX_CQE + 1);
	const struct av_cqe *cqe = newest ? av_cq_unpolled(cq, 0) : NULL;

	if (!cqe || av_chaos_applies(AV_STRICT_ARMING, "arming"))
		return false;
	if (cq->armed == AV_ARMED_ANY)
		return true;
	for (uint32_t age = 0; (cqe = av_cq_unpolled(cq, age)); age++)
		if ((cqe->solicited || cqe->wc.status) && !av_cq_unpolled(cq, age + newest))
			return true;
	return false;
}

int av_cq_arm(struct av_cq *cq, bool solicited_only)
{
	enum av_arm arm = solicited_only ? AV_ARMED_SOLICITED : AV_ARMED_ANY;

	if (av_check_own("ibv_req_notify_cq", &cq->object))
		return errno;
	av_lock(&cq->lock);
	av_cq_collect(cq); /* what has come belongs to the last arming, or to none */
	cq->armed = AV_MAX(arm, cq->armed);
	if (!cq->moderation.waiting && has_unannounced_entry(cq)) {
		if (av_load(&av_watching))
			av_watch_fired_at_arming(cq);
		av_cq_trigger(cq);
	}
	publish_arming(cq);
	av_cq_collect(cq);
	av_unlock(&cq->lock);
	av_yield_about_to_sleep();
	for (unsigned i = 0; i < av_link_count; i++)
		if (av_links[i]->arming)
			av_links[i]->arming();
	return 0;
}
