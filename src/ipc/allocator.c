/*
 * The arena's allocator. Large blocks are runs of granules; small ones share a granule with others
 * of their size class. A free granule is a hole in the file. All bookkeeping is private, because
 * peers can write to the arena.
 */
#include "ipc/allocator.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ipc/arena.h"
#include "os/descriptor.h"
#include "os/list.h"
#include "os/say.h"
#include "os/valgrind.h"

#define GRANULE ((size_t)64 << 10)
#define GRANULES (AV_ARENA_SIZE / GRANULE)
#define LARGEST_SMALL (GRANULE / 2)

enum {
	WORD_BITS = 64,
	CLASSES = 40
};

struct slab {
	struct av_list link; /* in its class, while it has room */
	uint32_t granule, used;
	uint32_t touched; /* blocks from this index on are still zero */
	uint64_t taken[GRANULE / AV_CACHE_LINE / WORD_BITS];
};

char *av_arena;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct heap {
	struct heap *older;
	struct av_list with_room[CLASSES];
	size_t first_free; /* no granule below it is free */
	uint64_t taken[GRANULES / WORD_BITS];
	struct slab *slabs[GRANULES];
} * heap;
/* Those of our ancestors. A fork handler may not free them, and a leak checker must find them. */
static struct heap *volatile inherited;

static void set_bits(uint64_t *bits, size_t first, size_t count, bool value)
{
	for (size_t i = first; i < first + count; i++) {
		uint64_t bit = UINT64_C(1) << i % WORD_BITS;

		bits[i / WORD_BITS] =
			value ? bits[i / WORD_BITS] | bit : bits[i / WORD_BITS] & ~bit;
	}
}

/* The first index in [from, end) whose bit has the value, or end. */
static size_t find_bit(const uint64_t *bits, size_t from, size_t end, bool value)
{
	for (; from < end; from = (from / WORD_BITS + 1) * WORD_BITS) {
		uint64_t word = (value ? bits[from / WORD_BITS] : ~bits[from / WORD_BITS]) >>
				from % WORD_BITS;

		if (word)
			return AV_MIN(from + (size_t)__builtin_ctzll(word), end);
	}
	return end;
}

/* 0 when no run is long enough: granule 0 holds the header. */
static size_t take_granules(size_t count)
{
	size_t start = heap->first_free = find_bit(heap->taken, heap->first_free, GRANULES, false);

	while (start + count <= GRANULES) {
		size_t obstacle = find_bit(heap->taken, start, start + count, true);

		if (obstacle == start + count) {
			set_bits(heap->taken, start, count, true);
			return start;
		}
		start = find_bit(heap->taken, obstacle, GRANULES, false);
	}
	return 0;
}

/* It fails on locked memory. qemu-user claims success and does nothing, so we look once. */
static bool punch_hole(volatile char *memory, size_t size)
{
	static bool proven;

	if (!proven) {
		*memory = 1;
		proven = !syscall(SYS_madvise, memory, size, MADV_REMOVE) && !*memory;
	}
	return proven && !syscall(SYS_madvise, memory, size, MADV_REMOVE);
}

static void return_granules(size_t first, size_t count)
{
	char *memory = av_arena + first * GRANULE;

	if (!punch_hole(memory, count * GRANULE))
		memset(memory, 0, count * GRANULE);
	set_bits(heap->taken, first, count, false);
	heap->first_free = AV_MIN(heap->first_free, first);
}

static size_t granules_for(size_t size)
{
	return (size + GRANULE - 1) / GRANULE;
}

/* Rounds the size up to its class: each count of cache lines up to 8, then four to a doubling. */
static struct av_list *class_of(size_t *size)
{
	size_t last_line = *size ? (*size - 1) / AV_CACHE_LINE : 0;
	size_t shift = last_line < 8 ? 0 : (size_t)(61 - __builtin_clzll(last_line));

	*size = (((last_line >> shift) + 1) << shift) * AV_CACHE_LINE;
	return &heap->with_room[4 * shift + (last_line >> shift)];
}

