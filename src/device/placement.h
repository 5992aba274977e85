/*
 * Placing what arrives for our own QPs, and completing their receives. Calls need the QP's lock,
 * and make their own hazard sections. A false return comes with a cause.
 */
#pragma once

#include <sys/uio.h>

#include "device/hooks.h"
#include "device/responder.h"

/* A receive that a message has taken. rq is NULL while there is none. */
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

/* The rest of what it says: who took the message, who sent it, and when. */
struct av_origin {
	uint32_t qp_number, source_qp;
	uint16_t source_lid;
	uint8_t sl;
	uint64_t timestamp; /* 0 for now */
};

struct av_datagram {
	uint32_t qkey, source_qp, psn;
	uint16_t source_lid;
	uint8_t sl;
	const void *grh; /* AV_GRH_BYTES, or NULL */
	const void *payload;
	struct av_arrival arrival; /* length is the payload's */
};

/* av_responder_admit for a packet. Each claim ends in exactly one of complete, abandon and fail. */
bool av_responder_admit_packet(struct av_qp *qp, const struct av_message *message,
			       struct av_claim *claim, struct av_cause *cause);

/* For an admitted request. Each checks the key again for its part, as it may have been revoked. */
bool av_responder_write(struct av_qp *qp, const struct av_request *request, uint32_t offset,
			const void *from, uint32_t length, struct av_cause *cause);
/* av_responder_write, but never put off by --chaos. */
bool av_responder_place(struct av_qp *qp, const struct av_request *request, uint32_t offset,
			const void *from, uint32_t length, struct av_cause *cause);
bool av_responder_read(struct av_qp *qp, const struct av_request *request, uint32_t offset,
		       void *to, uint32_t length, struct av_cause *cause);
bool av_responder_atomic(struct av_qp *qp, const struct av_request *request,
			 const struct av_atomic *atomic, uint64_t *old_value,
			 struct av_cause *cause);
/* As av_wr_locate, inside the caller's section: lets a READ be answered without a copy. */
bool av_responder_locate(struct av_qp *qp, const struct av_request *request, uint32_t offset,
			 uint32_t length, struct iovec *piece, struct av_cause *cause);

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
void av_responder_multicast(const struct av_device *device, const union ibv_gid *group,
			    const struct av_datagram *datagram);

/* For a link that brings messages under the receive CQ's lock. */

/* The QP has been checked. It claims a receive, places the datagram and completes the receive. */
void av_responder_place_datagram(struct av_qp *qp, const struct av_datagram *datagram,
				 uint64_t timestamp);
/* Fails a receive. Later arrivals are void, and the QP moves to ERR when its lock is free. */
void av_responder_fail_receive(struct av_qp *qp, uint32_t slot, const struct av_cause *cause,
			       bool report);
/*
 * With the QP's lock held: av_responder_fail without a claim. wr_id is a failed receive's, or NULL.
 */
void av_responder_refused(struct av_qp *qp, const struct av_cause *cause, const uint64_t *wr_id);

/* Completes a receive well. qp is NULL for an XRC SRQ. */
AV_INLINE void av_responder_deliver(struct av_cq *cq, struct av_qp *qp, struct av_rq *rq,
				    uint32_t slot, const struct av_arrival *arrival,
				    const struct av_origin *origin)
{
	struct av_cqe spare;
	struct av_cqe *cqe = av_cq_reserve(cq, &spare, av_load(&av_watching));

	*cqe = (struct av_cqe){
		.wc.opcode = arrival->opcode,
		.wc.byte_len = arrival->length,
		.wc.imm_data = arrival->immediate,
		.wc.qp_num = origin->qp_number,
		.wc.src_qp = origin->source_qp,
		.wc.wc_flags = arrival->wc_flags,
		.wc.slid = origin->source_lid,
		.wc.sl = origin->sl,
		.solicited = arrival->solicited,
		.timestamp = origin->timestamp,
	};
	av_receive_finish(rq, slot, cqe);
	av_cq_commit(cq, cqe, &spare);
	if (qp)
		av_add(&qp->received_bytes, arrival->length);
}

AV_INLINE struct av_origin av_connected_origin(const struct av_qp *qp)
{
	return (struct av_origin){qp->ibv.qp_num, qp->attr.dest_qp_num, qp->attr.ah_attr.dlid,
				  qp->attr.ah_attr.sl, 0};
}
