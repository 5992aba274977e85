/*
 * Memory calls made straight to the kernel. UCX and Open MPI hook libc's wrappers, and so do we;
 * none of those hooks may mistake our moving of pages for the program's doing.
 */
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>

#include "os/util.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

#define AV_READ_WRITE (PROT_READ | PROT_WRITE)

struct av_range {
	uint64_t start, end;
};

static inline uint64_t av_range_length(struct av_range range)
{
	return range.end - range.start;
}

static inline bool av_range_empty(struct av_range range)
{
	return range.start >= range.end;
}

static inline struct av_range av_range_common(struct av_range a, struct av_range b)
{
	return (struct av_range){AV_MAX(a.start, b.start), AV_MIN(a.end, b.end)};
}

static inline bool av_ranges_overlap(struct av_range a, struct av_range b)
{
	return !av_range_empty(av_range_common(a, b));
}

static inline uint64_t av_page_size(void)
{
	return (uint64_t)getpagesize();
}

static inline struct av_range av_pages_touched(struct av_range range)
{
	return (struct av_range){range.start & -av_page_size(),
				 av_align_up(range.end, av_page_size())};
}

static inline struct av_range av_pages_inside(struct av_range range)
{
	return (struct av_range){av_align_up(range.start, av_page_size()),
				 range.end & -av_page_size()};
}

/* NULL on failure. */
static inline void *av_kernel_map(uint64_t address, uint64_t length, int protection, int flags,
				  int fd, uint64_t offset)
{
	long result =
		syscall(SYS_mmap, address, length, (long)protection, (long)flags, (long)fd, offset);

	return result == -1 ? NULL : av_pointer((uint64_t)result);
}

/* Zeroed private memory that owes nothing to malloc, whose locks a caller of munmap may hold. */
void *av_kernel_allocate(uint64_t length);

static inline void av_kernel_unmap(void *memory, uint64_t length)
{
	syscall(SYS_munmap, memory, length);
}

static inline bool av_kernel_advise(struct av_range pages, int advice)
{
	return syscall(SYS_madvise, pages.start, av_range_length(pages), (long)advice) == 0;
}

static inline void av_kernel_protect(struct av_range pages, int protection)
{
	syscall(SYS_mprotect, pages.start, av_range_length(pages), (long)protection);
}

/* Moves a mapping over whatever is at pages. */
static inline bool av_kernel_replace(struct av_range pages, void *with)
{
	uint64_t length = av_range_length(pages);

	return syscall(SYS_mremap, with, length, length, (long)(MREMAP_MAYMOVE | MREMAP_FIXED),
		       pages.start) != -1;
}

/* A descriptor that the program may have closed, or replaced, behind our back. */
struct av_kept_fd {
	bool open;
	int fd;
	dev_t device;
	ino_t inode;
};

/* These two return the descriptor, or -1. */
int av_keep_fd(struct av_kept_fd *kept, int fd);
int av_kept_fd(const struct av_kept_fd *kept);
void av_close_kept_fd(struct av_kept_fd *kept);

/* Reads the start of a small file as a string, with no allocation and no cancellation point. */
bool av_read_small_file(const char *path, char *text, size_t size);
