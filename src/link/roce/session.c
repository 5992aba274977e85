/*
 * An ACK costs as much to send as a small message. So if the program has been replying at once, an
 * ACK is held for the reply, and both leave in one system call. If the process ends while it owes
 * an ACK, the port daemon sends it: see udp/parting.h.
 */
#include "link/roce/session.h"

#include <stdlib.h>

#include "device/hooks.h"
#include "link/roce/udp/parting.h"
#include "link/roce/udp/sender.h"

#define SOON (20 * AV_MICROSECOND)

static void prepare_parting_ack(struct av_session *session)
{
	const struct av_qp *qp = session->flow.qp;
	const struct ibv_global_route *grh = &qp->route.attr.grh;

	session->parting = av_parting_create(&(struct av_parting_address){
		qp->route.sgid, grh->dgid, qp->attr.dest_qp_num,
		session->flow.transport | AV_OP_ACK, grh->traffic_class & ~AV_ECN_BITS});
	if (session->parting)
		session->flow.parting_ack = &session->parting->message;
}

struct av_session *av_session_create(struct av_qp *qp, void (*expired)(struct av_timer *timer))
{
	struct av_session *session = calloc(1, sizeof(*session));

	if (!session)
		return NULL;
	av_flow_init(&session->flow, qp);
	session->timer.expired = expired;
	session->heard_at = av_now();
	if (session->flow.transport != AV_UC)
		prepare_parting_ack(session);
	return session;
}

void av_session_destroy(struct av_session *session)
{
	av_timer_cancel(&session->timer);
	if (session->host)
		av_host_put(session->host);
	av_parting_destroy(session->parting);
	free(session);
}

static struct av_outbox *outbox_of(struct av_session *session)
{
	const struct ibv_global_route *route = &session->flow.qp->route.attr.grh;
	uint8_t ecn = session->flow.transport == AV_UC ? 0 : AV_ECN_CAPABLE;

	if (!session->outbox)
		session->outbox = av_sender_open(&(struct av_destination){
			.from = session->flow.qp->port,
			.source = session->flow.qp->route.sgid,
			.gid = route->dgid,
			.traffic_class = (route->traffic_class & ~AV_ECN_BITS) | ecn});
	return session->outbox;
}

/* Sends what is in the outbox, and sets the timer. Turns for other QPs are left to the caller. */
static void rest_until(struct av_session *session, uint64_t deadline, uint64_t now)
{
	av_host_settle(&session->flow, now);
	deadline = AV_MIN(deadline, av_host_deadline(&session->flow.share));
	av_sender_close(session->outbox);
	session->outbox = NULL;
	if (session->parting && (!session->flow.responder.unacknowledged || session->flow.halted))
		av_store(&session->parting->message, 0);
	/* A QP that waits for its turn will not run soon, so its old deadline would wake the
	 * engine. */
	if (session->flow.share.stalled_since && deadline > av_load(&session->deadline))
		av_timer_withdraw(&session->timer);
	av_store(&session->deadline, deadline);
	av_full_fence();
	av_timer_arm(&session->timer, deadline);
}

static void run(struct av_session *session, uint64_t now)
{
	rest_until(session, av_flow_run(&session->flow, outbox_of(session), now), now);
}

struct av_session *av_session_of(const struct av_qp *qp)
{
	return qp->link && qp->link->transmit ? qp->link_state : NULL; /* only this link has it */
}

void av_sessions_take_turns(struct av_host *host)
{
	uint32_t number;

	if (!host || av_load(&host->window.turn_at) == AV_NEVER)
		return;
	while ((number = av_host_next_turn(&host->window, av_now()))) {
		struct av_qp *qp = av_qp_get(number);

		if (!qp)
			continue;
		av_lock(&qp->lock);
		if (av_session_of(qp))
			run(av_session_of(qp), av_now());
		av_unlock(&qp->lock);
		av_qp_put(qp);
	}
	av_timer_arm(&host->timer, av_load(&host->window.turn_at));
}

static void give_turns(struct av_timer *timer)
{
	av_sessions_take_turns(av_container(timer, struct av_host, timer));
}

