/* The requester's listening half: acknowledgements, responses, NAKs, and recovery by go-back-N. */
#include "device/hooks.h"
#include "link/roce/rc/parts.h"

/* This many probes repeat only the last packet, in case the peer is merely slow. */
#define GENTLE_PROBES 4

static struct av_wqe *oldest_request(struct av_flow *flow)
{
	return av_sq_peek(flow->qp, av_sq_oldest(flow->qp));
}

static void start_timeout(struct av_flow *flow, uint64_t now)
{
	uint64_t timeout = av_ack_timeout(&flow->qp->attr);

	flow->requester.timeout_at = timeout == AV_NEVER ? AV_NEVER : now + timeout;
}

/* A probe is an early resend that does not count as a retry. */
static void start_probe(struct av_flow *flow, uint64_t now)
{
	struct av_requester *requester = &flow->requester;
	uint64_t wait = av_window_timeout(&requester->window, requester->probes);

	/* A QP that takes turns has few measurements of its own, and they may be old. */
	if (flow->share.crowded)
		wait = AV_MAX(wait, flow->share.timeout);
	requester->probe_at = flow->qp->attr.retry_cnt ? now + wait : AV_NEVER;
}

void av_start_timers(struct av_flow *flow, uint64_t now)
{
	start_timeout(flow, now);
	start_probe(flow, now);
}

static void report_wait(struct av_flow *flow, const struct av_cause *cause, uint64_t now)
{
	struct av_requester *requester = &flow->requester;
	const struct av_wqe *wqe = oldest_request(flow);

	if (!requester->waiting_since)
		requester->waiting_since = now;
	if (requester->wait_reported || now < requester->waiting_since + AV_SECOND)
		return;
	requester->wait_reported = true;
	av_watch_incident(&(struct av_incident){AV_REQUEST_WAITING, flow->qp, &wqe->wr, wqe->site,
						.cause = cause});
}

void av_retire_requests(struct av_flow *flow)
{
	struct av_requester *requester = &flow->requester;
	struct av_qp *qp = flow->qp;

	while (!flow->halted && (int32_t)(requester->admitted - av_sq_oldest(qp)) > 0 &&
	       av_wqe_span(oldest_request(flow)).end <= requester->oldest) {
		av_note_written(requester, oldest_request(flow));
		av_sq_complete(qp, NULL);
	}
}

static void go_back(struct av_flow *flow)
{
	struct av_requester *requester = &flow->requester;

	requester->next = requester->oldest;
	requester->cursor = av_sq_oldest(flow->qp);
	requester->timed_since = 0;
	flow->share.uncharged_until = 0;
}

void av_take_congestion(struct av_flow *flow)
{
	struct av_requester *requester = &flow->requester;

	if (requester->oldest < requester->shrunk_until || requester->oldest == requester->frontier)
		return;
	if (!flow->share.crowded)
		av_window_shrink(&requester->window);
	requester->shrunk_until = requester->frontier;
	flow->share.congested = true;
}

static void recover(struct av_flow *flow, uint64_t now)
{
	struct av_requester *requester = &flow->requester;

	if (flow->halted || requester->rewound_at == requester->oldest + 1 ||
	    requester->oldest == requester->frontier)
		return;
	if (!flow->qp->attr.retry_cnt) {
		av_sq_complete(flow->qp, &(struct av_cause){AV_CAUSE_WIRE_LOSS,
							    {flow->qp->attr.dest_qp_num,
							     requester->oldest & AV_PSN_MASK}});
		return;
	}
	requester->rewound_at = requester->oldest + 1;
	av_take_congestion(flow);
	go_back(flow);
	start_probe(flow, now);
}

static void advance(struct av_flow *flow, uint64_t to, uint64_t now)
{
	struct av_requester *requester = &flow->requester;

	if (to <= requester->oldest)
		return;
	if (requester->timed_since && to > requester->timed) {
		flow->share.round_trip = now - AV_MIN(now, requester->timed_since);
		av_window_measured(&requester->window, flow->share.round_trip);
		requester->timed_since = 0;
	}
	/* A window that is far from full has proved nothing. */
	if (2 * (requester->frontier - requester->oldest) >= requester->window.size)
		av_window_acknowledged(&requester->window, (uint32_t)(to - requester->oldest));
	requester->oldest = to;
	requester->timeouts = requester->probes = requester->rnr_retries = 0;
	requester->paused_until = requester->waiting_since = 0;
	requester->wait_reported = false;
	requester->heard = true;
	av_start_timers(flow, now);
	av_retire_requests(flow);
	if (requester->next <= to) {
		requester->next = to;
		requester->cursor = av_sq_oldest(flow->qp);
	}
}

