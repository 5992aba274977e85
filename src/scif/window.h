/* Windows: each side's map from offsets to its pinned memory. */
#pragma once

#include "scif/link.h"

/* Part of one side's offset space, whose windows cannot go until it is released. */
struct held_range {
	struct side *side;
	uint64_t offset, length;
	uint32_t count;
	uint16_t *many; /* the windows' indices, if they do not fit in few */
	uint16_t few[4];
};

/* All of it must lie in open windows that allow the access. Returns 0 or an errno. */
int hold_range(const char *call, struct link *link, struct side *side, off_t offset, size_t length,
	       uint32_t protection, struct held_range *range);
/* Does nothing to a range that is all zero, and leaves it so. */
void release_range(struct held_range *range);

/* The pinned memory behind the bytes of a range from `skip` on, as far as one window reaches. */
struct piece {
	struct window *window;
	av_range_id range_id;
	uint64_t address, length;
};

/* False only if the peer has corrupted its windows. */
bool find_piece(const struct held_range *range, uint64_t skip, struct piece *piece);

/* After link_shut. */
void close_all_windows(struct link *link);
/* Unpins the closed windows that nothing holds. Returns whether no window remains. */
bool reap_windows(struct link *link);
