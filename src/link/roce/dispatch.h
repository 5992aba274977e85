/* Checks arriving packets, and hands each to its QP. */
#pragma once

#include "link/roce/session.h"

#define AV_MAX_HELD_ACKS AV_RUN_FRAMES

/* The QPs whose ACKs are being held. Those to one recipient are neighbours. */
struct av_held_acks {
	unsigned count;
	uint64_t since;
	struct av_held_ack {
		uint32_t qp_number, recipient;
	} acks[AV_MAX_HELD_ACKS];
};

/* A batch of packets. Set the first four fields, and zero the rest. */
struct av_dispatch {
	uint64_t now;
	struct av_held_acks *held; /* NULL if no ACK may be held */
	bool backlogged;           /* many packets wait behind these, so every ACK is held */
	bool relayed;              /* by the port daemon, to the engine thread */
	bool one_sided;            /* there were requests that the program sees without polling */
	struct av_qp *qp;          /* it stays locked for as long as the packets are its own */
};

/* envelope->id is a guess, which is corrected. */
void av_dispatch_packets(struct av_dispatch *dispatch, struct av_envelope *envelope,
			 const uint8_t *bytes, size_t length, size_t segment);
void av_dispatch_finish(struct av_dispatch *dispatch);

/* Sends the ACKs, each recipient's in one call. It skips a QP that is locked until the deadline. */
void av_release_acks(struct av_held_acks *held, uint64_t deadline);
bool av_lock_by(struct av_lock *lock, uint64_t deadline);
