/* Chooses the liberties of each request as it is posted. */
#include "device/chaos/state.h"

/* A ConnectX has a floor under its timeout. */
#define SHORTEST_TIMEOUT (16 * AV_MILLISECOND)

uint64_t av_chaos_limit(const struct av_qp *qp, uint64_t hold)
{
	uint64_t timeout = UINT64_C(4096) << qp->attr.timeout % 32;

	return qp->attr.timeout ? AV_MIN(hold, AV_MAX(timeout, SHORTEST_TIMEOUT) / 2) : hold;
}

const struct av_key_entry *av_chaos_target_key(struct av_qp *qp, const struct ibv_send_wr *wr,
					       uint32_t length)
{
	char *arena = qp->link->target_arena ? qp->link->target_arena(qp) : NULL;
	const struct av_record *target = arena ? av_record_find(arena, qp->attr.dest_qp_num) : NULL;
	struct av_grant grant;
	struct av_cause cause;

	if (!target || !av_state_receives(av_load(&target->state)) ||
	    !(target->access & IBV_ACCESS_REMOTE_WRITE) || target->dest_qp != qp->ibv.qp_num)
		return NULL;
	const struct av_record *queue = av_transport_type(qp->type)->names_srq
						? av_record_find(arena, wr->qp_type.xrc.remote_srqn)
						: target;
	struct av_key_use use = {.role = AV_KEY_REMOTE,
				 .key = wr->wr.rdma.rkey,
				 .pd = queue ? queue->pd : 0,
				 .qp_number = qp->attr.dest_qp_num,
				 .access = IBV_ACCESS_REMOTE_WRITE,
				 .start = wr->wr.rdma.remote_addr,
				 .length = length};

	return queue && av_key_check(arena, &use, &grant, &cause) ? av_key_entry(arena, use.key)
								  : NULL;
}

static const char *name_of(const struct ibv_send_wr *wr)
{
	if (av_opcode_in(wr->opcode, AV_SENDS))
		return "SEND";
	if (av_opcode_in(wr->opcode, AV_WRITES))
		return "WRITE";
	if (av_opcode_in(wr->opcode, AV_ATOMICS))
		return "atomic";
	return wr->opcode == IBV_WR_RDMA_READ ? "READ" : "request";
}

/* A WRITE that is refused must write nothing, so only one that will be let in is taken apart. */
static uint32_t shapes_of_write(struct av_qp *qp, const struct av_wqe *wqe)
{
	const struct av_key_entry *key = av_chaos_target_key(qp, &wqe->wr, wqe->length);

	if (!key)
		return 0;
	return AV_LIBERTY_BIT(AV_UNORDERED_WRITE) | AV_LIBERTY_BIT(AV_EARLY_COMPLETION) |
	       (key->relaxed ? AV_LIBERTY_BIT(AV_RELAXED) : 0) |
	       (wqe->length > AV_CACHE_LINE ? AV_LIBERTY_BIT(AV_PARTIAL_WRITE) : 0);
}

static uint32_t shapes_of(struct av_qp *qp, const struct av_wqe *wqe)
{
	const struct av_transport_type *type = av_transport_type(qp->type);

	if (av_sq_runs_in_device(wqe) || wqe->length > AV_LARGEST_STAGED)
		return 0;
	if (!type->reliable && !type->connected)
		return AV_LIBERTY_BIT(AV_LOST_DATAGRAM) | AV_LIBERTY_BIT(AV_UNORDERED_DATAGRAM);
	if (!type->reliable || !type->connected || !wqe->length)
		return 0;
	switch (wqe->wr.opcode) {
	case IBV_WR_RDMA_WRITE:
		return shapes_of_write(qp, wqe);
	case IBV_WR_RDMA_READ:
		return AV_LIBERTY_BIT(AV_LATE_SAMPLE) | AV_LIBERTY_BIT(AV_UNORDERED_READ) |
		       (wqe->length > AV_CACHE_LINE ? AV_LIBERTY_BIT(AV_TORN_READ) : 0) |
		       (wqe->length > sizeof(uint64_t) ? AV_LIBERTY_BIT(AV_TORN_LINE) : 0);
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		/* On a wire the responder does this, since only it knows of the other atomics. */
		return qp->link->target_arena && !type->dynamic ? AV_LIBERTY_BIT(AV_SPLIT_ATOMIC)
								: 0;
	default:
		return 0;
	}
}

static uint32_t endings_of(const struct av_qp *qp, const struct av_wqe *wqe)
{
	bool signalled = wqe->wr.send_flags & IBV_SEND_SIGNALED || qp->signal_all;
	bool acknowledged = av_qp_is_reliable(qp) && !av_sq_runs_in_device(wqe);

	return (signalled ? AV_LIBERTY_BIT(AV_LATE_COMPLETION) : 0) |
	       (acknowledged && av_wr_gathers(&wqe->wr) ? AV_LIBERTY_BIT(AV_RESEND) : 0) |
	       (acknowledged ? AV_LIBERTY_BIT(AV_LOST_ACK) : 0);
}

/* Of the kinds that the seed takes, the one with the highest bits: none is always crowded out. */
static enum av_liberty choose(const struct av_qp *qp, uint32_t kinds,
			      const struct av_chance *chance, struct av_choice *best)
{
	enum av_liberty chosen = AV_NO_LIBERTY;
	struct av_choice choice;

	*best = (struct av_choice){0};
	for (; kinds; kinds &= kinds - 1) {
		enum av_liberty kind = __builtin_ctz(kinds);

		if (av_chaos_takes(kind, chance, &choice) && choice.bits >= best->bits) {
			chosen = kind;
			*best = (struct av_choice){av_chaos_limit(qp, choice.hold), choice.bits};
		}
	}
	return chosen;
}

void av_chaos_plan(struct av_qp *qp, const struct av_wqe *wqe)
{
	struct av_chaos_qp *chaos = qp->chaos;
	struct av_plan *plan = av_plan_at(chaos, qp->sq.posted);
	struct av_chance chance = av_chaos_chance(&chaos->counts, wqe->site, name_of(&wqe->wr));
	uint32_t starts = AV_LIBERTY_BIT(AV_LATE_START) |
			  (av_wr_fetches(&wqe->wr) ? AV_LIBERTY_BIT(AV_EARLY_GATHER) : 0);
	struct av_choice choice;

	*plan = (struct av_plan){.place = chance.place, .posted_at = av_chaos_now()};
	if (av_load(&qp->state) == IBV_QPS_RTS) {
		plan->start = choose(qp, starts, &chance, &choice);
		plan->start_at = plan->start ? plan->posted_at + choice.hold : 0;
		plan->shape = choose(qp, shapes_of(qp, wqe), &chance, &plan->shaping);
		plan->ending = choose(qp, endings_of(qp, wqe), &chance, &choice);
		plan->ending_hold = choice.hold;
	}
	av_witness_posted(chaos, qp->sq.posted);
}
