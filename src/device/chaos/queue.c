/* Runs a send queue under --chaos: issues steps, takes their ends, and completes the requests. */
#include <stdlib.h>

#include "device/chaos/state.h"

/* After this a READ keeps its first sample: what has passed it may be waiting for its result. */
#define LONGEST_WAIT_TO_REPEAT (20 * AV_MILLISECOND)
/* An ACK covers all before it, so a completion cannot wait behind any number of later ones. */
#define MOST_UNACKNOWLEDGED 16

static bool has_come(struct av_chaos_qp *chaos, uint64_t time)
{
	if (!time || av_chaos_now() >= time)
		return true;
	av_sq_stall(chaos->qp, av_chaos_deadline(time));
	return false;
}

bool av_chaos_is_time(struct av_chaos_qp *chaos, uint64_t posted_at, uint64_t time)
{
	return chaos->failing || posted_at <= chaos->hurried_at || has_come(chaos, time);
}

static struct av_link_step *step_at(const struct av_chaos_qp *chaos, uint32_t count)
{
	return &chaos->steps[count % AV_CHAOS_STEPS];
}

static bool keeps_steps_in_flight(const struct av_qp *qp)
{
	return qp->link->transmit && av_transport_type(qp->type)->connected;
}

static bool has_room(const struct av_chaos_qp *chaos)
{
	const struct av_qp *qp = chaos->qp;

	return qp->steps.end - qp->steps.oldest < (keeps_steps_in_flight(qp) ? AV_CHAOS_STEPS : 1);
}

void av_step_describe(struct av_chaos_qp *chaos, struct av_link_step *step, uint32_t count,
		      uint32_t offset, uint32_t length)
{
	const struct av_plan *plan = av_plan_at(chaos, count);

	*step = (struct av_link_step){*av_sq_at(&chaos->qp->sq, count), .count = count,
				      .offset = offset};
	step->wqe.length = length;
	if (offset)
		step->wqe.wr.wr.rdma.remote_addr += offset;
	/* The steps of one request must not count as several READs in flight. */
	if (plan->phase)
		step->wqe.wr.send_flags |= IBV_SEND_FENCE;
	if (plan->staging)
		step->staged = (struct ibv_sge){(uintptr_t)(plan->staging + offset), length, 0};
}

void av_step_issue(struct av_chaos_qp *chaos, const struct av_link_step *given)
{
	struct av_qp *qp = chaos->qp;
	struct av_link_step *step = step_at(chaos, qp->steps.end++);
	struct av_plan *plan = av_plan_at(chaos, given->count);
	struct ibv_send_wr *wr = &step->wqe.wr;

	*step = *given;
	if (step->staged.addr) {
		wr->sg_list = &step->staged;
		wr->num_sge = step->staged.length != 0;
		wr->send_flags |= IBV_SEND_INLINE; /* which needs no key, in either direction */
	}
	if (step->orphaned_staging)
		return;
	if (av_wr_gathers(wr))
		av_witness_step(chaos, step->count, "gather", 0, step->wqe.length);
	plan->steps_in_flight++;
	step->counted =
		av_opcode_in(wr->opcode, AV_ATOMICS) && !plan->shape && !keeps_steps_in_flight(qp);
	step->target_port = av_transport_type(qp->type)->dynamic ? 0 : qp->route.dest_port;
	if (step->counted)
		av_atomic_begins(step->target_port);
}

static void release_step(struct av_link_step *step)
{
	if (step->counted)
		av_atomic_ends(step->target_port);
	free(step->orphaned_staging);
	step->orphaned_staging = NULL;
}

static void drop_deferred(struct av_chaos_qp *chaos)
{
	if (chaos->deferred.kind)
		release_step(&chaos->deferred.step);
	chaos->deferred.kind = AV_NO_LIBERTY;
}

static bool defers_step_of(const struct av_chaos_qp *chaos, uint32_t count)
{
	const struct av_link_step *step = &chaos->deferred.step;

	return chaos->deferred.kind && step->count == count && !step->orphaned_staging;
}

static bool issue_deferred(struct av_chaos_qp *chaos)
{
	struct av_deferred *deferred = &chaos->deferred;
	struct av_link_step *step = &deferred->step;

	if (!deferred->kind || !av_chaos_is_time(chaos, deferred->posted_at, deferred->due))
		return false;
	bool repeats = step->wqe.wr.opcode == IBV_WR_RDMA_READ;

	if (!av_chaos_is_idle(chaos)) {
		if (!repeats || av_plan_at(chaos, step->count)->steps_in_flight ||
		    !has_come(chaos, deferred->due + LONGEST_WAIT_TO_REPEAT))
			return false;
		drop_deferred(chaos);
	} else if (step->orphaned_staging &&
		   !av_chaos_target_key(chaos->qp, &step->wqe.wr, step->wqe.length)) {
		drop_deferred(chaos); /* it has completed well, so nobody can be told */
	} else {
		step->wqe.wr.send_flags |= repeats ? IBV_SEND_FENCE : 0;
		av_step_issue(chaos, step);
		deferred->kind = AV_NO_LIBERTY;
	}
	return true;
}

