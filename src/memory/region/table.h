/* What a process publishes about its memory: its pins, and which of its pages are adopted. */
#pragma once

#include "ipc/arena.h"
#include "memory/kernel.h"
#include "memory/region/range.h"

#define AV_MAX_EXTENTS 8192U
#define AV_PLOT_ENTRIES (1U << 16)
#define AV_MAX_HOLES (1U << 20)

/*
 * Each adoption gets a plot of the pages file that is never used again. Plots lie so far apart that
 * a mapping which mremap has grown cannot reach the next one.
 */
#define AV_PLOT_BYTES (UINT64_C(1) << 38)
#define AV_PAGES_FILE_BYTES ((UINT64_C(1) << 63) - AV_PLOT_BYTES)
/* Set in the offsets of pages that were adopted for AV_RANGE_MUST_SHARE. */
#define AV_OFFSET_LENDABLE (UINT64_C(1) << 62)

/* Adopted pages. */
struct av_extent {
	struct av_range range;
	uint64_t offset; /* of range.start, in the pages file */
};

/* A part of a pin that the program has unmapped. It does not change while the pin lives. */
struct av_hole {
	_Atomic uint64_t start, end;
	_Atomic uint64_t offset; /* where AV_RANGE_MUST_SHARE keeps the pages in the file; else 0 */
	_Atomic uint32_t next;   /* to a later one; the earliest that holds an address counts */
};

#define AV_RANGE_LIVE (1U << 31)

struct av_range_entry {
	_Atomic uint64_t start, end;
	_Atomic uint32_t flags; /* enum av_range_flags, and AV_RANGE_LIVE */
	_Atomic uint32_t first_hole;
};

struct av_shared_extent {
	_Atomic uint64_t start, end, offset;
};

struct av_memory_table {
	uint64_t canary; /* the address of a page that no other process image has */
	bool allows_attach;

	/* A sequence lock, odd during a change, over the next three members and the extents. */
	AV_OWN_LINE _Atomic uint32_t version;
	_Atomic uint32_t extent_count;
	_Atomic uint64_t moving_start, moving_end;
	struct av_shared_extent extents[AV_MAX_EXTENTS]; /* disjoint, in order of address */

	/* Why a plot must not be freed. Plots share entries, which only keeps pages for longer. */
	_Atomic bool lent[AV_PLOT_ENTRIES]; /* set by a peer that maps it for good */
	uint32_t holders[AV_PLOT_ENTRIES];  /* holes that keep their pages there */

	struct av_range_entry pins[AV_MAX_RANGES];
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
	return &table->lent[offset / AV_PLOT_BYTES % AV_PLOT_ENTRIES];
}

static inline uint32_t *av_plot_holders(uint64_t offset)
{
	return &av_own_table->holders[offset / AV_PLOT_BYTES % AV_PLOT_ENTRIES];
}

static inline struct av_range av_entry_range(const struct av_range_entry *entry)
{
	return (struct av_range){av_load(&entry->start), av_load(&entry->end)};
}

static inline struct av_extent av_hole_extent(const struct av_hole *hole)
{
	return (struct av_extent){{av_load(&hole->start), av_load(&hole->end)},
				  av_load(&hole->offset)};
}

static inline struct av_extent av_extent_part(struct av_extent extent, struct av_range range)
{
	range = av_range_common(range, extent.range);
	return (struct av_extent){range, extent.offset + (range.start - extent.range.start)};
}

/* These two read any process's table. Each narrows *run to the addresses that answer alike. */

const struct av_hole *av_hole_at(const struct av_memory_table *table,
				 const struct av_range_entry *entry, uint64_t address,
				 struct av_range *run);

enum av_page_state {
	AV_PAGE_PLAIN,
	AV_PAGE_ADOPTED, /* *extent is the whole extent */
	AV_PAGE_MOVING,
};

enum av_page_state av_page_state(const struct av_memory_table *table, uint64_t address,
				 struct av_range *run, struct av_extent *extent);

/* The rest is for our own table, under the lock of memory/region/registry.h. */

/* The part within range of the lowest extent that overlaps it. */
bool av_first_extent(struct av_range range, struct av_extent *part);
/* There must be room for one more. Removing splits an extent if need be. */
void av_add_extent(struct av_extent extent);
void av_remove_extent(struct av_range part);
void av_set_moving(struct av_range range);
