/* Which extents there should be: adding them for a range, and removing those that are unused or
 * gone. */
#include "memory/region/backing.h"

#include "memory/access/sections.h"
#include "memory/adopt/adopt.h"
#include "memory/adopt/budget.h"
#include "memory/adopt/pages_file.h"
#include "memory/region/kept.h"
#include "memory/region/objects.h"
#include "memory/region/registry.h"
#include "memory/region/retry.h"

/* The lowest run within *pages that is in no extent; *pages is left with what follows it. */
static bool next_gap(struct av_range *pages, struct av_range *gap)
{
	struct av_extent extent;

	while (av_first_extent(*pages, &extent)) {
		*gap = (struct av_range){pages->start, extent.range.start};
		pages->start = extent.range.end;
		if (!av_range_empty(*gap))
			return true;
	}
	*gap = *pages;
	pages->start = pages->end;
	return !av_range_empty(*gap);
}

static void publish_gaps(struct av_extent whole)
{
	struct av_range rest = whole.range, gap;

	while (next_gap(&rest, &gap))
		av_add_extent(av_extent_part(whole, gap));
}

/* The whole mapping is published, so that a pool of many regions is one extent and one view. */
static enum av_reason share(const struct av_mapping *mapping, enum av_effort effort)
{
	struct av_extent whole = {.range = mapping->range};

	if (av_in_pages_file(mapping))
		whole.backing = av_pages_file_backing(mapping->offset);
	else if (!av_budget_allows_extent(effort == AV_ADOPT_A_STEP))
		return AV_REASON_TOO_MANY;
	else if (!av_object_find(mapping, &whole.backing))
		return AV_REASON_LOST_OBJECT;
	av_notice_unseen_changes(whole.range);
	publish_gaps(whole);
	av_raise_epoch(av_self);
	return AV_NO_REASON;
}

/* Deals with the start of *run, and shortens it to that part. */
static enum av_reason back_run(const struct av_range_entry *entry, struct av_range *run,
			       enum av_effort effort)
{
	struct av_mapping mapping;

	if (av_hole_at(av_own_table, entry, run->start, run))
		return AV_NO_REASON;
	if (!av_find_mapping(run->start, &mapping))
		return AV_REASON_NO_PAGES_FILE;
	if (mapping.range.start > run->start) {
		run->end = AV_MIN(run->end, mapping.range.start);
		return AV_REASON_UNMAPPED;
	}
	run->end = AV_MIN(run->end, mapping.range.end);
	if (mapping.shared)
		return share(&mapping, effort);
	return av_adopt(entry, &mapping, run, effort);
}

enum av_reason av_back_range(av_range_id range_id, enum av_effort effort)
{
	const struct av_range_entry *entry = &av_own_table->ranges[range_id];
	struct av_range rest = av_pages_touched(av_entry_range(entry)), gap;
	enum av_reason result = AV_NO_REASON;

	while (next_gap(&rest, &gap)) {
		enum av_reason reason = back_run(entry, &gap, effort);

		rest.start = gap.end;
		if (reason == AV_REASON_UNFINISHED)
			return reason;
		result = AV_MAX(result, reason);
	}
	return result;
}

static bool shows(const struct av_mapping *mapping, struct av_extent extent)
{
	if (!mapping->shared ||
	    mapping->offset - mapping->range.start != extent.backing.offset - extent.range.start)
		return false;
	if (extent.backing.kind == AV_BACKING_ADOPTED)
		return av_in_pages_file(mapping);
	return mapping->inode == extent.backing.inode &&
	       (extent.backing.writable || !(mapping->protection & PROT_WRITE));
}

/* Only a shared mapping refuses this advice, and the next call takes it back. */
static bool is_shared_without_maps(struct av_range pages)
{
	if (!av_kernel_advise(pages, MADV_WIPEONFORK))
		return av_can_touch(pages, false);
	av_kernel_advise(pages, MADV_KEEPONFORK);
	return false;
}

