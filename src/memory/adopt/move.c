/* The mechanics of adoption and release. Whether to move anything is decided in adopt.c. */
#include "memory/adopt/move.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "memory/adopt/stacks.h"
#include "memory/region/advice.h"
#include "os/clock.h"
#include "os/valgrind.h"

/* Bounds both the memory that exists twice and the time for which a writer waits. */
#define STEP_BYTES (UINT64_C(32) << 20)
#define PATIENCE_TO_RELEASE (20 * AV_MILLISECOND)

/* A region may take in its neighbours on the heap, and the sanitizers' red zones between them. */
#define UNCHECKED __attribute__((no_sanitize("address", "thread")))

static struct av_kept_fd file;

bool av_pages_file_start(int fd)
{
	struct rlimit limit;
	struct stat status;

	/* Passing the limit would raise SIGXFSZ. */
	if (av_keep_fd(&file, fd) < 0 || getrlimit(RLIMIT_FSIZE, &limit) ||
	    limit.rlim_cur != RLIM_INFINITY || syscall(SYS_fstat, fd, &status))
		return false;
	return (uint64_t)status.st_size >= AV_PAGES_FILE_BYTES ||
	       ftruncate(fd, AV_PAGES_FILE_BYTES) == 0;
}

bool av_in_pages_file(const struct av_mapping *mapping)
{
	return file.open && mapping->inode == file.inode && mapping->device == file.device;
}

void av_punch(struct av_extent extent)
{
	if (extent.offset & AV_OFFSET_LENDABLE &&
	    (atomic_load(av_lent(av_own_table, extent.offset)) || *av_plot_holders(extent.offset)))
		return;
	syscall(SYS_fallocate, av_kept_fd(&file), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
		extent.offset, av_range_length(extent.range));
}

void av_punch_unused_plots(void)
{
	static bool used[AV_PLOT_ENTRIES];
	struct av_range rest = {0, UINT64_MAX};
	struct av_extent extent;
	int fd = av_kept_fd(&file);

	memset(used, 0, sizeof(used));
	for (; av_first_extent(rest, &extent); rest.start = extent.range.end)
		used[extent.offset / AV_PLOT_BYTES % AV_PLOT_ENTRIES] = true;
	for (uint64_t plot = 0;; plot++) {
		uint64_t data = (uint64_t)syscall(SYS_lseek, fd, plot * AV_PLOT_BYTES, SEEK_DATA);

		if (data >= AV_OFFSET_LENDABLE)
			return;
		plot = data / AV_PLOT_BYTES;
		if (!used[plot % AV_PLOT_ENTRIES])
			av_punch((struct av_extent){{0, AV_PLOT_BYTES}, plot * AV_PLOT_BYTES});
	}
}

static struct av_extent step_from(struct av_extent extent, uint64_t address)
{
	return av_extent_part(extent, (struct av_range){address, address + STEP_BYTES});
}

static bool map_over(struct av_extent extent, int protection, int flags, int fd)
{
	return av_kernel_map(extent.range.start, av_range_length(extent.range), protection,
			     flags | MAP_FIXED, fd, fd < 0 ? 0 : extent.offset);
}

/* call is SYS_pread64 or SYS_pwrite64. */
static bool transfer(long call, int fd, struct av_extent extent)
{
	while (!av_range_empty(extent.range)) {
		long done = syscall(call, fd, extent.range.start, av_range_length(extent.range),
				    extent.offset);

		if (done <= 0)
			return false;
		extent.range.start += (uint64_t)done;
		extent.offset += (uint64_t)done;
	}
	return true;
}

UNCHECKED static bool is_zero(uint64_t page, uint64_t size)
{
	const uint64_t *word = av_pointer(page);

	for (const uint64_t *end = word + size / sizeof(*word); word < end; word += 8)
		if (word[0] | word[1] | word[2] | word[3] | word[4] | word[5] | word[6] | word[7])
			return false;
	return true;
}

/* Pages of zeros stay holes, so a large region that is mostly untouched costs little. */
static bool copy_in(int fd, struct av_extent extent)
{
	uint64_t page = av_page_size();
	struct av_range run = {extent.range.start, extent.range.start};
	int populate = MAP_POPULATE;

	for (; run.end < extent.range.end; run.end += page) {
		if (!is_zero(run.end, page))
			continue;
		if (!transfer(SYS_pwrite64, fd, av_extent_part(extent, run)))
			return false;
		run.start = run.end + page;
		populate = 0;
	}
	return transfer(SYS_pwrite64, fd, av_extent_part(extent, run)) &&
	       map_over(extent, AV_READ_WRITE, MAP_SHARED | populate, fd);
}

static bool is_locked(struct av_range pages, struct av_process_facts facts)
{
	return facts.locks_memory &&
	       syscall(SYS_msync, pages.start, av_range_length(pages), (long)MS_INVALIDATE) &&
	       errno == EBUSY;
}

static void restore(struct av_range pages, struct av_traits traits, bool locked)
{
	if (traits.protection != AV_READ_WRITE)
		av_kernel_protect(pages, traits.protection);
	av_repeat_advice(pages, traits.advice);
	if (locked)
		syscall(SYS_mlock, pages.start, av_range_length(pages));
}

