/* Chooses the access method for each run of a peer's addresses, and copies by it. */
#include "memory/access/reach.h"

#include <errno.h>

#include "memory/access/cma.h"
#include "memory/access/notes.h"
#include "memory/access/revocable.h"
#include "memory/access/views.h"
#include "os/clock.h"
#include "os/settings.h"
#include "os/summary.h"

/* Rough costs, in bytes copied by a slower method: of each such copy, and of adoption. */
enum {
	COST_OF_A_COPY = 32 << 10,
	COST_OF_A_ROUND_TRIP = 256 << 10, /* to the engine, which wakes two threads */
	COST_OF_A_HOLD = 1 << 20,
	COST_OF_A_BYTE = 4
};

static bool may_map(unsigned range_flags)
{
	enum av_memory_mode mode = av_settings()->memory;

	/* An on-demand range does not keep pages adopted. */
	return !(range_flags & AV_RANGE_ON_DEMAND) && mode != AV_MEMORY_ATTACH &&
	       mode != AV_MEMORY_COPY && av_has_sequences();
}

static bool map(struct av_peer *target, struct av_extent extent, struct av_range run,
		char **pointer)
{
	bool fits = run.start >= extent.range.start && run.end <= extent.range.end;
	char *view = fits ? av_view_of(target, extent) : NULL;

	if (view)
		*pointer = view + (run.start - extent.range.start);
	return view;
}

/* The pages are no longer at their address, or not only there, so CMA would miss them. */
static enum av_access_method choose_for_hole(struct av_peer *target, const struct av_hole *hole,
					     unsigned flags, struct av_range run, char **pointer)
{
	struct av_extent extent = av_read_extent(&hole->extent);

	if (extent.backing.kind == AV_BACKING_NONE)
		return AV_METHOD_VOID;
	if (target == av_self) {
		*pointer = av_hole_pointer(hole, run.start);
		return AV_METHOD_MAPPED;
	}
	return may_map(flags) && map(target, extent, run, pointer) ? AV_METHOD_MAPPED
								   : AV_METHOD_COPY;
}

static enum av_access_method choose(struct av_peer *target, av_range_id range_id, uint64_t address,
				    struct av_range *run, char **pointer)
{
	struct av_memory_table *table = av_memory_table(target->arena);
	struct av_extent extent;

	if (!table || range_id >= AV_MAX_RANGES)
		return AV_METHOD_BUSY;

	struct av_range_entry *entry = &table->ranges[range_id];
	unsigned flags = av_acquire(&entry->flags);
	struct av_range registered = av_entry_range(entry);

	if (!(flags & AV_RANGE_LIVE) || address < registered.start || address >= registered.end)
		return AV_METHOD_BUSY;
	*run = registered;
	if (flags & AV_RANGE_VOID)
		return AV_METHOD_VOID;

	const struct av_hole *hole = av_hole_at(table, entry, address, run);

	if (hole)
		return choose_for_hole(target, hole, flags, *run, pointer);

	enum av_page_state state = av_page_state(table, address, run, &extent);

	if (state == AV_PAGE_MOVING)
		return AV_METHOD_BUSY;
	if (target == av_self) {
		*pointer = av_pointer(run->start);
		return flags & (AV_RANGE_ON_DEMAND | AV_RANGE_PROTECTED) ? AV_METHOD_COPY
									 : AV_METHOD_MAPPED;
	}
	if (state == AV_PAGE_BACKED && may_map(flags) && map(target, extent, *run, pointer))
		return AV_METHOD_MAPPED;
	return !(flags & AV_RANGE_PROTECTED) && av_cma_reaches(target) ? AV_METHOD_CMA
								       : AV_METHOD_COPY;
}

void av_reach(struct av_peer *target, av_range_id range_id, uint64_t address, struct av_span *span)
{
	struct av_range run = {address, address + 1};

	span->pointer = NULL;
	span->method = choose(target, range_id, address, &run, &span->pointer);
	span->start = run.start;
	span->end = run.end;
}