static bool add_slab(struct av_list *class)
{
	struct slab *slab = calloc(1, sizeof(*slab));

	if (slab)
		slab->granule = (uint32_t)take_granules(1);
	if (!slab || !slab->granule) {
		free(slab);
		return false;
	}
	heap->slabs[slab->granule] = slab;
	av_list_append(class, &slab->link);
	return true;
}

static void *take_small(size_t size)
{
	struct av_list *class = class_of(&size);

	if (av_list_empty(class) && !add_slab(class))
		return NULL;

	struct slab *slab = av_container(class->next, struct slab, link);
	size_t index = find_bit(slab->taken, 0, GRANULE / size, false);
	char *memory = av_arena + slab->granule * GRANULE + index * size;

	set_bits(slab->taken, index, 1, true);
	if (++slab->used == GRANULE / size)
		av_list_remove(&slab->link);
	if (index < slab->touched)
		memset(memory, 0, size);
	else
		slab->touched++;
	return memory;
}

static void return_small(size_t offset, size_t size)
{
	struct av_list *class = class_of(&size);
	struct slab *slab = heap->slabs[offset / GRANULE];

	set_bits(slab->taken, offset % GRANULE / size, 1, false);
	if (!av_list_linked(&slab->link))
		av_list_append(class, &slab->link);
	/* The last slab with room stays, so that a loop of create and free makes no system call. */
	if (--slab->used || class->next == class->prev)
		return;
	av_list_remove(&slab->link);
	heap->slabs[slab->granule] = NULL;
	return_granules(slab->granule, 1);
	free(slab);
}

static void warn_when_full(void)
{
	static atomic_flag warned = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&warned))
		av_say(AV_WARNING,
		       "the 4 GiB that this process shares with its peers are used up; receive queues take most, so make them smaller or use an SRQ");
}

void *av_arena_alloc(size_t size)
{
	void *memory = NULL;

	pthread_mutex_lock(&lock);
	if (heap && size <= LARGEST_SMALL) {
		memory = take_small(size);
	} else if (heap && size < AV_ARENA_SIZE) {
		size_t first = take_granules(granules_for(size));

		memory = first ? av_arena + first * GRANULE : NULL;
	}
	pthread_mutex_unlock(&lock);
	if (!memory) {
		warn_when_full();
		errno = ENOMEM;
	}
	return memory;
}

void av_arena_free(void *memory, size_t size)
{
	size_t offset = (uintptr_t)memory - (uintptr_t)av_arena;

	if (!memory || !av_arena || offset >= AV_ARENA_SIZE) /* inherited from the parent */
		return;
	pthread_mutex_lock(&lock);
	if (size <= LARGEST_SMALL)
		return_small(offset, size);
	else
		return_granules(offset / GRANULE, granules_for(size));
	pthread_mutex_unlock(&lock);
}

int av_allocator_start(int arena_fd)
{
	av_arena = av_map_shared(arena_fd, AV_ARENA_SIZE);
	heap = av_arena ? calloc(1, sizeof(*heap)) : NULL;
	if (!heap)
		return errno;
	for (size_t i = 0; i < CLASSES; i++)
		av_list_init(&heap->with_room[i]);
	set_bits(heap->taken, 0, 1, true);
	return 0;
}

void av_allocator_stop(void)
{
	av_unmap_shared(av_arena, AV_ARENA_SIZE);
	for (size_t i = 0; heap && (i = find_bit(heap->taken, i, GRANULES, true)) < GRANULES; i++)
		free(heap->slabs[i]);
	free(heap);
	heap = NULL;
	av_arena = NULL;
}

void av_allocator_forget(void)
{
	/* Inherited objects still point here. They find zeros, and never the child's own arena. */
	if (av_arena) {
		av_map_sparse_at(av_arena, AV_ARENA_SIZE);
		av_valgrind_hide((uintptr_t)av_arena, AV_ARENA_SIZE);
	}
	if (heap) {
		heap->older = inherited;
		inherited = heap;
	}
	heap = NULL;
	av_arena = NULL;
	pthread_mutex_init(&lock, NULL);
}
