/* We use a quarter of vm.max_map_count at most: half for our own pages, and half for peers'. */
#include "memory/adopt/budget.h"

#include <stdlib.h>

#include "memory/maps.h"
#include "memory/region/table.h"
#include "os/clock.h"
#include "os/settings.h"

enum {
	DEFAULT_MAX_MAP_COUNT = 65530,
	/* Without an index each look-up reads through all mappings. */
	EXTENTS_WITHOUT_INDEX = 1024,
	/* After a burst, each of these may take such a fraction of the time. */
	SHORT_LIVED_SHARE = 64,
	EAGER_SHARE = 32,
	HOLD_SHARE = 8,
	/* Up to this many separate ranges are adopted at registration, whatever they cost. */
	FIRST_EXTENTS = 8,
};

#define SHORT_LIVED_BURST (5 * AV_MILLISECOND)
#define EAGER_BURST (10 * AV_MILLISECOND)
#define HOLD_BURST (250 * AV_MILLISECOND)

static uint32_t max_extents, max_views;
static _Atomic uint32_t views;

/* When each debt will have been repaid. */
static struct debts {
	uint64_t eager, holds;
	uint64_t short_lived[64]; /* for each power of two of the size */
} debts;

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
	debts = (struct debts){0};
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

bool av_budget_allows_extent(bool from_reserve)
{
	return av_extent_count() < (from_reserve ? max_extents : max_extents / 4 * 3);
}

static uint64_t *debt_for(uint64_t bytes)
{
	return &debts.short_lived[63 - __builtin_clzll(bytes | 1)];
}

static bool size_is_in_credit(uint64_t bytes)
{
	return *debt_for(bytes) <= av_now() + SHORT_LIVED_BURST * SHORT_LIVED_SHARE;
}

bool av_budget_allows_time(uint64_t bytes)
{
	return size_is_in_credit(bytes) && av_budget_allows_hold() &&
	       (av_extent_count() < FIRST_EXTENTS ||
		debts.eager <= av_now() + EAGER_BURST * EAGER_SHARE);
}

void av_budget_charge_registration(uint64_t cost)
{
	uint64_t now = av_now();

	debts.eager = AV_MIN(AV_MAX(debts.eager, now) + cost * EAGER_SHARE, now + 10 * AV_SECOND);
}

void av_budget_charge_lifetime(uint64_t bytes, uint64_t cost, uint64_t lifetime)
{
	uint64_t debt = cost * SHORT_LIVED_SHARE, now = av_now();

	if ((lifetime < AV_SECOND || lifetime < debt) && size_is_in_credit(bytes))
		*debt_for(bytes) = AV_MAX(*debt_for(bytes), now) + debt;
}

bool av_budget_allows_hold(void)
{
	return av_settings()->memory == AV_MEMORY_MAPPED ||
	       debts.holds <= av_now() + HOLD_BURST * HOLD_SHARE;
}

void av_budget_charge_hold(uint64_t cost)
{
	uint64_t now = av_now();

	if (av_budget_allows_hold())
		debts.holds = AV_MAX(debts.holds, now) + cost * HOLD_SHARE;
}