static void fail(struct av_chaos_qp *chaos, uint32_t count, const struct av_cause *cause)
{
	struct av_plan *plan = av_plan_at(chaos, count);

	plan->failed = chaos->failing = true;
	plan->cause = *cause;
	if (count == chaos->cursor)
		chaos->cursor++;
}

/* A reliable QP runs nothing after a failure, so a deferred WRITE fails in that step's place. */
static void fail_step(struct av_chaos_qp *chaos, uint32_t count, const struct av_cause *cause)
{
	const struct av_link_step *deferred = &chaos->deferred.step;

	if (chaos->deferred.kind && av_qp_is_reliable(chaos->qp)) {
		if (!deferred->orphaned_staging && !av_wr_fetches(&deferred->wqe.wr))
			fail(chaos, deferred->count, cause);
		drop_deferred(chaos);
	}
	fail(chaos, count, cause);
}

static void witness(struct av_chaos_qp *chaos, const struct av_link_step *step)
{
	const struct ibv_send_wr *wr = &step->wqe.wr;
	uint32_t count = step->count, offset = step->offset, length = step->wqe.length;
	bool split = !step->orphaned_staging && av_plan_at(chaos, count)->shape == AV_SPLIT_ATOMIC;

	if (av_wr_fetches(wr) && !(split && av_plan_at(chaos, count)->phase > 1))
		av_witness_step(chaos, count, "sample", offset, length);
	if (wr->opcode != IBV_WR_RDMA_READ && !split)
		av_witness_step(chaos, count, "place", offset, length);
	if (av_wr_fetches(wr) && !step->staged.addr)
		av_witness_step(chaos, count, "land", offset, length);
}

static void end_step(struct av_chaos_qp *chaos, const struct av_cause *cause)
{
	struct av_link_step *step = step_at(chaos, chaos->qp->steps.oldest++);
	struct av_plan *plan = av_plan_at(chaos, step->count);

	if (!cause)
		witness(chaos, step);
	if (!step->orphaned_staging) {
		plan->steps_in_flight--;
		plan->complete_at = plan->ending ? av_chaos_now() + plan->ending_hold : 0;
		if (cause)
			fail_step(chaos, step->count, cause);
	}
	release_step(step);
}

static bool begin(struct av_chaos_qp *chaos, struct av_plan *plan)
{
	if (plan->start == AV_EARLY_GATHER)
		av_chaos_gather_ahead(chaos);
	const struct av_wqe *wqe = av_chaos_is_time(chaos, plan->posted_at, plan->start_at)
					   ? av_sq_due(chaos->qp, chaos->cursor)
					   : NULL;

	if (!wqe || !av_chaos_may_begin(chaos, wqe))
		return false;
	if (av_sq_runs_in_device(wqe) && chaos->in_link) {
		av_sq_stall(chaos->qp, av_now());
		return false;
	}
	av_witness_beginning(chaos, chaos->cursor);
	chaos->fetches += av_wr_fetches(&wqe->wr);
	plan->begun = true;
	return true;
}

static bool advance_cursor(struct av_chaos_qp *chaos)
{
	struct av_qp *qp = chaos->qp;
	struct av_plan *plan = av_plan_at(chaos, chaos->cursor);
	struct av_cause cause;

	if (chaos->cursor == qp->sq.posted || chaos->failing || !has_room(chaos) ||
	    (!plan->begun && !begin(chaos, plan)) || plan->steps_in_flight ||
	    !av_chaos_is_time(chaos, plan->posted_at, plan->resume_at))
		return false;
	const struct av_wqe *wqe = av_sq_at(&qp->sq, chaos->cursor);

	if (!av_sq_runs_in_device(wqe))
		chaos->cursor += av_chaos_next_phase(chaos);
	else if (av_sq_execute(qp, wqe, &cause) == AV_STEP_FAILED)
		fail(chaos, chaos->cursor, &cause);
	else
		chaos->cursor++;
	return true;
}

static void unstage(struct av_chaos_qp *chaos, uint32_t count)
{
	struct av_plan *plan = av_plan_at(chaos, count);

	chaos->unlanded -= plan->staging && av_wr_fetches(&av_sq_at(&chaos->qp->sq, count)->wr);
	free(plan->staging);
	plan->staging = NULL;
}

static void land(struct av_chaos_qp *chaos, uint32_t count)
{
	struct av_plan *plan = av_plan_at(chaos, count);
	const struct av_wqe *wqe = av_sq_at(&chaos->qp->sq, count);
	struct av_cause cause;

	if (plan->staging && !plan->failed && av_wr_fetches(&wqe->wr)) {
		if (av_wr_check(chaos->qp, &wqe->wr, true, &cause) &&
		    av_wr_copy_in(chaos->qp, &wqe->wr, 0, plan->staging, wqe->length, &cause))
			av_witness_step(chaos, count, "land", 0, wqe->length);
		else
			fail(chaos, count, &cause);
	}
	unstage(chaos, count);
}

