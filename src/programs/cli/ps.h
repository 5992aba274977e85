/* What the two forms of `anyverbs ps` share. */
#pragma once

#include "cm/port_table.h"
#include "programs/cli/view.h"

struct av_listing {
	struct av_status_query query;
	struct av_cm_port *listeners;
	size_t listener_count;
};

/* How peers reach a region, or the part of it that is not mapped: "mapped", "attach" or "copy". */
const char *av_way_to(const struct av_status_process *process,
		      const struct av_status_region *region);
bool av_is_connected(const struct av_status_qp *qp);
/* The process that has a QP's peer, or NULL. */
const struct av_status_process *av_peer_process(const struct av_status_query *query,
						const struct av_status_qp *qp);
/* The peer's address, if it is on another host; else empty. */
struct av_cell av_peer_host(const struct av_status_qp *qp);

void av_print_listing_as_json(const struct av_listing *listing);
