/* Request packets: describes each to the responder, and places it or arranges its NAK. */
#include "device/hooks.h"
#include "link/roce/rc/parts.h"
#include "link/roce/udp/parting.h"

#define MESSAGE_KINDS (AV_IS_SEND | AV_IS_WRITE)
#define WORD 8

void av_abandon_message(struct av_flow *flow)
{
	struct av_responder *responder = &flow->responder;

	if (responder->claim.rq)
		av_responder_abandon(flow->qp, &responder->claim);
	responder->claim.rq = NULL;
	responder->receiving = 0;
}

static void expect(struct av_flow *flow, uint32_t psn)
{
	flow->responder.expected = flow->qp->attr.rq_psn = psn & AV_PSN_MASK;
	av_store(&flow->qp->record->expected_psn, psn & AV_PSN_MASK);
}

static bool check_order(const struct av_flow *flow, const struct av_packet *packet, unsigned traits,
			struct av_cause *cause)
{
	unsigned continues = traits & AV_IS_FIRST ? 0 : traits & MESSAGE_KINDS;

	if (continues != flow->responder.receiving)
		return av_refuse(cause, WIRE_ORDER, flow->qp->ibv.qp_num, packet->opcode,
				 packet->psn);
	if (packet->length > flow->mtu || (!(traits & AV_IS_LAST) && packet->length != flow->mtu))
		return av_refuse(cause, WIRE_PACKET_SIZE, flow->qp->ibv.qp_num, packet->length,
				 flow->qp->attr.path_mtu);
	return true;
}

static void complete_receive(struct av_flow *flow, const struct av_packet *packet, unsigned traits)
{
	struct av_responder *responder = &flow->responder;
	struct av_arrival arrival = {.opcode = traits & AV_IS_SEND ? IBV_WC_RECV
								   : IBV_WC_RECV_RDMA_WITH_IMM,
				     .length = responder->offset,
				     .immediate = packet->immediate,
				     .wc_flags = (traits & AV_HAS_IMMEDIATE ? IBV_WC_WITH_IMM : 0) |
						 (traits & AV_HAS_IETH ? IBV_WC_WITH_INV : 0),
				     .solicited = packet->solicited};
	struct av_claim claim = responder->claim;

	responder->claim.rq = NULL;
	av_responder_complete(flow->qp, &claim, &arrival);
}

static bool take_send(struct av_flow *flow, const struct av_packet *packet, unsigned traits,
		      struct av_cause *cause)
{
	struct av_responder *responder = &flow->responder;

	return av_responder_scatter(&responder->claim, responder->offset, packet->payload,
				    packet->length, cause) &&
	       (!(traits & AV_HAS_IETH) ||
		av_responder_invalidate(flow->qp, packet->immediate, cause));
}

/* The final word must be stored whole, so its start waits if the last packet has only its end. */
static bool write_payload(struct av_flow *flow, const struct av_packet *packet,
			  struct av_cause *cause)
{
	struct av_responder *responder = &flow->responder;
	uint32_t left = responder->request.length - responder->offset - packet->length;
	uint32_t held = responder->held_length, length = packet->length;
	const uint8_t *from = packet->payload;
	uint8_t joined[2 * WORD];

	responder->held_length = 0;
	if (held) {
		memcpy(mempcpy(joined, responder->held, held), from, length);
		from = joined;
		length += held;
	} else if (left && left < WORD) {
		responder->held_length = WORD;
		length -= WORD;
		memcpy(responder->held, from + length, WORD);
	}
	return !length || av_responder_write(flow->qp, &responder->request,
					     responder->offset - held, from, length, cause);
}

static bool take_write(struct av_flow *flow, const struct av_packet *packet, unsigned traits,
		       struct av_cause *cause)
{
	struct av_responder *responder = &flow->responder;
	uint32_t end = responder->offset + packet->length;

	if (traits & AV_IS_LAST ? end != responder->request.length
				: end >= responder->request.length)
		return av_refuse(cause, WIRE_LENGTH, flow->qp->ibv.qp_num, end,
				 responder->request.length);
	return write_payload(flow, packet, cause);
}

static bool take_data(struct av_flow *flow, const struct av_packet *packet, unsigned traits,
		      const struct av_request *request, struct av_cause *cause)
{
	struct av_responder *responder = &flow->responder;

	if (traits & AV_IS_FIRST) {
		responder->offset = responder->held_length = 0;
		responder->request = *request;
	}
	if (!(traits & AV_IS_SEND ? take_send : take_write)(flow, packet, traits, cause))
		return false;
	responder->offset += packet->length;
	responder->receiving = traits & AV_IS_LAST ? 0 : traits & MESSAGE_KINDS;
	responder->msn += !responder->receiving;
	expect(flow, packet->psn + 1);
	/* An ACK also takes the place of a NAK that this packet has made untrue. */
	if (flow->transport != AV_UC && (packet->ack_request || responder->due))
		responder->due = AV_SYNDROME_ACK;
	if (traits & AV_IS_LAST && flow->parting_ack) {
		responder->unacknowledged = true;
		av_release(flow->parting_ack, av_parting_ack(packet->psn, responder->msn));
	}
	if (traits & AV_IS_LAST && responder->claim.rq)
		complete_receive(flow, packet, traits);
	return true;
}

