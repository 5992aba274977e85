/* The messages between the two ends of the local link. None is on the fast path. */
#pragma once

#include "cause/cause.h"
#include "ipc/peer.h"

struct av_note {
	enum {
		/* To the process of a queue. */
		AV_NOTE_OPEN,    /* make me a completion ring to its CQ */
		AV_NOTE_COLLECT, /* look for new receives, and empty its CQ's rings; 0: all CQs */
		AV_NOTE_WAKE,    /* the same, and send me its channel's descriptor */
		AV_NOTE_ESTABLISHED, /* its first message has come */
		AV_NOTE_LIMIT,       /* the SRQ has fallen below its limit */
		AV_NOTE_RETURN,      /* I will not use the receive in this slot of the SRQ */
		AV_NOTE_REFUSED,     /* it has refused a request of mine */
		AV_NOTE_WATCH,       /* my atomic on the word at this address is split */
		/* To a producer. */
		AV_NOTE_RING,    /* the completion ring to this CQ; offset 0 if it has none now */
		AV_NOTE_CHANNEL, /* carries the descriptor of this CQ's channel */
	} kind;
	uint32_t number, incarnation, slot;
	uint32_t cq, ring;
	uint32_t has_receive;
	union {
		uint64_t wr_id, address;
	};
	struct av_cause cause;
};

static inline void av_note_send_with(struct av_peer *peer, const struct av_note *note, int fd)
{
	size_t length =
		note->kind == AV_NOTE_REFUSED ? sizeof(*note) : offsetof(struct av_note, cause);

	av_peer_send(peer, AV_SERVICE_LOCAL_LINK, note, length, fd);
}

static inline void av_note_send(struct av_peer *peer, const struct av_note *note)
{
	av_note_send_with(peer, note, -1);
}
