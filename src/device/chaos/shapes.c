/* Takes a request apart into steps, in the shape that its plan gives. */
#include <stdlib.h>

#include "device/chaos/state.h"

bool av_chaos_stage(struct av_chaos_qp *chaos, uint32_t count)
{
	struct av_plan *plan = av_plan_at(chaos, count);
	const struct av_wqe *wqe = av_sq_at(&chaos->qp->sq, count);
	bool fetching = av_wr_fetches(&wqe->wr);
	struct av_cause cause;

	if (plan->staging)
		return true;
	char *bytes = wqe->length <= AV_LARGEST_STAGED ? malloc(AV_MAX(wqe->length, 1U)) : NULL;

	if (!bytes ||
	    (!fetching && !av_wr_copy_out(chaos->qp, &wqe->wr, 0, bytes, wqe->length, &cause))) {
		free(bytes);
		return false;
	}
	plan->staging = bytes;
	chaos->unlanded += fetching;
	if (av_wr_gathers(&wqe->wr))
		av_witness_step(chaos, count, "gather", 0, wqe->length);
	return true;
}

/* The request at the cursor. */
struct turn {
	struct av_chaos_qp *chaos;
	struct av_plan *plan;
	const struct av_wqe *wqe;
	struct av_link_step step;
};

static void issue(struct turn *turn, uint32_t from, uint32_t to)
{
	av_step_describe(turn->chaos, &turn->step, turn->chaos->cursor, from, to - from);
	av_step_issue(turn->chaos, &turn->step);
}

static bool issue_whole(struct turn *turn)
{
	issue(turn, 0, turn->wqe->length);
	return true;
}

/* The queue issues it when its time has come, and lets some later requests go first. */
static bool defer(struct turn *turn, uint32_t length)
{
	struct av_deferred *deferred = &turn->chaos->deferred;
	struct av_plan *plan = turn->plan;

	deferred->kind = plan->shape;
	deferred->place = plan->place;
	deferred->posted_at = plan->posted_at;
	deferred->due = av_chaos_now() + plan->shaping.hold;
	av_step_describe(turn->chaos, &deferred->step, turn->chaos->cursor, 0, length);
	return true;
}

/* The pieces of the remote range that lie between multiples of a size. */
struct grid {
	uint32_t size, skew, length, cells;
};

static struct grid grid_of(const struct av_wqe *wqe, uint32_t size)
{
	uint32_t skew = (uint32_t)(wqe->wr.wr.rdma.remote_addr % size);

	return (struct grid){size, skew, wqe->length, (skew + wqe->length + size - 1) / size};
}

static uint32_t start_of(struct grid grid, uint32_t cell)
{
	return cell ? AV_MIN(cell * grid.size - grid.skew, grid.length) : 0;
}

/* An offset between two cache lines of a WRITE, or its length if it has only one. */
static uint32_t cut_of(const struct turn *turn)
{
	struct grid grid = grid_of(turn->wqe, AV_CACHE_LINE);

	return start_of(grid,
			1 + (uint32_t)(turn->plan->shaping.bits % AV_MAX(grid.cells - 1, 1U)));
}

static bool place_prefix_first(struct turn *turn)
{
	if (turn->plan->phase)
		issue(turn, cut_of(turn), turn->wqe->length);
	else
		issue(turn, 0, cut_of(turn));
	return turn->plan->phase;
}

/* Its end goes first, which is what catches a program that polls the last byte. */
static bool place_out_of_order(struct turn *turn)
{
	uint32_t length = turn->wqe->length;
	uint32_t cut = turn->plan->shaping.bits >> 32 & 3 ? cut_of(turn) : length;

	if (cut < length)
		issue(turn, cut, length);
	return defer(turn, cut);
}

static bool complete_unplaced(struct turn *turn)
{
	defer(turn, turn->wqe->length);
	turn->chaos->deferred.step.orphaned_staging = turn->plan->staging;
	turn->plan->staging = NULL;
	return true;
}

/*
 * An adapter checks a READ in its turn, and runs nothing behind one that it refuses. So the READ is
 * run in its turn, and again later; a READ that is repeated samples anew on hardware too.
 */
static bool sample_twice(struct turn *turn)
{
	issue_whole(turn);
	return defer(turn, turn->wqe->length);
}

