/* What a process publishes about its memory: its registered ranges, and what backs their pages. */
#pragma once

#include "ipc/arena.h"
#include "memory/maps.h"
#include "memory/region/range.h"

#define AV_MAX_EXTENTS 8192U
#define AV_SLOT_ENTRIES (1U << 16)
#define AV_MAX_HOLES (1U << 20)

/*
 * Each separate adoption gets a new slot of the pages file. Slots lie so far apart that a mapping
 * which mremap has grown cannot reach the next one.
 */
#define AV_SLOT_BYTES (UINT64_C(1) << 38)
#define AV_PAGES_FILE_BYTES ((UINT64_C(1) << 63) - AV_SLOT_BYTES)

enum av_backing_kind {
	AV_BACKING_NONE,
	AV_BACKING_ADOPTED, /* our pages file */
	AV_BACKING_FILE,    /* a memfd or any other file that the program has mapped shared */
	AV_BACKING_SYSV,
};

/* A place in a shared object. */
struct av_backing {
	uint64_t offset;
	uint64_t inode, device; /* of a file; a segment's id is its inode too */
	int32_t handle;         /* the owner's descriptor of a file, or a segment's id */
	uint8_t kind;           /* enum av_backing_kind */
	uint8_t writable;
	uint16_t advice; /* of adopted pages: the program's own enum av_advice */
};

/* Whole pages that peers can map. The backing is that of range.start. */
struct av_extent {
	struct av_range range;
	struct av_backing backing;
};

struct av_published_extent {
	_Atomic uint64_t words[sizeof(struct av_extent) / sizeof(uint64_t)];
};

/*
 * Pages of a range that the program has unmapped, discarded or protected. The range keeps them in
 * their backing, if they have one. A hole does not change while its range lives.
 */
struct av_hole {
	struct av_published_extent extent;
	_Atomic uint64_t alias; /* where the owner has mapped the first page */
	_Atomic uint32_t next;  /* to a later one; the earliest that holds an address counts */
	uint32_t kept;          /* see memory/region/kept.h */
};

/* Beside enum av_range_flags. The program may have protected pages that have no backing. */
#define AV_RANGE_PROTECTED (1U << 30)
#define AV_RANGE_LIVE (1U << 31)

struct av_range_entry {
	_Atomic uint64_t start, end;
	_Atomic uint32_t flags;
	_Atomic uint32_t first_hole;
	_Atomic uint64_t traffic; /* by slower methods; peers add to it */
	_Atomic uint8_t reason;   /* enum av_reason */
	_Atomic bool wanted;      /* set by a peer when that would repay adoption */
};

struct av_memory_table {
	uint64_t canary; /* the address of a page that no other process image has */
	uint64_t ipc_namespace;
	bool allows_cma;

	/* A sequence lock, odd during a change, over the next three members and the extents. */
	AV_OWN_LINE _Atomic uint32_t version;
	_Atomic uint32_t extent_count;
	_Atomic uint64_t moving_start, moving_end;
	struct av_published_extent extents[AV_MAX_EXTENTS]; /* disjoint, in order of address */

	/* Set by a peer that maps a slot for good. Slots share entries, which only keeps pages
	 * longer. */
	_Atomic bool lent[AV_SLOT_ENTRIES];

	struct av_range_entry ranges[AV_MAX_RANGES];
	struct av_hole holes[AV_MAX_HOLES];
};

/* Ours; NULL until av_memory_start. */
extern struct av_memory_table *av_own_table;

static inline struct av_memory_table *av_memory_table(char *arena)
{
	return av_arena_root(arena, AV_ROOT_RANGES, sizeof(struct av_memory_table));
}

static inline _Atomic bool *av_lent(struct av_memory_table *table, uint64_t offset)
{
	return &table->lent[offset / AV_SLOT_BYTES % AV_SLOT_ENTRIES];
}

static inline struct av_range av_entry_range(const struct av_range_entry *entry)
{
	return (struct av_range){av_load(&entry->start), av_load(&entry->end)};
}

static inline bool av_same_object(struct av_backing a, struct av_backing b)
{
	return a.kind == b.kind && a.inode == b.inode && a.device == b.device &&
	       a.writable == b.writable;
}

static inline int av_backing_protection(struct av_backing backing)
{
	return backing.writable ? AV_READ_WRITE : PROT_READ;
}

static inline struct av_extent av_extent_part(struct av_extent extent, struct av_range range)
{
	range = av_range_common(range, extent.range);
	extent.backing.offset += range.start - extent.range.start;
	extent.range = range;
	return extent;
}

/* Its place in the object. */
static inline struct av_range av_extent_offsets(struct av_extent extent)
{
	return (struct av_range){extent.backing.offset,
				 extent.backing.offset + av_range_length(extent.range)};
}

struct av_extent av_read_extent(const struct av_published_extent *published);
void av_write_extent(struct av_published_extent *published, struct av_extent extent);

/* In the owner. NULL if the hole has no pages. */
static inline char *av_hole_pointer(const struct av_hole *hole, uint64_t address)
{
	uint64_t alias = av_load(&hole->alias);

	return alias ? av_pointer(alias + (address - av_read_extent(&hole->extent).range.start))
		     : NULL;
}

/* These two read any process's table. Each narrows *run to the addresses that answer alike. */

const struct av_hole *av_hole_at(const struct av_memory_table *table,
				 const struct av_range_entry *entry, uint64_t address,
				 struct av_range *run);

enum av_page_state {
	AV_PAGE_PLAIN,
	AV_PAGE_BACKED, /* *extent is the whole extent */
	AV_PAGE_MOVING,
};

enum av_page_state av_page_state(const struct av_memory_table *table, uint64_t address,
				 struct av_range *run, struct av_extent *extent);

/* Without a lock. False if no extent of ours is there, though true proves nothing. */
bool av_extents_may_overlap(struct av_range range);
/* In a forked child. */
void av_table_forget(void);

/* The rest is for our own table, under the lock of memory/region/registry.h. */

/* The part within range of the lowest extent that overlaps it. */
bool av_first_extent(struct av_range range, struct av_extent *part);
/* Visits each such part. The body may change the table, and may shorten the part. */
#define av_each_extent(part, pages)                                                        \
	for (struct av_range part##_rest = (pages); av_first_extent(part##_rest, &(part)); \
	     part##_rest.start = (part).range.end)

uint32_t av_extent_count(void);
/* Joins it to neighbours that it continues. Does nothing if the table is full. */
void av_add_extent(struct av_extent extent);
/* Of one extent. If the table is full, what lies above the part goes too. */
void av_remove_extent(struct av_range part);
void av_set_moving(struct av_range range);
