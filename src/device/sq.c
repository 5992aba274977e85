/* The send queue: running its requests in order, completing them, and waiting. */
#include "device/sq.h"

#include <stdlib.h>

#include "device/chaos/chaos.h"
#include "device/dc.h"
#include "device/hooks.h"
#include "device/object.h"
#include "device/window.h"
#include "os/clock.h"

#define BUSY_RETRY (100 * AV_MICROSECOND)

const uint8_t av_completion_opcodes[32] = {
	[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
	[IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
	[IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
	[IBV_WR_ATOMIC_WRITE] = IBV_WC_ATOMIC_WRITE,
	[AV_WR_MASKED_ATOMIC] = IBV_WC_COMP_SWAP,
};

/* After each request comes its address handle, if it has one, and then its buffers or bytes. */
bool av_sq_create(struct av_qp *qp)
{
	const struct ibv_qp_cap *cap = &qp->attr.cap;
	size_t address = av_qp_takes_addresses(qp) ? sizeof(struct av_ah) : 0;
	size_t data = AV_MAX(cap->max_send_sge * sizeof(struct ibv_sge),
			     sizeof(struct ibv_sge) + cap->max_inline_data);

	qp->sq.capacity = cap->max_send_wr;
	qp->sq.mask = av_power_of_two(cap->max_send_wr) - 1;
	qp->sq.stride = (uint32_t)av_align_up(sizeof(struct av_wqe) + address + data,
					      _Alignof(struct av_wqe));
	qp->sq.ring = malloc((qp->sq.mask + 1UL) * qp->sq.stride);
	return qp->sq.ring;
}

static void set_stalled(struct av_qp *qp, bool stalled)
{
	struct av_cq *cq = av_cq(qp->ibv.send_cq);

	if (qp->sq.stalled == stalled)
		return;
	qp->sq.stalled = stalled;
	av_lock(&cq->lock);
	if (stalled)
		av_list_append(&cq->stalled, &qp->stalled_node);
	else
		av_list_remove(&qp->stalled_node);
	av_add(&cq->stalled_count, stalled ? 1U : -1U);
	av_unlock(&cq->lock);
}

void av_sq_stall(struct av_qp *qp, uint64_t deadline)
{
	qp->sq.stall_renewed = true;
	set_stalled(qp, true);
	if (deadline != AV_NEVER)
		av_timer_arm(&qp->timer, AV_MAX(deadline, UINT64_C(1)));
}

/* Whether the request may pass this moment now. If not, the queue runs again when it may. */
static bool is_time(struct av_qp *qp, const struct av_wqe *wqe, enum av_moment moment)
{
	uint64_t not_before = wqe->schedule.not_before[moment];

	if (likely(!not_before) || av_now() >= not_before)
		return true;
	av_sq_stall(qp, not_before);
	return false;
}

static void pass(struct av_qp *qp, uint32_t count, enum av_moment moment,
		 const struct av_cause *cause)
{
	struct av_wqe *wqe = av_sq_at(&qp->sq, count);

	if (likely(!av_load(&av_watching)))
		return;
	if (!wqe->schedule.started)
		av_watch_moment(&(struct av_request_event){AV_STARTS, count, qp, wqe, NULL});
	wqe->schedule.started = true;
	if (moment != AV_STARTS)
		av_watch_moment(&(struct av_request_event){moment, count, qp, wqe, cause});
}

static void report_oldest(struct av_qp *qp, const struct av_cause *cause)
{
	const struct av_wqe *wqe = av_sq_at(&qp->sq, qp->sq.completed);
	struct av_outcome failure;

	if (cause)
		failure = av_outcome(cause);
	pass(qp, qp->sq.completed, AV_COMPLETES, cause);
	av_sq_finish(qp, &wqe->wr, wqe->length, cause ? &failure : NULL, av_load(&av_watching));
}

/* sq.completed includes held requests, so it is wound back while they are reported. */
static void report_held(struct av_qp *qp, bool at_once)
{
	struct av_sq *sq = &qp->sq;

	sq->completed -= sq->held;
	for (; sq->held && (at_once || is_time(qp, av_sq_at(sq, sq->completed), AV_COMPLETES));
	     sq->held--)
		report_oldest(qp, NULL);
	sq->completed += sq->held;
}

static void finish_oldest(struct av_qp *qp, const struct av_cause *cause)
{
	struct av_sq *sq = &qp->sq;

	pass(qp, sq->completed, AV_TAKES_EFFECT, cause);
	if (cause) {
		report_held(qp, true);
	} else if (unlikely(sq->held || !is_time(qp, av_sq_at(sq, sq->completed), AV_COMPLETES))) {
		sq->completed++;
		sq->held++;
		return;
	}
	report_oldest(qp, cause);
}

static void stop_waiting(struct av_qp *qp)
{
	set_stalled(qp, false);
	av_store(&qp->in_transit, false);
}

unsigned av_sq_flush(struct av_qp *qp)
{
	if (unlikely(qp->chaos))
		av_chaos_stop(qp, false);
	unsigned count = qp->sq.posted - qp->sq.completed;

	report_held(qp, true);
	while (qp->sq.completed != qp->sq.posted)
		finish_oldest(qp, &(struct av_cause){.code = AV_CAUSE_FLUSHED});
	qp->sq.draining = false;
	stop_waiting(qp);
	return count;
}

void av_sq_reset(struct av_qp *qp)
{
	if (unlikely(qp->chaos))
		av_chaos_stop(qp, true);
	stop_waiting(qp);
	qp->sq.posted = qp->sq.completed = qp->sq.signalled = qp->sq.held = 0;
	qp->sq.draining = false;
	av_store(&qp->sq.retired, 0);
}

static void note_drained(struct av_qp *qp)
{
	if (likely(!qp->sq.draining) || qp->sq.completed != qp->sq.drain_at || qp->sq.held)
		return;
	qp->sq.draining = false;
	if (qp->attr.en_sqd_async_notify)
		av_raise_event(&qp->object, IBV_EVENT_SQ_DRAINED);
}

/* An unreliable QP goes on receiving after a failed request. */
static void enter_send_error(struct av_qp *qp)
{
	uint8_t state = (uint8_t)av_load(&qp->state);

	atomic_compare_exchange_strong(&qp->record->state, &state, IBV_QPS_SQE);
	av_qp_set_state(qp, IBV_QPS_SQE);
	av_watch_flushed(qp, av_sq_flush(qp), 0, true);
}

static AV_COLD void fail_oldest(struct av_qp *qp, const struct av_cause *cause)
{
	const struct av_wqe *wqe = av_sq_at(&qp->sq, qp->sq.completed);
	enum av_effect effect = av_outcome(cause).effect;
	bool dropped =
		!av_qp_is_reliable(qp) &&
		(effect == AV_EFFECT_NAK || effect == AV_EFFECT_RNR || effect == AV_EFFECT_SILENCE);

	av_watch_incident(&(struct av_incident){
		.kind = dropped ? AV_REQUEST_DROPPED : AV_REQUEST_FAILED,
		.qp = qp,
		.wr = &wqe->wr,
		.site = wqe->site,
		.cause = cause,
	});
	if (effect == AV_EFFECT_EVENT) {
		av_raise_event(&qp->object, IBV_EVENT_QP_FATAL);
		av_qp_enter_error(qp);
		return;
	}
	if (dropped) {
		finish_oldest(qp, NULL);
		return;
	}
	finish_oldest(qp, cause);
	if (av_qp_is_reliable(qp))
		av_qp_enter_error(qp);
	else
		enter_send_error(qp);
}

void av_sq_conclude(struct av_qp *qp, const struct av_cause *cause)
{
	if (unlikely(cause))
		fail_oldest(qp, cause);
	else
		finish_oldest(qp, NULL);
	note_drained(qp);
}

bool av_sq_runs_in_device(const struct av_wqe *wqe)
{
	return wqe->deferred_error.code != AV_NO_CAUSE ||
	       av_opcode_in(wqe->wr.opcode, AV_WINDOW_OPS | AV_PLACEHOLDERS);
}

struct av_wqe *av_sq_due(struct av_qp *qp, uint32_t count)
{
	enum ibv_qp_state state = av_load(&qp->state);
	uint32_t end = state == IBV_QPS_SQD ? qp->sq.drain_at : qp->sq.posted;

	if ((state != IBV_QPS_RTS && state != IBV_QPS_SQD) ||
	    count - qp->sq.completed >= end - qp->sq.completed)
		return NULL;
	struct av_wqe *wqe = av_sq_at(&qp->sq, count);

	if (!is_time(qp, wqe, AV_STARTS))
		return NULL;
	pass(qp, count, AV_STARTS, NULL);
	return is_time(qp, wqe, AV_TAKES_EFFECT) ? wqe : NULL;
}

struct av_wqe *av_sq_peek(struct av_qp *qp, uint32_t count)
{
	if (unlikely(qp->chaos))
		return av_chaos_peek(qp, count);
	struct av_wqe *wqe = av_sq_due(qp, count);

	return wqe && !av_sq_runs_in_device(wqe) ? wqe : NULL;
}

void av_sq_complete(struct av_qp *qp, const struct av_cause *cause)
{
	if (unlikely(qp->chaos)) {
		av_chaos_complete(qp, cause);
		return;
	}
	av_sq_conclude(qp, cause);
	/* Not at once: the link is in the middle of its own work. */
	if (qp->sq.completed != qp->sq.posted &&
	    av_sq_runs_in_device(av_sq_at(&qp->sq, qp->sq.completed)))
		av_sq_stall(qp, av_now());
}

static enum av_step run_in_device(struct av_qp *qp, const struct av_wqe *wqe,
				  struct av_cause *cause)
{
	bool done = true;

	if (wqe->deferred_error.code != AV_NO_CAUSE) {
		*cause = wqe->deferred_error;
		if (av_outcome(cause).effect == AV_EFFECT_NAK && av_qp_is_reliable(qp) &&
		    qp->link->fail_responder)
			qp->link->fail_responder(qp, cause);
		done = false;
	} else if (wqe->wr.opcode == IBV_WR_BIND_MW) {
		done = av_window_bind(qp, wqe, cause);
	} else if (wqe->wr.opcode == IBV_WR_LOCAL_INV) {
		done = av_window_invalidate(qp, AV_KEY_LOCAL, wqe->wr.invalidate_rkey, cause);
	}
	return done ? AV_STEP_DONE : AV_STEP_FAILED;
}

/* A request that went into the ring only to be watched may still take the link's fast path. */
static bool fast_path_watched(struct av_qp *qp, const struct av_wqe *wqe)
{
	return av_load(&av_watching) && qp->link->fast_path && !qp->sq.stalled &&
	       qp->sq.posted - qp->sq.completed == 1 && wqe->wr.num_sge <= 1 &&
	       av_load(&qp->state) == IBV_QPS_RTS && av_port_is_up(qp->port) &&
	       (qp->type == AV_QPT_DCI ? av_dci_fast_path : qp->link->fast_path)(qp, &wqe->wr,
										 wqe->length);
}

/* A datagram takes the link of its address. A group has members on both links. */
static enum av_step send_datagram(struct av_qp *qp, const struct av_wqe *wqe,
				  struct av_cause *cause)
{
	const struct av_route *route = &av_ah(wqe->wr.wr.ud.ah)->route;
	enum av_step step = av_wr_check(qp, &wqe->wr, false, cause) ? AV_STEP_DONE : AV_STEP_FAILED;

	if (step == AV_STEP_DONE && route->multicast && route->link != qp->link)
		step = qp->link->execute(qp, &wqe->wr, wqe->length, cause);
	if (step == AV_STEP_DONE)
		step = route->link->execute(qp, &wqe->wr, wqe->length, cause);
	if (step == AV_STEP_DONE ||
	    (step == AV_STEP_FAILED && av_outcome(cause).effect != AV_EFFECT_LOCAL))
		qp->attr.sq_psn = (qp->attr.sq_psn + 1) & AV_PSN_MASK;
	return step;
}

enum av_step av_sq_execute(struct av_qp *qp, const struct av_wqe *wqe, struct av_cause *cause)
{
	if (unlikely(av_sq_runs_in_device(wqe)))
		return run_in_device(qp, wqe, cause);
	if (av_qp_is_datagram(qp))
		return send_datagram(qp, wqe, cause);
	if (qp->type == AV_QPT_DCI)
		av_dci_connect(qp, &wqe->wr);
	return qp->link->execute(qp, &wqe->wr, wqe->length, cause);
}

static void run(struct av_qp *qp)
{
	struct av_wqe *wqe;

	while ((wqe = av_sq_due(qp, qp->sq.completed))) {
		struct av_cause cause;
		bool connected = !av_sq_runs_in_device(wqe) && !av_qp_is_datagram(qp);

		if (connected && qp->link->transmit) {
			qp->link->transmit(qp);
			return;
		}
		enum av_step step = connected && fast_path_watched(qp, wqe)
					    ? AV_STEP_DONE
					    : av_sq_execute(qp, wqe, &cause);

		if (step == AV_STEP_WAIT)
			return;
		av_sq_conclude(qp, step == AV_STEP_FAILED ? &cause : NULL);
	}
	/* Cleared only now, or av_qp_linger could see it clear between two requests. */
	av_store(&qp->in_transit, false);
}

void av_sq_resume(struct av_qp *qp)
{
	enum ibv_qp_state state;

	av_qp_notice_failure(qp);
	state = av_load(&qp->state);
	if (unlikely(state == IBV_QPS_ERR || state == IBV_QPS_SQE)) {
		if (qp->sq.completed != qp->sq.posted)
			av_watch_flushed(qp, av_sq_flush(qp), 0,
					 state == IBV_QPS_SQE || qp->failed);
		return;
	}
	qp->sq.stall_renewed = false;
	report_held(qp, false);
	if (unlikely(qp->chaos))
		av_chaos_run(qp);
	else
		run(qp);
	note_drained(qp);
	if (!qp->sq.stall_renewed)
		set_stalled(qp, false);
}

void av_sq_expired(struct av_timer *timer)
{
	struct av_qp *qp = av_container(timer, struct av_qp, timer);

	/* The holder of the lock may be waiting for the engine. */
	if (!av_trylock(&qp->lock)) {
		av_timer_arm(timer, av_now() + BUSY_RETRY);
		return;
	}
	av_sq_resume(qp);
	av_unlock(&qp->lock);
}

void av_qp_linger(struct av_qp *qp)
{
	if (unlikely(qp->chaos))
		av_chaos_hurry(qp);
	if (!av_load(&qp->in_transit) || av_on_engine_thread())
		return;
	uint64_t deadline = av_now() + av_tolerate(AV_TEARDOWN);

	for (unsigned round = 0; av_load(&qp->in_transit) && av_now() < deadline;)
		av_back_off(&round);
}

static bool any_in_transit(struct av_cq *cq)
{
	bool found = false;

	av_lock(&cq->lock);
	av_list_each(node, &cq->stalled)
		found |= av_load(&av_container(node, struct av_qp, stalled_node)->in_transit);
	av_unlock(&cq->lock);
	return found;
}

void av_cq_linger(struct av_cq *cq)
{
	if (av_inherited(&cq->object) || !any_in_transit(cq))
		return;
	uint64_t deadline = av_now() + av_tolerate(AV_TEARDOWN);

	for (unsigned round = 0; any_in_transit(cq) && av_now() < deadline;)
		av_back_off(&round);
}
