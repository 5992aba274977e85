/*
 * The transport of one connected QP, as a state machine with no I/O and no clock: packets and the
 * time go in, packets and the next deadline come out. Every call needs the QP's lock.
 */
#pragma once

#include "device/link.h"
#include "link/roce/rc/host_window.h"
#include "link/roce/rc/outbox.h"
#include "link/roce/rc/window.h"
#include "os/clock.h"

/* A position is a PSN that never wraps. A request in flight keeps its span in link_data. */
struct av_rc_range {
	uint64_t start, end;
};

struct av_requester {
	/* oldest <= next <= frontier: the first position not acknowledged, to send, never sent. */
	uint64_t oldest, next, frontier;
	uint32_t cursor;   /* the count of the request that next lies in */
	uint32_t admitted; /* the count of the first request that has no span yet */

	/* The READs and atomics on the wire, oldest first. */
	struct av_rc_range awaited[AV_MAX_RD_ATOMIC];
	uint32_t awaited_head, awaited_tail;

	struct av_rc_range written; /* the peer's addresses that have taken WRITEs under this key */
	uint32_t written_key;

	struct av_window window;
	uint64_t allowed_until; /* the position up to which the host's window lets it send */
	uint32_t unasked;       /* packets sent since one asked for an ACK */
	uint64_t rewound_at; /* 1 + oldest at the last sign of a loss, since one gives many signs */
	uint64_t shrunk_until; /* the window shrinks at most once for what was sent before here */
	uint64_t timed,
		timed_since; /* a position whose round trip is being measured, and from when */

	uint64_t timeout_at, probe_at, paused_until, waiting_since;
	unsigned timeouts, probes, rnr_retries; /* since the last progress */
	bool more;                              /* a burst ended with packets still to send */
	bool probing; /* the next packet goes whatever the window says, and asks for an ACK */
	bool wait_reported;

	bool heard;                    /* the peer has acknowledged something */
	struct av_cause misunderstood; /* what its answers suggested before that */
};

/* A READ or atomic that was executed, kept so that a duplicate can be answered again. */
struct av_responder_resource {
	struct av_request request;
	uint32_t psn, msn, packets;
	uint32_t first, next; /* the responses from next on are still to be sent */
	uint64_t original;
	bool repeated;
};

struct av_responder {
	uint32_t expected, msn;
	uint8_t due;           /* the syndrome of an ACK or NAK that is yet to be sent, or 0 */
	bool unacknowledged;   /* a message has been executed since the last ACK or NAK */
	bool refusing;         /* a NAK has said what we expect, and nothing else gets an answer */
	bool after_gap;        /* that NAK was for a lost packet, and not for a missing receive */
	uint32_t last_refused; /* the PSN of the latest packet that came too early */
	unsigned receiving;    /* AV_IS_SEND or AV_IS_WRITE inside a message, else 0 */
	uint32_t offset;
	struct av_request request; /* as the first packet of that message gave it */
	struct av_claim claim;
	uint8_t held[8]; /* the start of a WRITE's final word, when two packets share it */
	uint32_t held_length;

	struct av_responder_resource resources[AV_MAX_RD_ATOMIC];
	uint32_t resource_count;
	uint32_t batch_start; /* resource_count before the packets that have arrived together */
	bool responding;      /* some responses are still to be sent */
	unsigned careful;     /* how many more READs are answered from a copy */
	uint64_t notified_at; /* of congestion */
};

struct av_flow {
	struct av_qp *qp;
	enum av_transport transport;
	uint32_t mtu;
	uint32_t run; /* how many full packets one GSO run holds */
	bool halted;
	/* Optional: replaces AV_CAUSE_WIRE_SILENCE with what the network knows. */
	void (*diagnose)(struct av_flow *flow, struct av_cause *cause);
	/* Optional: set to av_parting_ack's value before the program can learn of a message. */
	_Atomic uint64_t *parting_ack;
	struct av_requester requester;
	struct av_responder responder;
	struct av_host_share
		share; /* with a host, call av_host_settle after each of the calls below */
};

/* The QP enters RTR; then RTS, when at most window_limit packets fit in the peer's buffer. */
void av_flow_init(struct av_flow *flow, struct av_qp *qp);
void av_flow_start_sending(struct av_flow *flow, uint32_t window_limit);
void av_flow_halt(struct av_flow *flow, struct av_outbox *outbox);

/* Takes a packet from the peer. After a batch of them, call av_flow_run. */
void av_flow_receive(struct av_flow *flow, struct av_outbox *outbox, const struct av_packet *packet,
		     uint64_t now);
/* The same as taking each packet of the train. */
void av_flow_receive_train(struct av_flow *flow, struct av_outbox *outbox,
			   const struct av_train *train, uint64_t now);

/*
 * Does all that is due, and flushes the outbox. Returns when it must be called again at the latest,
 * or AV_NEVER. Completions call the link's transmit from inside, which must then do nothing.
 */
uint64_t av_flow_run(struct av_flow *flow, struct av_outbox *outbox, uint64_t now);

/* The same, but also acts on silence. First hand over the packets that have arrived. */
uint64_t av_flow_expire(struct av_flow *flow, struct av_outbox *outbox, uint64_t now);

uint64_t av_flow_deadline(const struct av_flow *flow, uint64_t now);
/* Whether a whole burst is in flight, whose ACKs will set off the next without any other call. */
bool av_flow_is_clocked(const struct av_flow *flow);
/* Whether av_flow_run would send a plain ACK and nothing else, so that it may be put off. */
bool av_flow_owes_only_ack(const struct av_flow *flow);
/* Adds that ACK to the outbox, and does not flush it. */
void av_flow_add_ack(struct av_flow *flow, struct av_outbox *outbox);
/* Tells the peer that one of its packets has met congestion. */
void av_flow_notify_congestion(struct av_flow *flow, struct av_outbox *outbox, uint64_t now);
