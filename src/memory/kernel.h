/*
 * Memory calls made straight to the kernel. UCX and Open MPI hook libc's wrappers, and so do we;
 * none of those hooks may mistake our moving of pages for the program's doing.
 */
#pragma once

#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <time.h>
#include <unistd.h>

#include "memory/proc.h"
#include "os/raw_call.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define AV_HUGE_PAGE (UINT64_C(2) << 20)
#define AV_READ_WRITE (PROT_READ | PROT_WRITE)

struct av_range {
	uint64_t start, end;
};

#define AV_EVERYWHERE ((struct av_range){0, UINT64_MAX})

static inline struct av_range av_range_at(const void *start, uint64_t length)
{
	return (struct av_range){(uintptr_t)start, (uintptr_t)start + length};
}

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

/* The same, as far from a boundary of huge pages as that address is. */
void *av_kernel_allocate_like(uint64_t address, uint64_t length);

/* A shared mapping that mlockall(MCL_FUTURE) does not fill. NULL on failure. */
void *av_kernel_map_unlocked(uint64_t length, int protection, int fd, uint64_t offset);

static inline void av_kernel_unmap(void *memory, uint64_t length)
{
	if (length)
		syscall(SYS_munmap, memory, length);
}

static inline bool av_kernel_advise(struct av_range pages, int advice)
{
	return syscall(SYS_madvise, pages.start, av_range_length(pages), (long)advice) == 0;
}

static inline void av_kernel_protect(struct av_range pages, int protection)
{
	av_raw_call(SYS_mprotect, pages.start, av_range_length(pages), protection);
}

/* Moves a mapping over whatever is at pages. */
static inline bool av_kernel_replace(struct av_range pages, void *with)
{
	uint64_t length = av_range_length(pages);

	return !av_raw_failed(av_raw_call(SYS_mremap, with, length, length,
					  MREMAP_MAYMOVE | MREMAP_FIXED, pages.start));
}

/* Keeps the program's handlers from running in this thread. Returns the mask as it was. */
uint64_t av_block_signals(void);

static inline void av_restore_signals(uint64_t mask)
{
	av_raw_call(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
}

/* As av_now, without libc. */
static inline uint64_t av_raw_now(void)
{
	struct timespec now = {0, 0};

	av_raw_call(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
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
/*
 * Closing any descriptor of a file drops the program's POSIX locks on it, so that one stays open.
 */
void av_close_unless_locked(int fd);

/* Equal for the processes that see the same SysV segments; 0 if unknown. */
uint64_t av_ipc_namespace(void);
