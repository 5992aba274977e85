/*
 * When a thread that polls in vain gives up its CPU.
 *
 * To another poller, at once. Each CPU has a word that names the last thread to poll there in vain.
 * A thread that finds another name has shared the CPU since its own last poll, so it yields, and
 * the other does the same. The words are only hints, and need no ordering.
 *
 * To anyone else, after spinning for some microseconds. Linux lets a thread that has just woken
 * wait for the end of the poller's time slice, although the poller may be waiting for that very
 * thread. But a yield to a thread that never sleeps costs the poller a whole slice. So long yields
 * get a fixed share of its time, beyond which it makes none.
 */
#include "os/yield.h"

#include <sched.h>

#include "os/clock.h"
#include "os/fork.h"

#define CPUS (AV_YIELD_TABLE_BYTES / sizeof(struct cpu))
/* The scheduler passes over a thread that has had more than its share, until we have too. */
#define YIELDS 8
/* An event loop polls a few CQs in vain on its way to sleep, which frees the CPU sooner. */
#define POLLS_BEFORE_SLEEP 32

#define POLLS_PER_LOOK 64
/* A thread whose looks lie further apart does other work between its polls. */
#define LONGEST_LOOK_GAP (100 * AV_MICROSECOND)
#define SHORTEST_SPIN (5 * AV_MICROSECOND)
#define LONG_YIELD (500 * AV_MICROSECOND)
/* Yields that serve nobody take at most one part in this many of the time. Long ones likewise. */
#define IDLE_SHARE 16
#define LONG_SHARE 64
/* How far long yields may run ahead of their share, so that a single one causes no pause. */
#define CREDIT (300 * AV_MILLISECOND)

struct cpu {
	AV_OWN_LINE _Atomic uint64_t poller;
};

static struct cpu *cpus;
static uint64_t process_name;
static uint32_t generation;

AV_THREAD_LOCAL unsigned av_empty_polls;
static AV_THREAD_LOCAL struct {
	unsigned free_polls;
	uint64_t looked_at, yield_at;
	uint64_t quickest_yield;
	uint64_t paid_at; /* when the long yields so far will be within their share */
} thread;

void av_yield_start(void *table, uint32_t process)
{
	cpus = table;
	process_name = (uint64_t)process << 44;
	generation = av_fork_generation;
}

void av_yield_about_to_sleep(void)
{
	thread.free_polls = POLLS_BEFORE_SLEEP;
}

static AV_COLD void yield_if_spinning(void)
{
	uint64_t now = av_now(), spin = AV_MAX(SHORTEST_SPIN, IDLE_SHARE * thread.quickest_yield);

	if (av_empty_polls == POLLS_PER_LOOK || now - thread.looked_at > LONGEST_LOOK_GAP)
		thread.yield_at = AV_MAX(thread.yield_at, now + spin);
	thread.looked_at = now;
	if (now < thread.yield_at)
		return;
	sched_yield();
	thread.looked_at = av_now();
	uint64_t took = thread.looked_at - now;

	/* A yield that ran another thread says nothing about the cost of the call. */
	if (took < SHORTEST_SPIN && (!thread.quickest_yield || took < thread.quickest_yield))
		thread.quickest_yield = took;
	if (took > LONG_YIELD)
		thread.paid_at = AV_MAX(thread.paid_at, now) + AV_MIN(LONG_SHARE * took, CREDIT);
	thread.yield_at = AV_MAX(thread.looked_at + spin + CREDIT, thread.paid_at) - CREDIT;
}

void av_yield_after_empty_poll(void)
{
	if (unlikely(thread.free_polls)) {
		thread.free_polls--;
		return;
	}
	if (unlikely(++av_empty_polls % POLLS_PER_LOOK == 0))
		yield_if_spinning();
	if (unlikely(!cpus || generation != av_fork_generation))
		return;
	struct cpu *cpu = &cpus[(unsigned)sched_getcpu() % CPUS];
	uint64_t name = process_name ^ (uintptr_t)&thread;

	if (likely(av_load(&cpu->poller) == name))
		return;
	av_store(&cpu->poller, name);
	for (int tries = 0; tries < YIELDS && av_load(&cpu->poller) == name; tries++)
		sched_yield();
}
