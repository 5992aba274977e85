/* The responder's answering half. Replies leave in PSN order, so an ACK waits behind responses. */
#include "device/chaos/chaos.h"
#include "link/roce/rc/parts.h"

/*
 * A response that is sent from the memory itself gets a bad ICRC if the memory changes meanwhile. A
 * duplicate READ may mean that, so this many READs after one are answered from a copy.
 */
#define CAREFUL_READS 64

static struct av_responder_resource *resource_at(struct av_responder *responder, uint32_t count)
{
	return &responder->resources[count % AV_MAX_RD_ATOMIC];
}

static void add_acknowledgement(struct av_flow *flow, struct av_outbox *outbox, uint8_t syndrome,
				uint32_t psn)
{
	av_outbox_add(outbox, &(struct av_packet){.opcode = flow->transport | AV_OP_ACK,
						  .dest_qp = flow->qp->attr.dest_qp_num,
						  .psn = psn,
						  .syndrome = syndrome,
						  .msn = flow->responder.msn});
}

void av_refuse_request(struct av_flow *flow, struct av_outbox *outbox, uint32_t psn,
		       const struct av_cause *cause)
{
	struct av_responder *responder = &flow->responder;
	enum ibv_wc_status status = av_outcome(cause).status;
	struct av_claim claim = responder->claim;

	av_outbox_settle(outbox);
	responder->claim.rq = NULL;
	av_responder_fail(flow->qp, claim.rq ? &claim : NULL, cause);
	if (flow->transport == AV_UC)
		return;
	if (status == IBV_WC_RETRY_EXC_ERR)
		add_acknowledgement(flow, outbox, AV_SYNDROME_ACK, psn - 1);
	else
		add_acknowledgement(flow, outbox, av_nak_syndrome(status), psn);
}

/* Gives the number of responses: a train, or one, or 0 with a cause. */
static uint32_t add_responses(struct av_flow *flow, struct av_outbox *outbox,
			      const struct av_responder_resource *resource,
			      struct av_source *source, struct av_cause *cause)
{
	struct av_packet packet = {.opcode = flow->transport | AV_OP_ATOMIC_ACK,
				   .dest_qp = flow->qp->attr.dest_qp_num,
				   .psn = resource->psn + resource->next,
				   .syndrome = AV_SYNDROME_ACK,
				   .msn = resource->msn,
				   .value = resource->original};
	uint32_t before_last = resource->packets - 1 - resource->next, added = 0;
	uint32_t offset = resource->next * flow->mtu;
	bool first = resource->next == resource->first;

	if (resource->request.access == IBV_ACCESS_REMOTE_READ) {
		packet.opcode = av_response_opcode(flow->transport, first, !before_last);
		packet.length = av_share(flow, resource->request.length, resource->next);
	}
	if (!first && before_last)
		added = av_outbox_add_train(outbox, &packet, before_last, source, offset);
	return added ?: av_outbox_add_from(outbox, &packet, source, offset, cause);
}

static void send_responses(struct av_flow *flow, struct av_outbox *outbox)
{
	struct av_responder *responder = &flow->responder;
	uint32_t sent = 0, added;
	struct av_cause cause;

	responder->responding = true;
	for (uint32_t i = 0; i < AV_MAX_RD_ATOMIC; i++) {
		struct av_responder_resource *resource =
			resource_at(responder, responder->resource_count + i);

		if (resource->next == resource->packets)
			continue;
		struct av_source source = {flow->qp, .read = &resource->request,
					   .lend = !responder->careful};

		for (; resource->next < resource->packets; resource->next += added, sent += added) {
			if (sent >= av_burst(flow))
				return;
			added = add_responses(flow, outbox, resource, &source, &cause);
			if (added)
				continue;
			/* The key may rightly be gone by the time that a stale duplicate comes. */
			if (!resource->repeated) {
				av_refuse_request(flow, outbox, resource->psn + resource->next,
						  &cause);
				return;
			}
			resource->next = resource->packets;
		}
	}
	responder->responding = false;
}

/*
 * A READ or an atomic holds a resource until its response has left. Requests that arrived in one
 * batch were all sent before we answered any, so they count too, however soon we answer.
 */
unsigned av_resources_in_use(struct av_flow *flow)
{
	struct av_responder *responder = &flow->responder;
	unsigned in_use = responder->resource_count - responder->batch_start;

	for (uint32_t age = in_use + 1; responder->responding && age <= AV_MAX_RD_ATOMIC; age++) {
		const struct av_responder_resource *resource =
			resource_at(responder, responder->resource_count - age);

		in_use += !resource->repeated && resource->next < resource->packets;
	}
	return in_use;
}

void av_respond(struct av_flow *flow, struct av_outbox *outbox,
		const struct av_responder_resource *resource)
{
	struct av_responder *responder = &flow->responder;

	*resource_at(responder, responder->resource_count++) = *resource;
	responder->careful -= responder->careful != 0;
	send_responses(flow, outbox);
}

/* A READ reads again, from the packet that is asked for; an atomic only repeats its result. */
void av_respond_again(struct av_flow *flow, struct av_outbox *outbox,
		      const struct av_packet *packet, unsigned traits)
{
	struct av_responder *responder = &flow->responder;
	uint32_t access = traits & AV_IS_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;

	for (uint32_t age = 1; age <= AV_MAX_RD_ATOMIC; age++) {
		struct av_responder_resource *resource =
			resource_at(responder, responder->resource_count - age);
		uint32_t index = (packet->psn - resource->psn) & AV_PSN_MASK;

		if (index >= resource->packets || resource->request.access != access ||
		    resource->request.rkey != packet->rkey)
			continue;
		resource->repeated |= resource->next == resource->packets;
		resource->first = resource->next = index;
		responder->careful = CAREFUL_READS;
		send_responses(flow, outbox);
		return;
	}
}

void av_send_replies(struct av_flow *flow, struct av_outbox *outbox)
{
	struct av_responder *responder = &flow->responder;

	if (responder->responding)
		send_responses(flow, outbox);
	if (!responder->due || responder->responding ||
	    (unlikely(flow->qp->chaos) && av_chaos_withholds_ack(flow->qp)))
		return;
	add_acknowledgement(flow, outbox, responder->due,
			    responder->expected - (responder->due == AV_SYNDROME_ACK));
	responder->due = 0;
	responder->unacknowledged = false;
}
