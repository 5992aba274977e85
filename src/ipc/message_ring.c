/*
 * A writer raises `written` and then reads `watchers`; a watcher lowers `watchers` and then reads
 * `written`. All four are sequentially consistent, so a MAD is either rung for or collected.
 *
 * When the ring is full, MADs travel over the socket, and keep doing so until the reader has had
 * them all. So whatever lies in the ring is older than what the socket holds, and is read first.
 */
#include "ipc/message_ring.h"

#include <stdlib.h>
#include <string.h>

#include "ipc/arena.h"

#define SLOTS 8

/* Only its owner writes to it. */
struct message_ring {
	_Atomic uint32_t written;
	_Atomic uint32_t read, read_from_socket, watchers; /* these concern the other's MADs */
	struct av_local_mad slots[SLOTS];
};

struct pair {
	struct message_ring *ours;
	const struct message_ring *theirs; /* NULL until they have rung */
	uint32_t sent_by_socket;
};

struct doorbell {
	uint64_t message_ring;
	struct av_local_mad datagram; /* absent if it lies in the ring */
};

static struct pair *pair_with(struct av_peer *peer)
{
	struct pair *pair = peer->data[AV_SERVICE_CM];

	if (pair || !(pair = calloc(1, sizeof(*pair))))
		return pair;
	pair->ours = av_arena_alloc(sizeof(struct message_ring));
	if (!pair->ours) {
		free(pair);
		return NULL;
	}
	peer->data[AV_SERVICE_CM] = pair;
	return pair;
}

void av_message_ring_forget(struct av_peer *peer)
{
	struct pair *pair = peer->data[AV_SERVICE_CM];

	if (pair)
		av_arena_free(pair->ours, sizeof(struct message_ring));
	free(pair);
}

static bool has_room(const struct pair *pair)
{
	const struct message_ring *theirs = pair->theirs;

	return theirs && theirs->read_from_socket == pair->sent_by_socket &&
	       pair->ours->written - theirs->read < SLOTS;
}

bool av_message_ring_send(struct av_peer *peer, const struct av_local_mad *datagram)
{
	struct pair *pair = peer->state == AV_PEER_GONE ? NULL : pair_with(peer);

	if (!pair)
		return false;
	struct message_ring *ours = pair->ours;
	struct doorbell doorbell = {av_arena_offset(ours), *datagram};

	if (!has_room(pair)) {
		bool sent = !av_peer_send(peer, AV_SERVICE_CM, &doorbell, sizeof(doorbell), -1);

		pair->sent_by_socket += sent;
		return sent;
	}
	ours->slots[ours->written % SLOTS] = *datagram;
	ours->written++;
	return pair->theirs->watchers || !av_peer_send(peer, AV_SERVICE_CM, &doorbell,
						       offsetof(struct doorbell, datagram), -1);
}

bool av_message_ring_has_news(struct av_peer *peer)
{
	const struct pair *pair = peer->data[AV_SERVICE_CM];

	return pair && pair->theirs && pair->theirs->written != pair->ours->read;
}

/* For a message written meanwhile, either the doorbell rings or a watcher collects. */
void av_message_ring_collect(struct av_peer *peer, av_local_mad_reader *read)
{
	const struct pair *pair = peer->data[AV_SERVICE_CM];

	for (unsigned i = 0; i < SLOTS && av_message_ring_has_news(peer); i++) {
		struct av_local_mad datagram = pair->theirs->slots[pair->ours->read % SLOTS];

		pair->ours->read++;
		read(peer, &datagram);
	}
}

void av_message_ring_rung(struct av_peer *peer, const void *data, size_t length,
			  av_local_mad_reader *read)
{
	const struct doorbell *doorbell = data;
	struct pair *pair = length >= sizeof(doorbell->message_ring) ? pair_with(peer) : NULL;

	if (!pair)
		return;
	if (!pair->theirs)
		pair->theirs = av_arena_at(peer->arena, (uint32_t)doorbell->message_ring,
					   sizeof(struct message_ring));
	av_message_ring_collect(peer, read);
	if (length != sizeof(*doorbell))
		return;
	pair->ours->read_from_socket++;
	read(peer, &doorbell->datagram);
}

bool av_message_ring_start_watching(struct av_peer *peer)
{
	const struct pair *pair = peer->data[AV_SERVICE_CM];

	if (!pair || !pair->theirs || peer->state != AV_PEER_UP)
		return false;
	pair->ours->watchers++;
	return true;
}

void av_message_ring_stop_watching(struct av_peer *peer)
{
	const struct pair *pair = peer->data[AV_SERVICE_CM];

	pair->ours->watchers--;
}
