/*
 * Pages that registered ranges keep, as pinned ones would, after the program has unmapped or
 * protected them. Each run of them has an alias mapping and a number. All under the registry's
 * lock.
 */
#pragma once

#include "memory/region/table.h"

void av_kept_forget(void);

bool av_has_holes_for(const struct av_range_entry *entry, struct av_range pages);
/* Whether each range that overlaps the pages already has holes for all of them. */
bool av_all_kept(struct av_range pages);

/*
 * Gives each range that overlaps the extent a hole there. source is a mapping of its backing, or
 * NULL. Without a backing, or without room for the alias, the hole has no pages.
 */
void av_keep(struct av_extent extent, const void *source);
bool av_is_alias(struct av_range pages);
/* Frees the range's holes, and the pages that only they kept. */
void av_drop_holes(av_range_id range_id);

/* Frees the part of the extent's object that no extent, hole or peer still needs. */
void av_free_backing(struct av_extent extent);
/* Whether nothing needs any of these offsets of the pages file. */
bool av_offsets_are_free(struct av_range offsets);
bool av_object_is_used(struct av_backing backing);