static bool describe_atomic(const struct av_packet *packet, unsigned traits,
			    struct av_atomic *atomic)
{
	bool adding = (packet->opcode & ~AV_TRANSPORT_BITS) == AV_OP_FETCH_ADD;

	*atomic = (struct av_atomic){.kind = adding ? AV_FETCH_ADD : AV_COMPARE_SWAP,
				     .size = WORD,
				     .value = packet->value,
				     .value_mask = adding ? 0 : UINT64_MAX,
				     .compare = packet->compare,
				     .compare_mask = UINT64_MAX};
	if (!(traits & AV_HAS_MASKS))
		return true;
	atomic->kind = packet->masks.kind;
	atomic->size = packet->masks.size;
	atomic->big_endian = packet->masks.big_endian;
	atomic->value_mask = packet->masks.value;
	atomic->compare_mask = packet->masks.compare;
	return packet->masks.kind <= AV_SWAP && (atomic->size == 4 || atomic->size == WORD);
}

static uint32_t access_of(unsigned traits)
{
	if (traits & MESSAGE_KINDS)
		return traits & AV_IS_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0;
	return traits & AV_IS_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
}

/* False if the packet makes no sense where it stands in the stream. */
static bool describe(struct av_flow *flow, const struct av_packet *packet, unsigned traits,
		     struct av_message *message, struct av_cause *cause)
{
	const struct av_responder *responder = &flow->responder;
	struct av_request *request = &message->request;
	uint32_t number = flow->qp->ibv.qp_num;
	struct av_atomic atomic;

	*message = (struct av_message){
		.request = {access_of(traits), packet->rkey, packet->address, packet->dma_length,
			    packet->srq_number},
		.psn = packet->psn,
		.in_flight = traits & MESSAGE_KINDS ? 0 : av_resources_in_use(flow),
		.takes_receive = traits & (AV_IS_SEND | AV_HAS_IMMEDIATE),
		.invalidates = traits & AV_HAS_IETH,
		.continues = !(traits & AV_IS_FIRST),
	};
	if (!check_order(flow, packet, traits, cause))
		return false;
	if (message->continues)
		*request = responder->request;
	if (traits & AV_IS_SEND) {
		request->rkey = packet->immediate;
		request->length = (message->continues ? responder->offset : 0) + packet->length;
	} else if (traits & AV_IS_ATOMIC) {
		if (!describe_atomic(packet, traits, &atomic))
			return av_refuse(cause, WIRE_ORDER, number, packet->opcode, packet->psn);
		request->length = atomic.size;
	}
	return request->length <= AV_MAX_MESSAGE ||
	       av_refuse(cause, WIRE_LENGTH, number, request->length, AV_MAX_MESSAGE);
}

static bool take_read_or_atomic(struct av_flow *flow, struct av_outbox *outbox,
				const struct av_packet *packet, unsigned traits,
				const struct av_request *request, struct av_cause *cause)
{
	struct av_responder_resource resource = {*request, .psn = packet->psn, .packets = 1};
	struct av_atomic atomic;

	if (traits & AV_IS_READ) {
		resource.packets = av_packet_count(request->length, flow->mtu);
	} else {
		describe_atomic(packet, traits, &atomic);
		if (!av_responder_atomic(flow->qp, request, &atomic, &resource.original, cause))
			return false;
	}
	resource.msn = ++flow->responder.msn;
	flow->responder.due = 0; /* a response acknowledges all before it */
	expect(flow, packet->psn + resource.packets);
	av_respond(flow, outbox, &resource);
	return true;
}

static bool take(struct av_flow *flow, struct av_outbox *outbox, const struct av_packet *packet,
		 unsigned traits, struct av_cause *cause)
{
	struct av_message message;
	struct av_cause malformed;

	if (!describe(flow, packet, traits, &message, &malformed))
		message.malformed = &malformed;
	if (!av_responder_admit_packet(flow->qp, &message, &flow->responder.claim, cause))
		return false;
	return traits & MESSAGE_KINDS
		       ? take_data(flow, packet, traits, &message.request, cause)
		       : take_read_or_atomic(flow, outbox, packet, traits, &message.request, cause);
}

static bool scatter_train(struct av_flow *flow, const struct av_train *train, uint32_t count)
{
	struct av_responder *responder = &flow->responder;
	const uint8_t *payload = train->first.payload;
	struct av_cause ignored;

	for (uint32_t i = 0; i < count; i++, payload += train->stride)
		if (!av_responder_scatter(&responder->claim, responder->offset + i * flow->mtu,
					  payload, flow->mtu, &ignored))
			return false;
	return true;
}

