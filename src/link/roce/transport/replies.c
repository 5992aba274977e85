/* The responder's answering half. Replies leave in PSN order, so an ACK waits behind responses. */
#include "link/roce/transport/parts.h"

/* Memory that changes while it is lent spoils a response, and a duplicate READ may mean that. */
#define CAREFUL_READS 64

static struct av_answer *answer_at(struct av_responder *responder, uint32_t count)
{
	return &responder->answers[count % AV_MAX_RD_ATOMIC];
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
	bool claimed = responder->claimed;

	av_outbox_settle(outbox);
	responder->claimed = false;
	av_responder_fail(flow->qp, claimed ? &responder->claim : NULL, cause);
	if (flow->transport == AV_UC)
		return;
	if (status == IBV_WC_RETRY_EXC_ERR)
		add_acknowledgement(flow, outbox, AV_SYNDROME_ACK, psn - 1);
	else
		add_acknowledgement(flow, outbox, av_nak_syndrome(status), psn);
}

static bool add_response(struct av_flow *flow, struct av_outbox *outbox,
			 const struct av_answer *answer, struct av_source *source,
			 struct av_cause *cause)
{
	struct av_packet packet = {.opcode = flow->transport | AV_OP_ATOMIC_ACK,
				   .dest_qp = flow->qp->attr.dest_qp_num,
				   .psn = answer->psn + answer->next,
				   .syndrome = AV_SYNDROME_ACK,
				   .msn = answer->msn,
				   .value = answer->original};

	if (answer->request.access == IBV_ACCESS_REMOTE_READ) {
		packet.opcode = av_response_opcode(flow->transport, answer->next == answer->first,
						   answer->next + 1 == answer->packets);
		packet.length = av_share(flow, answer->request.length, answer->next);
	}
	/* The first two end one GSO run, and the next begins here: better not to cut it. */
	if (answer->next == answer->first + 2)
		av_outbox_make_room(outbox, AV_MIN(answer->packets - answer->next, AV_FULL_RUN));
	return av_outbox_add_from(outbox, &packet, source, answer->next * flow->mtu, cause);
}

static void send_answers(struct av_flow *flow, struct av_outbox *outbox)
{
	struct av_responder *responder = &flow->responder;
	unsigned sent = 0;
	struct av_cause cause;

	responder->answering = true;
	for (uint32_t i = 0; i < AV_MAX_RD_ATOMIC; i++) {
		struct av_answer *answer = answer_at(responder, responder->answer_count + i);

		if (answer->next == answer->packets)
			continue;
		struct av_source source = {flow->qp, .read = &answer->request,
					   .lend = !responder->careful};

		for (; answer->next < answer->packets; answer->next++) {
			if (sent++ == AV_BURST)
				return;
			if (add_response(flow, outbox, answer, &source, &cause))
				continue;
			/* The key may rightly be gone by the time that a stale duplicate comes. */
			if (!answer->repeated) {
				av_refuse_request(flow, outbox, answer->psn + answer->next, &cause);
				return;
			}
			answer->next = answer->packets - 1;
		}
	}
	responder->answering = false;
}

bool av_can_answer(const struct av_flow *flow, struct av_cause *cause)
{
	const struct av_responder *responder = &flow->responder;
	unsigned depth = AV_MIN(flow->qp->attr.max_dest_rd_atomic, AV_MAX_RD_ATOMIC), busy = 0;

	for (unsigned i = 0; responder->answering && i < AV_MAX_RD_ATOMIC; i++)
		busy += !responder->answers[i].repeated &&
			responder->answers[i].next < responder->answers[i].packets;
	return !busy || busy < depth ||
	       av_refuse(cause, READ_DEPTH, flow->qp->ibv.qp_num, depth, busy + 1);
}

void av_answer(struct av_flow *flow, struct av_outbox *outbox, const struct av_answer *answer)
{
	struct av_responder *responder = &flow->responder;

	*answer_at(responder, responder->answer_count++) = *answer;
	responder->careful -= responder->careful != 0;
	send_answers(flow, outbox);
}

/* A READ reads again, from the packet that is asked for; an atomic only repeats its result. */
void av_answer_again(struct av_flow *flow, struct av_outbox *outbox, const struct av_packet *packet,
		     unsigned traits)
{
	struct av_responder *responder = &flow->responder;
	uint32_t access = traits & AV_IS_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;

	for (uint32_t age = 1; age <= AV_MAX_RD_ATOMIC; age++) {
		struct av_answer *answer = answer_at(responder, responder->answer_count - age);
		uint32_t index = (packet->psn - answer->psn) & AV_PSN_MASK;

		if (index >= answer->packets || answer->request.access != access ||
		    answer->request.rkey != packet->rkey)
			continue;
		answer->repeated |= answer->next == answer->packets;
		answer->first = answer->next = index;
		responder->careful = CAREFUL_READS;
		send_answers(flow, outbox);
		return;
	}
}

void av_send_replies(struct av_flow *flow, struct av_outbox *outbox)
{
	struct av_responder *responder = &flow->responder;

	if (responder->answering)
		send_answers(flow, outbox);
	if (!responder->due || responder->answering)
		return;
	add_acknowledgement(flow, outbox, responder->due,
			    responder->expected - (responder->due == AV_SYNDROME_ACK));
	responder->due = 0;
}
