/*
 * The kernel knows where each thread keeps its list of robust futexes. glibc puts that list in the
 * thread's descriptor, next to its TLS and, except for the main thread, at the top of its stack.
 */
#include "memory/adopt/stacks.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>

#include "os/descriptor.h"

/* More than our own calls need of a stack, below and above the present frame. */
#define FRAMES_BELOW (UINT64_C(16) << 10)
#define FRAMES_ABOVE (UINT64_C(2) << 10)

static uint64_t descriptor_bytes = 2560; /* an upper bound, unless glibc tells */
static uint64_t list_offset;

/* 0 for a thread that is not glibc's. */
static uint64_t find_list(long thread)
{
	uint64_t list = 0;
	size_t size;

	syscall(SYS_get_robust_list, thread, &list, &size);
	return list;
}

void av_stacks_prepare(void)
{
	const uint32_t *size = dlsym(RTLD_DEFAULT, "_thread_db_sizeof_pthread");
	uint64_t list = find_list(0);

	if (size)
		descriptor_bytes = *size;
	if (list - pthread_self() < descriptor_bytes)
		list_offset = list - pthread_self();
}

void av_this_thread(struct av_range parts[AV_THREAD_PARTS])
{
	uint64_t frame = (uintptr_t)__builtin_frame_address(0);

	parts[0] = av_pages_touched((struct av_range){frame - FRAMES_BELOW, frame + FRAMES_ABOVE});
	parts[1] = av_pages_touched(av_range_at(&errno, sizeof(errno)));
	parts[2] = av_pages_touched(av_range_at(av_pointer(pthread_self()), descriptor_bytes));
}

bool av_holds_this_thread(struct av_range pages)
{
	struct av_range first = pages;

	return av_starts_on_stack(&first, NULL) || first.end != pages.end;
}

struct search {
	struct av_range *pages, mapping;
	pid_t main_thread;
	bool on_stack;
};

static void meet(struct search *search, struct av_range used)
{
	struct av_range *pages = search->pages;

	if (search->on_stack || !av_ranges_overlap(*pages, used))
		return;
	search->on_stack = used.start <= pages->start;
	pages->end = AV_MIN(pages->end, search->on_stack ? used.end : used.start);
}

static bool meet_thread(int thread, const char *name AV_UNUSED, void *argument)
{
	struct search *search = argument;
	uint64_t list = find_list(thread);
	struct av_range used = {list - list_offset, list - list_offset + descriptor_bytes};

	if (thread != search->main_thread && list >= search->mapping.start &&
	    list < search->mapping.end)
		used.start = search->mapping.start;
	if (list)
		meet(search, av_pages_touched(used));
	return !search->on_stack;
}

/* A stack that glibc has made begins above a guard page. */
static bool has_guard_page(const struct av_mapping *mapping)
{
	struct av_mapping below;

	return av_find_mapping(mapping->range.start - 1, &below) &&
	       below.range.end == mapping->range.start && below.protection == PROT_NONE;
}

bool av_starts_on_stack(struct av_range *pages, const struct av_mapping *mapping)
{
	struct search search = {.pages = pages};
	struct av_range own[AV_THREAD_PARTS];

	if (mapping && has_guard_page(mapping)) {
		int directory = (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/task",
					     O_RDONLY | O_DIRECTORY | O_CLOEXEC);

		search.mapping = mapping->range;
		search.main_thread = getpid();
		av_each_number_in(directory, meet_thread, &search);
		av_close(directory);
	}
	av_this_thread(own);
	for (size_t i = 0; i < AV_COUNT(own); i++)
		meet(&search, own[i]);
	return search.on_stack;
}
