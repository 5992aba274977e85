/* Decides which pages may move, keeps peers off them meanwhile, and publishes the outcome. */
#include "memory/adopt/adopt.h"

#include "memory/access/sections.h"
#include "memory/adopt/budget.h"
#include "memory/adopt/stacks.h"
#include "memory/region/advice.h"
#include "memory/region/registry.h"
#include "os/clock.h"

static bool file_works, ever_adopted;
static uint64_t plots_used;

/* Where a remnant's pages are dropped and touched again, the kernel fills the file behind it. */
#define REMNANTS_BETWEEN_SWEEPS (UINT64_C(32) << 20)
static uint64_t remnant_bytes;
static bool stranded; /* some pages that are no extent may still be shared */

void av_adoption_start(void)
{
	file_works = av_pages_file_start(av_self->pages_fd);
	plots_used = remnant_bytes = 0;
	stranded = false;
	av_budget_start();
	av_stacks_start();
}

/* A peer's copy, by either way, could go to the old pages after we have read them. */
static void hold_peers_off(struct av_range pages)
{
	struct av_section_filter filter = {.range = pages};

	av_set_moving(pages);
	av_raise_epoch(av_self);
	av_await_own_sections();
	av_await_peer_sections(&filter);
}

static void let_peers_in(void)
{
	av_set_moving((struct av_range){0, 0});
	av_raise_epoch(av_self);
}

static bool find_mapping(uint64_t address, struct av_mapping *mapping)
{
	struct av_maps maps;

	if (!av_maps_open(&maps))
		return false;

	bool found = av_maps_find(&maps, address, mapping);

	av_maps_close(&maps);
	return found;
}

static bool may_adopt(const struct av_mapping *mapping, enum av_adoption kind)
{
	if (mapping->shared)
		return false;
	if (kind == AV_ADOPT_LENDABLE)
		return mapping->protection & PROT_READ;
	return mapping->protection == AV_READ_WRITE && !mapping->special &&
	       (!mapping->inode || av_is_remnant(mapping));
}

/* Narrows *run to the pages of the mapping that may move. */
static bool find_movable(const struct av_mapping *mapping, struct av_range *run,
			 enum av_adoption kind, struct av_process_facts facts,
			 struct av_traits *traits)
{
	if (av_range_empty(*run) || !may_adopt(mapping, kind))
		return false;
	av_avoid_this_thread(run);
	if (kind != AV_ADOPT_LENDABLE && !facts.alone)
		av_avoid_other_threads(mapping->range, run);
	*traits = (struct av_traits){mapping->protection, av_advice_on(*run)};
	return !av_range_empty(*run) &&
	       (kind == AV_ADOPT_LENDABLE || !(traits->advice & AV_WIPE_ON_FORK));
}

static void adopt_run(struct av_range pages, struct av_traits traits, enum av_adoption kind,
		      struct av_process_facts facts)
{
	struct av_extent extent = {pages, (plots_used + 1) * AV_PLOT_BYTES};

	if (extent.offset >= AV_OFFSET_LENDABLE - AV_PLOT_BYTES)
		return;
	plots_used++;
	ever_adopted = true;
	if (kind == AV_ADOPT_LENDABLE)
		extent.offset |= AV_OFFSET_LENDABLE;

	/* Only in a registration does our caller hold no lock that the engine may be waiting for.
	 */
	uint64_t patience = kind == AV_ADOPT_PLAIN ? 2 * AV_SECOND : 200 * AV_MILLISECOND;

	extent.range.end = pages.start + av_move_in(extent, traits, facts, patience);
	if (!av_range_empty(extent.range))
		av_add_extent(extent);
}

/* The lowest run within *pages that is not adopted; *pages is left with what follows it. */
static bool next_unadopted(struct av_range *pages, struct av_range *run)
{
	struct av_extent extent;

	while (av_first_extent(*pages, &extent)) {
		*run = (struct av_range){pages->start, extent.range.start};
		pages->start = extent.range.end;
		if (!av_range_empty(*run))
			return true;
	}
	*run = *pages;
	pages->start = pages->end;
	return !av_range_empty(*run);
}

