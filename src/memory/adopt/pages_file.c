/* Slots of the pages file, and copies into and out of it. */
#include "memory/adopt/pages_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "os/valgrind.h"

static struct av_kept_fd file;
static bool usable;
static _Atomic bool ever_used;
static _Atomic pid_t owner;
static _Atomic uint64_t slots_used;

void av_pages_file_start(int fd)
{
	struct rlimit limit;
	struct stat status;

	owner = getpid();
	/* Passing the limit would raise SIGXFSZ. */
	usable = av_keep_fd(&file, fd) >= 0 && !getrlimit(RLIMIT_FSIZE, &limit) &&
		 limit.rlim_cur == RLIM_INFINITY && !syscall(SYS_fstat, fd, &status) &&
		 ((uint64_t)status.st_size >= AV_PAGES_FILE_BYTES ||
		  !ftruncate(fd, AV_PAGES_FILE_BYTES));
}

void av_pages_file_forget(void)
{
	file.open = usable = false;
	slots_used = 0;
}

int av_pages_file_fd(void)
{
	return usable ? av_kept_fd(&file) : -1;
}

bool av_pages_file_was_used(void)
{
	return av_load(&slots_used);
}

bool av_pages_file_was_ever_used(void)
{
	return av_load(&ever_used);
}

bool av_pages_file_is_ours(void)
{
	return av_load(&owner) == getpid();
}

bool av_in_pages_file(const struct av_mapping *mapping)
{
	return file.open && mapping->inode == file.inode && mapping->device == file.device;
}

struct av_backing av_pages_file_backing(uint64_t offset)
{
	return (struct av_backing){.offset = offset, .kind = AV_BACKING_ADOPTED, .writable = true};
}

uint64_t av_pages_file_new_slot(uint64_t address)
{
	struct rlimit limit;

	/* The program may have lowered the limit since. */
	if (slots_used + 2 >= AV_PAGES_FILE_BYTES / AV_SLOT_BYTES ||
	    getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur != RLIM_INFINITY)
		return 0;
	ever_used = true;
	return ++slots_used * AV_SLOT_BYTES + AV_SLOT_BYTES / 4 + address % AV_HUGE_PAGE;
}

/* The last quarter is left for mremap to grow into. */
bool av_pages_file_in_one_slot(struct av_range offsets)
{
	return offsets.start % AV_SLOT_BYTES + av_range_length(offsets) <= AV_SLOT_BYTES / 4 * 3;
}

void *av_pages_file_map(struct av_extent extent)
{
	return av_kernel_map_unlocked(av_range_length(extent.range), AV_READ_WRITE,
				      av_pages_file_fd(), extent.backing.offset);
}

void av_pages_file_punch(struct av_range offsets)
{
	if (!av_range_empty(offsets))
		syscall(SYS_fallocate, av_pages_file_fd(),
			FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offsets.start,
			av_range_length(offsets));
}

/* call is SYS_pread64 or SYS_pwrite64. */
static bool transfer(long call, int fd, struct av_range offsets, const char *memory)
{
	while (!av_range_empty(offsets)) {
		long done = av_raw_call(call, fd, memory, av_range_length(offsets), offsets.start);

		if (done <= 0)
			return false;
		offsets.start += (uint64_t)done;
		memory += done;
	}
	return true;
}

static bool is_zero(const void *page)
{
	const uint64_t *word = page;

	for (const uint64_t *end = word + av_page_size() / sizeof(*word); word < end; word += 8)
		if (word[0] | word[1] | word[2] | word[3] | word[4] | word[5] | word[6] | word[7])
			return false;
	return true;
}

bool av_pages_file_write(int fd, struct av_range offsets, const void *from, bool *has_holes)
{
	struct av_range run = {offsets.start, offsets.start};
	const char *memory = from;

	*has_holes = false;
	for (; run.end < offsets.end; run.end += av_page_size()) {
		if (!is_zero(memory + (run.end - offsets.start)))
			continue;
		if (!transfer(SYS_pwrite64, fd, run, memory + (run.start - offsets.start)))
			return false;
		run.start = run.end + av_page_size();
		*has_holes = true;
	}
	return transfer(SYS_pwrite64, fd, run, memory + (run.start - offsets.start));
}

/* A search for the next hole could walk far beyond the range, so data is read in fixed parts. */
bool av_pages_file_read(int fd, struct av_range offsets, void *to)
{
	for (struct av_range part = offsets; part.start < offsets.end; part.start = part.end) {
		long data = av_raw_call(SYS_lseek, fd, part.start, SEEK_DATA);

		if (data == -ENXIO || (data >= 0 && (uint64_t)data >= offsets.end))
			break;
		if (data >= 0)
			part.start = (uint64_t)data;
		part.end = AV_MIN(av_align_up(part.start + 1, AV_HUGE_PAGE), offsets.end);

		char *memory = (char *)to + (part.start - offsets.start);

		av_raw_call(SYS_madvise, memory, av_range_length(part), MADV_POPULATE_WRITE);
		if (!transfer(SYS_pread64, fd, part, memory))
			return false;
	}
	return true;
}

struct av_extent av_copy_to_pages_file(struct av_range pages, int protection)
{
	struct av_extent extent = {pages,
				   av_pages_file_backing(av_pages_file_new_slot(pages.start))};
	struct av_range offsets = av_extent_offsets(extent);
	int fd = av_pages_file_fd();
	bool has_holes;

	if (fd < 0 || !offsets.start || !av_pages_file_in_one_slot(offsets))
		return (struct av_extent){.range = pages};
	if (!(protection & PROT_READ))
		av_kernel_protect(pages, protection | PROT_READ);
	av_valgrind_mute(true);

	/* A private mapping may reach beyond the end of its file. */
	bool copied = av_can_touch(pages, false) &&
		      av_pages_file_write(fd, offsets, av_pointer(pages.start), &has_holes);

	av_valgrind_mute(false);
	if (!(protection & PROT_READ))
		av_kernel_protect(pages, protection);
	if (copied)
		return extent;
	av_pages_file_punch(offsets);
	return (struct av_extent){.range = pages};
}
