/* Chooses the way to each run of a peer's addresses. */
#include "memory/access/reach.h"

#include <errno.h>

#include "memory/access/views.h"
#include "os/clock.h"
#include "os/descriptor.h"
#include "os/settings.h"

static enum av_access_method way_without_mapping(struct av_peer *target,
						 const struct av_memory_table *table)
{
	const struct av_peer_memory *memory = av_peer_memory(target);

	if (target == av_self || !target->pid || !table->allows_attach ||
	    av_settings()->memory == AV_MEMORY_COPY || !memory || av_load(&memory->refuses_attach))
		return AV_METHOD_COPY;
	return AV_METHOD_CMA;
}

static bool may_map(unsigned pin_flags)
{
	enum av_memory_mode mode = av_settings()->memory;

	/* An on-demand pin does not keep pages adopted. */
	return !(pin_flags & AV_RANGE_ON_DEMAND) && mode != AV_MEMORY_ATTACH &&
	       mode != AV_MEMORY_COPY;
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

static enum av_access_method choose(struct av_peer *target, av_range_id range_id, uint64_t address,
				    struct av_range *run, char **pointer)
{
	const struct av_memory_table *table = av_memory_table(target->arena);
	struct av_extent extent;

	if (!table || range_id >= AV_MAX_RANGES)
		return AV_METHOD_BUSY;

	const struct av_range_entry *entry = &table->pins[range_id];
	unsigned flags = av_acquire(&entry->flags);
	struct av_range pinned = av_entry_range(entry);

	if (!(flags & AV_RANGE_LIVE) || address < pinned.start || address >= pinned.end)
		return AV_METHOD_BUSY;
	*run = pinned;
	if (flags & AV_RANGE_VOID)
		return AV_METHOD_VOID;

	const struct av_hole *hole = av_hole_at(table, entry, address, run);

	if (hole) {
		extent = av_hole_extent(hole);
		if (!extent.offset)
			return AV_METHOD_VOID;
		return map(target, extent, *run, pointer) ? AV_METHOD_MAPPED : AV_METHOD_BUSY;
	}
	if (target == av_self && !(flags & AV_RANGE_ON_DEMAND)) {
		*pointer = av_pointer(run->start);
		return AV_METHOD_MAPPED;
	}

	enum av_page_state state = av_page_state(table, address, run, &extent);

	if (state == AV_PAGE_MOVING)
		return AV_METHOD_BUSY;
	if (state == AV_PAGE_ADOPTED && may_map(flags) && map(target, extent, *run, pointer))
		return AV_METHOD_MAPPED;
	return way_without_mapping(target, table);
}

void av_reach(struct av_peer *target, av_range_id range_id, uint64_t address, struct av_span *span)
{
	struct av_range run = {address, address + 1};

	span->pointer = NULL;
	span->method = choose(target, range_id, address, &run, &span->pointer);
	span->start = run.start;
	span->end = run.end;
}

/* Marks the extent at address as lent, and then confirms that it has not been released. */
static int borrow(struct av_memory_table *table, av_range_id range_id, struct av_range *run,
		  struct av_extent *extent)
{
	uint64_t deadline = av_now() + AV_SECOND;
	uint64_t address = run->start, marked = 0;

	for (unsigned round = 0; av_now() < deadline;) {
		const struct av_hole *hole =
			av_hole_at(table, &table->pins[range_id], address, run);
		enum av_page_state state = AV_PAGE_ADOPTED;

		if (hole)
			*extent = av_hole_extent(hole);
		else
			state = av_page_state(table, address, run, extent);
		if (state == AV_PAGE_MOVING) {
			av_back_off(&round);
			continue;
		}
		if (state == AV_PAGE_PLAIN || !(extent->offset & AV_OFFSET_LENDABLE))
			return EOPNOTSUPP;
		if (extent->offset == marked)
			return 0;
		marked = extent->offset;
		atomic_store(av_lent(table, marked), true);
	}
	return EAGAIN;
}

int av_reach_map(struct av_peer *target, av_range_id range_id, uint64_t address, size_t length,
		 void *where, int protection)
{
	struct av_memory_table *table = av_memory_table(target->arena);
	struct av_range rest = {address, address + length};

	if (!table || range_id >= AV_MAX_RANGES ||
	    !(av_acquire(&table->pins[range_id].flags) & AV_RANGE_LIVE) ||
	    av_range_length(av_range_common(rest, av_entry_range(&table->pins[range_id]))) !=
		    length)
		return ENXIO;
	if (!av_descriptor_is_ours(target->pages_fd, AV_FD_MEMORY))
		return EBADF;
	while (!av_range_empty(rest)) {
		struct av_range run = rest;
		struct av_extent extent;
		int error = borrow(table, range_id, &run, &extent);

		if (error)
			return error;
		if (!av_kernel_map((uintptr_t)where + (run.start - address), av_range_length(run),
				   protection, MAP_SHARED | MAP_FIXED, target->pages_fd,
				   av_extent_part(extent, run).offset))
			return errno;
		rest.start = run.end;
	}
	return 0;
}
