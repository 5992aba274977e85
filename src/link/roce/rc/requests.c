/* The requester's sending half: gives each work request its PSNs, and makes its packets. */
#include "device/request.h"
#include "link/roce/rc/parts.h"

#define LONGEST_READ_PIECE (128U << 10)
#define ACKS_PER_WINDOW 3
#define PLENTY 64
/* A window of this many runs can afford to send only whole ones. */
#define AMPLE_RUNS 4

enum outcome {
	SENT,
	BLOCKED,
	FAILED
};

static bool awaits_response(const struct ibv_send_wr *wr)
{
	return av_opcode_in(wr->opcode, AV_FETCHES);
}

static enum outcome admit(struct av_flow *flow, struct av_wqe *wqe, struct av_cause *cause)
{
	struct av_requester *requester = &flow->requester;

	if (wqe->wr.send_flags & IBV_SEND_FENCE && av_oldest_awaited(requester))
		return BLOCKED;
	if (!awaits_response(&wqe->wr) && !av_wr_check(flow->qp, &wqe->wr, false, cause))
		return FAILED;
	wqe->link_data[0] = requester->frontier;
	wqe->link_data[1] = requester->frontier + av_packet_count(wqe->length, flow->mtu);
	if (av_may_slice(flow, wqe))
		wqe->link_data[1] |= AV_SLICED;
	requester->admitted++;
	return SENT;
}

static void describe_masked_atomic(const struct av_flow *flow, const struct ibv_send_wr *wr,
				   struct av_packet *packet)
{
	struct av_atomic atomic = av_wr_atomic(wr);

	packet->opcode =
		flow->transport == AV_RC ? AV_OPCODE_RC_MASKED_ATOMIC : AV_OPCODE_XRC_MASKED_ATOMIC;
	packet->srq_number = wr->qp_type.xrc.remote_srqn;
	packet->address = wr->wr.atomic.remote_addr;
	packet->rkey = wr->wr.atomic.rkey;
	packet->value = atomic.value;
	packet->compare = atomic.compare;
	packet->masks.kind = atomic.kind;
	packet->masks.size = atomic.size;
	packet->masks.big_endian = atomic.big_endian;
	packet->masks.value = atomic.value_mask;
	packet->masks.compare = atomic.compare_mask;
}

/*
 * While many responses are outstanding, hold new READs back: the responder serves a batch cheaply.
 */
static bool can_wait(const struct av_flow *flow)
{
	const struct av_requester *requester = &flow->requester;
	uint64_t in_flight = requester->frontier - requester->oldest;
	uint32_t awaited = requester->awaited_tail - requester->awaited_head;

	return in_flight > PLENTY && (3 * in_flight > 2 * requester->window.size ||
				      3 * awaited > 2U * flow->qp->attr.max_rd_atomic);
}

/*
 * Nothing paces the responses to a READ, so a long one is asked for in pieces of this many packets.
 * The pieces never move, because a responder repeats only what lies within a READ that it has seen.
 * The first and last responses are longer than the rest, so each piece costs an extra GSO run.
 */
static uint32_t read_piece(const struct av_flow *flow)
{
	return AV_MIN(LONGEST_READ_PIECE / flow->mtu, AV_RUN_FRAMES);
}

/* A READ or an atomic: one packet, which takes a PSN for each of its responses. */
static enum outcome send_request(struct av_flow *flow, struct av_outbox *outbox,
				 const struct av_wqe *wqe, struct av_packet *packet)
{
	struct av_requester *requester = &flow->requester;
	struct av_rc_range span = av_wqe_span(wqe);
	uint32_t index = (uint32_t)(requester->next - span.start), offset = index * flow->mtu;
	uint64_t end =
		AV_MIN(span.end, requester->next + read_piece(flow) - index % read_piece(flow));
	uint32_t length =
		AV_MIN(wqe->length - offset, (uint32_t)(end - requester->next) * flow->mtu);

	if (!requester->probing && requester->next != requester->oldest &&
	    end - requester->oldest > requester->window.size)
		return BLOCKED;
	if (requester->next == requester->frontier) {
		if (!outbox->count && av_oldest_awaited(requester) && can_wait(flow))
			return BLOCKED;
		if (requester->awaited_tail - requester->awaited_head >=
		    av_read_depth(flow->qp->attr.max_rd_atomic))
			return BLOCKED;
		requester->awaited[requester->awaited_tail++ % AV_MAX_RD_ATOMIC] =
			(struct av_rc_range){requester->next, end};
	}
	if (wqe->wr.opcode == AV_WR_MASKED_ATOMIC)
		describe_masked_atomic(flow, &wqe->wr, packet);
	else
		av_packet_for_request(packet, flow->transport, &wqe->wr, length, true, true);
	packet->address += offset;
	packet->ack_request = true;
	av_outbox_add(outbox, packet);
	requester->next = end;
	return SENT;
}

