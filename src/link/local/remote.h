/* A QP or an SRQ of any process on this host, as a requester knows it. */
#pragma once

#include "device/placement.h"
#include "link/local/producer.h"

/* A part of a key's range that one access method reaches, and what may be done there. */
struct av_granted {
	uint32_t key, access;
	uint64_t start, length;
	char *pointer; /* to start, if it is mapped here */
	av_range_id range_id;
};

/* While known, all of it holds for as long as the peer's epoch does. */
struct av_remote {
	struct av_peer *peer;
	const struct av_directory *directory;
	struct av_record *record;
	uint32_t number, epoch, incarnation, revocations;
	struct av_granted memory, receive_memory, unmapped_receive_memory; /* the last in use */
	struct av_rq_view rq; /* its record is NULL until the producer is open */
	struct av_producer *producer;
	uint32_t srq_number;
	uint32_t credit; /* datagrams for which it has receives */
	bool known;
	bool starved; /* an unreliable message has waited for it in vain */
};

/* What keeps a request from going on, beside its cause. */
enum av_need {
	AV_NEED_NOTHING,
	AV_NEED_INTRODUCTION, /* the handshake, or a completion ring */
	AV_NEED_COLLECTION,
	AV_NEED_ANSWER, /* to a copy request */
};

/* Starts the handshake with the number's process, if there is one. */
void av_remote_greet(struct av_remote *remote, uint32_t number);
bool av_remote_find(struct av_remote *remote, uint32_t number, enum av_need *need,
		    struct av_cause *cause);
/* Makes rq and producer usable. False without a cause means: find it again. */
bool av_remote_open(struct av_remote *remote, enum av_need *need, struct av_cause *cause);
void av_remote_forget(struct av_remote *remote);

/* Asks its engine to look for new receives, and to empty its CQ's completion rings. */
void av_remote_nudge(const struct av_remote *remote);
/* Whether it has made a whole look since the first call, which finds *look at 0 and sets it. */
bool av_remote_has_looked(const struct av_remote *remote, uint32_t *look);

/* Whether packets on this route reach it. */
bool av_remote_check_path(const struct av_remote *remote, const struct av_port *source,
			  const struct av_route *route, struct av_cause *cause);

AV_INLINE bool av_remote_alive(const struct av_remote *remote)
{
	return !av_directory_dead(remote->directory) &&
	       av_load(&remote->peer->state) != AV_PEER_GONE;
}

/* False if it has to be found again. */
AV_INLINE bool av_remote_enter(const struct av_remote *remote, struct av_hazard *slot,
			       av_range_id range_id)
{
	return av_hazard_enter(slot, remote->peer, remote->epoch, remote->number, range_id);
}

/* For the record alone, whatever else has been revoked. False if the queue has stopped. */
bool av_remote_enter_record(const struct av_remote *remote, struct av_hazard *slot);

static inline bool av_remote_busy(const struct av_remote *remote, struct av_cause *cause)
{
	return av_refuse(cause, PEER_STOPPED, remote->number, remote->peer ? remote->peer->id : 0);
}
