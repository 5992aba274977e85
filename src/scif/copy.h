/* Moves the bytes of a transfer, by whichever way memory/ offers for each run of them. */
#pragma once

#include "scif/window.h"

struct transfer {
	enum {
		TO_PEER,
		FROM_PEER,
		TO_SELF /* a local signal; `remote` is then a range of our own */
	} direction;
	bool ordered; /* the final word goes last, and whole */
	struct held_range remote;
	struct held_range local; /* all zero if `memory` is used */
	char *memory;
};

/*
 * Copies the bytes from one position up to another. Returns 0, ECONNRESET or EFAULT, unexplained.
 */
int copy_part(struct link *link, const struct transfer *transfer, uint64_t from, uint64_t to);

static inline void release_transfer(struct transfer *transfer)
{
	release_range(&transfer->remote);
	release_range(&transfer->local);
}
