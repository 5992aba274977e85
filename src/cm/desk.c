/*
 * A writer raises `written` and then reads `watchers`; a watcher lowers `watchers` and then reads
 * `written`. All four are sequentially consistent, so a letter is either rung for or collected.
 *
 * When the desk is full, letters travel over the socket, and keep doing so until the reader has had
 * them all. So whatever lies on the desk is older than what the socket holds, and is read first.
 */
#include "cm/desk.h"

#include <stdlib.h>
#include <string.h>

#include "fabric/arena.h"

#define SLOTS 8

/* Only its owner writes to it. */
struct desk {
	_Atomic uint32_t written;
	_Atomic uint32_t read, read_from_socket, watchers; /* these concern the other's letters */
	struct av_cm_letter slots[SLOTS];
};

struct pair {
	struct desk *ours;
	const struct desk *theirs; /* NULL until they have rung */
	uint32_t sent_by_socket;
};

struct ring {
	uint64_t desk;
	struct av_cm_letter letter; /* absent if it lies on the desk */
};

static struct pair *pair_with(struct av_peer *peer)
{
	struct pair *pair = peer->data[AV_SERVICE_CM];

	if (pair || !(pair = calloc(1, sizeof(*pair))))
		return pair;
	pair->ours = av_arena_alloc(sizeof(struct desk));
	if (!pair->ours) {
		free(pair);
		return NULL;
	}
	peer->data[AV_SERVICE_CM] = pair;
	return pair;
}

void av_cm_desk_forget(struct av_peer *peer)
{
	struct pair *pair = peer->data[AV_SERVICE_CM];

	if (pair)
		av_arena_free(pair->ours, sizeof(struct desk));
	free(pair);
}

static bool has_room(const struct pair *pair)
{
	const struct desk *theirs = pair->theirs;

	return theirs && theirs->read_from_socket == pair->sent_by_socket &&
	       pair->ours->written - theirs->read < SLOTS;
}

bool av_cm_desk_send(struct av_peer *peer, const struct av_cm_letter *letter)
{
	struct pair *pair = peer->state == AV_PEER_GONE ? NULL : pair_with(peer);

	if (!pair)
		return false;
	struct desk *ours = pair->ours;
	struct ring ring = {av_arena_offset(ours), *letter};

	if (!has_room(pair)) {
		bool sent = !av_peer_send(peer, AV_SERVICE_CM, &ring, sizeof(ring), -1);

		pair->sent_by_socket += sent;
		return sent;
	}
	ours->slots[ours->written % SLOTS] = *letter;
	ours->written++;
	return pair->theirs->watchers ||
	       !av_peer_send(peer, AV_SERVICE_CM, &ring, offsetof(struct ring, letter), -1);
}

bool av_cm_desk_has_news(struct av_peer *peer)
{
	const struct pair *pair = peer->data[AV_SERVICE_CM];

	return pair && pair->theirs && pair->theirs->written != pair->ours->read;
}

/* A letter that is written meanwhile is rung for, or has a watcher. */
void av_cm_desk_collect(struct av_peer *peer, av_cm_reader *read)
{
	const struct pair *pair = peer->data[AV_SERVICE_CM];

	for (unsigned i = 0; i < SLOTS && av_cm_desk_has_news(peer); i++) {
		struct av_cm_letter letter = pair->theirs->slots[pair->ours->read % SLOTS];

		pair->ours->read++;
		read(peer, &letter);
	}
}

void av_cm_desk_rung(struct av_peer *peer, const void *data, size_t length, av_cm_reader *read)
{
	const struct ring *ring = data;
	struct pair *pair = length >= sizeof(ring->desk) ? pair_with(peer) : NULL;

	if (!pair)
		return;
	if (!pair->theirs)
		pair->theirs = av_arena_at(peer->arena, (uint32_t)ring->desk, sizeof(struct desk));
	av_cm_desk_collect(peer, read);
	if (length != sizeof(*ring))
		return;
	pair->ours->read_from_socket++;
	read(peer, &ring->letter);
}

bool av_cm_desk_start_watching(struct av_peer *peer)
{
	const struct pair *pair = peer->data[AV_SERVICE_CM];

	if (!pair || !pair->theirs || peer->state != AV_PEER_UP)
		return false;
	pair->ours->watchers++;
	return true;
}

void av_cm_desk_stop_watching(struct av_peer *peer)
{
	const struct pair *pair = peer->data[AV_SERVICE_CM];

	pair->ours->watchers--;
}
