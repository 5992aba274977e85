/*
 * Looks on while liberties are taken, and changes nothing. `explore` is told which request passed
 * which, and tests can have every step recorded.
 */
#include <stdlib.h>

#include "device/chaos/state.h"
#include "diag/chaos/watchpoint.h"
#include "os/scratch.h"

/* Names a file that gets a line for each step: QP number, request, step, offset and length. */
#define RECORD_VARIABLE "ANYVERBS_CHAOS_STEPS"
#define MOST_HELD 64
#define DIGESTED_BYTES (64U << 10)

static const char *record_path;

/* The requests of this process whose start is being held back. */
static struct av_lock lock;
static struct held {
	const struct av_chaos_qp *chaos; /* NULL if the slot is free */
	uint32_t count;
	enum av_liberty kind;
	const struct av_chaos_place *place;
	uint64_t posted_at;
} held[MOST_HELD];

void av_witness_start(void)
{
	const char *path = secure_getenv(RECORD_VARIABLE);

	if (path && !record_path)
		record_path = strdup(path);
	lock = (struct av_lock){0};
	memset(held, 0, sizeof(held));
}

static bool overlap(uint64_t a, uint64_t a_length, uint64_t b, uint64_t b_length)
{
	return a < b ? b - a < a_length && b_length : a - b < b_length && a_length;
}

bool av_wrs_share_buffers(const struct ibv_send_wr *a, const struct ibv_send_wr *b)
{
	for (const struct ibv_sge *x = a->sg_list; x < a->sg_list + a->num_sge; x++)
		for (const struct ibv_sge *y = b->sg_list; y < b->sg_list + b->num_sge; y++)
			if (overlap(x->addr, x->length, y->addr, y->length))
				return true;
	return false;
}

/* Of the start and the end of its buffers; 0 if they cannot be read. */
static uint64_t digest(struct av_qp *qp, const struct av_wqe *wqe)
{
	uint32_t length = AV_MIN(wqe->length, DIGESTED_BYTES);
	AV_SCRATCH(unsigned char, bytes, DIGESTED_BYTES);
	uint64_t hash = 1;
	struct av_cause cause;

	for (unsigned end = 0; end < 2; end++) {
		if (!av_wr_copy_out(qp, &wqe->wr, end * (wqe->length - length), bytes, length,
				    &cause))
			return 0;
		for (uint32_t i = 0; i < length; i++)
			hash = hash * 1000003 + bytes[i];
	}
	return hash | 1;
}

static bool awaits_result(const struct av_qp *qp)
{
	for (uint32_t count = qp->sq.completed; count != qp->sq.posted; count++)
		if (av_wr_fetches(&av_sq_at(&qp->sq, count)->wr))
			return true;
	return false;
}

static struct av_watchpoint *watch_buffer(struct av_qp *qp, const struct av_wqe *wqe)
{
	struct av_hazard *slot = av_hazard_slot();
	bool fetching = av_wr_fetches(&wqe->wr);
	struct av_cause cause;
	struct iovec start;

	av_hazard_enter_own(slot);
	bool found = av_wr_locate(qp, &wqe->wr, 0, 1, fetching, &start, &cause);

	av_hazard_leave(slot);
	return found && start.iov_base ? av_watchpoint_set(0, start.iov_base, fetching) : NULL;
}

void av_witness_posted(struct av_chaos_qp *chaos, uint32_t count)
{
	struct av_plan *plan = av_plan_at(chaos, count);
	const struct av_wqe *wqe = av_sq_at(&chaos->qp->sq, count);
	uint64_t since = plan->posted_at;

	if (!av_chaos_logging || !plan->start)
		return;
	if (wqe->length && (av_wr_gathers(&wqe->wr) || av_wr_fetches(&wqe->wr)) &&
	    !awaits_result(chaos->qp)) {
		plan->digest = digest(chaos->qp, wqe);
		/*
		 * It costs too much for the search, but by the replay only a few places are left.
		 */
		if (av_chaos_has_times())
			plan->watchpoint = watch_buffer(chaos->qp, wqe);
		plan->start_at += av_chaos_now() - since;
	}
	av_lock(&lock);
	for (struct held *slot = held; slot < held + MOST_HELD; slot++)
		if (!slot->chaos) {
			*slot = (struct held){chaos, count, plan->start, plan->place, since};
			break;
		}
	av_unlock(&lock);
}