uint64_t av_move_in(struct av_extent extent, struct av_traits traits, struct av_process_facts facts,
		    uint64_t patience)
{
	int fd = av_kept_fd(&file);
	uint64_t at = extent.range.start;

	while (fd >= 0 && at < extent.range.end) {
		struct av_extent step = step_from(extent, at);
		bool locked = is_locked(step.range, facts);
		struct av_guard_state guard;
		bool has_writers = traits.protection & PROT_WRITE;

		if (has_writers && !av_guard_writes(&guard, step.range) &&
		    !(facts.alone && av_guard_alone(&guard, patience)))
			break;

		av_valgrind_mute(true);

		bool moved = copy_in(fd, step);

		av_valgrind_mute(false);
		if (has_writers)
			av_unguard(&guard);
		if (!moved) {
			av_punch(step);
			break;
		}
		restore(step.range, traits, locked);
		at = step.range.end;
	}
	return at - extent.range.start;
}

static bool read_back(int fd, struct av_extent extent)
{
	uint64_t end = extent.offset + av_range_length(extent.range);
	uint64_t to_address = extent.range.start - extent.offset;
	long data = syscall(SYS_lseek, fd, extent.offset, SEEK_DATA);

	/* Seeking the next hole could walk a whole large extent for each step, so read to the end.
	 */
	if (data < 0 ? errno == ENXIO : (uint64_t)data >= end)
		return true;
	if (data >= 0)
		extent = av_extent_part(extent,
					(struct av_range){(uint64_t)data + to_address, UINT64_MAX});
	av_kernel_advise(extent.range, MADV_POPULATE_WRITE);
	return transfer(SYS_pread64, fd, extent);
}

/* A fresh mapping, unlike one that mremap brings, merges with its neighbours. */
static bool make_anonymous(int fd, struct av_extent extent)
{
	struct av_guard_state guard;

	if (!av_guard_alone(&guard, PATIENCE_TO_RELEASE))
		return false;

	bool moved = map_over(extent, AV_READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1) &&
		     read_back(fd, extent);

	if (!moved)
		map_over(extent, AV_READ_WRITE, MAP_SHARED, fd);
	av_unguard(&guard);
	return moved;
}

/* Until a page is copied it shows the file, so no write is lost; after that the file may go. */
UNCHECKED static bool make_remnant(int fd, struct av_extent extent)
{
	if (!map_over(extent, AV_READ_WRITE, MAP_PRIVATE, fd))
		return false;
	if (av_kernel_advise(extent.range, MADV_POPULATE_WRITE))
		return true;
	for (uint64_t at = extent.range.start; at < extent.range.end; at += av_page_size()) {
		volatile uint32_t *word = av_pointer(at);
		uint32_t seen = *word;

		while (!__atomic_compare_exchange_n(word, &seen, seen, false, __ATOMIC_RELAXED,
						    __ATOMIC_RELAXED))
			av_cpu_relax();
	}
	return true;
}

bool av_replace_by_copy(struct av_range pages)
{
	void *copy = av_duplicate(pages);

	if (!copy || av_kernel_replace(pages, copy))
		return copy;
	av_kernel_unmap(copy, av_range_length(pages));
	return false;
}

/* For a program that has closed our descriptor. */
static bool move_without_file(struct av_range pages, struct av_process_facts facts)
{
	struct av_guard_state guard;

	if (!av_guard_writes(&guard, pages) &&
	    !(facts.alone && av_guard_alone(&guard, PATIENCE_TO_RELEASE)))
		return false;

	bool moved = av_replace_by_copy(pages);

	av_unguard(&guard);
	return moved;
}

enum av_moved_out av_move_out(struct av_extent extent, int protection,
			      struct av_process_facts facts)
{
	enum av_moved_out result = AV_MOVED_TO_ANONYMOUS;
	struct av_traits traits = {protection, av_advice_on(extent.range)};
	int fd = av_kept_fd(&file);

	for (uint64_t at = extent.range.start; at < extent.range.end; at += STEP_BYTES) {
		struct av_extent step = step_from(extent, at);
		bool locked = is_locked(step.range, facts);

		if (fd < 0) {
			if (!(protection & PROT_READ) || !move_without_file(step.range, facts))
				return AV_NOT_MOVED;
		} else if (!facts.alone || av_holds_this_thread(step.range) ||
			   !make_anonymous(fd, step)) {
			if (!make_remnant(fd, step))
				return AV_NOT_MOVED;
			result = AV_MOVED_TO_REMNANT;
		}
		restore(step.range, traits, locked);
		av_punch(step);
	}
	return result;
}

bool av_discard(struct av_extent extent, int protection)
{
	unsigned advice = av_advice_on(extent.range);

	if (!map_over(extent, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1))
		return false;
	av_repeat_advice(extent.range, advice);
	av_punch(extent);
	return true;
}

UNCHECKED void *av_duplicate(struct av_range pages)
{
	uint64_t *copy = av_kernel_allocate(av_range_length(pages));
	const volatile uint64_t *from = av_pointer(pages.start);

	/* Not memcpy, which the sanitizers replace. Zeros are skipped so as to touch no page. */
	for (size_t i = 0; copy && i < av_range_length(pages) / sizeof(*copy); i++) {
		uint64_t word = from[i];

		if (word)
			copy[i] = word;
	}
	return copy;
}
