/* Sparse mappings and their list. The calls are raw, because UCX and our shim hook libc. */
#include "os/sparse.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/fork.h"
#include "os/lock.h"
#include "os/valgrind.h"

#define HUGE_MAPPING (UINT64_C(1) << 30)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

struct range {
	uint64_t start, end;
	bool inherited; /* a forked child has it too */
};

/* A leaf: nothing is allocated, and no other lock is taken, under it. */
static struct av_lock lock;
static struct range *ranges;
static size_t count, list_bytes;

static size_t page_size(void)
{
	return (size_t)getpagesize();
}

static long map(void *address, size_t size, int protection, int flags, int fd)
{
	return syscall(SYS_mmap, address, size, (long)protection, (long)flags, (long)fd, 0L);
}

static bool make_room(void)
{
	if ((count + 1) * sizeof(*ranges) <= list_bytes)
		return true;

	size_t larger = list_bytes ? 2 * list_bytes : page_size();
	long address =
		ranges ? syscall(SYS_mremap, ranges, list_bytes, larger, MREMAP_MAYMOVE, NULL)
		       : map(NULL, larger, PROT_READ | PROT_WRITE, PRIVATE, -1);

	if (address == -1)
		return false;
	ranges = av_pointer((uint64_t)address);
	list_bytes = larger;
	return true;
}

static void add_range(uint64_t start, size_t size, bool inherited)
{
	if (make_room())
		ranges[count++] =
			(struct range){start, start + av_align_up(size, page_size()), inherited};
}

static void remove_range(const void *memory)
{
	for (size_t i = count; i-- > 0;) {
		if (ranges[i].start == (uintptr_t)memory) {
			ranges[i] = ranges[--count];
			return;
		}
	}
}

/* Under mlockall(MCL_FUTURE) a new mapping is populated whole. One that is unlocked and grows is
 * not. */
static void *map_unlocked(size_t size, int flags, int fd)
{
	av_lock(&lock);

	long seed = map(NULL, page_size(), PROT_READ | PROT_WRITE, flags, fd), address = -1;

	if (seed != -1) {
		syscall(SYS_munlock, seed, page_size());
		address = syscall(SYS_mremap, seed, page_size(), size, MREMAP_MAYMOVE, NULL);
		if (address == -1)
			syscall(SYS_munmap, seed, page_size());
		else
			add_range((uint64_t)address, size, flags & MAP_PRIVATE);
	}
	av_unlock(&lock);
	return address == -1 ? NULL : av_pointer((uint64_t)address);
}

void *av_map_sparse(size_t size)
{
	return map_unlocked(size, PRIVATE, -1);
}

/* Only a forked child needs this, and no child inherits MCL_FUTURE. */
void *av_map_sparse_at(void *address, size_t size)
{
	av_lock(&lock);

	long mapped = map(address, size, PROT_READ | PROT_WRITE, PRIVATE | MAP_FIXED_NOREPLACE, -1);

	/* An old kernel, or gVisor, takes the address for a hint. */
	if (mapped != -1 && mapped != (long)address) {
		syscall(SYS_munmap, mapped, size);
		errno = EEXIST;
	}
	if (mapped == (long)address)
		add_range((uintptr_t)address, size, true);
	av_unlock(&lock);
	return mapped == (long)address ? address : NULL;
}

void av_unmap_sparse(void *memory, size_t size)
{
	int saved = errno;

	if (!memory)
		return;
	av_lock(&lock);
	remove_range(memory);
	syscall(SYS_munmap, memory, size);
	av_unlock(&lock);
	errno = saved;
}

void *av_map_shared(int fd, size_t size)
{
	void *memory = map_unlocked(size, MAP_SHARED | MAP_NORESERVE, fd);

	if (!memory)
		return NULL;
	syscall(SYS_madvise, memory, size, MADV_DONTFORK);
	syscall(SYS_madvise, memory, size, MADV_DONTDUMP);
	if (size >= HUGE_MAPPING)
		av_valgrind_hide((uintptr_t)memory, size);
	return memory;
}

void av_unmap_shared(void *memory, size_t size)
{
	if (size >= HUGE_MAPPING)
		av_valgrind(AV_VALGRIND_UNMUTE_RANGE, (uintptr_t)memory, size);
	av_unmap_sparse(memory, size);
}

void av_mark_sparse(void *memory, size_t size)
{
	av_lock(&lock);
	add_range((uintptr_t)memory, size, false);
	av_unlock(&lock);
}

void av_unmark_sparse(void *memory)
{
	av_lock(&lock);
	remove_range(memory);
	av_unlock(&lock);
}

void av_sparse_hold(void)
{
	av_lock(&lock);
}

void av_sparse_release(void)
{
	av_unlock(&lock);
}

bool av_sparse_find(uint64_t *start, uint64_t *end)
{
	const struct range *lowest = NULL;

	for (size_t i = 0; i < count; i++)
		if (ranges[i].start < *end && *start < ranges[i].end &&
		    (!lowest || ranges[i].start < lowest->start))
			lowest = &ranges[i];
	if (lowest) {
		*start = AV_MAX(*start, lowest->start);
		*end = AV_MIN(*end, lowest->end);
	}
	return lowest;
}

static void in_child(void)
{
	for (size_t i = count; i-- > 0;)
		if (!ranges[i].inherited)
			ranges[i] = ranges[--count];
	av_unlock(&lock);
}

__attribute__((constructor)) static void install_fork_handlers(void)
{
	static const struct av_fork_handlers handlers = {av_sparse_hold, av_sparse_release,
							 in_child};

	av_on_fork(AV_FORK_SPARSE, &handlers);
}
