/* Reads and changes the published table. A peer's table may hold anything at all. */
#include "memory/region/table.h"

struct av_memory_table *av_own_table;
static _Atomic uint64_t lowest_start, highest_end;

union extent_words {
	struct av_extent extent;
	uint64_t words[sizeof(struct av_extent) / sizeof(uint64_t)];
};

/* Acquiring loads and releasing stores keep the data between the two visits to the version. */
struct av_extent av_read_extent(const struct av_published_extent *published)
{
	union extent_words copy;

	for (size_t i = 0; i < AV_COUNT(copy.words); i++)
		copy.words[i] = av_acquire(&published->words[i]);
	return copy.extent;
}

void av_write_extent(struct av_published_extent *published, struct av_extent extent)
{
	union extent_words copy = {extent};

	for (size_t i = 0; i < AV_COUNT(copy.words); i++)
		av_release(&published->words[i], copy.words[i]);
}

static struct av_range range_of(const struct av_published_extent *published)
{
	return (struct av_range){av_acquire(&published->words[0]),
				 av_acquire(&published->words[1])};
}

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

		if (narrow(run, range_of(&hole->extent), address))
			return hole;
		index = av_acquire(&hole->next);
	}
	return NULL;
}

static struct av_extent extent_at(const struct av_memory_table *table, uint32_t index)
{
	return av_read_extent(&table->extents[index]);
}

static void set_extent(uint32_t index, struct av_extent extent)
{
	av_write_extent(&av_own_table->extents[index], extent);
}

static uint32_t first_ending_above(const struct av_memory_table *table, uint32_t count,
				   uint64_t address)
{
	uint32_t low = 0;

	while (low < count) {
		uint32_t middle = (low + count) / 2;

		if (range_of(&table->extents[middle]).end > address)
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
	return narrow(run, extent->range, address) ? AV_PAGE_BACKED : AV_PAGE_PLAIN;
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

bool av_extents_may_overlap(struct av_range range)
{
	return range.start < av_load(&highest_end) && range.end > av_load(&lowest_start);
}

void av_table_forget(void)
{
	av_own_table = NULL;
	av_store(&highest_end, 0);
}

uint32_t av_extent_count(void)
{
	return av_own_table ? av_load(&av_own_table->extent_count) : 0;
}

bool av_first_extent(struct av_range range, struct av_extent *part)
{
	uint32_t count = av_extent_count();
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

/* Puts count new extents in the place of old_count, from index on. */
static void splice(uint32_t index, uint32_t old_count, const struct av_extent *extents,
		   uint32_t count)
{
	uint32_t total = av_load(&av_own_table->extent_count),
		 new_total = total - old_count + count;

	step_version();
	if (count > old_count)
		for (uint32_t i = total; i-- > index + old_count;)
			set_extent(i + count - old_count, extent_at(av_own_table, i));
	else if (count < old_count)
		for (uint32_t i = index + old_count; i < total; i++)
			set_extent(i + count - old_count, extent_at(av_own_table, i));
	for (uint32_t i = 0; i < count; i++)
		set_extent(index + i, extents[i]);
	av_release(&av_own_table->extent_count, new_total);
	step_version();
	av_store(&lowest_start, range_of(&av_own_table->extents[0]).start);
	av_store(&highest_end, new_total ? range_of(&av_own_table->extents[new_total - 1]).end : 0);
}

static bool continues(struct av_extent low, struct av_extent high)
{
	return low.range.end == high.range.start && av_same_object(low.backing, high.backing) &&
	       av_extent_offsets(low).end == high.backing.offset &&
	       low.backing.advice == high.backing.advice;
}

void av_add_extent(struct av_extent extent)
{
	uint32_t count = av_load(&av_own_table->extent_count), joined = 0;
	uint32_t index = first_ending_above(av_own_table, count, extent.range.start);

	if (index < count && continues(extent, extent_at(av_own_table, index))) {
		extent.range.end = extent_at(av_own_table, index).range.end;
		joined++;
	}
	if (index && continues(extent_at(av_own_table, index - 1), extent)) {
		uint64_t end = extent.range.end;

		extent = extent_at(av_own_table, --index);
		extent.range.end = end;
		joined++;
	}
	if (joined || count < AV_MAX_EXTENTS)
		splice(index, joined, &extent, 1);
}

void av_remove_extent(struct av_range part)
{
	uint32_t total = av_load(&av_own_table->extent_count), count = 0;
	uint32_t index = first_ending_above(av_own_table, total, part.start);
	struct av_extent whole = extent_at(av_own_table, index), left[2];

	left[count] = av_extent_part(whole, (struct av_range){0, part.start});
	count += !av_range_empty(left[count].range);
	left[count] = av_extent_part(whole, (struct av_range){part.end, UINT64_MAX});
	count += !av_range_empty(left[count].range) && total + count <= AV_MAX_EXTENTS;
	splice(index, 1, left, count);
}

void av_set_moving(struct av_range range)
{
	step_version();
	av_release(&av_own_table->moving_start, range.start);
	av_release(&av_own_table->moving_end, range.end);
	step_version();
}
