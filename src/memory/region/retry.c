/*
 * A range that is not mapped is tried again once peers have used it enough. After a failure it
 * rests, ever longer, and is then offered to the peers again, so that only traffic keeps the tries
 * coming.
 */
#include "memory/region/retry.h"

#include "memory/access/notes.h"
#include "memory/region/backing.h"
#include "memory/region/registry.h"
#include "os/clock.h"
#include "os/engine.h"

#define FIRST_DELAY (10 * AV_MILLISECOND)
#define LONGEST_DELAY (10 * AV_SECOND)
#define WHILE_LOCKED AV_MILLISECOND

enum {
	/* The engine rests this many times as long as it has worked. */
	REST = 2,
};

static void expired(struct av_timer *timer);

static struct retries {
	struct av_timer timer;
	av_range_id first;
	uint64_t release_due, release_delay; /* the first is 0 if nothing waits */
	_Atomic bool announce;
	/* The engine's own: what it was told while the registry was locked. */
	av_range_id told[256];
	size_t told_count;
} retries = {.timer.expired = expired};

void av_retry_forget(void)
{
	retries = (struct retries){.timer.expired = expired};
}

void av_retry_range(av_range_id range_id)
{
	if (retries.told_count < AV_COUNT(retries.told)) {
		retries.told[retries.told_count++] = range_id;
	} else {
		av_store(&av_own_table->ranges[range_id].wanted, false);
	}
	av_timer_arm(&retries.timer, 1);
}

void av_release_later(void)
{
	retries.release_delay = FIRST_DELAY;
	if (!retries.release_due || retries.release_due > av_now() + 10 * FIRST_DELAY)
		retries.release_due = av_now() + 10 * FIRST_DELAY;
	av_timer_arm(&retries.timer, retries.release_due);
}

void av_announce_release_soon(void)
{
	atomic_store(&retries.announce, true);
	av_timer_arm(&retries.timer, 1);
}

static void enlist(av_range_id range_id)
{
	struct av_registration *registration = av_registration(range_id);

	registration->retry.failed = false;
	registration->retry.due = 0;
	if (registration->retry.listed)
		return;
	registration->retry.listed = true;
	registration->retry.next = retries.first;
	retries.first = range_id;
}

/* Returns whether the range stays on the list. */
static bool try_again(av_range_id range_id, uint64_t now)
{
	struct av_range_entry *entry = &av_own_table->ranges[range_id];
	struct av_registration *registration = av_registration(range_id);

	if (!(av_load(&entry->flags) & AV_RANGE_LIVE) || !av_load(&entry->wanted) ||
	    !av_reason_may_pass(av_load(&entry->reason)))
		return false;
	if (now < registration->retry.due)
		return true;
	if (registration->retry.failed) {
		av_store(&entry->wanted, false);
		return false;
	}
	av_notice_unseen_changes(av_pages_touched(av_entry_range(entry)));

	enum av_reason reason = av_back_range(range_id, AV_ADOPT_A_STEP);

	av_store(&entry->reason, reason);
	if (reason != AV_REASON_UNFINISHED) {
		uint64_t delay = 2 * registration->retry.delay;

		registration->retry.failed = true;
		registration->retry.delay = AV_MIN(AV_MAX(delay, FIRST_DELAY), LONGEST_DELAY);
		registration->retry.due = av_now() + registration->retry.delay;
	}
	return av_reason_may_pass(reason);
}

/* Stops after a millisecond of work. Returns when the next range is due. */
static uint64_t retry_ranges(uint64_t began)
{
	uint64_t next = AV_NEVER;

	while (retries.told_count)
		enlist(retries.told[--retries.told_count]);
	for (av_range_id *link = &retries.first; *link;) {
		struct av_registration *registration = av_registration(*link);

		if (av_now() - began > AV_MILLISECOND)
			return began;
		if (try_again(*link, began)) {
			next = AV_MIN(next, registration->retry.due);
			link = &registration->retry.next;
		} else {
			registration->retry.listed = false;
			*link = registration->retry.next;
		}
	}
	return next;
}

static uint64_t retry_release(uint64_t now)
{
	if (retries.release_due && now >= retries.release_due) {
		enum av_reason reason = av_release_unused(AV_EVERYWHERE);

		if (reason == AV_REASON_UNFINISHED)
			return now;
		retries.release_delay = AV_MIN(10 * retries.release_delay, LONGEST_DELAY);
		retries.release_due = reason ? av_now() + retries.release_delay : 0;
	}
	return retries.release_due ? retries.release_due : AV_NEVER;
}

static void expired(struct av_timer *timer)
{
	uint64_t began = av_now();

	if (atomic_exchange(&retries.announce, false))
		av_announce_release();
	/* The holder may be waiting for the engine to park. */
	if (!av_registry_try_lock()) {
		av_timer_arm(timer, began + WHILE_LOCKED);
		return;
	}

	uint64_t adoption = retry_ranges(began), release = retry_release(began);
	uint64_t next = AV_MIN(adoption, release), now = av_now();

	av_registry_unlock();
	if (next != AV_NEVER)
		av_timer_arm(timer, AV_MAX(next, now + REST * (now - began)));
}
