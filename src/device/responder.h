/*
 * What a responder allows, decided from what it publishes. The local link's requester asks about
 * another process's record; the responder for packets asks about our own.
 */
#pragma once

#include "device/receive.h"
#include "device/placement.h"

bool av_rule_ready(const struct av_record *record, struct av_cause *cause);
/* Whether this is the first packet to reach a connected QP in RTR. */
bool av_rule_establishes(struct av_record *record);
/* A one-sided request, all but its key. */
bool av_rule_request(const struct av_record *record, const struct av_request *request,
		     struct av_cause *cause);
bool av_rule_datagram(const struct av_record *record, uint32_t qkey, struct av_cause *cause);
/* srq is NULL if the number names nothing. */
bool av_rule_xrc(const struct av_record *record, const struct av_record *srq, uint32_t srq_number,
		 struct av_cause *cause);
/* Whether a message of this length fits the receive. */
bool av_rule_fits(const struct av_rq_view *view, uint32_t slot, uint32_t length, bool datagram,
		  struct av_cause *cause);

static inline struct av_key_use av_request_use(const struct av_request *request, uint32_t pd,
					       uint32_t qp_number)
{
	return (struct av_key_use){AV_KEY_REMOTE,    request->rkey,  pd, qp_number, request->access,
				   request->address, request->length};
}
