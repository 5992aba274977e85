/* Moves pages into the pages file and out again, in place. All under the registry's lock. */
#pragma once

#include "memory/region/table.h"

/*
 * These two move the pages only on proof that nothing can notice, and only if mapping still covers
 * them. The first may move fewer than all, and shortens the extent to those. Neither changes the
 * table.
 */
enum av_reason av_move_in(struct av_extent *extent, const struct av_mapping *mapping);
enum av_reason av_move_out(struct av_extent extent, int protection);

/* These two need no proof: they are for pages that the program is giving up. */
bool av_replace_by_zeros(struct av_extent extent, int protection);
bool av_replace_by_copy(struct av_range pages, int protection);

/* By mlock, in any part. */
bool av_is_locked(struct av_range pages);
/* Not memcpy, which the sanitizers replace. Words that are equal already are not written. */
void av_copy_pages(void *to, struct av_range from);