/* Some cells are sampled at once, and those before and behind them after the pause. */
static bool sample_torn(struct turn *turn, uint32_t size)
{
	struct grid grid = grid_of(turn->wqe, size);
	uint64_t bits = turn->plan->shaping.bits;
	uint32_t first = (uint32_t)(bits % grid.cells);
	uint32_t most = AV_MAX(grid.cells - AV_MAX(first, 1U), 1U);
	uint32_t from = start_of(grid, first);
	uint32_t to = start_of(grid, first + 1 + (uint32_t)(bits >> 32 & 0xffffff) % most);

	if (!turn->plan->phase) {
		issue(turn, from, to);
		return !from && to == grid.length;
	}
	if (turn->plan->phase == 1 && from) {
		issue(turn, 0, from);
		return to == grid.length;
	}
	issue(turn, to, grid.length);
	return true;
}

static bool apply_split(struct turn *turn)
{
	struct av_split_atomic *split = &turn->chaos->atomic;
	struct ibv_send_wr *wr = &turn->step.wqe.wr;
	struct av_atomic whole = av_wr_atomic(&turn->wqe->wr);
	uint64_t returned;

	if (!turn->plan->phase &&
	    !av_split_begin(split, turn->chaos->qp->route.dest_port, &whole)) {
		turn->plan->shape = AV_NO_LIBERTY;
		return issue_whole(turn);
	}
	if (turn->plan->phase) {
		memcpy(&returned, turn->plan->staging, sizeof(returned));
		if (av_split_continue(split, returned)) {
			av_split_end(split);
			memcpy(turn->plan->staging, &split->result, sizeof(split->result));
			av_witness_step(turn->chaos, turn->chaos->cursor, "place", 0, whole.size);
			return true;
		}
	}
	bool adding = split->next.kind == AV_FETCH_ADD;

	av_step_describe(turn->chaos, &turn->step, turn->chaos->cursor, 0, whole.size);
	wr->opcode = adding ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
	wr->wr.atomic.compare_add = adding ? split->next.value : split->next.compare;
	wr->wr.atomic.swap = split->next.value;
	av_step_issue(turn->chaos, &turn->step);
	return false;
}

/* What has happened since the post may rule the shape out. */
static bool keeps_shape(const struct turn *turn)
{
	const struct av_wqe *wqe = turn->wqe;
	struct av_chaos_qp *chaos = turn->chaos;

	return !chaos->deferred.kind &&
	       (wqe->wr.opcode != IBV_WR_RDMA_WRITE ||
		av_chaos_target_key(chaos->qp, &wqe->wr, wqe->length)) &&
	       av_chaos_stage(chaos, chaos->cursor);
}

static bool sends_awaited_result(const struct turn *turn)
{
	const struct av_chaos_qp *chaos = turn->chaos;
	const struct av_sq *sq = &chaos->qp->sq;

	if (!chaos->fetches || !av_wr_gathers(&turn->wqe->wr))
		return false;
	for (uint32_t count = sq->completed; count != chaos->cursor; count++)
		if (av_wr_fetches(&av_sq_at(sq, count)->wr) &&
		    av_wrs_share_buffers(&av_sq_at(sq, count)->wr, &turn->wqe->wr))
			return true;
	return false;
}

static bool take_turn(struct turn *turn)
{
	switch (turn->plan->shape) {
	case AV_LATE_SAMPLE:
	case AV_UNORDERED_READ:
		return sample_twice(turn);
	case AV_TORN_READ:
		return sample_torn(turn, AV_CACHE_LINE);
	case AV_TORN_LINE:
		return sample_torn(turn, sizeof(uint64_t));
	case AV_PARTIAL_WRITE:
		return place_prefix_first(turn);
	case AV_SPLIT_ATOMIC:
		return apply_split(turn);
	case AV_RELAXED:
	case AV_UNORDERED_WRITE:
		return place_out_of_order(turn);
	case AV_EARLY_COMPLETION:
		return complete_unplaced(turn);
	case AV_UNORDERED_DATAGRAM:
		return defer(turn, turn->wqe->length);
	case AV_LOST_DATAGRAM:
		return true;
	default:
		return issue_whole(turn);
	}
}

bool av_chaos_next_phase(struct av_chaos_qp *chaos)
{
	struct turn turn = {.chaos = chaos,
			    .plan = av_plan_at(chaos, chaos->cursor),
			    .wqe = av_sq_at(&chaos->qp->sq, chaos->cursor)};
	struct av_plan *plan = turn.plan;

	if (plan->shape && !plan->phase && !keeps_shape(&turn))
		plan->shape = AV_NO_LIBERTY;
	/* What it sends must follow from the seed, and not from when its link gets to it. */
	if (sends_awaited_result(&turn))
		av_chaos_stage(chaos, chaos->cursor);

	bool finished = take_turn(&turn);

	if (!finished && !plan->phase)
		plan->resume_at = av_chaos_now() + plan->shaping.hold;
	plan->phase++;
	return finished;
}
