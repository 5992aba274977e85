/* The access methods for a peer's registered memory. The requester's side of memory/. */
#pragma once

#include "memory/access/hazard.h"

enum av_access_method {
	AV_METHOD_MAPPED, /* through span.pointer; also our own plain memory */
	AV_METHOD_CMA,    /* the kernel copies */
	AV_METHOD_COPY,   /* the target's engine copies: memory/access/remote_copy.h */
	AV_METHOD_VOID,   /* no pages: writes vanish and reads give zeros */
	AV_METHOD_BUSY,   /* moving, or already deregistered: check again shortly */
};

/*
 * A run of the target's addresses that one method serves. It holds while the target's epoch does.
 */
struct av_span {
	uint64_t start, end;
	char *pointer; /* where start is in this process; use it only through revocable.h */
	enum av_access_method method;
};

/*
 * The longest span of the range around address. Call it outside a section, after reading the epoch.
 */
void av_reach(struct av_peer *target, av_range_id range_id, uint64_t address, struct av_span *span);

enum av_copy_how {
	AV_COPY_WRITE = 1 << 0,   /* to the target */
	AV_COPY_ORDERED = 1 << 1, /* the final aligned word goes last; CMA may tear it */
};

enum av_copy_result {
	AV_COPY_DONE,
	AV_COPY_FAULT, /* the target has nothing mapped there */
	AV_COPY_AGAIN, /* refused, cut off or gone: leave the section and call av_reach again */
};

/* Inside a section, for a span that is mapped, void or reached by CMA. */
enum av_copy_result av_span_copy(struct av_hazard *slot, struct av_peer *target,
				 const struct av_span *span, uint64_t address, void *ours,
				 size_t length, unsigned how);

/* For each copy by a slower method. Once they have cost what adoption would, the target is told. */
void av_count_unmapped(struct av_peer *target, av_range_id range_id, size_t length);
/* Besides that, for each bounce buffer that the target's engine must answer. */
void av_count_round_trip(struct av_peer *target, av_range_id range_id);

/* Maps part of a range over where, to outlive its registration. Returns 0 or an errno. */
int av_reach_map(struct av_peer *target, av_range_id range_id, uint64_t address, size_t length,
		 void *where, int protection);
