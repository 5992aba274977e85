/* A connected QP on the network: its transport, joined to a clock and an outbox. */
#pragma once

#include "link/roce/hosts.h"
#include "link/roce/rc/flow.h"

/* It is qp->link_state. Every call needs the QP's lock. */
struct av_session {
	struct av_flow flow;
	struct av_timer timer;
	_Atomic uint64_t
		deadline; /* the timer may be set for an earlier one; read without the lock */
	struct av_outbox *outbox;   /* set while the transport is at work */
	struct av_host *host;       /* from RTS on; NULL on UC */
	struct av_parting *parting; /* NULL on UC */
	uint64_t heard_at;          /* the last packet, or else the connecting */
	bool heard;
	bool misaddressed; /* a packet for the QP had other addresses than its route */
	bool replies_soon; /* the program tends to answer a message at once */
};

/* NULL if memory is short. The timer's callback must end in av_session_expire. */
struct av_session *av_session_create(struct av_qp *qp, void (*expired)(struct av_timer *timer));
/* The QP enters RTS. capacity is about how many packets the peer's socket holds. */
void av_session_start_sending(struct av_session *session, uint32_t capacity);
void av_session_halt(struct av_session *session);
/* After halt, without the lock. */
void av_session_destroy(struct av_session *session);

/* The program has posted; a timer has expired. */
void av_session_transmit(struct av_session *session);
void av_session_expire(struct av_session *session);

/* Puts a held ACK into an outbox that several QPs share. *shared starts as NULL. */
void av_session_release_ack(struct av_session *session, struct av_outbox **shared);
void av_session_close_shared(struct av_outbox **shared);

/*
 * Any number of packets, then one call to finish. That is true if it has held an ACK back. After
 * unlocking the QP, the caller must pass the session's host to av_sessions_take_turns.
 */
void av_session_receive(struct av_session *session, const struct av_envelope *envelope,
			const struct av_train *train, uint64_t now);
bool av_session_finish(struct av_session *session, bool may_hold_ack, uint64_t now);

/* With no QP's lock held: runs the QPs that wait for the host's window, while it has room. */
void av_sessions_take_turns(struct av_host *host);
/* NULL unless the QP is connected through this link. */
struct av_session *av_session_of(const struct av_qp *qp);
