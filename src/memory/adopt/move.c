/* The mechanics of adoption and release. Which pages should move is decided in adopt.c. */
#include "memory/adopt/move.h"

#include <errno.h>

#include "memory/adopt/budget.h"
#include "memory/adopt/hold.h"
#include "memory/adopt/pages_file.h"
#include "memory/adopt/pins.h"
#include "memory/adopt/stacks.h"
#include "memory/adopt/tracer.h"
#include "memory/region/advice.h"
#include "os/clock.h"
#include "os/seccomp.h"
#include "os/valgrind.h"

/* Not on the stack, which may be among the pages that move. */
static struct job {
	struct av_extent extent;
	struct av_mapping mapping;
	int fd;
	bool inwards, locked, tests_pins, has_workers;
	enum av_reason reason;
} job;

bool av_is_locked(struct av_range pages)
{
	return av_raw_call(SYS_msync, pages.start, av_range_length(pages), MS_INVALIDATE) == -EBUSY;
}

void av_copy_pages(void *to, struct av_range from)
{
	const volatile uint64_t *source = av_pointer(from.start);
	volatile uint64_t *copy = to;

	for (size_t i = 0; i < av_range_length(from) / sizeof(*copy); i++) {
		uint64_t word = source[i];

		if (copy[i] != word)
			copy[i] = word;
	}
}

static bool map_over(struct av_extent extent, int protection, int flags, int fd)
{
	return !av_raw_failed(
		av_raw_call(SYS_mmap, extent.range.start, av_range_length(extent.range), protection,
			    flags | MAP_FIXED, fd, fd < 0 ? 0 : extent.backing.offset));
}

static bool copy_in(const void *from)
{
	bool has_holes;

	if (!av_pages_file_write(job.fd, av_extent_offsets(job.extent), from, &has_holes) ||
	    !map_over(job.extent, job.mapping.protection,
		      MAP_SHARED | (has_holes ? 0 : MAP_POPULATE), job.fd))
		return false;
	av_repeat_advice(job.extent.range,
			 (job.extent.backing.advice | AV_DONT_FORK) & ~(unsigned)AV_WIPE_ON_FORK);
	return true;
}

static enum av_reason test_and_copy_in(void)
{
	struct av_range *pages = &job.extent.range, whole = *pages, scratch = {0, 0};

	/* The kernel moves pages only between mappings that are locked alike. */
	if (job.locked)
		av_raw_call(SYS_munlock, whole.start, av_range_length(whole));

	enum av_reason reason = av_take_unpinned(pages, &scratch);

	if (!reason && !copy_in(av_pointer(scratch.start))) {
		av_copy_pages(
			av_pointer(pages->start),
			(struct av_range){scratch.start, scratch.start + av_range_length(*pages)});
		reason = AV_REASON_NO_MEMORY;
	}
	if (scratch.start)
		av_raw_call(SYS_munmap, scratch.start, av_range_length(scratch));
	return reason;
}

static bool replace_by_duplicate(struct av_range pages)
{
	uint64_t length = av_range_length(pages);
	void *copy = av_kernel_allocate_like(pages.start, length);

	if (!copy)
		return false;
	av_raw_call(SYS_mprotect, pages.start, length, PROT_READ);
	av_copy_pages(copy, pages);
	if (av_kernel_replace(pages, copy))
		return true;
	av_kernel_unmap(copy, length);
	return false;
}

/* A fresh mapping, unlike one that mremap brings, merges with its neighbours. */
static bool make_anonymous(void)
{
	if (!map_over(job.extent, AV_READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1))
		return false;
	av_repeat_advice(job.extent.range, job.extent.backing.advice);
	if (av_pages_file_read(job.fd, av_extent_offsets(job.extent),
			       av_pointer(job.extent.range.start)))
		return true;
	map_over(job.extent, AV_READ_WRITE, MAP_SHARED, job.fd);
	av_repeat_advice(job.extent.range, AV_DONT_FORK);
	return false;
}

static bool copy_out(void)
{
	struct av_range pages = job.extent.range;
	bool moved = job.fd < 0 ? replace_by_duplicate(pages) : make_anonymous();

	if (moved && job.fd < 0)
		av_repeat_advice(pages, job.extent.backing.advice);
	if (job.mapping.protection != AV_READ_WRITE || job.fd < 0)
		av_raw_call(SYS_mprotect, pages.start, av_range_length(pages),
			    job.mapping.protection);
	return moved;
}

