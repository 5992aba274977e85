/* The three ways to a peer's pinned memory. The requester's side of memory/. */
#pragma once

#include <sys/uio.h>

#include "memory/hazard.h"

enum av_way {
	AV_WAY_MAPPED, /* load and store through span.pointer; also our own plain memory */
	AV_WAY_ATTACH, /* av_attach_read and av_attach_write */
	AV_WAY_COPY,   /* memory/courier.h */
	AV_WAY_VOID,   /* detached or void: writes vanish and reads give zeros */
	AV_WAY_BUSY,   /* moving, or already unpinned: check again shortly */
};

/* A run of the target's addresses that one way serves. It holds while the target's epoch does. */
struct av_span {
	uint64_t start, end;
	char *pointer; /* where start is in this process; use it only inside a section */
	enum av_way way;
};

/* The longest span of the pin around address. Call it outside a section, after reading the epoch.
 */
void av_reach(struct av_peer *target, av_pin_id pin, uint64_t address, struct av_span *span);

enum av_attach_result {
	AV_ATTACH_DONE,
	AV_ATTACH_FAULT, /* the target has nothing mapped there */
	AV_ATTACH_AGAIN, /* refused, cut off or gone: leave the section and call av_reach again */
};

/* Inside a section. With ordered, the final aligned word goes last, on its own. */
enum av_attach_result av_attach_write(struct av_hazard *slot, struct av_peer *target,
				      uint64_t address, const void *from, size_t length,
				      bool ordered);
enum av_attach_result av_attach_read(struct av_hazard *slot, struct av_peer *target,
				     uint64_t address, void *to, size_t length);

/* Maps part of an AV_PIN_MUST_SHARE pin over where, to outlive the pin. Returns 0 or an errno. */
int av_reach_map(struct av_peer *target, av_pin_id pin, uint64_t address, size_t length,
		 void *where, int protection);