/* Whether a request is queued that can follow at once, and whose ACK will cover the current one. */
static bool is_followed(struct av_flow *flow)
{
	const struct av_wqe *next = av_sq_peek(flow->qp, flow->requester.cursor + 1);

	return next && !awaits_response(&next->wr) && !(next->wr.send_flags & IBV_SEND_FENCE) &&
	       flow->qp->attr.retry_cnt; /* if it fails instead, a probe must fetch the ACK */
}

/* An ACK makes room for as many packets as it covers, which had better be whole runs. */
static uint32_t ack_interval(const struct av_flow *flow)
{
	uint32_t packets =
		AV_MIN(flow->requester.window.size / ACKS_PER_WINDOW, av_burst(flow) / 2);

	return packets < flow->run ? packets : packets - packets % flow->run;
}

static bool wants_ack(struct av_flow *flow, bool last)
{
	struct av_requester *requester = &flow->requester;
	uint32_t window = requester->window.size;
	bool wanted = requester->probing || ++requester->unasked >= ack_interval(flow) ||
		      requester->next + 1 - requester->oldest == window ||
		      requester->next + 1 == requester->allowed_until ||
		      (last && !is_followed(flow));

	if (wanted)
		requester->unasked = 0;
	return wanted;
}

/* How many packets from the next on can go before one that wants_ack may pick. */
static uint32_t packets_before_ack(const struct av_flow *flow, const struct av_wqe *wqe)
{
	const struct av_requester *requester = &flow->requester;
	uint64_t end = AV_MIN(av_wqe_span(wqe).end, requester->allowed_until);

	end = AV_MIN(end, requester->oldest + requester->window.size);
	if (flow->transport != AV_UC)
		end = AV_MIN(end, requester->next + ack_interval(flow) -
					  AV_MIN(requester->unasked, ack_interval(flow)));
	return end > requester->next && !requester->probing ? (uint32_t)(end - requester->next - 1)
							    : 0;
}

/* One packet of a SEND or a WRITE, or a train of them. */
static enum outcome send_data(struct av_flow *flow, struct av_outbox *outbox,
			      const struct av_wqe *wqe, struct av_packet *packet,
			      struct av_cause *cause)
{
	struct av_requester *requester = &flow->requester;
	struct av_rc_range span = av_wqe_span(wqe);
	uint32_t index = (uint32_t)(requester->next - span.start);
	bool last = requester->next + 1 == span.end, reliable = flow->transport != AV_UC;
	/* A buffer that keeps changing would spoil every loan, so a second try is a copy. */
	struct av_source source = {flow->qp, &wqe->wr,
				   .lend = reliable && requester->next == requester->frontier};

	/* A turn stretches to end a message, as its first two packets were a run of their own. */
	if (!(wqe->link_data[1] & AV_SLICED) && !requester->probes &&
	    span.end - requester->allowed_until <= 2)
		requester->allowed_until = span.end;
	packet->length = av_share(flow, wqe->length, index);
	if (wqe->link_data[1] & AV_SLICED) {
		av_packet_for_request(packet, flow->transport, &wqe->wr, packet->length, true,
				      true);
		packet->address += (uint64_t)index * flow->mtu;
	} else if (!av_packet_for_request(packet, flow->transport, &wqe->wr, wqe->length, !index,
					  last)) {
		av_refuse(cause, OPCODE_TRANSPORT, wqe->wr.opcode, flow->qp->ibv.qp_type);
		return FAILED;
	}
	/* Packets that are repeated are few, and go one by one. */
	uint32_t count = requester->next == requester->frontier ? packets_before_ack(flow, wqe) : 0;

	if (count > 1 && av_opcode_forms_trains(packet->opcode) &&
	    (count = av_outbox_add_train(outbox, packet, count, &source, index * flow->mtu))) {
		requester->unasked += count;
		requester->next += count;
		return SENT;
	}
	packet->ack_request = reliable && wants_ack(flow, last);
	if (!av_outbox_add_from(outbox, packet, &source, index * flow->mtu, cause))
		return FAILED;
	requester->next++;
	return SENT;
}

static void note_first_sending(struct av_flow *flow, const struct av_packet *packet, uint64_t now)
{
	struct av_requester *requester = &flow->requester;

	if (flow->transport == AV_UC)
		requester->oldest = requester->next;
	else if (requester->oldest == requester->frontier)
		av_start_timers(flow, now);
	if (packet->ack_request && !requester->timed_since) {
		requester->timed = requester->frontier;
		requester->timed_since = now;
	}
	requester->frontier = requester->next;
	flow->qp->attr.sq_psn = requester->frontier & AV_PSN_MASK;
}

