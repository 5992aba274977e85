/* The copies of lendable pages that a forked child gets. */
#include "memory/adopt/snapshot.h"

#include "memory/adopt/move.h"

static struct copy {
	struct av_range pages;
	int protection;
	void *memory;
} copies[AV_MAX_EXTENTS];

static size_t count;

static void copy_extent(struct av_maps *maps, struct av_range rest)
{
	struct av_mapping mapping;

	while (!av_range_empty(rest) && count < AV_COUNT(copies) &&
	       av_maps_find(maps, rest.start, &mapping)) {
		struct av_range pages = av_range_common(rest, mapping.range);

		rest.start = mapping.range.end;
		if (av_range_empty(pages) || !av_in_pages_file(&mapping) ||
		    !(mapping.protection & PROT_READ))
			continue;
		copies[count] = (struct copy){pages, mapping.protection, av_duplicate(pages)};
		count += copies[count].memory != NULL;
	}
}

void av_snapshot_take(void)
{
	struct av_range rest = {0, UINT64_MAX};
	struct av_extent extent;
	struct av_maps maps;

	if (!av_first_extent(rest, &extent) || !av_maps_open(&maps))
		return;
	for (; av_first_extent(rest, &extent); rest.start = extent.range.end)
		copy_extent(&maps, extent.range);
	av_maps_close(&maps);
}

void av_snapshot_drop(void)
{
	for (; count; count--)
		av_kernel_unmap(copies[count - 1].memory, av_range_length(copies[count - 1].pages));
}

void av_snapshot_restore(void)
{
	for (; count; count--) {
		const struct copy *copy = &copies[count - 1];

		av_kernel_replace(copy->pages, copy->memory);
		av_kernel_protect(copy->pages, copy->protection);
	}
}