static void charge(struct av_peer *target, av_range_id range_id, size_t cost)
{
	struct av_memory_table *table = av_memory_table(target->arena);

	if (!table || range_id >= AV_MAX_RANGES || target == av_self)
		return;

	struct av_range_entry *entry = &table->ranges[range_id];

	if (!av_reason_may_pass(av_load(&entry->reason)) || av_load(&entry->wanted) ||
	    !may_map(av_load(&entry->flags)))
		return;
	av_add(&entry->traffic, cost); /* a lost addition does no harm */
	if (av_load(&entry->traffic) >=
		    COST_OF_A_HOLD + COST_OF_A_BYTE * av_range_length(av_entry_range(entry)) &&
	    !atomic_exchange(&entry->wanted, true))
		av_ask_for_mapping(target, range_id);
}

void av_count_unmapped(struct av_peer *target, av_range_id range_id, size_t length)
{
	av_sum(AV_SUM_UNMAPPED_BYTES, length);
	charge(target, range_id, COST_OF_A_COPY + length);
}

void av_count_round_trip(struct av_peer *target, av_range_id range_id)
{
	charge(target, range_id, COST_OF_A_ROUND_TRIP);
}

enum av_copy_result av_span_copy(struct av_hazard *slot, struct av_peer *target,
				 const struct av_span *span, uint64_t address, void *ours,
				 size_t length, unsigned how)
{
	bool writing = how & AV_COPY_WRITE;

	if (span->method == AV_METHOD_CMA)
		return av_cma_copy(slot, target, address, ours, length, how);
	if (span->method == AV_METHOD_VOID) {
		if (!writing)
			memset(ours, 0, length);
		return AV_COPY_DONE;
	}

	char *theirs = span->pointer + (address - span->start);
	void *to = writing ? theirs : ours, *from = writing ? ours : theirs;
	bool done = how & AV_COPY_ORDERED ? av_revocable_copy_ordered(slot, to, from, length)
					  : av_revocable_copy(slot, to, from, length);

	return done ? AV_COPY_DONE : AV_COPY_AGAIN;
}

/* Marks adopted pages as lent, and then confirms that they have not been released. */
static int borrow(struct av_peer *target, av_range_id range_id, struct av_range *run,
		  struct av_extent *extent)
{
	struct av_memory_table *table = av_memory_table(target->arena);
	struct av_range_entry *entry = &table->ranges[range_id];
	uint64_t deadline = av_now() + AV_SECOND;
	uint64_t marked = 0;
	const struct av_range wanted = *run;

	for (unsigned round = 0; av_now() < deadline;) {
		*run = wanted;

		const struct av_hole *hole = av_hole_at(table, entry, wanted.start, run);
		enum av_page_state state = AV_PAGE_BACKED;

		if (hole)
			*extent = av_read_extent(&hole->extent);
		else
			state = av_page_state(table, wanted.start, run, extent);
		if (state == AV_PAGE_PLAIN) {
			if (!av_reason_may_pass(av_load(&entry->reason)))
				return EOPNOTSUPP;
			if (!atomic_exchange(&entry->wanted, true))
				av_ask_for_mapping(target, range_id);
		}
		if (state != AV_PAGE_BACKED) {
			av_back_off(&round);
			continue;
		}
		if (extent->backing.kind == AV_BACKING_NONE)
			return EOPNOTSUPP;
		if (extent->backing.kind != AV_BACKING_ADOPTED || extent->backing.offset == marked)
			return 0;
		marked = extent->backing.offset;
		atomic_store(av_lent(table, marked), true);
	}
	return EOPNOTSUPP;
}

int av_reach_map(struct av_peer *target, av_range_id range_id, uint64_t address, size_t length,
		 void *where, int protection)
{
	struct av_memory_table *table = av_memory_table(target->arena);
	struct av_range rest = {address, address + length};

	if (!table || range_id >= AV_MAX_RANGES ||
	    !(av_acquire(&table->ranges[range_id].flags) & AV_RANGE_LIVE) ||
	    av_range_length(av_range_common(rest, av_entry_range(&table->ranges[range_id]))) !=
		    length)
		return ENXIO;
	while (!av_range_empty(rest)) {
		struct av_range run = rest;
		struct av_extent extent;
		int error = borrow(target, range_id, &run, &extent);

		if (!error)
			error = av_map_backing_over(target, av_extent_part(extent, run),
						    (char *)where + (run.start - address),
						    protection);
		if (error)
			return error;
		rest.start = run.end;
	}
	return 0;
}
