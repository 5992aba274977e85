/* What memory/ keeps for each peer. */
#pragma once

#include "ipc/peer.h"
#include "memory/region/table.h"
#include "os/lock.h"

#define AV_BOUNCE_BUFFERS_PER_PEER 8

/* An extent of the peer, mapped here. */
struct av_view {
	struct av_extent extent;
	char *pointer;
};

struct av_bounce_head;

struct av_bounce_buffer {
	struct av_peer *target;
	struct av_bounce_head *head; /* in our arena; made on first use */
	bool held;
	void (*answered)(uint32_t token);
	uint32_t token;
};

struct av_peer_memory {
	_Atomic bool refuses_attach;

	struct av_lock views_lock;
	struct av_view *views; /* in order of offset */
	size_t view_count, view_capacity, sweep_at;
	uint32_t swept_version;

	struct av_lock parcels_lock;
	struct av_bounce_buffer parcels[AV_BOUNCE_BUFFERS_PER_PEER];
};

static inline struct av_peer_memory *av_peer_memory_if_any(struct av_peer *peer)
{
	return av_acquire(&peer->data[AV_SERVICE_MEMORY]);
}

/* Made on first use; NULL without memory. */
struct av_peer_memory *av_peer_memory(struct av_peer *peer);

/* Where the extent is in this process, mapping it if need be; NULL if it cannot be. */
char *av_view_of(struct av_peer *peer, struct av_extent extent);
void av_drop_views(struct av_peer_memory *memory);
