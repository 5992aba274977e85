/*
 * A table of the fabric has a word for each pid, or for several. Its low byte counts the moves that
 * are in progress, and the rest counts those that have begun.
 *
 * Ordering: the mover changes the word, and then reads the pages; the copier writes the pages, and
 * then reads the word. Each has a full fence in between, so one sees the other.
 */
#include "memory/adopt/outsiders.h"

#include <unistd.h>

#include "ipc/fabric.h"
#include "os/clock.h"
#include "os/lock.h"

/* A process that has died in a move leaves its count behind. */
#define LONGEST_MOVE (2 * AV_SECOND)

enum {
	WORDS = 16384,
	IN_PROGRESS = 0xff,
	BEGUN = 0x101
};

static _Atomic uint32_t *_Atomic table;
static bool moving;

void av_outsiders_start(void)
{
	if (!table)
		table = av_fabric_map_table("moves", WORDS * sizeof(*table));
}

void av_outsiders_forget(void)
{
	table = NULL;
}

static _Atomic uint32_t *word_of(pid_t process)
{
	return &table[(uint32_t)process % WORDS];
}

void av_outsiders_step(void)
{
	if (!table)
		return;

	_Atomic uint32_t *word = word_of(getpid());

	moving = !moving;
	if (moving)
		atomic_fetch_add(word, BEGUN);
	else
		for (uint32_t seen = *word; seen & IN_PROGRESS;)
			if (atomic_compare_exchange_weak(word, &seen, seen - 1))
				break;
}

uint32_t av_before_foreign_copy(pid_t target)
{
	uint32_t seen = table ? *word_of(target) : 0;
	uint64_t deadline = seen & IN_PROGRESS ? av_now() + LONGEST_MOVE : 0;

	for (unsigned round = 0; seen & IN_PROGRESS; seen = *word_of(target)) {
		if (av_now() > deadline)
			atomic_compare_exchange_strong(word_of(target), &seen,
						       seen & ~(uint32_t)IN_PROGRESS);
		av_back_off(&round);
	}
	return seen;
}

bool av_foreign_copy_met_move(pid_t target, uint32_t before)
{
	av_full_fence();
	return table && *word_of(target) != before;
}
