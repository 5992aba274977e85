/* Reads and changes the published table. A peer's table may hold anything at all. */
#include "memory/region/table.h"

struct av_memory_table *av_own_table;

/* Narrows run to the side of other's bounds where address is; true if that is inside. */
static bool narrow(struct av_range *run, struct av_range other, uint64_t address)
{
	if (av_range_empty(other))
		return false;
	if (address < other.start) {
		run->end = AV_MIN(run->end, other.start);
		return false;
	}
	if (address >= other.end) {
		run->start = AV_MAX(run->start, other.end);
		return false;
	}
	*run = av_range_common(*run, other);
	return true;
}

const struct av_hole *av_hole_at(const struct av_memory_table *table,
				 const struct av_range_entry *entry, uint64_t address,
				 struct av_range *run)
{
	uint32_t index = av_acquire(&entry->first_hole);

	for (uint32_t steps = 0; index && index < AV_MAX_HOLES && steps < AV_MAX_HOLES; steps++) {
		const struct av_hole *hole = &table->holes[index];

		if (narrow(run, av_hole_extent(hole).range, address))
			return hole;
		index = av_acquire(&hole->next);
	}
	return NULL;
}

/* Acquiring loads and releasing stores keep the data between the two visits to the version. */
static struct av_extent extent_at(const struct av_memory_table *table, uint32_t index)
{
	const struct av_shared_extent *shared = &table->extents[index];

	return (struct av_extent){{av_acquire(&shared->start), av_acquire(&shared->end)},
				  av_acquire(&shared->offset)};
}

static void set_extent(uint32_t index, struct av_extent extent)
{
	struct av_shared_extent *shared = &av_own_table->extents[index];

	av_release(&shared->start, extent.range.start);
	av_release(&shared->end, extent.range.end);
	av_release(&shared->offset, extent.offset);
}

static uint32_t first_ending_above(const struct av_memory_table *table, uint32_t count,
				   uint64_t address)
{
	uint32_t low = 0;

	while (low < count) {
		uint32_t middle = (low + count) / 2;

		if (av_acquire(&table->extents[middle].end) > address)
			count = middle;
		else
			low = middle + 1;
	}
	return low;
}

static enum av_page_state look_up(const struct av_memory_table *table, uint64_t address,
				  struct av_range *run, struct av_extent *extent)
{
	struct av_range moving = {av_acquire(&table->moving_start), av_acquire(&table->moving_end)};
	uint32_t count = av_acquire(&table->extent_count);

	if (narrow(run, moving, address) || count > AV_MAX_EXTENTS)
		return AV_PAGE_MOVING;

	uint32_t index = first_ending_above(table, count, address);

	if (index > 0)
		narrow(run, extent_at(table, index - 1).range, address);
	if (index == count)
		return AV_PAGE_PLAIN;
	*extent = extent_at(table, index);
	return narrow(run, extent->range, address) ? AV_PAGE_ADOPTED : AV_PAGE_PLAIN;
}

enum av_page_state av_page_state(const struct av_memory_table *table, uint64_t address,
				 struct av_range *run, struct av_extent *extent)
{
	enum {
		ATTEMPTS = 100
	};

	for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
		uint32_t version = av_acquire(&table->version);
		struct av_range narrowed = *run;
		enum av_page_state state = look_up(table, address, &narrowed, extent);

		if (version % 2 == 0 && av_load(&table->version) == version) {
			*run = narrowed;
			return state;
		}
		av_cpu_relax();
	}
	return AV_PAGE_MOVING;
}

bool av_first_extent(struct av_range range, struct av_extent *part)
{
	uint32_t count = av_load(&av_own_table->extent_count);
	uint32_t index = first_ending_above(av_own_table, count, range.start);

	if (index == count)
		return false;
	*part = av_extent_part(extent_at(av_own_table, index), range);
	return !av_range_empty(part->range);
}

static void step_version(void)
{
	av_release(&av_own_table->version, av_load(&av_own_table->version) + 1);
}

static void insert_at(uint32_t index, struct av_extent extent)
{
	uint32_t count = av_load(&av_own_table->extent_count);

	for (uint32_t i = count; i > index; i--)
		set_extent(i, extent_at(av_own_table, i - 1));
	set_extent(index, extent);
	av_release(&av_own_table->extent_count, count + 1);
}

void av_add_extent(struct av_extent extent)
{
	uint32_t count = av_load(&av_own_table->extent_count);

	step_version();
	insert_at(first_ending_above(av_own_table, count, extent.range.start), extent);
	step_version();
}

void av_remove_extent(struct av_range part)
{
	uint32_t count = av_load(&av_own_table->extent_count);
	uint32_t index = first_ending_above(av_own_table, count, part.start);
	struct av_extent whole = extent_at(av_own_table, index);
	struct av_extent below = av_extent_part(whole, (struct av_range){0, part.start});
	struct av_extent above = av_extent_part(whole, (struct av_range){part.end, UINT64_MAX});

	step_version();
	if (!av_range_empty(below.range)) {
		set_extent(index, below);
		if (!av_range_empty(above.range))
			insert_at(index + 1, above);
	} else if (!av_range_empty(above.range)) {
		set_extent(index, above);
	} else {
		for (uint32_t i = index + 1; i < count; i++)
			set_extent(i - 1, extent_at(av_own_table, i));
		av_release(&av_own_table->extent_count, count - 1);
	}
	step_version();
}

void av_set_moving(struct av_range range)
{
	step_version();
	av_release(&av_own_table->moving_start, range.start);
	av_release(&av_own_table->moving_end, range.end);
	step_version();
}
