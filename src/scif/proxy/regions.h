/* A client's regions, and the translation of its addresses to SCIF offsets. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "scif/proxy/protocol.h"

/* All zero when empty. */
struct regions {
	uint32_t next_slot, live;
	struct region {
		uint32_t key; /* 0 while the slot is free */
		uint32_t last_key;
		struct registration registration;
	} slots[AVP_MAX_REGIONS];
};

/* Both return 0 or an errno. */
int add_region(struct regions *regions, const struct registration *registration, uint32_t *key);
int remove_region(struct regions *regions, uint32_t key);

/* Whether the key allows that access to all of the range. An empty range needs no key. */
bool translate(const struct regions *regions, struct avp_sge range, uint32_t access, off_t *offset);
bool allows_all(const struct regions *regions, const struct avp_request *request, uint32_t access);

uint64_t length_of(const struct avp_request *request);
/*
 * The part of one SGE that starts at this position in the request, and has at most `limit` bytes.
 */
struct avp_sge part_at(const struct avp_request *request, uint32_t position, uint32_t limit);
