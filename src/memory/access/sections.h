/* The revoker's view of hazard sections. Private to memory/; the protocol is in hazard.h. */
#pragma once

#include "memory/access/hazard.h"
#include "memory/kernel.h"

/* Peers' sections that name the channel, the pin, or any pin that overlaps the range. */
struct av_section_filter {
	uint32_t channel;
	av_range_id range_id;
	struct av_range range;
};

int av_sections_start(void);
void av_sections_forget(void);

void av_raise_epoch(const struct av_peer *peer);
void av_await_own_sections(void);

/*
 * Cuts off those that overstay: their attach calls then write nothing, but their mappings still
 * work. Returns whether there is one, now or from before.
 */
bool av_await_peer_sections(const struct av_section_filter *filter);
/* Marks one such section as settled. The caller then moves the pages of *pin out of its reach. */
bool av_settle_section(const struct av_section_filter *filter, av_range_id *range_id);
/* Whether any living peer is still in a section that we cut off. */
bool av_any_section_cut(void);
