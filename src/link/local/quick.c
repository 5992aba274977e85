/*
 * The short cut: one buffer of plain memory, to or from mapped memory, under keys that the last
 * requests used too. It decides nothing: it replays what the rules granted under the same epochs,
 * and leaves all else to execute.c.
 */
#include "link/local/connection.h"

enum {
	RECEIVES_AHEAD = 16
};

/* NULL unless the remembered key covers the range. */
AV_INLINE char *mapped_at(const struct av_mapped *mapped, uint32_t key, uint32_t access,
			  uint64_t address, uint32_t length)
{
	if (unlikely(mapped->key != key || !(mapped->access & access) ||
		     !av_within(address, length, mapped->start, mapped->length)))
		return NULL;
	return mapped->pointer + (address - mapped->start);
}

/* Inside the section. */
AV_INLINE char *own_buffer(const struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t access)
{
	const struct ibv_sge *sge = wr->sg_list;

	if (!access && wr->send_flags & IBV_SEND_INLINE)
		return av_pointer(sge->addr);
	if (unlikely(!av_cache_covers(&qp->local, sge, access) ||
		     qp->local.epoch != atomic_load(&av_arena_header(av_arena)->epoch)))
		return NULL;
	return av_pointer(sge->addr + qp->local.to_address);
}

AV_INLINE void advance_psn(struct av_qp *qp, struct av_remote *target, uint32_t length)
{
	qp->attr.sq_psn = (qp->attr.sq_psn + av_packets(length, qp->attr.path_mtu)) & AV_PSN_MASK;
	av_store(&target->record->expected_psn, qp->attr.sq_psn);
}

AV_INLINE bool was_cut(const struct av_hazard *slot)
{
	atomic_signal_fence(memory_order_seq_cst);
	return unlikely(av_load(&slot->cut) == av_load(&slot->section));
}

AV_INLINE bool copy(struct av_qp *qp, struct av_remote *target, const struct ibv_send_wr *wr,
		    uint32_t length, bool reading)
{
	char *theirs = mapped_at(&target->memory, wr->wr.rdma.rkey,
				 reading ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE,
				 wr->wr.rdma.remote_addr, length);
	struct av_hazard *slot = av_hazard_slot();

	if (unlikely(!theirs || !length || !av_remote_enter(target, slot, target->memory.pin)))
		return false;
	char *ours = own_buffer(qp, wr, reading ? IBV_ACCESS_LOCAL_WRITE : 0);

	if (likely(ours))
		av_copy_ordered(reading ? ours : theirs, reading ? theirs : ours, length);
	bool done = likely(ours) && !was_cut(slot);

	if (done)
		advance_psn(qp, target, length);
	av_hazard_leave(slot);
	return done;
}

/* If it is cut off, nobody knows whether it took effect, and it must not be run again. */
static bool apply_atomic(struct av_qp *qp, struct av_remote *target, const struct ibv_send_wr *wr,
			 uint32_t length)
{
	char *word = mapped_at(&target->memory, wr->wr.atomic.rkey, IBV_ACCESS_REMOTE_ATOMIC,
			       wr->wr.atomic.remote_addr, length);
	struct av_hazard *slot = av_hazard_slot();
	struct av_atomic atomic = av_wr_atomic(wr);

	if (!word || length != sizeof(uint64_t) ||
	    (wr->wr.atomic.remote_addr | (uintptr_t)word) % sizeof(uint64_t) ||
	    !av_remote_enter(target, slot, target->memory.pin))
		return false;
	char *result = own_buffer(qp, wr, IBV_ACCESS_LOCAL_WRITE);

	if (result) {
		uint64_t old_value = av_atomic_apply(word, &atomic);

		av_connection(qp)->cut_off = was_cut(slot);
		memcpy(result, &old_value, sizeof(old_value));
	}
	bool done = result && !av_connection(qp)->cut_off;

	if (done)
		advance_psn(qp, target, length);
	av_hazard_leave(slot);
	return done;
}

AV_INLINE char *receive_buffer(const struct av_remote *target, uint32_t place, uint32_t length)
{
	const struct av_receive *receive = av_receive_at(&target->rq, place);

	if (unlikely(!av_receive_sge_count(&target->rq, receive)))
		return NULL;
	struct ibv_sge sge = receive->sges[0];

	atomic_signal_fence(memory_order_acquire); /* checks go by the copy */
	return likely(length <= sge.length) ? mapped_at(&target->receive_memory, sge.lkey,
							IBV_ACCESS_LOCAL_WRITE, sge.addr, length)
					    : NULL;
}

AV_INLINE bool fill_receive(struct av_qp *qp, struct av_remote *target,
			    const struct ibv_send_wr *wr, uint32_t length, uint32_t place,
			    bool writing)
{
	if (!length)
		return !writing || target->record->access & IBV_ACCESS_REMOTE_WRITE;
	const char *ours = own_buffer(qp, wr, 0);
	char *theirs = writing ? mapped_at(&target->memory, wr->wr.rdma.rkey,
					   IBV_ACCESS_REMOTE_WRITE, wr->wr.rdma.remote_addr, length)
			       : receive_buffer(target, place, length);

	if (unlikely(!ours || !theirs))
		return false;
	av_copy_ordered(theirs, ours, length);
	return true;
}

AV_INLINE bool deliver(struct av_qp *qp, struct av_remote *target, const struct ibv_send_wr *wr,
		       uint32_t length, bool writing)
{
	struct av_hazard *slot = av_hazard_slot();
	bool limit_reached = false;
	uint32_t place;

	if (unlikely(!target->rq.record ||
		     !av_remote_enter(target, slot,
				      writing ? target->memory.pin : target->receive_memory.pin)))
		return false;
	if (unlikely(!av_rq_claim(&target->rq, &place, &limit_reached))) {
		av_hazard_leave(slot);
		return false;
	}
	struct av_entry_head head = av_entry_for(qp, target, wr, length, place);
	bool done = fill_receive(qp, target, wr, length, place, writing) && !was_cut(slot) &&
		    av_outlet_publish(target->outlet, &head, NULL, NULL, NULL);

	if (likely(done)) {
		av_rq_consume(&target->rq, place);
		advance_psn(qp, target, length);
		if (!target->rq.tickets)
			__builtin_prefetch(av_receive_at(
				&target->rq,
				place + AV_MIN(target->rq.mask / 4 + 1, (uint32_t)RECEIVES_AHEAD)));
	}
	av_hazard_leave(slot);
	if (unlikely(limit_reached))
		av_local_announce_limit(target);
	if (likely(done))
		av_outlet_wake(target->outlet, target->peer, &head);
	else
		av_local_hold_claim(av_connection(qp), place);
	return done;
}

bool av_local_attempt(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length)
{
	struct av_connection *connection = av_connection(qp);
	struct av_remote *target = &connection->target;

	if (unlikely(!connection->quick || length > AV_SECTION_BYTES || !av_remote_alive(target)))
		return false;
	if (wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_SEND_WITH_IMM)
		return deliver(qp, target, wr, length, false);
	if (wr->opcode == IBV_WR_RDMA_WRITE)
		return copy(qp, target, wr, length, false);
	switch (wr->opcode) {
	case IBV_WR_RDMA_READ:
		return connection->quick_fetches && copy(qp, target, wr, length, true);
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return deliver(qp, target, wr, length, true);
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return connection->quick_fetches && apply_atomic(qp, target, wr, length);
	default:
		return false;
	}
}
