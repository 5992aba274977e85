/* Hazard slots: one for each thread, and the waiting for those of others. */
#include "memory/access/sections.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "memory/access/revocable.h"
#include "memory/region/table.h"
#include "os/clock.h"
#include "os/lock.h"
#include "os/valgrind.h"

#define MAX_THREADS 65536U
/* How long a peer's section may last, and how much longer while it may be running. */
#define TIMEOUT (100 * AV_MILLISECOND)
#define TIMEOUT_WHILE_RUNNING (5 * AV_SECOND)

struct hazard_table {
	_Atomic uint32_t used;
	struct av_hazard slots[MAX_THREADS];
};

/* Peers' sections that name the channel, the registered range, or any that overlaps the pages. */
struct filter {
	uint32_t channel;
	av_range_id range_id;
	struct av_range pages;
};

struct search {
	const struct filter *filter;
	void (*found)(struct search *search, struct av_peer *peer, struct av_hazard *slot,
		      uint64_t section);
	bool result;
};

AV_THREAD_LOCAL struct av_hazard *av_thread_hazard;
static struct hazard_table *own;
static pthread_key_t thread_exit;
static _Atomic bool ever_cut;

static void give_slot_back(void *unused AV_UNUSED)
{
	/* A thread may end after exit has unmuted the arena. */
	av_valgrind_mute(true);
	if (av_thread_hazard)
		av_release(&av_thread_hazard->taken, 0);
	av_valgrind_mute(false);
	av_thread_hazard = NULL;
}

int av_sections_start(void)
{
	static bool have_key;

	if (!have_key && pthread_key_create(&thread_exit, give_slot_back))
		return ENOMEM;
	have_key = true;
	own = av_arena_alloc(sizeof(*own));
	if (!own)
		return ENOMEM;
	av_release(&av_arena_header(av_arena)->root[AV_ROOT_HAZARDS], av_arena_offset(own));
	return 0;
}

void av_sections_forget(void)
{
	own = NULL;
	av_thread_hazard = NULL;
	av_store(&ever_cut, false);
}

struct av_hazard *av_hazard_claim(void)
{
	uint32_t index = 0;
	unsigned round = 0;

	while (av_load(&own->slots[index].taken) || atomic_exchange(&own->slots[index].taken, 1)) {
		index = (index + 1) % MAX_THREADS;
		if (!index)
			av_back_off(&round);
	}
	for (uint32_t used = atomic_load(&own->used); used <= index;)
		atomic_compare_exchange_weak(&own->used, &used, index + 1);
	av_thread_hazard = &own->slots[index];
	av_store(&av_thread_hazard->thread, (int32_t)syscall(SYS_gettid));
	av_revocable_start_thread();
	pthread_setspecific(thread_exit, av_thread_hazard);
	return av_thread_hazard;
}

void av_raise_epoch(const struct av_peer *peer)
{
	atomic_fetch_add(&av_arena_header(peer->arena)->epoch, 1);
}

void av_await_own_sections(void)
{
	uint32_t used = own ? atomic_load(&own->used) : 0;

	for (uint32_t i = 0; i < used && i < MAX_THREADS; i++) {
		struct av_hazard *slot = &own->slots[i];
		uint64_t section = atomic_load(&slot->section);
		unsigned round = 0;

		if (section >> 32 && slot != av_thread_hazard)
			while (av_acquire(&slot->section) == section)
				av_back_off(&round);
	}
}

static bool matches(const struct filter *filter, uint64_t names)
{
	av_range_id range_id = (av_range_id)names;

	if (!filter || (filter->channel && names >> 32 == filter->channel))
		return true;
	if (!range_id || range_id >= AV_MAX_RANGES)
		return false;
	return range_id == filter->range_id ||
	       av_ranges_overlap(av_entry_range(&av_own_table->ranges[range_id]), filter->pages);
}

