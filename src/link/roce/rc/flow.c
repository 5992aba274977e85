/* The transport's entry points, which hand each event to the requester or the responder. */
#include "device/chaos/chaos.h"
#include "link/roce/rc/parts.h"

/* As a ConnectX does by default. */
#define NOTICE_INTERVAL (50 * AV_MICROSECOND)

void av_flow_init(struct av_flow *flow, struct av_qp *qp)
{
	*flow = (struct av_flow){.qp = qp,
				 .transport = av_qp_transport(qp->ibv.qp_type),
				 .mtu = av_mtu_bytes(qp->attr.path_mtu),
				 .responder.expected = qp->attr.rq_psn & AV_PSN_MASK};
	flow->run = av_frames_per_run(flow->mtu + AV_TEMPLATE_BYTES);
}

void av_flow_start_sending(struct av_flow *flow, uint32_t window_limit)
{
	struct av_requester *requester = &flow->requester;
	struct av_qp *qp = flow->qp;

	requester->oldest = requester->next = requester->frontier = qp->attr.sq_psn & AV_PSN_MASK;
	requester->cursor = requester->admitted = av_sq_oldest(qp);
	/* A window grows until it causes a loss, which a QP without retries would not survive. */
	av_window_init(&requester->window, qp->attr.retry_cnt ? window_limit : 0);
}

void av_flow_halt(struct av_flow *flow, struct av_outbox *outbox)
{
	if (unlikely(flow->qp->chaos))
		av_chaos_place_payload(flow->qp);
	/* What has completed here must not fail at the peer. */
	if (!flow->halted && !flow->responder.responding && flow->responder.due == AV_SYNDROME_ACK)
		av_send_replies(flow, outbox);
	av_abandon_message(flow);
	flow->halted = true;
}

void av_flow_receive(struct av_flow *flow, struct av_outbox *outbox, const struct av_packet *packet,
		     uint64_t now)
{
	unsigned traits = av_opcode_traits(packet->opcode);

	if (flow->halted)
		return;
	if (traits & AV_IS_CNP) {
		av_take_congestion(flow);
		return;
	}
	if (av_opcode_transport(packet->opcode) != flow->transport)
		return;
	/* Responses that still borrow memory must leave before anything can change it. */
	if (!(traits & AV_IS_READ))
		av_outbox_settle(outbox);
	if (traits & AV_IS_RESPONSE)
		av_take_response(flow, packet, traits, now);
	else
		av_take_request(flow, outbox, packet, traits);
}

/*
 * All but the last packet are placed at once, if nothing is unusual about them. The last, and all
 * that is unusual, go one by one, so acknowledgements and errors are decided in one place.
 */
void av_flow_receive_train(struct av_flow *flow, struct av_outbox *outbox,
			   const struct av_train *train, uint64_t now)
{
	const struct av_packet *first = &train->first;
	uint32_t taken = 0;

	if (train->count == 1) {
		av_flow_receive(flow, outbox, first, now);
		return;
	}
	if (!flow->halted && av_opcode_transport(first->opcode) == flow->transport &&
	    first->length == flow->mtu) {
		av_outbox_settle(outbox);
		if (av_opcode_traits(first->opcode) & AV_IS_RESPONSE
			    ? av_take_responses(flow, train, train->count - 1, now)
			    : av_take_requests(flow, train, train->count - 1))
			taken = train->count - 1;
	}
	for (; taken < train->count; taken++) {
		struct av_packet packet = av_train_packet(train, taken);

		av_flow_receive(flow, outbox, &packet, now);
	}
}

bool av_flow_is_clocked(const struct av_flow *flow)
{
	return flow->requester.more && flow->requester.oldest != flow->requester.frontier;
}

static bool is_stalled(const struct av_flow *flow)
{
	return flow->share.wants_turn && flow->requester.next == flow->requester.oldest;
}

uint64_t av_flow_deadline(const struct av_flow *flow, uint64_t now)
{
	const struct av_requester *requester = &flow->requester;

	if (flow->halted)
		return AV_NEVER;
	if ((requester->more && !av_flow_is_clocked(flow)) || flow->responder.responding)
		return now;
	if (requester->paused_until)
		return requester->paused_until;
	if (requester->oldest != requester->frontier && !is_stalled(flow))
		return AV_MIN(requester->timeout_at, requester->probe_at);
	return AV_NEVER;
}

uint64_t av_flow_run(struct av_flow *flow, struct av_outbox *outbox, uint64_t now)
{
	flow->responder.batch_start = flow->responder.resource_count;
	/* Requests go first: the peer's program waits for them, but seldom for an ACK. */
	if (!flow->halted && flow->requester.window.size)
		av_send_requests(flow, outbox, now);
	if (!flow->halted)
		av_send_replies(flow, outbox);
	av_outbox_flush(outbox);
	return av_flow_deadline(flow, now);
}

uint64_t av_flow_expire(struct av_flow *flow, struct av_outbox *outbox, uint64_t now)
{
	av_host_check_timers(flow, now);
	if (!flow->halted && !is_stalled(flow))
		av_check_timers(flow, now);
	return av_flow_run(flow, outbox, now);
}

bool av_flow_owes_only_ack(const struct av_flow *flow)
{
	return !flow->halted && flow->responder.due == AV_SYNDROME_ACK &&
	       !flow->responder.responding &&
	       (!flow->requester.window.size || flow->requester.cursor == av_sq_end(flow->qp));
}

void av_flow_add_ack(struct av_flow *flow, struct av_outbox *outbox)
{
	if (!flow->responder.responding)
		av_send_replies(flow, outbox);
}

void av_flow_notify_congestion(struct av_flow *flow, struct av_outbox *outbox, uint64_t now)
{
	static const uint8_t zeros[AV_CNP_PADDING];

	if (flow->halted || now < flow->responder.notified_at + NOTICE_INTERVAL)
		return;
	flow->responder.notified_at = now;
	av_outbox_add(outbox, &(struct av_packet){.opcode = AV_OPCODE_CNP,
						  .dest_qp = flow->qp->attr.dest_qp_num,
						  .payload = zeros,
						  .length = sizeof(zeros)});
}
