/* The second table of `anyverbs top`: each device's rates, where there are several. */
#pragma once

#include "programs/cli/view.h"

/* The byte counters, by port id less 1. */
struct av_port_totals {
	unsigned count; /* 0 if there is only one device */
	uint64_t sent[AV_MAX_HOSTS * AV_MAX_DEVICES], received[AV_MAX_HOSTS * AV_MAX_DEVICES];
};

/* Right after the query, which has brought the counters up to date. */
void av_read_port_totals(const struct av_status_query *query, struct av_port_totals *totals);
/* Leaves out the devices that are up and idle, and prints at most that many lines. */
void av_print_port_rates(const struct av_status_query *query, const struct av_port_totals *before,
			 const struct av_port_totals *now, double seconds, size_t lines);