static void search_peer(struct av_peer *peer, void *argument)
{
	struct search *search = argument;
	struct hazard_table *table = av_arena_root(peer->arena, AV_ROOT_HAZARDS, sizeof(*table));
	uint32_t used = table && peer != av_self ? atomic_load(&table->used) : 0;

	for (uint32_t i = 0; i < used && i < MAX_THREADS; i++) {
		struct av_hazard *slot = &table->slots[i];
		uint64_t section = atomic_load(&slot->section);

		/* If the names are already a later section's, this one is over. */
		if (section >> 32 == av_self->id &&
		    matches(search->filter, av_acquire(&slot->names)))
			search->found(search, peer, slot, section);
	}
}

/*
 * A thread that has left its CPU restarts its sequence, but a runnable one may not have left. A CMA
 * call may also be asleep in a page fault.
 */
static bool may_be_copying(const struct av_peer *peer, struct av_hazard *slot, uint64_t waited)
{
	char path[64], status[128];

	snprintf(path, sizeof(path), "/proc/%d/task/%d/stat", peer->pid, av_load(&slot->thread));
	if (!peer->pid || !av_read_small_file(path, status, sizeof(status)))
		return waited < TIMEOUT;

	const char *name_end = strrchr(status, ')');
	bool in_call = __atomic_load_n(&slot->remote[0].iov_len, __ATOMIC_RELAXED);

	return waited < TIMEOUT_WHILE_RUNNING && name_end && name_end[1] &&
	       (name_end[2] == 'R' || (in_call && name_end[2] == 'D'));
}

/* cma.c stores its vector and then reads the cut, so it sees the cut or we clear the vector. */
static void cut_off(const struct av_peer *peer, struct av_hazard *slot, uint64_t section)
{
	uint64_t began = av_now();
	uint64_t earlier = atomic_load(&slot->cut);
	unsigned round = 0;

	atomic_store(&ever_cut, true);
	/* Never overwrite another process's cut of a later section. */
	if (atomic_load(&slot->section) != section)
		return;
	atomic_compare_exchange_strong(&slot->cut, &earlier, section);
	/* If this store strikes a later call instead, that call does nothing, and is retried. */
	__atomic_store_n(&slot->remote[0].iov_base, NULL, __ATOMIC_SEQ_CST);
	while (av_acquire(&slot->section) == section &&
	       may_be_copying(peer, slot, av_now() - began))
		av_back_off(&round);
}

static void await_section(struct search *search AV_UNUSED, struct av_peer *peer,
			  struct av_hazard *slot, uint64_t section)
{
	uint64_t began = av_now();
	unsigned round = 0;

	while (av_acquire(&slot->section) == section) {
		uint64_t waited = av_now() - began;

		if (waited > AV_MILLISECOND && !av_fabric_alive(peer->id))
			return;
		if (waited > TIMEOUT || av_acquire(&slot->cut) == section) {
			cut_off(peer, slot, section);
			return;
		}
		av_back_off(&round);
	}
}

static void revoke_matching(const struct filter *filter)
{
	av_raise_epoch(av_self);
	av_await_own_sections();
	if (filter->channel || filter->range_id || !av_range_empty(filter->pages))
		av_peer_each(search_peer,
			     &(struct search){.filter = filter, .found = await_section});
}

void av_revoke(uint32_t channel, av_range_id range_id)
{
	revoke_matching(&(struct filter){.channel = channel, .range_id = range_id});
}

void av_hold_peers_off(struct av_range pages)
{
	av_set_moving(pages);
	revoke_matching(&(struct filter){.pages = pages});
}

void av_let_peers_in(void)
{
	av_set_moving((struct av_range){0, 0});
	av_raise_epoch(av_self);
}

static void note_cut(struct search *search, struct av_peer *peer AV_UNUSED, struct av_hazard *slot,
		     uint64_t section)
{
	search->result |= av_load(&slot->cut) == section;
}

bool av_any_section_cut(void)
{
	struct search search = {.found = note_cut};

	if (atomic_load(&ever_cut))
		av_peer_each(search_peer, &search);
	return search.result;
}
