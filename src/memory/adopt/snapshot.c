/*
 * A page that also holds heap neighbours must agree with the rest of the child's heap. So it is
 * copied last of all, with the other threads held until the fork is done.
 *
 * Where they cannot be held, the child copies such pages again while its parent waits, with the
 * allocators' locks still taken. That suits the lists that they change without a lock: a chunk is
 * written before the list's head is, so a chunk that is newer than the head does no harm.
 */
#include "memory/adopt/snapshot.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/auxv.h>

#include "memory/adopt/hold.h"
#include "memory/adopt/move.h"
#include "memory/adopt/pages_file.h"
#include "memory/region/advice.h"
#include "memory/region/backing.h"
#include "memory/region/registry.h"
#include "os/clock.h"
#include "os/valgrind.h"

/* So much is copied while threads wait. Beyond it, only the ends of large extents are. */
#define LATE_BYTES (UINT64_C(32) << 20)
#define SMALL_EXTENT (UINT64_C(1) << 20)
#define CHILD_TIMEOUT AV_SECOND

enum {
	MAX_COPIES = 1 << 18
};

enum turn {
	OFFERED,
	TAKEN,
	DONE,
	WITHDRAWN
};

struct copy {
	struct av_extent extent;
	int protection;
	bool late;
	char *memory; /* in the store */
};

static struct snapshot {
	struct copy *copies;
	size_t count;
	struct av_range store;
	int fd;
	bool broken, held;
	struct av_hold hold;
	_Atomic uint32_t *turn; /* shared with the child, if the threads are not held */
} snapshot;

static void list_copies(void)
{
	struct av_mapping mapping;
	struct av_extent extent;

	av_each_extent(extent, AV_EVERYWHERE)
	{
		if (extent.backing.kind != AV_BACKING_ADOPTED ||
		    extent.backing.advice & AV_DONT_FORK || !av_still_mapped(&extent, &mapping))
			continue;
		if (!snapshot.copies)
			snapshot.copies = av_kernel_allocate(MAX_COPIES * sizeof(struct copy));
		snapshot.broken = !snapshot.copies || snapshot.count == MAX_COPIES;
		if (snapshot.broken)
			return;
		snapshot.copies[snapshot.count++] =
			(struct copy){.extent = extent, .protection = mapping.protection};
	}
}

/* Returns where the last one ends. Large ones keep their alignment, for huge pages. */
static uint64_t place_copies(uint64_t at)
{
	for (struct copy *copy = snapshot.copies; copy < snapshot.copies + snapshot.count; copy++) {
		uint64_t length = av_range_length(copy->extent.range);

		if (length >= AV_HUGE_PAGE)
			at += (copy->extent.range.start - at) % AV_HUGE_PAGE;
		copy->memory = av_pointer(at);
		at += length;
	}
	return at;
}

static void fill(const struct copy *copy, struct av_range pages)
{
	struct av_extent part = av_extent_part(copy->extent, pages);
	char *to = copy->memory + (part.range.start - copy->extent.range.start);

	if (part.backing.advice & AV_WIPE_ON_FORK)
		return;
	if (snapshot.fd >= 0)
		snapshot.broken |= !av_pages_file_read(snapshot.fd, av_extent_offsets(part), to);
	else if (copy->protection & PROT_READ && av_can_touch(part.range, false))
		av_copy_pages(to, part.range);
}

/* The main heap lies between the program and the break. */
static bool may_hold_chunks(struct av_range pages)
{
	struct av_range heap = {getauxval(AT_PHDR), (uint64_t)av_raw_call(SYS_brk, 0)},
			unregistered;

	return av_ranges_overlap(pages, heap) || av_registry_first_gap(pages, &unregistered);
}

