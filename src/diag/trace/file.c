/*
 * A Perfetto trace is a row of packets, so one torn packet would hide all that follows it. This
 * file is valid after every instruction, and no process waits for another.
 *
 * A process appends pages that each hold one packet of padding. The kernel cuts a killed write only
 * between pages. The process then maps its pages, and writes each record over the start of the
 * padding: first the record's later bytes and the header of a shorter padding, and then, in one
 * store, the eight bytes that held the old header.
 */
#include "diag/trace/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/descriptor.h"
#include "os/kept.h"
#include "os/say.h"
#include "os/scratch.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

enum {
	PAGE = 4096,
	MOST_PAGES = 128, /* of one append; the first has one, and each doubles */
	PADDING_HEADER = 7,
};

#define MAGIC "anyverbs"

/* The last bytes of each page, which always lie in its padding. */
struct footer {
	char magic[8];
	uint64_t append; /* the same in all pages of one append */
};

#define PAGE_ROOM (PAGE - sizeof(struct footer) - PADDING_HEADER)
_Static_assert(AV_TRACE_MAX_RECORD <= PAGE_ROOM, "a record fits into an empty page");

static const char *path;
static int fd = -1;
static struct stat identity;
static bool ended;

static struct {
	char *mapping;
	size_t mapped;
	char *page, *end;
	size_t used; /* of that page */
	unsigned page_count;
} own;

static void put_length(char *at, size_t length)
{
	at[0] = (char)(length | 0x80);
	at[1] = (char)(length >> 7);
}

/* A packet with one field, synchronization_marker, whose content Perfetto does not read. */
static void put_padding(char *page, size_t offset)
{
	char *at = page + offset;

	at[0] = '\x0a';
	put_length(at + 1, PAGE - offset - 3);
	at[3] = '\xa2';
	at[4] = '\x02';
	put_length(at + 5, PAGE - offset - PADDING_HEADER);
}

static bool read_footer(int file, off_t page_end, struct footer *footer)
{
	return syscall(SYS_pread64, file, footer, sizeof(*footer),
		       page_end - (off_t)sizeof(*footer)) == sizeof(*footer) &&
	       !memcmp(footer->magic, MAGIC, sizeof(footer->magic));
}

static int open_checked(const char *name, struct stat *status)
{
	int file = av_open_kept(name, O_RDWR | O_CREAT | O_APPEND | O_NOCTTY | O_NONBLOCK, 0600);
	const char *problem = NULL;
	struct footer footer;

	if (file < 0 || syscall(SYS_fstat, file, status))
		problem = strerror(errno);
	else if (!S_ISREG(status->st_mode))
		problem = "it must be a regular file";
	else if (status->st_size && (status->st_size % PAGE || !read_footer(file, PAGE, &footer)))
		problem = "it holds something other than a trace by anyverbs; name another file";
	if (!problem)
		return file;
	av_say(AV_ERROR, "--trace %s: %s", name, problem);
	av_close(file);
	return -1;
}

bool av_trace_file_check(const char *name)
{
	struct stat status;
	int file = open_checked(name, &status);

	av_close(file);
	return file >= 0;
}

bool av_trace_file_open(const char *name)
{
	int file = open_checked(name, &identity);

	path = name;
	fd = file < 0 ? -1 : av_descriptor_move_high(file);
	return fd >= 0;
}

static bool is_the_file(int file, struct stat *status)
{
	return !syscall(SYS_fstat, file, status) && status->st_dev == identity.st_dev &&
	       status->st_ino == identity.st_ino;
}

/* The program may have closed our descriptor, and opened a file of its own under that number. */
static const char *regain_file(struct stat *status)
{
	if (is_the_file(fd, status))
		return NULL;
	fd = av_open_kept(path, O_RDWR | O_APPEND | O_NOCTTY | O_NONBLOCK, 0);
	if (fd < 0)
		return strerror(errno);
	if (is_the_file(fd, status))
		return NULL;
	av_close(fd);
	fd = -1;
	return "the file was replaced";
}

