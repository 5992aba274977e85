/* What av_activity_add makes of real processes. */
#include "os/activity.h"
#include "support/harness.h"

static struct av_activity activity_of(const struct peer *child)
{
	struct av_activity activity = {0};

	assert_true(av_activity_add(&activity, child->pid));
	return activity;
}

static void sleep_then_spin(struct peer *parent)
{
	barrier(parent);
	hear_number(parent);
	for (uint64_t end = now_ms() + TIMEOUT_MS; now_ms() < end;)
		;
}

TEST(activity__tells_sleeping_running_and_stopped_apart)
{
	struct peer *child = spawn(sleep_then_spin);

	barrier(child);
	wait_until(!activity_of(child).runnable);
	assert_false(activity_of(child).stopped);
	tell_number(child, 0);
	wait_until(activity_of(child).runnable == 1);
	uint64_t ran = activity_of(child).ran;

	wait_until(activity_of(child).ran > ran);
	stop_peer(child);
	assert_true(activity_of(child).stopped);
	kill_peer(child);
	assert_false(av_activity_add(&(struct av_activity){0}, 0));
}
