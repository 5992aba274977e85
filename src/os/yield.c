/*
 * Each CPU has a word that names the last thread to poll there in vain. A thread that finds another
 * name has shared the CPU since its own last poll, so it yields, and the other does the same.
 * A thread that has a CPU to itself reads its own name, and makes no system call. The words are
 * only hints, and need no ordering.
 */
#include "os/yield.h"

#include <sched.h>

#include "os/fork.h"

#define CPUS (AV_YIELD_TABLE_BYTES / sizeof(struct cpu))
/* The scheduler passes over a thread that has had more than its share, until we have too. */
#define YIELDS 8
/* An event loop polls a few CQs in vain on its way to sleep, which frees the CPU sooner. */
#define POLLS_BEFORE_SLEEP 32

struct cpu {
	AV_OWN_LINE _Atomic uint64_t poller;
};

static struct cpu *cpus;
static uint64_t process_name;
static uint32_t generation;
static AV_THREAD_LOCAL unsigned free_polls;

void av_yield_start(void *table, uint32_t process)
{
	cpus = table;
	process_name = (uint64_t)process << 44;
	generation = av_fork_generation;
}

void av_yield_about_to_sleep(void)
{
	free_polls = POLLS_BEFORE_SLEEP;
}

void av_yield_if_crowded(void)
{
	if (unlikely(free_polls)) {
		free_polls--;
		return;
	}
	if (unlikely(!cpus || generation != av_fork_generation))
		return;
	struct cpu *cpu = &cpus[(unsigned)sched_getcpu() % CPUS];
	uint64_t name = process_name ^ (uintptr_t)&free_polls;

	if (likely(av_load(&cpu->poller) == name))
		return;
	av_store(&cpu->poller, name);
	for (int tries = 0; tries < YIELDS && av_load(&cpu->poller) == name; tries++)
		sched_yield();
}
