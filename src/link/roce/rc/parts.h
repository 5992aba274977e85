/* What the parts of the transport call in each other. */
#pragma once

#include "link/roce/rc/flow.h"

/* The most packets sent in one go, so that the QP's lock is never held for long. Whole runs. */
static inline uint32_t av_burst(const struct av_flow *flow)
{
	return 256 - 256 % flow->run;
}

/* In link_data[1]: each packet of the request is a WRITE of its own. See slices.c. */
#define AV_SLICED (UINT64_C(1) << 63)

static inline struct av_rc_range av_wqe_span(const struct av_wqe *wqe)
{
	return (struct av_rc_range){wqe->link_data[0], wqe->link_data[1] & ~AV_SLICED};
}

static inline struct av_rc_range *av_oldest_awaited(struct av_requester *requester)
{
	if (requester->awaited_head == requester->awaited_tail)
		return NULL;
	return &requester->awaited[requester->awaited_head % AV_MAX_RD_ATOMIC];
}

/* The length of packet index of a message. */
static inline uint32_t av_share(const struct av_flow *flow, uint32_t length, uint32_t index)
{
	return AV_MIN(flow->mtu, length - index * flow->mtu);
}

/* requests.c: turns work requests into packets. */
void av_send_requests(struct av_flow *flow, struct av_outbox *outbox, uint64_t now);

/* slices.c: which WRITEs leave as packets of one length. */
void av_note_written(struct av_requester *requester, const struct av_wqe *wqe);
bool av_may_slice(const struct av_flow *flow, const struct av_wqe *wqe);

/* progress.c: what answers and silence do to the requests in flight. */
void av_take_response(struct av_flow *flow, const struct av_packet *packet, unsigned traits,
		      uint64_t now);
/* Takes the first count packets of a longer train. False leaves them to be taken one by one. */
bool av_take_responses(struct av_flow *flow, const struct av_train *train, uint32_t count,
		       uint64_t now);
void av_take_congestion(struct av_flow *flow);
void av_retire_requests(struct av_flow *flow);
void av_start_timers(struct av_flow *flow, uint64_t now);
void av_check_timers(struct av_flow *flow, uint64_t now);

/* arrivals.c: executes the peer's requests. */
void av_take_request(struct av_flow *flow, struct av_outbox *outbox, const struct av_packet *packet,
		     unsigned traits);
/* As av_take_responses. */
bool av_take_requests(struct av_flow *flow, const struct av_train *train, uint32_t count);
void av_abandon_message(struct av_flow *flow);

/* place.c: copies count payloads to our own request's buffers, or else to a WRITE's range. */
bool av_place_train(struct av_qp *qp, const struct ibv_send_wr *wr, const struct av_request *write,
		    uint32_t offset, const struct av_train *train, uint32_t count);

/* replies.c: ACKs, NAKs and responses. */
unsigned av_resources_in_use(struct av_flow *flow);
void av_respond(struct av_flow *flow, struct av_outbox *outbox,
		const struct av_responder_resource *resource);
void av_respond_again(struct av_flow *flow, struct av_outbox *outbox,
		      const struct av_packet *packet, unsigned traits);
void av_send_replies(struct av_flow *flow, struct av_outbox *outbox);
/* Sends the NAK for the cause, and fails the QP. */
void av_refuse_request(struct av_flow *flow, struct av_outbox *outbox, uint32_t psn,
		       const struct av_cause *cause);
