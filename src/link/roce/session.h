/* A connected QP on the network: its transport, joined to a clock and an outbox. */
#pragma once

#include "link/roce/rc/flow.h"

/* It is qp->link_state. Every call needs the QP's lock. */
struct av_session {
	struct av_flow flow;
	struct av_timer timer;
	_Atomic uint64_t
		deadline; /* the timer may be set for an earlier one; read without the lock */
	struct av_outbox *outbox;   /* set while the transport is at work */
	struct av_parting *parting; /* NULL on UC */
	uint64_t heard_at;          /* the last packet, or else the connecting */
	bool heard;
	bool misaddressed; /* a packet for the QP had other addresses than its route */
	bool replies_soon; /* the program tends to answer a message at once */
};

/* NULL if memory is short. The timer's callback must end in av_session_expire. */
struct av_session *av_session_create(struct av_qp *qp, void (*expired)(struct av_timer *timer));
void av_session_halt(struct av_session *session);
/* After halt, without the lock. */
void av_session_destroy(struct av_session *session);

/* The program has posted; a timer has expired; an ACK has been held for long enough. */
void av_session_transmit(struct av_session *session);
void av_session_expire(struct av_session *session);
void av_session_release_ack(struct av_session *session);

/* Any number of packets, then one call to finish. That is true if it has held an ACK back. */
void av_session_receive(struct av_session *session, const struct av_envelope *envelope,
			const struct av_packet *packet, uint64_t now);
bool av_session_finish(struct av_session *session, bool may_hold_ack, uint64_t now);
