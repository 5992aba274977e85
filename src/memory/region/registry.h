/*
 * Our registered ranges, found by address, and the lock over them and over every move of pages. An
 * allocator may call munmap with its own lock held, so nothing that holds this lock may call
 * malloc.
 */
#pragma once

#include "memory/region/table.h"
#include "os/interval.h"

/* What only the owner knows of a range. */
struct av_registration {
	struct av_interval interval;
	av_range_id next_free;
	uint64_t made_at;
	uint64_t cost; /* the time that its registration spent on adoption */
	struct {
		av_range_id next;
		bool listed, failed;
		uint64_t due, delay;
	} retry;
};

void av_registry_lock(void);
bool av_registry_try_lock(void);
void av_registry_unlock(void);
bool av_registry_is_ours(void);

int av_registry_start(void);
void av_registry_forget(void);

/* Without the lock. False if nothing is registered there, though true proves nothing. */
bool av_registry_may_overlap(struct av_range range);

/* The range is not yet live. 0 if the table is full. */
av_range_id av_registry_add(struct av_range range, unsigned flags);
void av_registry_remove(av_range_id range_id);
struct av_registration *av_registration(av_range_id range_id);

/* Visits the ranges that overlap range. On-demand and void ones hold no pages, and are left out. */
void av_registry_each(struct av_range range, void (*visit)(av_range_id range_id, void *argument),
		      void *argument);
bool av_registry_overlaps(struct av_range range);

/* The lowest run of whole pages within pages that no range touches. */
bool av_registry_first_gap(struct av_range pages, struct av_range *gap);