static enum outcome send_packet(struct av_flow *flow, struct av_outbox *outbox, struct av_wqe *wqe,
				uint64_t now, struct av_cause *cause)
{
	struct av_requester *requester = &flow->requester;
	struct av_packet packet = {.dest_qp = flow->qp->attr.dest_qp_num,
				   .psn = requester->next & AV_PSN_MASK};
	enum outcome outcome = SENT;

	if (requester->cursor == requester->admitted)
		outcome = admit(flow, wqe, cause);
	if (outcome == SENT)
		outcome = awaits_response(&wqe->wr) ? send_request(flow, outbox, wqe, &packet)
						    : send_data(flow, outbox, wqe, &packet, cause);
	if (outcome != SENT)
		return outcome;
	if (requester->next > requester->frontier)
		note_first_sending(flow, &packet, now);
	if (requester->next == av_wqe_span(wqe).end)
		requester->cursor++;
	return SENT;
}

/* The device completes some requests itself, and flushes a UC QP's after one has failed. */
static struct av_wqe *request_at_cursor(struct av_flow *flow)
{
	struct av_requester *requester = &flow->requester;
	uint32_t completed = av_sq_oldest(flow->qp);

	if ((int32_t)(requester->admitted - completed) < 0)
		requester->admitted = completed;
	if ((int32_t)(requester->cursor - completed) < 0)
		requester->cursor = completed;
	return av_sq_peek(flow->qp, requester->cursor);
}

static void ask_host_window(struct av_flow *flow, uint64_t now)
{
	struct av_requester *requester = &flow->requester;

	requester->allowed_until = requester->next + av_host_allowance(flow, now);
	if (flow->share.crowded && requester->probes)
		requester->allowed_until = AV_MIN(requester->allowed_until, requester->oldest + 1);
	/* A wait for a turn is no silence of the peer's, so it counts towards no timeout. */
	if (flow->share.stalled_since && requester->allowed_until > requester->next) {
		uint64_t wait = now - AV_MIN(now, flow->share.stalled_since);

		requester->timeout_at += AV_MIN(wait, AV_NEVER - requester->timeout_at);
		requester->probe_at += AV_MIN(wait, AV_NEVER - requester->probe_at);
	}
}

/* Beside other QPs, one whose packets go unanswered sends only one until it gets an answer. */
static bool is_window_full(const struct av_flow *flow)
{
	const struct av_requester *requester = &flow->requester;

	return requester->next - requester->oldest >=
	       (flow->share.crowded && requester->probes ? 1 : requester->window.size);
}

/* If the window has room for only part of another run, the next ACK will make room for all. */
static bool awaits_room_for_run(const struct av_flow *flow, const struct av_outbox *outbox)
{
	const struct av_requester *requester = &flow->requester;

	return !outbox->run_room && requester->window.size >= AMPLE_RUNS * flow->run &&
	       requester->next - requester->oldest + flow->run > requester->window.size;
}

void av_send_requests(struct av_flow *flow, struct av_outbox *outbox, uint64_t now)
{
	struct av_requester *requester = &flow->requester;
	enum outcome outcome = SENT;
	struct av_cause cause;
	struct av_wqe *wqe;

	requester->more = flow->share.wants_turn = false;
	if (requester->paused_until)
		return;
	for (uint64_t sent = 0, from; outcome == SENT && !flow->halted;) {
		wqe = request_at_cursor(flow);
		if (!wqe || (!requester->probing &&
			     (is_window_full(flow) || awaits_room_for_run(flow, outbox))))
			return;
		if (!sent)
			ask_host_window(flow, now);
		if (requester->next >= requester->allowed_until && !requester->probing) {
			flow->share.wants_turn = true;
			return;
		}
		if (sent >= av_burst(flow)) {
			requester->more = true;
			return;
		}
		from = requester->next;
		outcome = send_packet(flow, outbox, wqe, now, &cause);
		sent += awaits_response(&wqe->wr) ? 1 : requester->next - from;
		requester->probing = false;
		if (flow->transport == AV_UC && outcome == SENT)
			av_retire_requests(flow);
	}
	/* A request fails in its turn, so one that is not the oldest is simply tried again. */
	if (outcome != FAILED || flow->halted || requester->cursor != av_sq_oldest(flow->qp))
		return;
	av_outbox_settle(outbox);
	av_sq_complete(flow->qp, &cause);
}