/* Whether the oldest request has nothing left to do but complete. */
static bool is_ready(struct av_chaos_qp *chaos)
{
	struct av_qp *qp = chaos->qp;
	uint32_t count = qp->sq.completed;
	struct av_plan *plan = av_plan_at(chaos, count);
	struct av_cause cause;

	if (count == chaos->cursor || plan->steps_in_flight || defers_step_of(chaos, count))
		return false;
	land(chaos, count);
	if (plan->failed || chaos->cursor - count > MOST_UNACKNOWLEDGED)
		return true;
	/* Nothing can hurry an ACK that was lost. */
	if (plan->ending == AV_LOST_ACK)
		return chaos->failing || has_come(chaos, plan->complete_at);
	if (!av_chaos_is_time(chaos, plan->posted_at, plan->complete_at))
		return false;
	/* The target does not execute the duplicate, but the adapter must read it to send it. */
	if (plan->ending == AV_RESEND && !chaos->failing && plan->posted_at > chaos->hurried_at &&
	    !av_wr_check(qp, &av_sq_at(&qp->sq, count)->wr, false, &cause))
		fail(chaos, count, &cause);
	return true;
}

static void complete_oldest(struct av_chaos_qp *chaos)
{
	struct av_qp *qp = chaos->qp;
	const struct av_plan *plan = av_plan_at(chaos, qp->sq.completed);
	struct av_cause cause = plan->cause;

	chaos->fetches -= av_wr_fetches(&av_sq_at(&qp->sq, qp->sq.completed)->wr);
	if (!plan->failed) {
		av_witness_step(chaos, qp->sq.completed, "complete", 0, 0);
		av_sq_conclude(qp, NULL);
		return;
	}
	chaos->concluding = true;
	av_sq_conclude(qp, &cause);
	chaos->failing = chaos->concluding = false;
}

static void advance(struct av_chaos_qp *chaos)
{
	do
		while (is_ready(chaos))
			complete_oldest(chaos);
	while (advance_cursor(chaos) || issue_deferred(chaos));
}

void av_chaos_run(struct av_qp *qp)
{
	struct av_chaos_qp *chaos = qp->chaos;
	struct av_cause cause;

	for (advance(chaos); !av_chaos_is_idle(chaos); advance(chaos)) {
		if (keeps_steps_in_flight(qp)) {
			qp->link->transmit(qp);
			return;
		}
		enum av_step step =
			av_sq_execute(qp, &step_at(chaos, qp->steps.oldest)->wqe, &cause);

		if (step == AV_STEP_WAIT) {
			advance(chaos);
			return;
		}
		end_step(chaos, step == AV_STEP_FAILED ? &cause : NULL);
	}
	av_store(&qp->in_transit, false);
}

struct av_wqe *av_chaos_peek(struct av_qp *qp, uint32_t count)
{
	return count - qp->steps.oldest < qp->steps.end - qp->steps.oldest
		       ? &step_at(qp->chaos, count)->wqe
		       : NULL;
}

void av_chaos_complete(struct av_qp *qp, const struct av_cause *cause)
{
	struct av_chaos_qp *chaos = qp->chaos;

	end_step(chaos, cause);
	chaos->in_link = true;
	advance(chaos);
	chaos->in_link = false;
}

/* They must come before the flushes, and before IBV_EVENT_QP_LAST_WQE_REACHED. */
static void push_receives(struct av_qp *qp)
{
	struct av_cq *cq = av_cq(qp->ibv.recv_cq);

	if (!cq)
		return;
	av_lock(&cq->lock);
	av_chaos_push_entries(cq);
	av_unlock(&cq->lock);
}

void av_chaos_stop(struct av_qp *qp, bool discard)
{
	struct av_chaos_qp *chaos = qp->chaos;

	chaos->hurried_at = av_chaos_now();
	if (av_wr_fetches(&chaos->deferred.step.wqe.wr))
		drop_deferred(chaos);
	while (!discard && !chaos->concluding && is_ready(chaos) &&
	       !av_plan_at(chaos, qp->sq.completed)->failed)
		complete_oldest(chaos);
	drop_deferred(chaos);
	av_split_end(&chaos->atomic);
	av_witness_stopped(chaos);
	push_receives(qp);
	while (!av_chaos_is_idle(chaos))
		release_step(step_at(chaos, qp->steps.oldest++));
	for (uint32_t count = qp->sq.completed; count != qp->sq.posted; count++)
		unstage(chaos, count);
	chaos->cursor = discard ? 0 : qp->sq.posted;
	chaos->fetches = chaos->unlanded = 0;
	chaos->failing = false;
}
