/*
 * Each CPU has a word that names the last thread to poll there in vain. A thread that finds another
 * name has shared the CPU since its own last poll, so it yields, and the other does the same.
 * A thread that has a CPU to itself reads its own name, and makes no system call. The words are
 * only hints, and need no ordering.
 */
#include "fabric/turns.h"

#include <sched.h>

#include "fabric/fabric.h"
#include "os/fork.h"

#define CPUS 1024
/* The scheduler passes over a thread that has had more than its share, until we have too. */
#define YIELDS 8

struct turn {
	AV_OWN_LINE _Atomic uint64_t poller;
};

static struct turn *turns;
static uint64_t process_name;
static uint32_t generation;

void av_turns_start(void)
{
	turns = av_fabric_map_table("turns", CPUS * sizeof(*turns));
	process_name = (uint64_t)av_fabric_self() << 44;
	generation = av_fork_generation;
}

void av_give_way(void)
{
	static AV_THREAD_LOCAL char thread;

	if (unlikely(!turns || generation != av_fork_generation))
		return;
	struct turn *turn = &turns[(unsigned)sched_getcpu() % CPUS];
	uint64_t name = process_name ^ (uintptr_t)&thread;

	if (likely(av_load(&turn->poller) == name))
		return;
	av_store(&turn->poller, name);
	for (int tries = 0; tries < YIELDS && av_load(&turn->poller) == name; tries++)
		sched_yield();
}
