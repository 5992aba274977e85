/* What may pass what within one QP. docs/races.md has the table. */
#include "device/chaos/state.h"

/* How far ahead of a held fetch sources are read. */
#define MOST_AHEAD 16

static bool exceeds_depth(const struct av_qp *qp, uint32_t fetches)
{
	return fetches > av_read_depth(qp->attr.max_rd_atomic);
}

/* If it failed, the WRITE before it would be lost, though an adapter would have placed that. */
static bool write_may_pass(struct av_chaos_qp *chaos, const struct av_wqe *wqe)
{
	const struct av_key_entry *key =
		wqe->wr.opcode == IBV_WR_RDMA_WRITE
			? av_chaos_target_key(chaos->qp, &wqe->wr, wqe->length)
			: NULL;
	struct av_cause cause;

	return key && (key->relaxed || chaos->deferred.kind == AV_UNORDERED_WRITE) &&
	       av_wr_check(chaos->qp, &wqe->wr, false, &cause);
}

static bool may_pass(struct av_chaos_qp *chaos, const struct av_wqe *wqe)
{
	enum ibv_wr_opcode opcode = wqe->wr.opcode;

	if (av_plan_at(chaos, chaos->cursor)->posted_at > chaos->deferred.due ||
	    opcode == IBV_WR_SEND_WITH_INV ||
	    (av_wr_fetches(&wqe->wr) && wqe->length > AV_LARGEST_STAGED))
		return false;
	switch (chaos->deferred.kind) {
	case AV_LATE_SAMPLE:
		return opcode != IBV_WR_RDMA_READ;
	case AV_UNORDERED_READ:
	case AV_UNORDERED_DATAGRAM:
		return true;
	case AV_RELAXED:
	case AV_UNORDERED_WRITE:
		return write_may_pass(chaos, wqe);
	default:
		return false;
	}
}

bool av_chaos_may_begin(struct av_chaos_qp *chaos, const struct av_wqe *wqe)
{
	const struct av_qp *qp = chaos->qp;
	bool fetching = av_wr_fetches(&wqe->wr);

	if (av_sq_runs_in_device(wqe))
		return qp->sq.completed == chaos->cursor && !chaos->deferred.kind &&
		       av_chaos_is_idle(chaos);
	if ((wqe->wr.send_flags & IBV_SEND_FENCE && chaos->fetches) ||
	    (fetching && exceeds_depth(qp, chaos->fetches + 1)))
		return false;
	/*
	 * The steps in flight may not have read their sources yet, and sources are read in order.
	 */
	if (av_plan_at(chaos, chaos->cursor)->shape && !av_chaos_is_idle(chaos))
		return false;
	/* Results land in order. So a fetch waits for those that are staged, or is staged too. */
	if (!chaos->deferred.kind)
		return !fetching || !chaos->unlanded;
	return may_pass(chaos, wqe) && (!fetching || av_chaos_stage(chaos, chaos->cursor));
}

/* Sources are read in order, so those on the way to the last that matters are read too. */
void av_chaos_gather_ahead(struct av_chaos_qp *chaos)
{
	struct av_qp *qp = chaos->qp;
	const struct av_wqe *fetch = av_sq_at(&qp->sq, chaos->cursor);
	const struct av_plan *held = av_plan_at(chaos, chaos->cursor);
	uint32_t fetches = chaos->fetches + 1, next = chaos->cursor + 1;

	if (!av_chaos_is_idle(chaos) || av_load(&qp->state) != IBV_QPS_RTS ||
	    exceeds_depth(qp, fetches) || (fetch->wr.send_flags & IBV_SEND_FENCE && chaos->fetches))
		return;
	for (uint32_t count = next; count != qp->sq.posted && count - chaos->cursor <= MOST_AHEAD;
	     count++) {
		const struct av_wqe *wqe = av_sq_at(&qp->sq, count);

		fetches += av_wr_fetches(&wqe->wr);
		if (wqe->wr.send_flags & IBV_SEND_FENCE || av_sq_runs_in_device(wqe) ||
		    exceeds_depth(qp, fetches))
			return;
		if (!av_wr_gathers(&wqe->wr) || !av_wrs_share_buffers(&fetch->wr, &wqe->wr))
			continue;
		av_chaos_log(held->start, AV_FACT_SAME_LOCAL, held->place,
			     av_plan_at(chaos, count)->place);
		for (; next != count + 1; next++)
			if (av_wr_gathers(&av_sq_at(&qp->sq, next)->wr) &&
			    av_sq_at(&qp->sq, next)->length && !av_chaos_stage(chaos, next))
				return;
	}
}
