/* Which pages are adopted, and their release. All under the lock of memory/region/registry.h. */
#pragma once

#include "memory/adopt/move.h"

void av_adoption_start(void);

enum av_adoption {
	AV_ADOPT_PLAIN,    /* private, anonymous, writable pages that are no stack */
	AV_ADOPT_IF_ALONE, /* the same, long after registration: only if no thread can notice */
	AV_ADOPT_LENDABLE, /* any private pages, for AV_RANGE_MUST_SHARE */
};

/* Adopts what it can of whole pages. With in_use, peers may already be reaching them. */
void av_adopt(struct av_range pages, enum av_adoption kind, bool in_use);

enum av_release_flags {
	AV_RELEASE_DISCARD = 1 << 0,  /* the contents are about to go anyway */
	AV_RELEASE_HURRIED = 1 << 1,  /* our caller may hold a lock that the engine needs */
	AV_RELEASE_ORDINARY = 1 << 2, /* leave lendable pages */
	AV_RELEASE_UNLENT = 1 << 3,   /* leave pages that a peer has mapped for good */
};

/* Returns whether anything was adopted there. */
bool av_release_pages(struct av_range pages, unsigned flags);
/* Releases mappings of the pages file that mremap has moved or grown without our knowledge. */
void av_release_strays(void);

/* Also in an ancestor of this process. */
bool av_has_ever_adopted(void);
/* Replaces private pages by one anonymous mapping with the same contents. */
bool av_copy_in_place(struct av_range pages, int protection);

/* From now on the pins there reach nothing, and their adopted pages are released. */
void av_detach(struct av_range pages, unsigned release_flags);
/* Detaches the extents within pages that were unmapped without our knowledge. */
void av_detach_vanished(struct av_range pages);
