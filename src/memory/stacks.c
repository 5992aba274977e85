/*
 * The kernel knows where each thread keeps its list of robust futexes. glibc puts that list in the
 * thread's descriptor, next to its TLS and, except for the main thread, at the top of its stack.
 */
#include "memory/stacks.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

/* More than glibc's descriptor of a thread, and more than our own calls need of a stack. */
#define DESCRIPTOR_BYTES 2560
#define OUR_FRAMES (UINT64_C(16) << 10)

static struct av_range around(uint64_t descriptor)
{
	return (struct av_range){descriptor - DESCRIPTOR_BYTES, descriptor + DESCRIPTOR_BYTES};
}

bool av_holds_this_thread(struct av_range pages)
{
	uint64_t frame = (uintptr_t)__builtin_frame_address(0);
	uint64_t error = (uintptr_t)&errno;

	return av_ranges_overlap(pages, (struct av_range){frame - OUR_FRAMES, frame + 1}) ||
	       av_ranges_overlap(pages, around((uintptr_t)__builtin_thread_pointer())) ||
	       av_ranges_overlap(pages, (struct av_range){error, error + 1});
}

static bool holds_thread(long thread, const struct av_mapping *mapping, struct av_range pages)
{
	uint64_t list = 0;
	size_t size;

	if (syscall(SYS_get_robust_list, thread, &list, &size))
		return errno != ESRCH;

	struct av_range used = around(list);

	if (thread != getpid() && list >= mapping->range.start && list < mapping->range.end)
		used.start = mapping->range.start;
	return list && av_ranges_overlap(pages, used);
}

bool av_holds_other_thread(const struct av_mapping *mapping, struct av_range pages)
{
	long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/task", O_RDONLY | O_CLOEXEC);
	_Alignas(struct dirent64) char entries[1024];
	bool found = fd < 0;
	long size;

	while (!found && (size = syscall(SYS_getdents64, fd, entries, sizeof(entries))) > 0) {
		const struct dirent64 *entry;

		for (long at = 0; at < size && !found; at += entry->d_reclen) {
			entry = (const struct dirent64 *)(entries + at);
			found = entry->d_name[0] != '.' &&
				holds_thread(strtol(entry->d_name, NULL, 10), mapping, pages);
		}
	}
	if (fd >= 0)
		syscall(SYS_close, fd);
	return found;
}
