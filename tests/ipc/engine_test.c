#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/engine.h"
#include "os/timer_heap.h"
#include "os/util.h"
#include "support/harness.h"

static _Atomic unsigned calls;
static _Atomic bool inside;

static void count_expiry(struct av_timer *timer AV_UNUSED)
{
	assert_true(av_on_engine_thread());
	calls++;
}

TEST(heap__random_inserts_and_removals)
{
	static struct av_timer timers[300];
	struct av_timer *root = NULL;

	for (int step = 0; step < 20000; step++) {
		struct av_timer *timer =
			root && !random_below(4) ? root : &timers[random_below(AV_COUNT(timers))];
		uint64_t earliest = AV_NEVER;

		if (timer->deadline) {
			av_heap_remove(&root, timer);
			timer->deadline = 0;
		} else {
			timer->deadline = 1 + random_below(1000);
			av_heap_insert(&root, timer);
		}
		for (size_t i = 0; i < AV_COUNT(timers); i++)
			if (av_load(&timers[i].deadline))
				earliest = AV_MIN(earliest, av_load(&timers[i].deadline));
		assert_int_equal(root ? root->deadline : AV_NEVER, earliest);
	}
}

TEST(timer_arm__the_earlier_deadline_wins)
{
	struct av_timer timer = {.expired = count_expiry};
	uint64_t soon = av_now() + 5 * AV_MILLISECOND;

	av_timer_arm(&timer, soon + 3600 * AV_SECOND);
	sleep_ms(2);
	av_timer_arm(&timer, soon);
	av_timer_arm(&timer, soon + 3600 * AV_SECOND);
	wait_until(calls == 1);
	assert_true(av_now() >= soon);
	av_timer_cancel(&timer);
}

static void linger_and_rearm(struct av_timer *timer)
{
	inside = true;
	sleep_ms(2);
	av_timer_arm(timer, 1);
	inside = false;
}

static void linger(struct av_watcher *watcher AV_UNUSED, uint32_t events)
{
	assert_int_equal(events, EPOLLIN);
	inside = true;
	sleep_ms(2);
	calls++;
	inside = false;
}

TEST(timer_cancel__while_its_callback_rearms)
{
	struct av_timer timer = {.expired = linger_and_rearm};

	av_timer_arm(&timer, 1);
	wait_until(inside);
	av_timer_cancel(&timer);
	assert_false(inside);
	assert_int_equal(timer.deadline, 0);
}

TEST(unwatch__while_its_callback_runs_beside_a_busy_timer)
{
	static struct av_timer busy = {.expired = linger_and_rearm};
	struct av_watcher watcher = {eventfd(1, 0), linger};

	av_timer_arm(&busy, 1);
	assert_ok(av_engine_watch(&watcher, EPOLLIN));
	wait_until(calls >= 3);
	av_timer_cancel(&busy);
	wait_until(inside);
	av_engine_unwatch(&watcher);
	assert_false(inside);

	unsigned seen = calls;

	sleep_ms(10);
	assert_int_equal(calls, seen);
}

static void take_count(struct av_watcher *watcher, uint32_t events AV_UNUSED)
{
	assert_ok(eventfd_read(watcher->fd, &(eventfd_t){0}));
	calls++;
}

TEST(pause__keeps_an_event_for_the_next_watch)
{
	struct av_watcher watcher = {eventfd(0, 0), take_count};

	assert_ok(av_engine_watch(&watcher, EPOLLIN));
	av_engine_pause(&watcher);
	assert_ok(eventfd_write(watcher.fd, 1));
	sleep_ms(10);
	assert_int_equal(calls, 0);
	assert_ok(av_engine_watch(&watcher, EPOLLIN));
	wait_until(calls == 1);
	av_engine_unwatch(&watcher);
}

static cpu_set_t allowed;

static void inspect_thread(struct av_timer *timer AV_UNUSED)
{
	cpu_set_t cpus;
	sigset_t blocked;

	assert_ok(sched_getaffinity(0, sizeof(cpus), &cpus));
	assert_true(CPU_COUNT(&cpus) >= CPU_COUNT(&allowed));
	assert_ok(pthread_sigmask(SIG_BLOCK, NULL, &blocked));
	assert_true(sigismember(&blocked, SIGINT) && sigismember(&blocked, SIGRTMIN));
	calls++;
}

TEST(engine_start__from_a_pinned_thread)
{
	static struct av_timer timer = {.expired = inspect_thread};
	cpu_set_t one;

	assert_ok(sched_getaffinity(0, sizeof(allowed), &allowed));
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	assert_ok(sched_setaffinity(0, sizeof(one), &one));
	assert_int_equal(av_own_threads(), 0);
	av_timer_arm(&timer, 1);
	wait_until(calls == 1);
	assert_int_equal(av_own_threads(), 1);
}