void av_snapshot_take(void)
{
	uint64_t late_bytes = 0;

	list_copies();
	if (!snapshot.count)
		return;

	uint64_t size = place_copies(0);

	snapshot.fd = av_pages_file_fd();
	snapshot.store = av_range_at(av_kernel_allocate_like(0, size), size);
	snapshot.broken |= !snapshot.store.start;
	place_copies(snapshot.store.start);
	for (struct copy *copy = snapshot.copies;
	     !snapshot.broken && copy < snapshot.copies + snapshot.count; copy++) {
		struct av_range pages = copy->extent.range;
		uint64_t length = av_range_length(pages);

		copy->late = length <= SMALL_EXTENT || late_bytes + length <= LATE_BYTES ||
			     may_hold_chunks(pages);
		late_bytes += copy->late ? length : 0;
		av_repeat_advice(av_range_at(copy->memory, length),
				 copy->extent.backing.advice & (AV_HUGE_PAGES | AV_NO_HUGE_PAGES));
		if (!copy->late)
			fill(copy, pages);
	}
}

bool av_snapshot_exists(void)
{
	return snapshot.count || snapshot.broken;
}

static void fill_late(void)
{
	for (struct copy *copy = snapshot.copies; copy < snapshot.copies + snapshot.count; copy++) {
		struct av_range pages = copy->extent.range;

		if (copy->late) {
			fill(copy, pages);
			continue;
		}
		fill(copy, (struct av_range){pages.start, pages.start + av_page_size()});
		fill(copy, (struct av_range){pages.end - av_page_size(), pages.end});
	}
}

bool av_snapshot_finish(void)
{
	if (snapshot.broken || !snapshot.count)
		return !snapshot.broken;
	snapshot.held = !av_hold_threads(&snapshot.hold, AV_HOLD_TO_FORK);
	if (!snapshot.held && snapshot.fd >= 0)
		snapshot.turn = av_kernel_map(0, av_page_size(), AV_READ_WRITE,
					      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	av_valgrind_mute(true);
	fill_late();
	av_valgrind_mute(false);
	return !snapshot.broken;
}

static bool pass_turn(enum turn from, enum turn to)
{
	uint32_t expected = from;

	return atomic_compare_exchange_strong(snapshot.turn, &expected, to);
}

static void await_child(void)
{
	const struct timespec timeout = av_timespec(CHILD_TIMEOUT);

	/* A debugger may keep the child stopped. */
	av_raw_call(SYS_futex, snapshot.turn, FUTEX_WAIT, OFFERED, &timeout);
	if (!pass_turn(OFFERED, WITHDRAWN))
		av_raw_call(SYS_futex, snapshot.turn, FUTEX_WAIT, TAKEN, &timeout);
}

static void drop_turn(void)
{
	if (snapshot.turn)
		av_raw_call(SYS_munmap, snapshot.turn, av_page_size());
	snapshot.turn = NULL;
}

void av_snapshot_resume(bool has_child)
{
	int saved = errno;

	if (snapshot.held)
		av_release_threads(&snapshot.hold);
	snapshot.held = false;
	if (snapshot.turn && has_child)
		await_child();
	drop_turn();
	errno = saved;
}

void av_snapshot_drop(void)
{
	if (snapshot.store.start)
		av_raw_call(SYS_munmap, snapshot.store.start, av_range_length(snapshot.store));
	if (snapshot.copies)
		av_raw_call(SYS_munmap, snapshot.copies, MAX_COPIES * sizeof(struct copy));
	snapshot = (struct snapshot){0};
}

void av_snapshot_restore(void)
{
	if (snapshot.turn && pass_turn(OFFERED, TAKEN)) {
		fill_late();
		pass_turn(TAKEN, DONE);
		av_raw_call(SYS_futex, snapshot.turn, FUTEX_WAKE, 1);
	}
	drop_turn();
	for (size_t i = 0; snapshot.store.start && i < snapshot.count; i++) {
		const struct copy *copy = &snapshot.copies[i];

		av_kernel_replace(copy->extent.range, copy->memory);
		if (copy->protection != AV_READ_WRITE)
			av_kernel_protect(copy->extent.range, copy->protection);
		av_repeat_advice(copy->extent.range, copy->extent.backing.advice);
	}
	av_snapshot_drop();
}
