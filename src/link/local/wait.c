/* How a request waits for its target. device/timing.c says for how long, and why. */
#include "device/late_side.h"
#include "link/local/connection.h"
#include "os/settings.h"

/* A wait this short is spent inside the call, which is cheaper than a timer. */
#define SPIN (20 * AV_MICROSECOND)
#define STREAM_PAUSE (3 * AV_MICROSECOND)
#define SHORTEST_RETRY (200 * AV_MICROSECOND)
#define LONGEST_RETRY (10 * AV_MILLISECOND)
/* A timeout of 0 is endless, but a target that has exited will never answer. */
#define LONGEST_FOR_DEAD (4 * AV_SECOND)
/* A target whose epoch moves this often in a row is waited for, like a busy one. */
#define MAX_CHANGES 64

/* The reasons for silence may change while one timeout runs. */
static enum av_cause_code kind_of_wait(const struct av_cause *cause)
{
	return cause->code == AV_CAUSE_NO_RECEIVE || cause->code == AV_CAUSE_PEER_STOPPED
		       ? cause->code
		       : AV_CAUSE_PEER_STATE;
}

/* How long an adapter would go on trying. */
static uint64_t hardware_time(const struct av_qp *qp, enum av_cause_code kind)
{
	if (!av_qp_is_reliable(qp) || kind == AV_CAUSE_PEER_STOPPED)
		return 0;
	if (kind == AV_CAUSE_NO_RECEIVE)
		return av_rnr_timeout(qp->attr.rnr_retry,
				      av_local_qp(qp)->target.record->min_rnr_timer);
	uint64_t once = av_ack_timeout(&qp->attr);

	return once == AV_NEVER ? AV_NEVER : once * (qp->attr.retry_cnt + 1U);
}

static void begin(struct av_qp *qp, enum av_cause_code kind, uint64_t now)
{
	struct av_local_wait *wait = &av_local_qp(qp)->wait;

	*wait = (struct av_local_wait){.need = wait->need,
				       .forgiven = wait->forgiven,
				       .kind = kind,
				       .since = now,
				       .next_nudge = now,
				       .hardware_time = hardware_time(qp, kind),
				       .spin = SPIN};
	if (!av_transport_type(qp->type)->connected)
		av_local_qp(qp)->datagrams->engine = (struct av_allowance){0};
	else if (wait->need == AV_NEED_INTRODUCTION)
		wait->spin = av_tolerate(AV_FIRST_REQUEST);
}

static bool awaits_engine(struct av_qp *qp, const struct av_remote *remote, uint64_t now)
{
	const struct av_transport_type *type = av_transport_type(qp->type);
	struct av_local_wait *wait = &av_local_qp(qp)->wait;

	if (!type->connected)
		return av_allowance_left(&av_local_qp(qp)->datagrams->engine, AV_ENGINE_FOR_UD, 0,
					 av_late_engine(remote->peer), now);
	if (!wait->engine_time)
		wait->engine_time =
			av_tolerate(type->reliable ? AV_ENGINE_FOR_RC : AV_ENGINE_FOR_UC);
	/* If we were stopped ourselves, the time may be up before the target has been asked. */
	return type->reliable ||
	       (!remote->starved && (now - wait->since < wait->engine_time ||
				     (wait->need && wait->next_nudge == wait->since)));
}

static bool awaits_receive(struct av_qp *qp, const struct av_remote *remote, uint64_t now,
			   struct av_cause *cause)
{
	struct av_local_wait *wait = &av_local_qp(qp)->wait;
	bool reliable = av_qp_is_reliable(qp), marked = wait->look;

	if ((reliable || !remote->starved) &&
	    av_allowance_left(&wait->program,
			      reliable ? AV_LATE_RECEIVE : AV_LATE_UNRELIABLE_RECEIVE,
			      wait->hardware_time, av_late_program(remote->peer), now))
		return true;
	if (wait->need != AV_NEED_COLLECTION || wait->looked)
		return false;
	/* A receive that was posted through memory alone shows only once the target has looked. */
	wait->looked = av_remote_has_looked(remote, &wait->look);
	if (!marked)
		wait->next_nudge = now;
	if (wait->looked)
		return true;
	av_remote_busy(remote, cause);
	return awaits_engine(qp, remote, now);
}

static bool goes_on(struct av_qp *qp, const struct av_remote *remote, uint64_t now,
		    struct av_cause *cause)
{
	struct av_local_wait *wait = &av_local_qp(qp)->wait;

	if (cause->code == AV_CAUSE_PEER_STOPPED)
		return awaits_engine(qp, remote, now);
	if (cause->code == AV_CAUSE_NO_RECEIVE)
		return awaits_receive(qp, remote, now, cause);
	if (!av_qp_is_reliable(qp))
		return false;
	if (cause->code == AV_CAUSE_PEER_EXITED)
		return now - wait->since < AV_MIN(wait->hardware_time, LONGEST_FOR_DEAD);
	if (cause->code == AV_CAUSE_PEER_STATE && cause->value[1] < IBV_QPS_RTR)
		return av_allowance_left(&wait->program, AV_LATE_RTR, wait->hardware_time,
					 av_late_program(remote->peer), now);
	return now - wait->since < wait->hardware_time;
}

static void spin(struct av_local_wait *wait, const struct av_remote *remote, uint64_t now)
{
	bool streaming = remote->producer && av_load(&remote->producer->streaming);

	if (wait->need == AV_NEED_INTRODUCTION)
		av_back_off(&wait->rounds);
	/* Polling the line that a streaming receiver is refilling would slow it down further. */
	do
		av_cpu_relax();
	while (streaming && av_now() < now + STREAM_PAUSE);
}

