/* The three ways to a peer's pinned memory. The requester's side of memory/. */
#pragma once

#include <sys/uio.h>

#include "memory/access/hazard.h"

enum av_access_method {
	AV_METHOD_MAPPED, /* load and store through span.pointer; also our own plain memory */
	AV_METHOD_CMA,    /* av_cma_read and av_cma_write */
	AV_METHOD_COPY,   /* memory/access/remote_copy.h */
	AV_METHOD_VOID,   /* detached or void: writes vanish and reads give zeros */
	AV_METHOD_BUSY,   /* moving, or already unpinned: check again shortly */
};

/* A run of the target's addresses that one way serves. It holds while the target's epoch does. */
struct av_span {
	uint64_t start, end;
	char *pointer; /* where start is in this process; use it only inside a section */
	enum av_access_method method;
};

/* The longest span of the pin around address. Call it outside a section, after reading the epoch.
 */
void av_reach(struct av_peer *target, av_range_id range_id, uint64_t address, struct av_span *span);

enum av_cma_result {
	AV_CMA_DONE,
	AV_CMA_FAULT, /* the target has nothing mapped there */
	AV_CMA_AGAIN, /* refused, cut off or gone: leave the section and call av_reach again */
};

/* Inside a section. With ordered, the final aligned word goes last, on its own. */
enum av_cma_result av_cma_write(struct av_hazard *slot, struct av_peer *target, uint64_t address,
				const void *from, size_t length, bool ordered);
enum av_cma_result av_cma_read(struct av_hazard *slot, struct av_peer *target, uint64_t address,
			       void *to, size_t length);

/* Maps part of an AV_RANGE_MUST_SHARE pin over where, to outlive the pin. Returns 0 or an errno. */
int av_reach_map(struct av_peer *target, av_range_id range_id, uint64_t address, size_t length,
		 void *where, int protection);