bool av_still_mapped(struct av_extent *extent, struct av_mapping *mapping)
{
	struct av_maps maps;

	*mapping = (struct av_mapping){.range = extent->range, .protection = AV_READ_WRITE};
	if (!av_maps_open(&maps))
		return is_shared_without_maps(extent->range);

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

static void drop(struct av_extent extent)
{
	av_hold_peers_off(extent.range);
	av_keep(extent, NULL);
	av_remove_extent(extent.range);
	av_let_peers_in();
}

/* The pages of an extent that a stray has replaced may have moved too, so they are not freed. */
static void publish_stray(const struct av_mapping *mapping)
{
	struct av_extent extent;
	uint32_t version = av_load(&av_own_table->version);

	av_each_extent(extent, mapping->range) if (!shows(mapping, extent)) drop(extent);
	publish_gaps((struct av_extent){mapping->range, av_pages_file_backing(mapping->offset)});
	if (av_load(&av_own_table->version) != version)
		av_release_later();
}

void av_find_strays(void)
{
	struct av_mapping mapping;
	struct av_maps maps;

	if (!av_pages_file_was_used() || !av_maps_open(&maps))
		return;
	/* scif_mmap may have mapped a slot that is lent a second time. */
	for (uint64_t at = 0; av_maps_find(&maps, at, &mapping); at = mapping.range.end)
		if (mapping.shared && av_in_pages_file(&mapping) && !av_is_alias(mapping.range) &&
		    !atomic_load(av_lent(av_own_table, mapping.offset)))
			publish_stray(&mapping);
	av_maps_close(&maps);
}

static void forget_gone(struct av_range pages, bool may_have_moved)
{
	struct av_mapping mapping;
	struct av_extent extent;

	av_each_extent(extent, pages)
	{
		if (av_still_mapped(&extent, &mapping))
			continue;
		drop(extent);
		if (may_have_moved && extent.backing.kind == AV_BACKING_ADOPTED)
			av_find_strays();
		av_free_backing(extent);
	}
}

void av_notice_unseen_changes(struct av_range pages)
{
	forget_gone(pages, true);
}

void av_forget_unmapped(struct av_range pages)
{
	forget_gone(pages, false);
}

static void unshare_if_unused(uint64_t address)
{
	struct av_range run = AV_EVERYWHERE;
	struct av_extent whole;

	av_page_state(av_own_table, address, &run, &whole);
	if (av_registry_overlaps(whole.range))
		return;
	av_remove_extent(whole.range);
	av_free_backing(whole);
}

/* Whether mremap has grown the mapping in place, beyond what the table shows. */
static bool has_grown(const struct av_mapping *mapping)
{
	struct av_range last = {mapping->range.end - 1, mapping->range.end};
	struct av_extent extent;

	return av_in_pages_file(mapping) && !av_first_extent(last, &extent) &&
	       !av_is_alias(mapping->range);
}

/* Pages that a peer has mapped for good stay shared with it. */
static enum av_reason release_gap(struct av_range gap)
{
	enum av_reason result = AV_NO_REASON;
	struct av_mapping mapping;
	struct av_extent extent;

	av_notice_unseen_changes(gap);
	av_each_extent(extent, gap)
	{
		if (extent.backing.kind != AV_BACKING_ADOPTED) {
			unshare_if_unused(extent.range.start);
		} else if (!atomic_load(av_lent(av_own_table, extent.backing.offset)) &&
			   av_still_mapped(&extent, &mapping)) {
			if (has_grown(&mapping))
				av_find_strays();

			enum av_reason reason =
				av_budget_allows_hold()
					? av_release_pages(extent, mapping.protection)
					: AV_REASON_DEFERRED;

			result = AV_MAX(result, reason);
		}
	}
	return result;
}

enum av_reason av_release_unused(struct av_range pages)
{
	enum av_reason result = AV_NO_REASON;
	struct av_extent extent;
	struct av_range gap;

	for (; av_first_extent(pages, &extent); pages.start = gap.end) {
		pages.start = extent.range.start;
		if (!av_registry_first_gap(pages, &gap))
			break;
		/* After one refusal the others would be refused too, so they are only checked. */
		if (result)
			av_notice_unseen_changes(gap);
		else
			result = release_gap(gap);
	}
	return result;
}