static void nudge(struct av_qp *qp, const struct av_remote *remote, uint64_t now, uint64_t pause)
{
	struct av_local_wait *wait = &av_local_qp(qp)->wait;

	if (now < wait->next_nudge)
		return;
	if (wait->need == AV_NEED_COLLECTION)
		av_remote_nudge(remote);
	else if (wait->kind == AV_CAUSE_NO_RECEIVE && av_qp_is_reliable(qp))
		av_watch_rnr(qp);
	wait->next_nudge = now + AV_MAX(pause, wait->need ? now - wait->since : 0);
}

static enum av_step wait_for(struct av_qp *qp, struct av_remote *remote,
			     const struct ibv_send_wr *wr, struct av_cause *cause, uint64_t now)
{
	struct av_local_wait *wait = &av_local_qp(qp)->wait;

	if (!wait->since || wait->kind != kind_of_wait(cause))
		begin(qp, kind_of_wait(cause), now);
	uint64_t waited = now - wait->since;
	uint64_t pause = AV_MIN(AV_MAX(waited / 2, SHORTEST_RETRY), LONGEST_RETRY);
	bool more = goes_on(qp, remote, now, cause);

	/* A receive that was posted through memory alone may be there, unseen. */
	if (wait->program.counted && !wait->need)
		wait->forgiven = (struct av_local_overtime){wait->kind == AV_CAUSE_NO_RECEIVE
								    ? AV_CAUSE_LATE_RECEIVE
								    : AV_CAUSE_LATE_RTR,
							    waited, wait->hardware_time};
	if (more && waited < wait->spin && wait->kind != AV_CAUSE_PEER_STATE &&
	    wait->need != AV_NEED_ANSWER && !av_on_engine_thread()) {
		spin(wait, remote, now);
		return AV_STEP_DONE;
	}
	nudge(qp, remote, now, pause);
	if (!more) {
		remote->starved |= wait->kind != AV_CAUSE_PEER_STATE;
		return AV_STEP_FAILED;
	}
	if ((wait->hardware_time == AV_NEVER || wait->engine_time == AV_NEVER) &&
	    waited >= AV_SECOND && !wait->reported) {
		wait->reported = true;
		av_local_report(qp, AV_REQUEST_WAITING, wr, cause);
	}
	/* An adapter would have sent it by now if it waits for an engine, or is unreliable. */
	av_store(&qp->in_transit,
		 cause->code == AV_CAUSE_PEER_STOPPED || wait->need || !av_qp_is_reliable(qp));
	if (waited < wait->hardware_time)
		pause = AV_MIN(pause, wait->hardware_time - waited);
	av_sq_stall(qp, now + pause);
	return AV_STEP_WAIT;
}

enum av_step av_local_wait(struct av_qp *qp, struct av_remote *remote, const struct ibv_send_wr *wr,
			   unsigned *changes, struct av_cause *cause)
{
	if (cause->code == AV_NO_CAUSE) {
		if (++*changes < MAX_CHANGES)
			return AV_STEP_DONE;
		av_remote_busy(remote, cause);
	}
	return av_outcome(cause).effect == AV_EFFECT_LOCAL
		       ? AV_STEP_FAILED
		       : wait_for(qp, remote, wr, cause, av_now());
}

void av_local_end_wait(struct av_qp *qp, const struct ibv_send_wr *wr, bool succeeded)
{
	struct av_local_wait *wait = &av_local_qp(qp)->wait;
	const struct av_local_overtime *late = &wait->forgiven;

	if (unlikely(late->code) && succeeded && av_settings()->check)
		av_local_report(
			qp, AV_REQUEST_DOUBTFUL, wr,
			&(struct av_cause){late->code, {late->waited, late->hardware_time}});
	wait->forgiven.code = AV_NO_CAUSE;
	wait->since = 0;
}

/* Whether the target has shown that it expects messages, by posting a receive. */
static bool has_receives(const struct av_peer *peer, const struct av_record *record)
{
	struct av_rq_view view;
	uint32_t slot;
	bool limit_reached;

	return av_acquire(&record->kind) == AV_RECORD_QP &&
	       av_rq_view_open(peer->arena, record->rq, &view) &&
	       (view.tickets || view.record->lazy || av_rq_claim(&view, &slot, &limit_reached));
}

static bool is_introduced(struct av_remote *remote)
{
	enum av_peer_state state = av_acquire(&remote->peer->state);

	if (state != AV_PEER_UP)
		return state == AV_PEER_GONE;
	if (!remote->producer) {
		const struct av_record *record =
			av_record_find(remote->peer->arena, remote->number);

		if (record && has_receives(remote->peer, record))
			remote->producer =
				av_producer_get(remote->peer, record->cq, remote->number);
	}
	return !remote->producer || av_acquire(&remote->producer->ring);
}

void av_local_introduce(struct av_remote *remote, uint32_t number)
{
	struct av_allowance allowance = {0};
	unsigned round = 0;

	av_remote_greet(remote, number);
	if (!remote->peer || remote->peer == av_self || av_on_engine_thread())
		return;
	while (!is_introduced(remote) && av_allowance_left(&allowance, AV_HANDSHAKE, 0,
							   av_late_engine(remote->peer), av_now()))
		av_back_off(&round);
}