/* All before the position has been executed. False if that shows that a response was lost. */
static bool acknowledge(struct av_flow *flow, uint64_t position, uint64_t now)
{
	const struct av_rc_range *awaited = av_oldest_awaited(&flow->requester);
	uint64_t limit = awaited ? AV_MAX(awaited->start, flow->requester.oldest) : position;

	advance(flow, AV_MIN(position, limit), now);
	if (position > limit)
		recover(flow, now);
	return position <= limit && !flow->halted;
}

static void take_rnr(struct av_flow *flow, uint8_t timer, uint64_t now)
{
	struct av_requester *requester = &flow->requester;
	struct av_qp *qp = flow->qp;
	struct av_cause cause = {AV_CAUSE_WIRE_NO_RECEIVE,
				 {qp->attr.dest_qp_num, qp->attr.rnr_retry, timer}};

	if (requester->paused_until)
		return;
	av_watch_rnr(qp);
	if (av_rnr_timeout(qp->attr.rnr_retry, timer) == AV_NEVER) {
		report_wait(flow, &cause, now);
	} else if (requester->rnr_retries++ >= qp->attr.rnr_retry) {
		av_sq_complete(qp, &cause);
		return;
	}
	requester->timeouts = requester->probes = 0;
	requester->heard = true;
	requester->paused_until = now + av_rnr_delay(timer);
	av_window_restart(&requester->window);
	go_back(flow);
}

static void take_refusal(struct av_flow *flow, uint8_t syndrome)
{
	const struct av_wqe *wqe = oldest_request(flow);
	const struct ibv_send_wr *wr = &wqe->wr;
	uint32_t peer = flow->qp->attr.dest_qp_num;
	struct av_packet sent = {0};
	struct av_cause cause;

	if (!av_packet_for_request(&sent, flow->transport, wr, wqe->length, true, true))
		sent.rkey = wr->wr.atomic.rkey;
	if (syndrome == AV_SYNDROME_ACCESS)
		av_refuse(&cause, WIRE_ACCESS, peer, sent.rkey, sent.address, wqe->length);
	else if (syndrome == AV_SYNDROME_INVALID)
		av_refuse(&cause, WIRE_INVALID, peer, wqe->length, flow->qp->attr.path_mtu);
	else if (syndrome == AV_SYNDROME_OPERATION)
		av_refuse(&cause, WIRE_OPERATION, peer);
	else
		av_refuse(&cause, WIRE_BAD_RESPONSE, peer, flow->transport | AV_OP_ACK, syndrome);
	av_sq_complete(flow->qp, &cause);
}

static bool store_response(struct av_flow *flow, const struct av_packet *packet, unsigned traits,
			   struct av_cause *cause)
{
	struct av_requester *requester = &flow->requester;
	const struct av_rc_range *awaited = av_oldest_awaited(requester);
	const struct av_wqe *wqe = oldest_request(flow);
	uint32_t index = (uint32_t)(requester->oldest - av_wqe_span(wqe).start);
	bool reading = wqe->wr.opcode == IBV_WR_RDMA_READ;

	if (!awaited || requester->oldest < awaited->start ||
	    reading != !!(traits & AV_HAS_PAYLOAD) ||
	    (reading && packet->length != av_share(flow, wqe->length, index)))
		return av_refuse(cause, WIRE_BAD_RESPONSE, flow->qp->attr.dest_qp_num,
				 packet->opcode, packet->syndrome, packet->length);
	if (requester->oldest + 1 == awaited->end)
		requester->awaited_head++;
	if (!reading)
		return av_wr_store_result(flow->qp, &wqe->wr, packet->value, cause);
	return (index || av_wr_check(flow->qp, &wqe->wr, true, cause)) &&
	       av_wr_copy_in(flow->qp, &wqe->wr, index * flow->mtu, packet->payload, packet->length,
			     cause);
}

/* Before any progress, an answer about a PSN that we never sent shows where the peer began. */
static void note_stray(struct av_flow *flow, const struct av_packet *packet)
{
	struct av_requester *requester = &flow->requester;
	uint32_t ours = requester->oldest & AV_PSN_MASK, peer = flow->qp->attr.dest_qp_num;

	if (packet->syndrome == AV_SYNDROME_SEQUENCE)
		av_refuse(&requester->misunderstood, PSN_AHEAD, peer, ours, packet->psn);
	else
		av_refuse(&requester->misunderstood, PSN_BEHIND, peer, ours,
			  (packet->psn + 1) & AV_PSN_MASK);
}

