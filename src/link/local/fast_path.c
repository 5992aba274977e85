/*
 * The fast path: one buffer of plain memory, to or from mapped memory or the completion ring, under
 * keys that the last requests used too. It decides nothing: it replays what the rules granted under
 * the same epochs, and leaves all else to execute.c.
 */
#include "link/local/connection.h"
#include "memory/access/reach.h"
#include "memory/access/revocable.h"

enum {
	RECEIVES_AHEAD = 16
};

/* How a message that takes a receive gets there. */
enum delivery {
	INTO_RECEIVE,
	BY_WRITE,
	IN_RING
};

AV_INLINE bool covers(const struct av_granted *granted, uint32_t key, uint32_t access,
		      uint64_t address, uint32_t length)
{
	return likely(granted->key == key && granted->access & access &&
		      av_within(address, length, granted->start, granted->length));
}

/* NULL unless the remembered key covers the range. */
AV_INLINE char *mapped_at(const struct av_granted *granted, uint32_t key, uint32_t access,
			  uint64_t address, uint32_t length)
{
	return covers(granted, key, access, address, length)
		       ? granted->pointer + (address - granted->start)
		       : NULL;
}

AV_INLINE bool enter(struct av_qp *qp, const struct av_remote *target, struct av_hazard *slot,
		     av_range_id range_id)
{
	return av_speculative_enter(&qp->speculative, slot, target->peer, target->epoch,
				    target->number, range_id);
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

/* Ends the section of a request that has taken effect. */
AV_INLINE void advance_psn(struct av_qp *qp, struct av_remote *target, struct av_hazard *slot,
			   uint32_t length)
{
	qp->attr.sq_psn = (qp->attr.sq_psn + av_packets(length, qp->attr.path_mtu)) & AV_PSN_MASK;

	bool stored = av_revocable_store(slot, &target->record->expected_psn, &qp->attr.sq_psn);

	av_hazard_leave(slot);
	if (unlikely(!stored))
		av_local_publish_psn(qp);
}

AV_INLINE bool copy(struct av_qp *qp, struct av_remote *target, const struct ibv_send_wr *wr,
		    uint32_t length, bool reading)
{
	char *theirs = mapped_at(&target->memory, wr->wr.rdma.rkey,
				 reading ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE,
				 wr->wr.rdma.remote_addr, length);
	struct av_hazard *slot = av_hazard_slot();

	/* Prefetch now, so that the cache miss overlaps the checks. */
	if (!reading && theirs)
		av_prefetch_to_write(theirs);
	if (unlikely(!theirs || !length || !enter(qp, target, slot, target->memory.range_id)))
		return false;
	char *ours = own_buffer(qp, wr, reading ? IBV_ACCESS_LOCAL_WRITE : 0);

	if (unlikely(!ours || !av_revocable_copy_ordered(slot, reading ? ours : theirs,
							 reading ? theirs : ours, length))) {
		av_hazard_leave(slot);
		return false;
	}
	advance_psn(qp, target, slot, length);
	return true;
}

static bool apply_atomic(struct av_qp *qp, struct av_remote *target, const struct ibv_send_wr *wr,
			 uint32_t length)
{
	char *word = mapped_at(&target->memory, wr->wr.atomic.rkey, IBV_ACCESS_REMOTE_ATOMIC,
			       wr->wr.atomic.remote_addr, length);
	struct av_hazard *slot = av_hazard_slot();
	struct av_atomic atomic = av_wr_atomic(wr);

	if (!word || length != sizeof(uint64_t) ||
	    (wr->wr.atomic.remote_addr | (uintptr_t)word) % sizeof(uint64_t) ||
	    !enter(qp, target, slot, target->memory.range_id))
		return false;
	char *result = own_buffer(qp, wr, IBV_ACCESS_LOCAL_WRITE);
	uint64_t old_value;

	if (!result || !av_revocable_atomic(slot, word, &atomic, &old_value)) {
		av_hazard_leave(slot);
		return false;
	}
	memcpy(result, &old_value, sizeof(old_value));
	advance_psn(qp, target, slot, length);
	return true;
}

/* False unless the receive's first buffer holds the whole message, and lies in what was granted. */
AV_INLINE bool fits_receive(const struct av_remote *target, const struct av_granted *granted,
			    uint32_t place, uint32_t length, uint64_t *address)
{
	const struct av_receive *receive = av_receive_at(&target->rq, place);

	if (unlikely(!av_receive_sge_count(&target->rq, receive)))
		return false;
	struct ibv_sge sge = receive->sges[0];

	atomic_signal_fence(memory_order_acquire); /* checks go by the copy */
	*address = sge.addr;
	return likely(length <= sge.length) &&
	       covers(granted, sge.lkey, IBV_ACCESS_LOCAL_WRITE, sge.addr, length);
}

AV_INLINE bool fill(struct av_qp *qp, struct av_remote *target, const struct ibv_send_wr *wr,
		    uint32_t length, uint32_t place, bool writing)
{
	const struct av_granted *granted = writing ? &target->memory : &target->receive_memory;
	uint64_t address = wr->wr.rdma.remote_addr;

	if (!length)
		return !writing || target->record->access & IBV_ACCESS_REMOTE_WRITE;
	const char *ours = own_buffer(qp, wr, 0);

	if (unlikely(!ours) ||
	    !(writing ? covers(granted, wr->wr.rdma.rkey, IBV_ACCESS_REMOTE_WRITE, address, length)
		      : fits_receive(target, granted, place, length, &address)))
		return false;
	return av_revocable_copy_ordered(
		av_thread_hazard, granted->pointer + (address - granted->start), ours, length);
}

AV_INLINE bool carry(struct av_qp *qp, struct av_remote *target, const struct ibv_send_wr *wr,
		     struct av_entry_head *head)
{
	struct av_buffers payload = av_wr_buffers(qp, wr, false);
	struct av_cause cause;
	uint64_t address;

	head->flags |= AV_ENTRY_CARRIES;
	if (head->length > AV_RING_MAX_CARRIED ||
	    !fits_receive(target, &target->unmapped_receive_memory, head->slot, head->length,
			  &address) ||
	    !av_producer_publish(target->producer, head, NULL, &payload, &cause))
		return false;
	av_count_unmapped(target->peer, target->unmapped_receive_memory.range_id, head->length);
	av_local_qp(qp)->carried_range = target->unmapped_receive_memory.range_id;
	av_local_qp(qp)->last_carried = av_load(&target->producer->produced);
	return true;
}

AV_INLINE struct av_entry_head entry_for(const struct av_qp *qp, struct av_remote *target,
					 const struct ibv_send_wr *wr, uint32_t length,
					 uint32_t place)
{
	struct av_entry_head head = av_container(target, struct av_local_qp, target)->plain_entry;

	if (unlikely(wr->opcode != IBV_WR_SEND || wr->send_flags & IBV_SEND_SOLICITED))
		return av_entry_for(qp, target, wr, length, place);
	head.slot = place;
	head.length = length;
	return head;
}

AV_INLINE bool deliver(struct av_qp *qp, struct av_remote *target, const struct ibv_send_wr *wr,
		       uint32_t length, enum delivery delivery)
{
	struct av_hazard *slot = av_hazard_slot();
	bool writing = delivery == BY_WRITE, limit_reached = false;
	uint32_t place;

	if (unlikely(!target->rq.record ||
		     !enter(qp, target, slot,
			    writing ? target->memory.range_id : target->receive_memory.range_id)))
		return false;
	av_producer_prepare(target->producer);
	if (unlikely(!av_rq_claim(&target->rq, &place, &limit_reached))) {
		av_hazard_leave(slot);
		return false;
	}
	struct av_entry_head head = entry_for(qp, target, wr, length, place);
	bool done =
		delivery == IN_RING
			? carry(qp, target, wr, &head)
			: fill(qp, target, wr, length, place, writing) && !av_hazard_is_cut(slot) &&
				  av_producer_publish(target->producer, &head, NULL, NULL, NULL);

	if (likely(done)) {
		av_rq_consume(&target->rq, place);
		if (!target->rq.tickets)
			__builtin_prefetch(av_receive_at(
				&target->rq,
				place + AV_MIN(target->rq.mask / 4 + 1, (uint32_t)RECEIVES_AHEAD)));
		advance_psn(qp, target, slot, length);
	} else {
		av_hazard_leave(slot);
	}
	if (unlikely(limit_reached))
		av_local_announce_limit(target);
	if (likely(done))
		av_producer_wake(target->producer, target->peer, &head);
	else
		av_local_hold_claim(av_local_qp(qp), place);
	return done;
}

/* Separate functions, so that each saves only the registers that it needs. */
#define FAST_PATH(name, work)                                                                      \
	static __attribute__((noinline)) bool name(struct av_qp *qp, const struct ibv_send_wr *wr, \
						   uint32_t length, struct av_remote *target)      \
	{                                                                                          \
		return work;                                                                       \
	}

FAST_PATH(write_directly, copy(qp, target, wr, length, false))
FAST_PATH(read_directly, copy(qp, target, wr, length, true))
FAST_PATH(send_directly, deliver(qp, target, wr, length, INTO_RECEIVE))
FAST_PATH(send_in_ring, deliver(qp, target, wr, length, IN_RING))
FAST_PATH(write_with_immediate, deliver(qp, target, wr, length, BY_WRITE))
FAST_PATH(apply_directly, apply_atomic(qp, target, wr, length))

bool av_local_fast_path(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length)
{
	struct av_local_qp *connection = av_local_qp(qp);
	struct av_remote *target = &connection->target;

	if (unlikely(!connection->fast || length > AV_SECTION_BYTES || !av_remote_alive(target)))
		return false;
	bool sending = wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_SEND_WITH_IMM;

	/* Nothing may overtake a payload that is in the completion ring. */
	if (connection->unplaced)
		return sending && send_in_ring(qp, wr, length, target);
	if (sending)
		return send_directly(qp, wr, length, target);
	if (wr->opcode == IBV_WR_RDMA_WRITE)
		return write_directly(qp, wr, length, target);
	switch (wr->opcode) {
	case IBV_WR_RDMA_READ:
		return connection->fast_fetches && read_directly(qp, wr, length, target);
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return write_with_immediate(qp, wr, length, target);
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return connection->fast_fetches && apply_directly(qp, wr, length, target);
	default:
		return false;
	}
}