void av_adopt(struct av_range pages, enum av_adoption kind, bool in_use)
{
	struct av_range rest = pages, gap;
	struct av_mapping mapping;
	bool holding = false;

	if (!file_works || !next_unadopted(&rest, &gap) || !av_budget_allows_extent())
		return;

	struct av_process_facts facts = av_process_facts();

	if ((facts.foreign_pins && kind != AV_ADOPT_LENDABLE) ||
	    (kind == AV_ADOPT_IF_ALONE && !facts.alone))
		return;
	do {
		while (!av_range_empty(gap) && av_budget_allows_extent() &&
		       find_mapping(gap.start, &mapping)) {
			struct av_range run = av_range_common(gap, mapping.range);
			struct av_traits traits;

			run.end = AV_MIN(run.end, run.start + AV_PLOT_BYTES / 2);

			bool movable = find_movable(&mapping, &run, kind, facts, &traits);

			gap.start = run.end;
			if (!movable)
				continue;
			if (!holding && (in_use || av_registry_has_on_demand())) {
				hold_peers_off(pages);
				holding = true;
			}
			adopt_run(run, traits, kind, facts);
		}
	} while (next_unadopted(&rest, &gap));
	if (holding)
		let_peers_in();
}

static struct av_extent extent_of(const struct av_mapping *mapping)
{
	return (struct av_extent){mapping->range, mapping->offset};
}

static bool shows(const struct av_mapping *mapping, struct av_extent extent)
{
	return mapping->shared && av_in_pages_file(mapping) &&
	       mapping->offset - mapping->range.start == extent.offset - extent.range.start;
}

/*
 * Shortens an extent to its first run that is either all still mapped, by *mapping, or all gone.
 * glibc's own calls to munmap, mremap and brk pass us by, so this comes before any change.
 */
static bool still_mapped(struct av_extent *extent, struct av_mapping *mapping)
{
	struct av_maps maps;

	if (!av_maps_open(&maps)) {
		*mapping = (struct av_mapping){.range = extent->range, .protection = AV_READ_WRITE};
		/* Only a shared mapping refuses this advice, and the next call takes it back. */
		if (!av_kernel_advise(extent->range, MADV_WIPEONFORK))
			return av_can_touch(extent->range, true);
		av_kernel_advise(extent->range, MADV_KEEPONFORK);
		return false;
	}

	bool found = av_maps_find(&maps, extent->range.start, mapping);

	av_maps_close(&maps);
	if (!found)
		return false;
	if (mapping->range.start > extent->range.start) {
		extent->range.end = AV_MIN(extent->range.end, mapping->range.start);
		return false;
	}
	extent->range.end = AV_MIN(extent->range.end, mapping->range.end);
	return shows(mapping, *extent);
}

static void move_out(struct av_extent extent, int protection, struct av_process_facts facts)
{
	enum av_moved_out result = av_move_out(extent, protection, facts);

	stranded |= result == AV_NOT_MOVED;
	if (result == AV_MOVED_TO_REMNANT) {
		av_budget_count_remnant();
		remnant_bytes += av_range_length(extent.range);
	}
}

static void release_strays_in(const struct av_mapping *mapping)
{
	struct av_range rest = mapping->range;
	struct av_extent known;

	while (!av_range_empty(rest)) {
		bool found = av_first_extent(rest, &known);
		struct av_range stray = rest;

		if (found)
			stray.end = shows(mapping, known) ? known.range.start : known.range.end;
		if (!av_range_empty(stray))
			move_out(av_extent_part(extent_of(mapping), stray), mapping->protection,
				 (struct av_process_facts){0});
		rest.start = found ? known.range.end : rest.end;
	}
}

void av_release_strays(void)
{
	struct av_mapping mapping;
	struct av_maps maps;

	if (!plots_used)
		return;
	if (!av_maps_open(&maps)) {
		stranded = true;
		return;
	}
	/* A lendable plot may be mapped a second time on purpose, by av_reach_map. */
	for (uint64_t at = 0; av_maps_find(&maps, at, &mapping); at = mapping.range.end)
		if (mapping.shared && av_in_pages_file(&mapping) &&
		    !(mapping.offset & AV_OFFSET_LENDABLE))
			release_strays_in(&mapping);
	av_maps_close(&maps);
}