/* Writing at the limit would raise SIGXFSZ. The margin is for the appends of other processes. */
static bool is_near_size_limit(const struct stat *status)
{
	struct rlimit limit;

	return !getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur != RLIM_INFINITY &&
	       (rlim_t)status->st_size + (rlim_t)16 * MOST_PAGES * PAGE > limit.rlim_cur;
}

/* Processes may share the open file, and so its position: ours is the last append with our mark. */
static off_t find_end_of(uint64_t append)
{
	off_t end = (off_t)syscall(SYS_lseek, fd, 0L, SEEK_CUR) / PAGE * PAGE;
	struct footer footer;

	while (end > 0 && !(read_footer(fd, end, &footer) && footer.append == append))
		end -= PAGE;
	return end;
}

static const char *append_pages(unsigned count, off_t *start)
{
	const struct footer footer = {MAGIC, av_now() ^ (uint64_t)getpid() << 40};
	AV_SCRATCH(char, page, PAGE);
	AV_SCRATCH(struct iovec, pages, MOST_PAGES);

	memset(page, 0, PAGE);
	put_padding(page, 0);
	memcpy(page + PAGE - sizeof(footer), &footer, sizeof(footer));
	for (unsigned i = 0; i < count; i++)
		pages[i] = (struct iovec){page, PAGE};

	long written = syscall(SYS_writev, fd, pages, count);

	if (written != (long)count * PAGE)
		return strerror(written < 0 ? errno : ENOSPC);
	*start = find_end_of(footer.append) - written;
	return *start < 0 ? "something else has written to the file" : NULL;
}

static void unmap(void)
{
	if (own.mapping)
		syscall(SYS_munmap, own.mapping, own.mapped);
	own.mapping = own.page = own.end = NULL;
}

/* Raw calls, since libraries that hook mmap take locks. */
static const char *map_pages(off_t start, unsigned count)
{
	off_t skipped = start % getpagesize();
	size_t size = (size_t)skipped + (size_t)count * PAGE;
	long address = syscall(SYS_mmap, NULL, size, (long)(PROT_READ | PROT_WRITE),
			       (long)MAP_SHARED, (long)fd, start - skipped);

	if (address == -1)
		return strerror(errno);
	own.mapping = av_pointer((uint64_t)address);
	own.mapped = size;
	own.page = own.mapping + skipped;
	own.end = own.mapping + size;
	/* A file system that finds no room for a mapped page would raise SIGBUS at the store. */
	if (syscall(SYS_madvise, own.mapping, size, MADV_POPULATE_WRITE) && errno == EFAULT)
		return strerror(ENOSPC);
	return NULL;
}

static const char *grow(void)
{
	struct stat status;
	const char *problem = regain_file(&status);
	off_t start = 0;

	unmap();
	own.page_count = own.page_count ? AV_MIN(2 * own.page_count, (unsigned)MOST_PAGES) : 1;
	if (!problem && is_near_size_limit(&status))
		problem = strerror(EFBIG);
	if (!problem)
		problem = append_pages(own.page_count, &start);
	return problem ? problem : map_pages(start, own.page_count);
}

static AV_COLD bool next_page(void)
{
	int saved_errno = errno;

	own.used = 0;
	if (own.page && (own.page += PAGE) < own.end)
		return true;

	const char *problem = ended ? NULL : grow();

	if (problem) {
		av_say(AV_WARNING, "--trace %s: the trace ends here: %s", path, problem);
		ended = true;
		unmap();
	}
	errno = saved_errno;
	return !ended;
}

bool av_trace_file_append(const void *record, size_t length)
{
	struct word {
		uint64_t value;
	} __attribute__((packed, may_alias));

	if (unlikely(!own.page || own.used + length > PAGE_ROOM) && !next_page())
		return false;

	char *at = own.page + own.used;

	memcpy(at + sizeof(struct word), (const char *)record + sizeof(struct word),
	       length - sizeof(struct word));
	own.used += length;
	put_padding(own.page, own.used);
	atomic_signal_fence(memory_order_seq_cst);
	((volatile struct word *)at)->value = ((const struct word *)record)->value;
	return true;
}

void av_trace_file_forget(void)
{
	unmap();
	own.page_count = 0;
}
