/*
 * Our pins, found by address, and the lock over them and over every move of pages. An allocator
 * may call munmap with its own lock held, so nothing that holds this lock may call malloc.
 */
#pragma once

#include "memory/region/table.h"

void av_registry_lock(void);
void av_registry_unlock(void);
bool av_registry_is_ours(void);

int av_registry_start(void);
void av_registry_forget(void);

/* Without the lock. False if nothing is pinned there, though true proves nothing. */
bool av_registry_may_overlap(struct av_range range);

/* The pin is not yet live. 0 if the table is full. */
av_range_id av_registry_add(struct av_range range, unsigned flags);
void av_registry_remove(av_range_id range_id);

/*
 * Visits the pins that overlap range, in order of their starts, until visit returns false; returns
 * whether it never did. On-demand and void pins hold no pages, and are left out.
 */
bool av_registry_each(struct av_range range, bool (*visit)(av_range_id range_id, void *argument),
		      void *argument);
bool av_registry_overlaps(struct av_range range);
bool av_registry_has_on_demand(void);

/* The lowest run of whole pages within pages that no pin touches. */
bool av_registry_first_gap(struct av_range pages, struct av_range *gap);

/* Cuts range out of every pin that overlaps it. */
void av_registry_detach(struct av_range range);
