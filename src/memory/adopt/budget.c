/* We use a quarter of vm.max_map_count at most: half for our own pages, and half for peers'. */
#include "memory/adopt/budget.h"

#include <stdlib.h>

#include "memory/maps.h"
#include "memory/region/table.h"
#include "os/clock.h"

enum {
	DEFAULT_MAX_MAP_COUNT = 65530,
	/* Without an index each look-up reads through all mappings. */
	EXTENTS_WITHOUT_INDEX = 1024,
	/* Short-lived adoptions of one size may take this fraction of the time, after a burst. */
	TIME_SHARE = 64,
};

#define BURST (5 * AV_MILLISECOND)

static uint32_t max_extents, max_views;
static _Atomic uint32_t views;

static struct spent {
	uint32_t remnants; /* an upper bound: the program unmaps them without telling us */
	uint64_t next_recount;
	uint64_t repaid_at[64]; /* for each power of two of the size */
} spent;

void av_budget_start(void)
{
	char text[32];
	unsigned long limit = DEFAULT_MAX_MAP_COUNT;

	if (av_read_small_file("/proc/sys/vm/max_map_count", text, sizeof(text)))
		limit = AV_MIN(strtoul(text, NULL, 10), UINT32_MAX);
	max_views = (uint32_t)(limit / 8);
	/* Each extent also splits the mapping around it. Half the table is left for splitting. */
	max_extents = AV_MIN(max_views / 2,
			     av_maps_are_indexed() ? AV_MAX_EXTENTS / 2 : EXTENTS_WITHOUT_INDEX);
	av_store(&views, 0);
	spent = (struct spent){0};
}

bool av_budget_take_view(void)
{
	if (atomic_fetch_add(&views, 1) < max_views)
		return true;
	av_budget_return_view();
	return false;
}

void av_budget_return_view(void)
{
	atomic_fetch_sub(&views, 1);
}

static void recount_remnants(void)
{
	uint64_t began = av_now();
	struct av_mapping mapping;
	struct av_maps maps;

	if (began < spent.next_recount || !av_maps_open(&maps))
		return;
	spent.remnants = 0;
	for (uint64_t at = 0; av_maps_find(&maps, at, &mapping); at = mapping.range.end)
		spent.remnants += av_is_remnant(&mapping);
	av_maps_close(&maps);
	spent.next_recount = began + (av_now() - began) * TIME_SHARE;
}

bool av_budget_allows_extent(void)
{
	uint32_t extents = av_load(&av_own_table->extent_count);

	if (extents < max_extents && extents + spent.remnants >= max_extents)
		recount_remnants();
	return extents + spent.remnants < max_extents;
}

void av_budget_count_remnant(void)
{
	spent.remnants++;
}

static uint64_t *repaid_at(uint64_t bytes)
{
	return &spent.repaid_at[63 - __builtin_clzll(bytes | 1)];
}

bool av_budget_allows_time(uint64_t bytes)
{
	return *repaid_at(bytes) <= av_now() + BURST * TIME_SHARE;
}

void av_budget_charge_release(uint64_t bytes, uint64_t release_time, uint64_t lifetime)
{
	/* Adoption cost about as much as release. */
	uint64_t debt = 2 * release_time * TIME_SHARE;
	uint64_t now = av_now();

	if ((lifetime < AV_SECOND || lifetime < debt) && av_budget_allows_time(bytes))
		*repaid_at(bytes) = AV_MAX(*repaid_at(bytes), now) + debt;
}