void av_take_response(struct av_flow *flow, const struct av_packet *packet, unsigned traits,
		      uint64_t now)
{
	struct av_requester *requester = &flow->requester;
	uint64_t position = requester->oldest + ((packet->psn - requester->oldest) & AV_PSN_MASK);
	uint8_t class = packet->syndrome & AV_SYNDROME_CLASS_BITS;
	bool has_data = traits & (AV_HAS_PAYLOAD | AV_HAS_ORIGINAL);
	struct av_cause cause;

	if (position >= requester->frontier) {
		if (!requester->heard && !has_data)
			note_stray(flow, packet);
		return;
	}
	if (!class && !has_data) {
		acknowledge(flow, position + 1, now);
		return;
	}
	if (!acknowledge(flow, position, now))
		return;
	if (packet->syndrome == AV_SYNDROME_SEQUENCE)
		requester->rewound_at = 0; /* a responder sends one for each try that fails */
	if (class == AV_SYNDROME_RNR)
		take_rnr(flow, packet->syndrome & AV_SYNDROME_CODE_BITS, now);
	else if (packet->syndrome == AV_SYNDROME_SEQUENCE)
		recover(flow, now);
	else if (class)
		take_refusal(flow, packet->syndrome);
	else if (store_response(flow, packet, traits, &cause))
		advance(flow, position + 1, now);
	else
		av_sq_complete(flow->qp, &cause);
}

bool av_take_responses(struct av_flow *flow, const struct av_train *train, uint32_t count,
		       uint64_t now)
{
	struct av_requester *requester = &flow->requester;
	const struct av_rc_range *awaited = av_oldest_awaited(requester);

	/* A READ's first response checks all its buffers, so it must have come. */
	if (train->first.psn != (requester->oldest & AV_PSN_MASK) || !awaited ||
	    requester->oldest <= awaited->start || requester->oldest + count >= awaited->end)
		return false;
	const struct av_wqe *wqe = oldest_request(flow);
	uint32_t index = (uint32_t)(requester->oldest - av_wqe_span(wqe).start);

	if (!av_place_train(flow->qp, &wqe->wr, NULL, index * flow->mtu, train, count))
		return false;
	advance(flow, requester->oldest + count, now);
	return true;
}

static struct av_cause why_silent(struct av_flow *flow)
{
	struct av_cause cause = {AV_CAUSE_WIRE_SILENCE, {flow->qp->attr.dest_qp_num}};

	if (!flow->requester.heard && flow->requester.misunderstood.code)
		return flow->requester.misunderstood;
	if (flow->diagnose)
		flow->diagnose(flow, &cause);
	return cause;
}

/* With timeout 0 nothing ends the wait, so say what is known once the probes have grown rare. */
static void report_endless_silence(struct av_flow *flow, uint64_t now)
{
	struct av_requester *requester = &flow->requester;
	struct av_cause cause;

	if (!requester->waiting_since)
		requester->waiting_since = now;
	if (requester->wait_reported || now < requester->waiting_since + AV_SECOND)
		return;
	cause = why_silent(flow);
	report_wait(flow, &cause, now);
}

/* The answer to the last packet shows what is missing, if anything is. */
static void repeat_last_packet(struct av_flow *flow)
{
	struct av_requester *requester = &flow->requester;

	requester->next--;
	if (requester->cursor == requester->admitted ||
	    requester->next < av_wqe_span(av_sq_peek(flow->qp, requester->cursor)).start)
		requester->cursor--;
	requester->probing = true;
	requester->timed_since = 0; /* the answer may now be to either copy */
}

/* False if the QP has failed. */
static bool take_timeout(struct av_flow *flow, uint64_t now)
{
	struct av_requester *requester = &flow->requester;

	if (requester->timeouts++ >= flow->qp->attr.retry_cnt) {
		struct av_cause cause = why_silent(flow);

		av_sq_complete(flow->qp, &cause);
		return false;
	}
	start_timeout(flow, now);
	return true;
}

void av_check_timers(struct av_flow *flow, uint64_t now)
{
	struct av_requester *requester = &flow->requester;

	if (requester->paused_until) {
		if (now >= requester->paused_until) {
			requester->paused_until = 0;
			av_start_timers(flow, now);
		}
		return;
	}
	if (requester->oldest == requester->frontier ||
	    now < AV_MIN(requester->timeout_at, requester->probe_at))
		return;
	bool timed_out = now >= requester->timeout_at;

	if (timed_out && !take_timeout(flow, now))
		return;
	if (requester->timeout_at == AV_NEVER)
		report_endless_silence(flow, now);
	requester->probes++;
	requester->rewound_at = 0;
	start_probe(flow, now);
	if (!timed_out && requester->probes <= (flow->share.crowded ? 1 : GENTLE_PROBES) &&
	    requester->next > requester->oldest) {
		repeat_last_packet(flow);
		return;
	}
	av_take_congestion(flow);
	if (!flow->share.crowded)
		av_window_restart(&requester->window);
	go_back(flow);
}
