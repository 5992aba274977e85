/* The holes of registered ranges, and the lifetime of the backings that extents and holes share. */
#include "memory/region/kept.h"

#include "memory/adopt/budget.h"
#include "memory/adopt/pages_file.h"
#include "memory/region/objects.h"
#include "memory/region/registry.h"
#include "memory/region/retry.h"

#define MAX_KEPT 8192U

struct kept {
	struct av_extent extent;
	void *alias; /* NULL if the number is free */
	uint32_t holes;
};

/* Number 0 stands for no pages. */
static struct kept runs[MAX_KEPT];
static struct usage {
	uint32_t runs; /* the highest number in use */
	uint32_t holes, first_free_hole;
} used;

/* Aliases are not inherited. */
void av_kept_forget(void)
{
	used = (struct usage){0};
}

bool av_has_holes_for(const struct av_range_entry *entry, struct av_range pages)
{
	struct av_range rest = av_range_common(pages, av_entry_range(entry));

	while (!av_range_empty(rest)) {
		struct av_range run = rest;

		if (!av_hole_at(av_own_table, entry, rest.start, &run))
			return false;
		rest.start = run.end;
	}
	return true;
}

struct search {
	struct av_range pages;
	bool all_kept;
};

static void check_range(av_range_id range_id, void *argument)
{
	struct search *search = argument;

	search->all_kept &= av_has_holes_for(&av_own_table->ranges[range_id], search->pages);
}

bool av_all_kept(struct av_range pages)
{
	struct search search = {pages, true};

	av_registry_each(pages, check_range, &search);
	return search.all_kept;
}

static void *make_alias(struct av_extent extent, const void *source)
{
	uint64_t length = av_range_length(extent.range);
	void *alias = NULL;

	if (extent.backing.kind == AV_BACKING_ADOPTED)
		alias = av_pages_file_map(extent);
	else if (extent.backing.kind == AV_BACKING_FILE)
		alias = av_object_map(extent);
	/* With an old length of 0, mremap maps the same shared pages again. */
	if (!alias && source) {
		long again = syscall(SYS_mremap, source, 0L, length, (long)MREMAP_MAYMOVE, NULL);

		alias = again == -1 ? NULL : av_pointer((uint64_t)again);
	}
	if (alias) {
		av_kernel_protect(av_range_at(alias, length),
				  av_backing_protection(extent.backing));
		av_kernel_advise(av_range_at(alias, length), MADV_DONTFORK);
	}
	return alias;
}

static uint32_t add_run(struct av_extent extent, const void *source)
{
	uint32_t number = 1;

	while (number <= used.runs && runs[number].alias)
		number++;
	if (extent.backing.kind == AV_BACKING_NONE || number == MAX_KEPT || !av_budget_take_view())
		return 0;
	runs[number] = (struct kept){extent, make_alias(extent, source), 0};
	if (!runs[number].alias) {
		av_budget_return_view();
		return 0;
	}
	used.runs = AV_MAX(used.runs, number);
	return number;
}

static void remove_run(struct kept *run)
{
	av_kernel_unmap(run->alias, av_range_length(run->extent.range));
	av_budget_return_view();
	run->alias = NULL;
	while (used.runs && !runs[used.runs].alias)
		used.runs--;
	av_free_backing(run->extent);
}

static uint32_t take_hole(void)
{
	uint32_t index = used.first_free_hole;

	if (index)
		used.first_free_hole = av_load(&av_own_table->holes[index].next);
	else if (used.holes < AV_MAX_HOLES - 1)
		index = ++used.holes;
	return index;
}

struct keeping {
	struct av_extent extent;
	uint32_t number;
};

