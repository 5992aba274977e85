/*
 * mlockall locks the program's memory, and not our sparse mappings: they would take gigabytes of
 * RAM, and count against RLIMIT_MEMLOCK. The kernel cannot leave a mapping out, so we lock the
 * others one by one.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "os/scratch.h"
#include "os/sparse.h"
#include "preload/interpose.h"

#define CHUNK_BYTES 4096

/* This library's own tables and buffers, by the linker's names for their bounds. */
extern char own_data_start[] __asm__("__bss_start") __attribute__((visibility("hidden")));
extern char own_data_end[] __asm__("_end") __attribute__((visibility("hidden")));

struct walk {
	void (*visit)(struct walk *walk, uint64_t start, uint64_t end);
	int flags;
	uint64_t bytes;
};

static _Atomic bool locks_future;

static void visit_outside_sparse(struct walk *walk, uint64_t start, uint64_t end)
{
	while (start < end) {
		uint64_t skip_start = start, skip_end = end;

		if (!av_sparse_find(&skip_start, &skip_end))
			skip_start = end;
		if (start < skip_start)
			walk->visit(walk, start, skip_start);
		start = skip_end;
	}
}

/* The line may be cut short after its range. The vsyscall page is not the process's. */
static void visit_line(struct walk *walk, const char *line)
{
	char *rest;
	uint64_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, NULL, 16);

	if (*rest == '-' && (int64_t)start >= 0)
		visit_outside_sparse(walk, start, end);
}

static bool walk_mappings(struct walk *walk)
{
	AV_SCRATCH(char, chunk, CHUNK_BYTES);
	char line[40] = "";
	size_t length = 0;
	long fd = syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
	long got = -1;

	while (fd >= 0 && (got = syscall(SYS_read, fd, chunk, CHUNK_BYTES)) > 0) {
		for (long i = 0; i < got; i++) {
			if (chunk[i] == '\n') {
				line[length] = '\0';
				visit_line(walk, line);
				length = 0;
			} else if (length < sizeof(line) - 2) {
				line[length++] = chunk[i];
			}
		}
	}
	av_close((int)fd);
	return got == 0;
}

static void measure(struct walk *walk, uint64_t start, uint64_t end)
{
	walk->bytes += end - start;
}

/* Like the kernel, this ignores what cannot be populated, such as a guard page. */
static void lock_range(struct walk *walk, uint64_t start, uint64_t end)
{
	if (walk->flags & MCL_ONFAULT)
		syscall(SYS_mlock2, start, end - start, MLOCK_ONFAULT);
	else
		syscall(SYS_mlock, start, end - start);
}

/* Returns 0 or the kernel's errno. A locked mapping beyond the limit shows the privilege. */
static int check_limit(uint64_t bytes)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || bytes <= limit.rlim_cur)
		return 0;

	long trial =
		syscall(SYS_mmap, NULL, bytes, (long)PROT_NONE,
			(long)(MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_LOCKED), -1L, 0L);

	if (trial == -1)
		return errno == EPERM ? EPERM : ENOMEM;
	syscall(SYS_munmap, trial, bytes);
	return 0;
}

/* Without /proc, all is locked as it is touched, and then ours is unlocked again. */
static int lock_blindly(int flags)
{
	if (syscall(SYS_mlockall, flags | MCL_ONFAULT))
		return errno;
	for (uint64_t start = 0, end = UINT64_MAX; av_sparse_find(&start, &end);) {
		syscall(SYS_munlock, start, end - start);
		start = end;
		end = UINT64_MAX;
	}
	return 0;
}

static int lock_current(int flags)
{
	struct walk walk = {measure, flags, 0};

	if (!walk_mappings(&walk))
		return lock_blindly(flags);

	int error = check_limit(walk.bytes);

	if (error)
		return error;
	/*
	 * MCL_FUTURE comes first, for what other threads map meanwhile. A call without it ends it.
	 */
	if (flags & MCL_FUTURE ? syscall(SYS_mlockall, flags & ~MCL_CURRENT)
			       : locks_future && syscall(SYS_munlockall))
		return errno;
	walk.visit = lock_range;
	return walk_mappings(&walk) ? 0 : errno;
}

AV_INTERPOSE(int, mlockall, int flags)
{
	if (!(flags & MCL_CURRENT) || flags & ~(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT)) {
		int result = AV_NEXT(mlockall)(flags);

		if (!result)
			locks_future = true;
		return result;
	}

	uint64_t page = (uint64_t)getpagesize();
	char *own_data = av_pointer(av_align_up((uintptr_t)own_data_start, page));
	int saved = errno;

	av_mark_sparse(own_data, (size_t)(own_data_end - own_data));
	av_sparse_hold();

	int error = lock_current(flags);

	av_sparse_release();
	av_unmark_sparse(own_data);
	if (!error)
		locks_future = flags & MCL_FUTURE;
	errno = error ? error : saved;
	return error ? -1 : 0;
}
