/*
 * The arena: a sparse shared file that holds all that a process publishes. Each peer maps the whole
 * of it, readable and writable. Places in it are named by 32-bit offsets, and 0 names nothing.
 */
#pragma once

#include "os/util.h"

#define AV_ARENA_SIZE (UINT64_C(1) << 32)

enum av_root {
	AV_ROOT_HAZARDS,
	AV_ROOT_RANGES,
	AV_ROOT_KEYS,
	AV_ROOT_RECORDS,
	AV_ROOT_SCIF,
	AV_ROOT_LOSSES,
	AV_ROOT_COUNT = 16
};

struct av_arena_header {
	AV_OWN_LINE _Atomic uint32_t epoch;               /* see memory/access/hazard.h */
	AV_OWN_LINE _Atomic uint32_t root[AV_ROOT_COUNT]; /* where each layer's tables start */
};

/* This process's arena; NULL until it has joined. */
extern char *av_arena;

/* Zeroed, and aligned to a cache line. NULL when the arena is full. */
void *av_arena_alloc(size_t size);
/* For memory that no peer can still write to; otherwise see av_retire. */
void av_arena_free(void *memory, size_t size);

static inline uint32_t av_arena_offset(const void *memory)
{
	return memory ? (uint32_t)((const char *)memory - av_arena) : 0;
}

static inline struct av_arena_header *av_arena_header(char *arena)
{
	return (struct av_arena_header *)arena;
}

/*
 * Follows an offset that was read from shared memory. NULL unless it is aligned and size bytes fit.
 */
static inline void *av_arena_at(char *arena, uint32_t offset, uint64_t size)
{
	if (unlikely(!offset || offset % AV_CACHE_LINE || size > AV_ARENA_SIZE - offset))
		return NULL;
	return arena + offset;
}

static inline void *av_arena_root(char *arena, enum av_root root, uint64_t size)
{
	return av_arena_at(arena, av_acquire(&av_arena_header(arena)->root[root]), size);
}