/* Another QP's lock may not be taken under this one's, so the engine gives the turns. */
static void offer_turns(const struct av_session *session, uint64_t now)
{
	if (session->host)
		av_timer_arm(&session->host->timer,
			     AV_MAX(now, av_load(&session->host->window.turn_at)));
}

void av_session_start_sending(struct av_session *session, uint32_t capacity)
{
	struct av_flow *flow = &session->flow;

	av_flow_start_sending(flow, capacity);
	if (flow->transport != AV_UC)
		session->host = av_host_get(&flow->qp->route.attr.grh.dgid, capacity, flow->run,
					    give_turns);
	if (session->host)
		flow->share = (struct av_host_share){.host = &session->host->window,
						     .qp_number = flow->qp->ibv.qp_num,
						     .oldest = flow->requester.oldest};
}

void av_session_halt(struct av_session *session)
{
	bool at_work = session->outbox;

	av_flow_halt(&session->flow, outbox_of(session));
	if (at_work)
		return;
	uint64_t now = av_now();

	rest_until(session, AV_NEVER, now);
	offer_turns(session, now);
}

void av_session_transmit(struct av_session *session)
{
	if (session->outbox || av_flow_is_clocked(&session->flow))
		return;
	uint64_t now = av_now();

	session->replies_soon = now - session->heard_at < SOON;
	run(session, now);
	offer_turns(session, now);
}

void av_session_expire(struct av_session *session)
{
	uint64_t now = av_now();

	if (session->flow.halted)
		return;
	rest_until(session, av_flow_expire(&session->flow, outbox_of(session), now), now);
	offer_turns(session, now);
}

void av_session_close_shared(struct av_outbox **shared)
{
	if (*shared)
		av_sender_close(*shared);
	*shared = NULL;
}

/* A QP with more than an ACK to send has been run since, or its timer will run it. */
void av_session_release_ack(struct av_session *session, struct av_outbox **shared)
{
	const struct av_route *route = &session->flow.qp->route;
	const struct av_envelope *envelope = *shared ? &(*shared)->envelope : NULL;

	if (!session->flow.responder.due || session->flow.halted)
		return;
	session->replies_soon = false;
	if (envelope && (!av_gid_equal(&envelope->dest, &route->attr.grh.dgid) ||
			 !av_gid_equal(&envelope->source, &route->sgid) ||
			 (envelope->traffic_class ^ route->attr.grh.traffic_class) & ~AV_ECN_BITS))
		av_session_close_shared(shared);
	session->outbox = *shared;
	*shared = outbox_of(session);
	session->outbox = NULL;
	av_flow_add_ack(&session->flow, *shared);
}

/* Before any packet with the right addresses, this is a mistake that only this end can see. */
static AV_COLD void note_misaddressed(struct av_session *session)
{
	struct av_qp *qp = session->flow.qp;
	struct av_cause cause = {AV_CAUSE_WIRE_ADDRESSES,
				 {qp->attr.dest_qp_num, qp->route.attr.grh.sgid_index}};

	if (!session->heard && !session->misaddressed)
		av_watch_incident(&(struct av_incident){AV_RESPONDER_DROPPED, qp, .cause = &cause});
	session->misaddressed = true;
}

void av_session_receive(struct av_session *session, const struct av_envelope *envelope,
			const struct av_train *train, uint64_t now)
{
	const struct av_route *route = &session->flow.qp->route;
	struct av_outbox *outbox = outbox_of(session);

	if (!av_gid_equal(&envelope->source, &route->attr.grh.dgid) ||
	    !av_gid_equal(&envelope->dest, &route->sgid)) {
		note_misaddressed(session);
		return;
	}
	session->heard = true;
	session->heard_at = now;
	if ((envelope->traffic_class & AV_ECN_BITS) == AV_ECN_CONGESTED &&
	    train->first.opcode != AV_OPCODE_CNP)
		av_flow_notify_congestion(&session->flow, outbox, now);
	av_flow_receive_train(&session->flow, outbox, train, now);
}

bool av_session_finish(struct av_session *session, bool may_hold_ack, uint64_t now)
{
	bool hold = may_hold_ack && av_flow_owes_only_ack(&session->flow);

	if (hold)
		rest_until(session, av_flow_deadline(&session->flow, now), now);
	else
		run(session, now);
	return hold;
}
