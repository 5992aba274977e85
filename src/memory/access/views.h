/* What memory/ keeps for each peer, and our mappings of its pages. */
#pragma once

#include "ipc/peer.h"
#include "memory/region/table.h"
#include "os/lock.h"

#define AV_BOUNCE_BUFFERS_PER_PEER 8

/* An extent of the peer, mapped here. */
struct av_view {
	struct av_extent extent;
	char *pointer;   /* NULL if the object could not be mapped */
	bool may_shrink; /* a file, whose pages truncation would take from under us */
};

struct av_bounce_head;

struct av_bounce_buffer {
	struct av_peer *target;
	struct av_bounce_head *head; /* in our arena; made on first use */
	bool held;
	void (*answered)(uint32_t token);
	uint32_t token;
};

enum av_cma_state {
	AV_CMA_UNTRIED,
	AV_CMA_OPEN,
	AV_CMA_REFUSED
};

struct av_peer_memory {
	_Atomic enum av_cma_state cma;

	struct av_lock views_lock;
	struct av_view *views; /* in order of object and offset */
	size_t view_count, view_capacity, sweep_at;
	uint32_t swept_version;
	bool file_has_shrunk;

	struct av_lock buffers_lock;
	struct av_bounce_buffer buffers[AV_BOUNCE_BUFFERS_PER_PEER];
};

static inline struct av_peer_memory *av_peer_memory_if_any(struct av_peer *peer)
{
	return av_acquire(&peer->data[AV_SERVICE_MEMORY]);
}

/* Made on first use; NULL without memory. */
struct av_peer_memory *av_peer_memory(struct av_peer *peer);

/* Where the extent is in this process, mapping it if need be; NULL if it cannot be. */
char *av_view_of(struct av_peer *peer, struct av_extent extent);
/*
 * Maps the views that were waiting for this file, which the peer has sent as an O_PATH descriptor.
 */
void av_take_file(struct av_peer *peer, int found);
/* Unmaps what the peer no longer publishes. */
void av_sweep_views(struct av_peer *peer);
void av_drop_views(struct av_peer_memory *memory);

/* A mapping that belongs to the program. Returns 0 or an errno. */
int av_map_backing_over(struct av_peer *peer, struct av_extent extent, void *where, int protection);
