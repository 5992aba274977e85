/*
 * The responder: the checks that decide whether a message is served, in the one order that holds on
 * every link. They read only what the target publishes, so the local link's requester runs them on
 * another process's records, and the RoCE link runs them on our own.
 */
#pragma once

#include "device/receive.h"

/* A one-sided request, as its first packet describes it. */
struct av_request {
	uint32_t access; /* IBV_ACCESS_REMOTE_WRITE, _READ or _ATOMIC; 0 for a SEND */
	uint32_t rkey;   /* for a SEND, the key that it invalidates */
	uint64_t address;
	uint32_t length;     /* for a SEND, up to the end of this packet */
	uint32_t srq_number; /* XRC */
};

/* A whole message on the local link, or one packet on a wire. */
struct av_message {
	struct av_request request;
	enum ibv_qp_type type; /* of the sender's QP; 0 if the link has matched the headers */
	uint32_t source_qp, source_port;
	uint32_t psn, qkey;
	uint64_t dc_key;
	enum ibv_mtu mtu;   /* by which the sender would cut a whole message; 0 for a packet */
	unsigned in_flight; /* earlier READs and atomics that still hold a responder resource */
	bool takes_receive, invalidates;
	bool continues;                   /* a packet of a message whose first was admitted */
	bool replayed;                    /* a duplicate READ, which is served whatever its PSN */
	const struct av_cause *malformed; /* what the link found wrong with the packet, or NULL */
};

struct av_target;

/* What only the link can do. Each may return false, with or without a cause, to end the checks. */
struct av_target_ops {
	/* The QP is in RTR: raise COMM_EST, if av_record_establish says that this is the first. */
	bool (*establish)(struct av_target *target);
	/* Sets target->queue to the record with this number, or to NULL. */
	bool (*find_srq)(struct av_target *target, uint32_t number, struct av_cause *cause);
	/*
	 * Sets target->rq and slot to the receive that the message holds, claiming one if need be.
	 */
	bool (*claim)(struct av_target *target, struct av_cause *cause);
};

struct av_target {
	const struct av_target_ops *ops; /* NULL for a datagram */
	char *arena;
	struct av_record *qp;
	/* Set by the checks. */
	const struct av_record *queue; /* whose PD and receives count: the QP, or an XRC SRQ */
	const struct av_rq_view *rq;
	uint32_t slot;
};

/* A range of the target's memory, and the grant of the key that covers it. */
struct av_admission {
	struct av_key_use use;
	struct av_grant grant;
};

/*
 * Fills in the admission for a one-sided request with at least one byte. After a refusal, the
 * cause's av_outcome says how to answer, and a receive that was claimed is still held.
 */
bool av_responder_admit(struct av_target *target, const struct av_message *message,
			struct av_admission *admission, struct av_cause *cause);

/* The same for one buffer of an admitted SEND's receive, of which at most length bytes are used. */
bool av_responder_admit_buffer(const struct av_target *target, uint32_t index, uint32_t length,
			       struct av_admission *admission, struct av_cause *cause);

/* How many READs and atomics may be in flight. Adapters keep a power of two, and at least 1. */
static inline uint32_t av_read_depth(uint8_t max_rd_atomic)
{
	return av_power_of_two(max_rd_atomic);
}
