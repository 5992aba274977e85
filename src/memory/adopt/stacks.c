/*
 * The kernel knows where each thread keeps its list of robust futexes. glibc puts that list in the
 * thread's descriptor, next to its TLS and, except for the main thread, at the top of its stack.
 */
#include "memory/adopt/stacks.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>

/* More than our own calls need of a stack. */
#define OUR_FRAMES (UINT64_C(16) << 10)

static uint64_t descriptor_bytes = 2560; /* an upper bound, unless glibc tells */
static uint64_t list_offset;

/* 0 for a thread that is not glibc's. */
static bool find_list(long thread, uint64_t *list)
{
	size_t size;

	*list = 0;
	return syscall(SYS_get_robust_list, thread, list, &size) == 0;
}

void av_stacks_start(void)
{
	const uint32_t *size = dlsym(RTLD_DEFAULT, "_thread_db_sizeof_pthread");
	uint64_t list;

	if (size)
		descriptor_bytes = *size;
	if (find_list(0, &list) && list - pthread_self() < descriptor_bytes)
		list_offset = list - pthread_self();
}

static void avoid(struct av_range used, struct av_range *pages)
{
	used = av_pages_touched(used);
	if (!av_ranges_overlap(*pages, used))
		return;
	if (used.start > pages->start)
		pages->end = used.start;
	else
		pages->start = used.end;
}

void av_avoid_this_thread(struct av_range *pages)
{
	uint64_t frame = (uintptr_t)__builtin_frame_address(0);
	uint64_t error = (uintptr_t)&errno;

	avoid((struct av_range){frame - OUR_FRAMES, frame + 1}, pages);
	avoid((struct av_range){error, error + 1}, pages);
	avoid((struct av_range){pthread_self(), pthread_self() + descriptor_bytes}, pages);
}

bool av_holds_this_thread(struct av_range pages)
{
	struct av_range rest = pages;

	av_avoid_this_thread(&rest);
	return rest.start != pages.start || rest.end != pages.end;
}

static void avoid_thread(long thread, struct av_range mapping, struct av_range *pages)
{
	uint64_t list;

	if (!find_list(thread, &list) && errno != ESRCH)
		pages->start = pages->end;
	if (!list)
		return;

	struct av_range used = {list - list_offset, list - list_offset + descriptor_bytes};

	if (thread != getpid() && list >= mapping.start && list < mapping.end)
		used.start = mapping.start;
	avoid(used, pages);
}

void av_avoid_other_threads(struct av_range mapping, struct av_range *pages)
{
	long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/task", O_RDONLY | O_CLOEXEC);
	_Alignas(struct dirent64) char entries[1024];
	long size;

	if (fd < 0) {
		pages->start = pages->end;
		return;
	}
	while ((size = syscall(SYS_getdents64, fd, entries, sizeof(entries))) > 0) {
		const struct dirent64 *entry;

		for (long at = 0; at < size; at += entry->d_reclen) {
			entry = (const struct dirent64 *)(entries + at);
			if (entry->d_name[0] != '.')
				avoid_thread(strtol(entry->d_name, NULL, 10), mapping, pages);
		}
	}
	syscall(SYS_close, fd);
}
