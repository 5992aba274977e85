/* Which pages are adopted, and their release. */
#pragma once

#include "memory/region/backing.h"

/* Not under the registry's lock, since it may allocate. Idempotent. */
void av_adoption_prepare(void);

/* The rest runs under that lock. */

void av_adoption_start(void);
/* In a forked child. */
void av_adoption_forget(void);

/*
 * Deals with the start of *run, private pages of the range in one mapping, and shortens it to that.
 */
enum av_reason av_adopt(const struct av_range_entry *entry, const struct av_mapping *mapping,
			struct av_range *run, enum av_effort effort);
/* Makes part of one extent private again. On the engine it stops after a step. */
enum av_reason av_release_pages(struct av_extent extent, int protection);

/* Rises with each attempt to move pages. */
uint64_t av_moves_so_far(void);