static int move(void *unused AV_UNUSED)
{
	struct av_range pages = job.extent.range;

	if (job.has_workers && !av_found_workers_are_idle())
		job.reason = AV_REASON_KERNEL_THREADS;
	else if (job.tests_pins)
		job.reason = test_and_copy_in();
	else if (job.inwards ? copy_in(av_pointer(pages.start)) : copy_out())
		job.reason = AV_NO_REASON;
	if (job.locked)
		av_raw_call(SYS_mlock, pages.start, av_range_length(pages));
	return 0;
}

/* glibc may have unmapped or moved the pages before its thread was held. */
static bool is_unchanged(void)
{
	struct av_range pages = job.extent.range;
	struct av_mapping now;

	if (!av_find_mapping(pages.start, &now) || now.range.start > pages.start ||
	    now.range.end < pages.end || now.protection != job.mapping.protection)
		return false;
	if (job.inwards)
		return !now.shared && now.inode == job.mapping.inode;
	return av_in_pages_file(&now) &&
	       now.offset + (pages.start - now.range.start) == job.extent.backing.offset;
}

static enum av_reason move_while_held(const struct av_hold *hold, bool holds_caller)
{
	bool can_test = job.inwards && hold->safe_calls & AV_CALL_USERFAULTFD && av_can_test_pins();
	unsigned pinners = av_find_pinners(can_test);

	if (pinners && !can_test)
		return AV_REASON_MAY_BE_PINNED;
	if (!is_unchanged())
		return AV_REASON_THREADS_BUSY;
	job.tests_pins = pinners;
	job.has_workers = hold->by_tracer && av_tracer_found_workers();
	job.locked = av_is_locked(job.extent.range);
	job.reason = AV_REASON_NO_MEMORY;
	if (holds_caller || job.has_workers || pinners & AV_PINNER_RING) {
		enum av_reason reason = av_run_aside(hold, move, NULL);

		return reason ? reason : job.reason;
	}
	av_valgrind_mute(true);
	move(NULL);
	av_valgrind_mute(false);
	return job.reason;
}

static enum av_reason run_job(void)
{
	bool holds_caller = av_holds_this_thread(job.extent.range);
	struct av_hold hold;
	enum av_reason reason = av_hold_threads(&hold, AV_HOLD_TO_MOVE);

	if (reason)
		return reason;
	reason = move_while_held(&hold, holds_caller);
	av_release_threads(&hold);
	if (reason || av_range_length(job.extent.range) < AV_HUGE_PAGE)
		av_budget_charge_hold(av_now() - hold.began);
	return reason;
}

enum av_reason av_move_in(struct av_extent *extent, const struct av_mapping *mapping)
{
	job = (struct job){*extent, *mapping, av_pages_file_fd(), .inwards = true};
	/* A fault may take long, or need another thread. */
	if (!av_can_touch(extent->range, false))
		return AV_REASON_UNMAPPED;

	enum av_reason reason = run_job();

	if (reason == AV_REASON_NO_MEMORY)
		av_pages_file_punch(av_extent_offsets(*extent));
	if (!reason)
		*extent = job.extent;
	return reason;
}

enum av_reason av_move_out(struct av_extent extent, int protection)
{
	job = (struct job){
		extent, {.protection = protection}, av_pages_file_fd(), .inwards = false};
	return run_job();
}

bool av_replace_by_zeros(struct av_extent extent, int protection)
{
	bool locked = av_is_locked(extent.range);

	if (!map_over(extent, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1))
		return false;
	av_repeat_advice(extent.range, extent.backing.advice);
	if (locked)
		syscall(SYS_mlock2, extent.range.start, av_range_length(extent.range),
			MLOCK_ONFAULT);
	return true;
}

bool av_replace_by_copy(struct av_range pages, int protection)
{
	struct av_extent adopted;
	unsigned advice =
		av_first_extent(pages, &adopted) ? adopted.backing.advice : av_advice_on(pages);
	bool locked = av_is_locked(pages);

	av_valgrind_mute(true);

	bool copied = replace_by_duplicate(pages);

	av_valgrind_mute(false);
	av_kernel_protect(pages, protection);
	if (copied)
		av_repeat_advice(pages, advice);
	if (locked)
		syscall(SYS_mlock, pages.start, av_range_length(pages));
	return copied;
}
