/* The pins form a treap, ordered by start, in which each node knows the highest end below it. */
#include "memory/region/registry.h"

#include <errno.h>
#include <pthread.h>

#include "memory/adopt/move.h"

struct node {
	struct av_range range;
	uint64_t highest_end;
	av_range_id child[2]; /* child[0] also links the free nodes */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static AV_THREAD_LOCAL bool holding;
static _Atomic uint64_t lowest_start, highest_end;

static struct registry {
	struct node *nodes;
	av_range_id root, first_free, used;
	uint32_t first_free_hole, holes_used;
	uint32_t on_demand;
} registry;

void av_registry_lock(void)
{
	pthread_mutex_lock(&lock);
	holding = true;
}

void av_registry_unlock(void)
{
	holding = false;
	pthread_mutex_unlock(&lock);
}

bool av_registry_is_ours(void)
{
	return holding;
}

int av_registry_start(void)
{
	if (!registry.nodes)
		registry.nodes = av_kernel_allocate(AV_MAX_RANGES * sizeof(struct node));
	return registry.nodes ? 0 : ENOMEM;
}

void av_registry_forget(void)
{
	if (registry.nodes)
		av_kernel_unmap(registry.nodes, AV_MAX_RANGES * sizeof(struct node));
	registry = (struct registry){0};
	av_store(&highest_end, 0);
}

bool av_registry_may_overlap(struct av_range range)
{
	return range.start < av_load(&highest_end) && range.end > av_load(&lowest_start);
}

static struct node *node_of(av_range_id range_id)
{
	return &registry.nodes[range_id];
}

static uint32_t priority(av_range_id range_id)
{
	range_id = (range_id ^ range_id >> 16) * 0x45d9f3bU;
	range_id = (range_id ^ range_id >> 16) * 0x45d9f3bU;
	return range_id ^ range_id >> 16;
}

static bool follows(av_range_id a, av_range_id b)
{
	uint64_t a_start = node_of(a)->range.start, b_start = node_of(b)->range.start;

	return a_start != b_start ? a_start > b_start : a > b;
}

static av_range_id with_child(av_range_id parent, int side, av_range_id child)
{
	struct node *node = node_of(parent);

	node->child[side] = child;
	node->highest_end = AV_MAX(node->range.end, AV_MAX(node_of(node->child[0])->highest_end,
							   node_of(node->child[1])->highest_end));
	return parent;
}

/* NOLINTBEGIN(misc-no-recursion): the depth is logarithmic. */
static av_range_id insert(av_range_id tree, av_range_id range_id)
{
	if (!tree)
		return with_child(range_id, 0, 0);

	int side = follows(range_id, tree);
	av_range_id child = insert(node_of(tree)->child[side], range_id);

	if (priority(child) <= priority(tree))
		return with_child(tree, side, child);
	return with_child(child, !side, with_child(tree, side, node_of(child)->child[!side]));
}

static av_range_id join(av_range_id low, av_range_id high)
{
	if (!low || !high)
		return low ? low : high;
	if (priority(low) > priority(high))
		return with_child(low, 1, join(node_of(low)->child[1], high));
	return with_child(high, 0, join(low, node_of(high)->child[0]));
}

static av_range_id erase(av_range_id tree, av_range_id range_id)
{
	if (tree == range_id)
		return join(node_of(range_id)->child[0], node_of(range_id)->child[1]);

	int side = follows(range_id, tree);

	return with_child(tree, side, erase(node_of(tree)->child[side], range_id));
}

/* visit may raise range->start, to pass over the pins that end below it. */
static bool walk(av_range_id tree, const struct av_range *range,
		 bool (*visit)(av_range_id range_id, void *argument), void *argument)
{
	for (; tree && node_of(tree)->highest_end > range->start; tree = node_of(tree)->child[1]) {
		const struct node *node = node_of(tree);

		if (!walk(node->child[0], range, visit, argument))
			return false;
		if (node->range.start >= range->end)
			break;
		if (av_ranges_overlap(node->range, *range) && !visit(tree, argument))
			return false;
	}
	return true;
}
/* NOLINTEND(misc-no-recursion) */

static void set_root(av_range_id root)
{
	av_range_id lowest = root;

	while (node_of(lowest)->child[0])
		lowest = node_of(lowest)->child[0];
	registry.root = root;
	av_store(&lowest_start, node_of(lowest)->range.start);
	av_store(&highest_end, node_of(root)->highest_end);
}

av_range_id av_registry_add(struct av_range range, unsigned flags)
{
	av_range_id range_id = registry.first_free;

	if (range_id)
		registry.first_free = node_of(range_id)->child[0];
	else if (registry.used < AV_MAX_RANGES - 1)
		range_id = ++registry.used;
	else
		return 0;

	struct av_range_entry *entry = &av_own_table->pins[range_id];

	av_store(&entry->start, range.start);
	av_store(&entry->end, range.end);
	av_store(&entry->flags, flags);
	*node_of(range_id) = (struct node){0};
	if (flags & AV_RANGE_ON_DEMAND) {
		registry.on_demand++;
	} else if (!(flags & AV_RANGE_VOID) && !av_range_empty(range)) {
		node_of(range_id)->range = range;
		set_root(insert(registry.root, range_id));
	}
	return range_id;
}

void av_registry_remove(av_range_id range_id)
{
	struct av_range_entry *entry = &av_own_table->pins[range_id];

	if (av_load(&entry->flags) & AV_RANGE_ON_DEMAND)
		registry.on_demand--;
	if (!av_range_empty(node_of(range_id)->range))
		set_root(erase(registry.root, range_id));
	for (uint32_t hole = atomic_exchange(&entry->first_hole, 0); hole;) {
		uint32_t next =
			atomic_exchange(&av_own_table->holes[hole].next, registry.first_free_hole);
		struct av_extent held = av_hole_extent(&av_own_table->holes[hole]);

		if (held.offset && --*av_plot_holders(held.offset) == 0)
			av_punch(held);
		registry.first_free_hole = hole;
		hole = next;
	}
	node_of(range_id)->child[0] = registry.first_free;
	registry.first_free = range_id;
}

bool av_registry_each(struct av_range range, bool (*visit)(av_range_id range_id, void *argument),
		      void *argument)
{
	return walk(registry.root, &range, visit, argument);
}

static bool stop(av_range_id range_id AV_UNUSED, void *argument AV_UNUSED)
{
	return false;
}

bool av_registry_overlaps(struct av_range range)
{
	return !av_registry_each(range, stop, NULL);
}

bool av_registry_has_on_demand(void)
{
	return registry.on_demand;
}

static bool shrink_gap(av_range_id range_id, void *argument)
{
	struct av_range *gap = argument;
	struct av_range pinned = av_pages_touched(node_of(range_id)->range);

	if (pinned.start > gap->start) {
		gap->end = pinned.start;
		return false;
	}
	gap->start = pinned.end;
	return !av_range_empty(*gap);
}

bool av_registry_first_gap(struct av_range pages, struct av_range *gap)
{
	*gap = pages;
	walk(registry.root, gap, shrink_gap, gap);
	return !av_range_empty(*gap);
}

static void append_hole(struct av_range_entry *entry, struct av_extent extent)
{
	uint32_t index = registry.first_free_hole;
	_Atomic uint32_t *link = &entry->first_hole;
	struct av_range run = extent.range;

	if (av_hole_at(av_own_table, entry, run.start, &run) && run.end == extent.range.end)
		return;
	if (index) {
		registry.first_free_hole = av_load(&av_own_table->holes[index].next);
	} else if (registry.holes_used < AV_MAX_HOLES - 1) {
		index = ++registry.holes_used;
	} else {
		atomic_fetch_or(&entry->flags, AV_RANGE_VOID);
		return;
	}

	struct av_hole *hole = &av_own_table->holes[index];

	av_store(&hole->start, extent.range.start);
	av_store(&hole->end, extent.range.end);
	av_store(&hole->offset, extent.offset);
	av_store(&hole->next, 0);
	if (extent.offset)
		++*av_plot_holders(extent.offset);
	while (av_load(link))
		link = &av_own_table->holes[av_load(link)].next;
	av_release(link, index);
}

static bool detach_pin(av_range_id range_id, void *argument)
{
	struct av_range range =
		av_range_common(*(struct av_range *)argument, node_of(range_id)->range);
	struct av_range_entry *entry = &av_own_table->pins[range_id];
	struct av_extent extent;

	if (av_load(&entry->flags) & AV_RANGE_MUST_SHARE)
		for (struct av_range rest = range; av_first_extent(rest, &extent);
		     rest.start = extent.range.end)
			if (extent.offset & AV_OFFSET_LENDABLE)
				append_hole(entry, extent);
	append_hole(entry, (struct av_extent){range, 0});
	return true;
}

void av_registry_detach(struct av_range range)
{
	av_registry_each(range, detach_pin, &range);
}