/* The packets are admitted as one long one. If that fails, taking them one by one finds where. */
bool av_take_requests(struct av_flow *flow, const struct av_train *train, uint32_t count)
{
	struct av_responder *responder = &flow->responder;
	const struct av_packet *first = &train->first;
	unsigned traits = av_opcode_traits(first->opcode);
	uint32_t bytes = count * flow->mtu, offset = traits & AV_IS_FIRST ? 0 : responder->offset;
	struct av_message message;
	struct av_request *request = &message.request;
	struct av_cause ignored;

	if (unlikely(flow->qp->chaos) || first->psn != responder->expected ||
	    !describe(flow, first, traits, &message, &ignored))
		return false;
	if (traits & AV_IS_SEND || (traits & AV_IS_FIRST && request->length == flow->mtu))
		request->length = offset + bytes;
	else if (traits & AV_IS_FIRST || offset + bytes + WORD > request->length)
		return false;
	if (request->length > AV_MAX_MESSAGE ||
	    !av_responder_admit_packet(flow->qp, &message, &responder->claim, &ignored) ||
	    !(traits & AV_IS_SEND ? scatter_train(flow, train, count)
				  : av_place_train(flow->qp, NULL, request, offset, train, count)))
		return false;
	responder->offset += bytes;
	responder->msn += traits & AV_IS_LAST ? count : 0;
	responder->refusing = responder->after_gap = false;
	expect(flow, first->psn + count);
	return true;
}

/* One NAK, and one more whenever the PSNs turn back, which shows that a new try has failed too. */
static void refuse_early_packet(struct av_responder *responder, uint32_t psn)
{
	if (!responder->refusing ||
	    (responder->after_gap && av_psn_distance(psn, responder->last_refused) <= 0))
		responder->due = AV_SYNDROME_SEQUENCE;
	responder->after_gap |= !responder->refusing;
	responder->refusing = true;
	responder->last_refused = psn;
}

static void take_reliable(struct av_flow *flow, struct av_outbox *outbox,
			  const struct av_packet *packet, unsigned traits)
{
	struct av_responder *responder = &flow->responder;
	struct av_cause cause;

	if (take(flow, outbox, packet, traits, &cause)) {
		responder->refusing = responder->after_gap = false;
	} else if (cause.code == AV_CAUSE_PSN_AHEAD) {
		refuse_early_packet(responder, packet->psn);
	} else if (cause.code == AV_CAUSE_PSN_BEHIND) {
		if (!(traits & MESSAGE_KINDS))
			av_respond_again(flow, outbox, packet, traits);
		else if (!responder->due)
			responder->due = AV_SYNDROME_ACK;
	} else if (av_outcome(&cause).effect == AV_EFFECT_RNR) {
		responder->due = AV_SYNDROME_RNR | flow->qp->attr.min_rnr_timer;
		responder->refusing = true;
		responder->after_gap = false;
	} else if (av_outcome(&cause).effect != AV_EFFECT_SILENCE) {
		av_refuse_request(flow, outbox, packet->psn, &cause);
	}
}

/* UC drops a message with a hole in it, and starts again at the next first packet. */
static void take_unreliable(struct av_flow *flow, struct av_outbox *outbox,
			    const struct av_packet *packet, unsigned traits)
{
	struct av_responder *responder = &flow->responder;
	struct av_cause cause;

	if (!responder->receiving && !(traits & AV_IS_FIRST))
		return;
	if (responder->receiving && (packet->psn != responder->expected || traits & AV_IS_FIRST)) {
		av_refuse(&cause, WIRE_GAP, flow->qp->ibv.qp_num, responder->expected, packet->psn);
		av_watch_incident(
			&(struct av_incident){AV_RESPONDER_DROPPED, flow->qp, .cause = &cause});
		av_abandon_message(flow);
		if (!(traits & AV_IS_FIRST))
			return;
	}
	if (take(flow, outbox, packet, traits, &cause) ||
	    av_outcome(&cause).effect == AV_EFFECT_SILENCE)
		return;
	/* A bad receive is our own program's error, and fails the QP on every transport. */
	if (responder->claim.rq && av_outcome(&cause).event == AV_NO_EVENT) {
		av_refuse_request(flow, outbox, packet->psn, &cause);
		return;
	}
	av_watch_incident(&(struct av_incident){AV_RESPONDER_DROPPED, flow->qp, .cause = &cause});
	av_abandon_message(flow);
}

void av_take_request(struct av_flow *flow, struct av_outbox *outbox, const struct av_packet *packet,
		     unsigned traits)
{
	if (flow->transport == AV_UC)
		take_unreliable(flow, outbox, packet, traits);
	else
		take_reliable(flow, outbox, packet, traits);
}