static void tell_of_buffer(struct av_qp *qp, struct av_plan *plan, const struct av_wqe *wqe)
{
	const void *site = av_watchpoint_take(plan->watchpoint);
	const struct av_chaos_place *access = site ? av_chaos_place(site, "access") : NULL;

	plan->watchpoint = NULL;
	if (plan->digest && plan->digest != digest(qp, wqe))
		av_chaos_log(plan->start, AV_FACT_BUFFER_CHANGED, plan->place, access);
	else if (access && av_wr_fetches(&wqe->wr))
		av_chaos_log(plan->start, AV_FACT_RESULT_USED, plan->place, access);
}

static enum av_chaos_fact relation(const struct av_wqe *earlier, const struct av_wqe *later)
{
	const struct ibv_send_wr *wr = &later->wr;
	bool atomic = av_opcode_in(wr->opcode, AV_ATOMICS);

	if (earlier->wr.opcode != IBV_WR_RDMA_READ)
		return AV_FACT_PASSED;
	if ((atomic || av_opcode_in(wr->opcode, AV_WRITES)) &&
	    overlap(earlier->wr.wr.rdma.remote_addr, earlier->length,
		    atomic ? wr->wr.atomic.remote_addr : wr->wr.rdma.remote_addr, later->length))
		return AV_FACT_SAME_REMOTE;
	return av_wr_gathers(wr) && av_wrs_share_buffers(&earlier->wr, wr) ? AV_FACT_SAME_LOCAL
									   : AV_FACT_PASSED;
}

void av_witness_beginning(struct av_chaos_qp *chaos, uint32_t count)
{
	struct av_plan *plan = av_plan_at(chaos, count);
	const struct av_wqe *wqe = av_sq_at(&chaos->qp->sq, count);
	const struct av_deferred *deferred = &chaos->deferred;

	if (!av_chaos_logging)
		return;
	if (deferred->kind)
		av_chaos_log(deferred->kind, relation(&deferred->step.wqe, wqe), deferred->place,
			     plan->place);
	tell_of_buffer(chaos->qp, plan, wqe);
	av_lock(&lock);
	for (struct held *slot = held; slot < held + MOST_HELD; slot++)
		if (slot->chaos == chaos && slot->count == count)
			slot->chaos = NULL;
		else if (slot->chaos && slot->chaos != chaos && slot->posted_at < plan->posted_at)
			av_chaos_log(slot->kind, AV_FACT_OTHER_QP, slot->place, plan->place);
	av_unlock(&lock);
}

bool av_chaos_is_splitting(const struct av_qp *qp)
{
	return qp->chaos && qp->chaos->atomic.counted;
}

void av_witness_stopped(struct av_chaos_qp *chaos)
{
	const struct av_sq *sq = &chaos->qp->sq;

	if (!av_chaos_logging)
		return;
	for (uint32_t count = chaos->cursor; count != sq->posted; count++) {
		av_watchpoint_take(av_plan_at(chaos, count)->watchpoint);
		av_plan_at(chaos, count)->watchpoint = NULL;
	}
	av_lock(&lock);
	for (struct held *slot = held; slot < held + MOST_HELD; slot++)
		if (slot->chaos == chaos)
			slot->chaos = NULL;
	av_unlock(&lock);
}

void av_witness_step(struct av_chaos_qp *chaos, uint32_t count, const char *step, uint32_t offset,
		     uint32_t length)
{
	const struct av_sq *sq = &chaos->qp->sq;

	if (count - sq->completed < sq->posted - sq->completed)
		av_watch_step(chaos->qp, count, step);
	if (!record_path)
		return;
	AV_TEXT(line, 80);

	av_text_add(&line, "%u %u %s %u %u\n", chaos->qp->ibv.qp_num, count, step, offset, length);
	av_chaos_append(record_path, &line);
}
