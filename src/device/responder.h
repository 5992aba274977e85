/*
 * The responder, for requests that arrive as packets. Calls need the QP's lock, and make their own
 * hazard sections. A false return comes with a cause, whose av_outcome says how to answer.
 */
#pragma once

#include <sys/uio.h>

#include "device/qp.h"

/* A one-sided request, as its first packet describes it. */
struct av_request {
	uint32_t access; /* IBV_ACCESS_REMOTE_WRITE, _READ or _ATOMIC */
	uint32_t rkey;
	uint64_t address;
	uint32_t length;
	uint32_t srq_number; /* XRC */
};

/* A receive that a message has taken. */
struct av_claim {
	struct av_rq *rq;
	uint32_t slot;
	uint32_t srq_number; /* XRC */
};

/* What a receive's completion says. */
struct av_arrival {
	enum ibv_wc_opcode opcode;
	uint32_t length;
	uint32_t immediate; /* as posted, or with IBV_WC_WITH_INV the key */
	unsigned wc_flags;
	bool solicited;
};

struct av_datagram {
	uint32_t qkey, source_qp;
	uint16_t source_lid;
	uint8_t sl;
	const void *grh; /* AV_GRH_BYTES, or NULL */
	const void *payload;
	struct av_arrival arrival; /* length is the payload's */
};

/* Whether the QP takes packets now. The first one in RTR raises COMM_EST. */
bool av_responder_ready(struct av_qp *qp, struct av_cause *cause);

/* The QP's rules and the whole range. The three after it check the key again for their part. */
bool av_responder_admit(struct av_qp *qp, const struct av_request *request, struct av_cause *cause);
bool av_responder_write(struct av_qp *qp, const struct av_request *request, uint32_t offset,
			const void *from, uint32_t length, struct av_cause *cause);
bool av_responder_read(struct av_qp *qp, const struct av_request *request, uint32_t offset,
		       void *to, uint32_t length, struct av_cause *cause);
bool av_responder_atomic(struct av_qp *qp, const struct av_request *request,
			 const struct av_atomic *atomic, uint64_t *old_value,
			 struct av_cause *cause);
/* As av_wr_locate, inside the caller's section: lets a READ be answered without a copy. */
bool av_responder_locate(struct av_qp *qp, const struct av_request *request, uint32_t offset,
			 uint32_t length, struct iovec *piece, struct av_cause *cause);

/* Each claim ends in exactly one of complete, abandon and fail. */
bool av_responder_claim(struct av_qp *qp, uint32_t srq_number, struct av_claim *claim,
			struct av_cause *cause);
bool av_responder_scatter(const struct av_claim *claim, uint32_t offset, const void *from,
			  uint32_t length, struct av_cause *cause);
bool av_responder_invalidate(struct av_qp *qp, uint32_t key, struct av_cause *cause);
void av_responder_complete(struct av_qp *qp, const struct av_claim *claim,
			   const struct av_arrival *arrival);
/* The message will never end: the receive is free for the next one, or for the flush. */
void av_responder_abandon(struct av_qp *qp, const struct av_claim *claim);
/* Reports the cause, fails the claim (or NULL), raises the event and moves the QP to ERR. */
void av_responder_fail(struct av_qp *qp, const struct av_claim *claim,
		       const struct av_cause *cause);

/* Delivers or drops a whole UD message, for a QP or for our members of a group. No lock is held. */
void av_responder_datagram(uint32_t qp_number, const struct av_datagram *datagram);
void av_responder_multicast(const union ibv_gid *group, const struct av_datagram *datagram);
