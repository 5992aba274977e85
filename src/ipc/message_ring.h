/*
 * Messages between two processes of this host. Each writes them into a ring in its own arena, and
 * rings over the socket unless a thread of the other is watching. All calls need the one lock.
 */
#pragma once

#include "ipc/peer.h"
#include "wire/mad.h"

struct av_local_mad {
	union ibv_gid source, destination;
	uint64_t returned;
	uint8_t mad[AV_MAD_BYTES];
};

typedef void av_local_mad_reader(struct av_peer *from, const struct av_local_mad *datagram);

/* Reliable and ordered. False if the peer is gone, or memory is short. */
bool av_message_ring_send(struct av_peer *peer, const struct av_local_mad *datagram);
/* Takes what came over the socket, and reads all that is due. */
void av_message_ring_rung(struct av_peer *peer, const void *data, size_t length,
			  av_local_mad_reader *read);
void av_message_ring_collect(struct av_peer *peer, av_local_mad_reader *read);
/* For av_service_ops.forget, without the lock. */
void av_message_ring_forget(struct av_peer *peer);

/* False if the peer has not written to us yet. A watcher collects after it has stopped. */
bool av_message_ring_start_watching(struct av_peer *peer);
void av_message_ring_stop_watching(struct av_peer *peer);
/* For a watcher, without the lock. */
bool av_message_ring_has_news(struct av_peer *peer);
