/* Moves pages into the pages file and out again, in place, and loses no write meanwhile. */
#pragma once

#include "memory/adopt/guard.h"
#include "memory/maps.h"
#include "memory/region/table.h"

/* False if no pages can be adopted at all. */
bool av_pages_file_start(int fd);
bool av_in_pages_file(const struct av_mapping *mapping);
/* Frees the extent's part of the file, unless a peer or a pin still holds it. */
void av_punch(struct av_extent extent);
/* Frees the ordinary plots that hold no extent. No shared mapping of ours may show one. */
void av_punch_unused_plots(void);

/* What the pages keep when their mapping is replaced. */
struct av_traits {
	int protection;
	unsigned advice; /* enum av_advice */
};

/* Returns how many bytes moved, from the start of the extent. patience is av_guard_alone's. */
uint64_t av_move_in(struct av_extent extent, struct av_traits traits, struct av_process_facts facts,
		    uint64_t patience);

/*
 * With facts.alone the pages become anonymous again. Otherwise they become a private mapping of
 * the file, a remnant, since that needs no guard.
 */
enum av_moved_out {
	AV_MOVED_TO_ANONYMOUS,
	AV_MOVED_TO_REMNANT,
	AV_NOT_MOVED
};

enum av_moved_out av_move_out(struct av_extent extent, int protection,
			      struct av_process_facts facts);
/* Puts zeros in their place. */
bool av_discard(struct av_extent extent, int protection);

/* An anonymous copy of readable pages; NULL on failure. */
void *av_duplicate(struct av_range pages);
/* Puts such a copy in their place. The caller keeps writers away. */
bool av_replace_by_copy(struct av_range pages);