static void add_hole(av_range_id range_id, void *argument)
{
	const struct keeping *keeping = argument;
	struct av_range_entry *entry = &av_own_table->ranges[range_id];
	_Atomic uint32_t *link = &entry->first_hole;

	if (av_has_holes_for(entry, keeping->extent.range))
		return;

	uint32_t index = take_hole();
	struct av_hole *hole = &av_own_table->holes[index];

	if (!index) {
		atomic_fetch_or(&entry->flags, AV_RANGE_VOID);
		return;
	}
	av_write_extent(&hole->extent, keeping->extent);
	av_store(&hole->alias, (uintptr_t)runs[keeping->number].alias);
	av_store(&hole->next, 0);
	hole->kept = keeping->number;
	runs[keeping->number].holes++;
	while (av_load(link))
		link = &av_own_table->holes[av_load(link)].next;
	av_release(link, index);
}

void av_keep(struct av_extent extent, const void *source)
{
	if (av_all_kept(extent.range))
		return;

	struct keeping keeping = {extent, add_run(extent, source)};

	if (!keeping.number)
		keeping.extent.backing = (struct av_backing){0};
	av_registry_each(extent.range, add_hole, &keeping);
	if (keeping.number && !runs[keeping.number].holes)
		remove_run(&runs[keeping.number]);
}

bool av_is_alias(struct av_range pages)
{
	for (const struct kept *run = runs + 1; run <= runs + used.runs; run++)
		if (run->alias &&
		    av_ranges_overlap(av_range_at(run->alias, av_range_length(run->extent.range)),
				      pages))
			return true;
	return false;
}

void av_drop_holes(av_range_id range_id)
{
	uint32_t index = atomic_exchange(&av_own_table->ranges[range_id].first_hole, 0);

	while (index) {
		struct av_hole *hole = &av_own_table->holes[index];
		uint32_t next = atomic_exchange(&hole->next, used.first_free_hole);

		if (hole->kept && --runs[hole->kept].holes == 0)
			remove_run(&runs[hole->kept]);
		used.first_free_hole = index;
		index = next;
	}
}

/* Calls visit for the extents, and then for the kept runs. */
static void each_user(void (*visit)(struct av_extent user, void *argument), void *argument)
{
	for (uint32_t i = 0; i < av_extent_count(); i++)
		visit(av_read_extent(&av_own_table->extents[i]), argument);
	for (uint32_t i = 1; i <= used.runs; i++)
		if (runs[i].alias)
			visit(runs[i].extent, argument);
}

struct offsets_search {
	struct av_range within, lowest;
};

static void note_offsets(struct av_extent user, void *argument)
{
	struct offsets_search *search = argument;
	struct av_range common = av_range_common(av_extent_offsets(user), search->within);

	if (user.backing.kind == AV_BACKING_ADOPTED && !av_range_empty(common) &&
	    common.start < search->lowest.start)
		search->lowest = common;
}

/* If there are none, an empty range at the end. */
static struct av_range lowest_used(struct av_range offsets)
{
	struct offsets_search search = {offsets, {offsets.end, offsets.end}};

	if (atomic_load(av_lent(av_own_table, offsets.start)))
		return offsets;
	each_user(note_offsets, &search);
	return search.lowest;
}

bool av_offsets_are_free(struct av_range offsets)
{
	return av_range_empty(lowest_used(offsets));
}

static void note_object(struct av_extent user, void *argument)
{
	struct av_backing *unused = argument;

	if (user.backing.kind == unused->kind && user.backing.handle == unused->handle)
		unused->kind = AV_BACKING_NONE;
}

bool av_object_is_used(struct av_backing backing)
{
	each_user(note_object, &backing);
	return backing.kind == AV_BACKING_NONE;
}

void av_free_backing(struct av_extent extent)
{
	if (extent.backing.kind != AV_BACKING_ADOPTED) {
		av_object_release(extent.backing);
		av_announce_release_soon();
		return;
	}
	for (struct av_range rest = av_extent_offsets(extent); !av_range_empty(rest);) {
		struct av_range needed = lowest_used(rest);

		av_pages_file_punch((struct av_range){rest.start, needed.start});
		rest.start = needed.end;
	}
}