/* With the table full, an extent goes whole rather than be split. */
static struct av_extent removable(struct av_extent part)
{
	if (av_load(&av_own_table->extent_count) == AV_MAX_EXTENTS)
		av_first_extent((struct av_range){part.range.start, UINT64_MAX}, &part);
	return part;
}

static void release_extent(struct av_extent extent, unsigned flags, struct av_process_facts facts)
{
	struct av_range rest = extent.range;
	struct av_extent next;

	av_remove_extent(extent.range);
	while (!av_range_empty(rest)) {
		struct av_extent part = av_extent_part(extent, rest);
		struct av_mapping mapping = {0};

		if (!still_mapped(&part, &mapping)) {
			/* The pages may live on at another address, with their data. */
			av_registry_detach(part.range);
			av_release_strays();
			if (!(part.offset & AV_OFFSET_LENDABLE) && !stranded)
				av_punch(part);
		} else if (!(flags & AV_RELEASE_DISCARD) || !av_discard(part, mapping.protection)) {
			move_out(part, mapping.protection, facts);
		}
		rest.start = part.range.end;

		struct av_range beyond = {extent.range.end, extent.range.end + 1};

		if (av_range_empty(rest) && shows(&mapping, extent) &&
		    mapping.range.end > extent.range.end && !av_first_extent(beyond, &next))
			av_release_strays();
	}
}

static bool stays(struct av_extent extent, unsigned flags)
{
	if (!(extent.offset & AV_OFFSET_LENDABLE))
		return false;
	return flags & AV_RELEASE_ORDINARY ||
	       (flags & AV_RELEASE_UNLENT && atomic_load(av_lent(av_own_table, extent.offset)));
}

static void release_all(struct av_range pages, unsigned flags)
{
	struct av_process_facts facts = {0};
	struct av_extent extent;

	if (!(flags & AV_RELEASE_DISCARD))
		facts = av_process_facts();
	if (flags & AV_RELEASE_HURRIED)
		facts.alone = false;
	for (; av_first_extent(pages, &extent); pages.start = extent.range.end) {
		if (stays(extent, flags))
			continue;

		struct av_extent whole = removable(extent);

		if (whole.range.end == extent.range.end) {
			release_extent(extent, flags, facts);
		} else {
			hold_peers_off(
				(struct av_range){pages.start, AV_MAX(pages.end, whole.range.end)});
			release_extent(whole, flags & ~AV_RELEASE_DISCARD, facts);
		}
	}
	if (remnant_bytes >= REMNANTS_BETWEEN_SWEEPS && !stranded) {
		remnant_bytes = 0;
		av_punch_unused_plots();
	}
}

bool av_release_pages(struct av_range pages, unsigned flags)
{
	struct av_extent extent;

	if (!av_first_extent(pages, &extent))
		return false;
	if (av_registry_overlaps(pages) || av_registry_has_on_demand())
		hold_peers_off(pages);
	release_all(pages, flags);
	let_peers_in();
	return true;
}

void av_detach(struct av_range pages, unsigned release_flags)
{
	struct av_extent extent;

	av_registry_detach(pages);
	hold_peers_off(pages);
	if (av_first_extent(pages, &extent))
		release_all(pages, release_flags);
	let_peers_in();
}

void av_detach_vanished(struct av_range pages)
{
	struct av_mapping mapping;
	struct av_extent extent;

	for (; av_first_extent(pages, &extent); pages.start = extent.range.end)
		if (!still_mapped(&extent, &mapping))
			av_detach(extent.range, 0);
}

bool av_has_ever_adopted(void)
{
	return ever_adopted;
}

bool av_copy_in_place(struct av_range pages, int protection)
{
	bool in_use = av_registry_overlaps(pages) || av_registry_has_on_demand();
	unsigned advice = av_advice_on(pages);
	struct av_guard_state guard;

	if (in_use)
		hold_peers_off(pages);

	/* A program does not write to what it is remapping, so go on even without the guard. */
	bool guarded = av_guard_writes(&guard, pages);
	bool copied = av_replace_by_copy(pages);

	if (guarded)
		av_unguard(&guard);
	av_kernel_protect(pages, protection);
	av_repeat_advice(pages, advice);
	if (in_use)
		let_peers_in();
	return copied;
}
