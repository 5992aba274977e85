/*
 * Keeps the extents in step with the registered ranges and the mappings. Under the registry's lock.
 */
#pragma once

#include "memory/region/table.h"

enum av_effort {
	AV_SHARE_ONLY,  /* publishes what is shared already */
	AV_ADOPT_ALL,   /* at registration */
	AV_ADOPT_A_STEP /* for a range that carries traffic; may use the last of the extents */
};

/* Gives a backing to what it can of the range's pages, and says why the rest has none. */
enum av_reason av_back_range(av_range_id range_id, enum av_effort effort);

/* Takes the backing from pages that no range touches. Returns why some adopted ones stay. */
enum av_reason av_release_unused(struct av_range pages);

/* Shortens an extent to its first run that is either all still mapped, by *mapping, or all gone. */
bool av_still_mapped(struct av_extent *extent, struct av_mapping *mapping);
/*
 * glibc's own calls to munmap, mremap and brk pass us by, so this comes before any use of extents.
 */
void av_notice_unseen_changes(struct av_range pages);
/* After a change that we saw, and that moved no adopted pages elsewhere. */
void av_forget_unmapped(struct av_range pages);
/* Makes extents of the adopted pages that mremap has moved or grown unseen. */
void av_find_strays(void);
