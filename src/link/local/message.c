/* Requests that take a receive: claiming it, filling it, and telling its CQ. */
#include "link/local/connection.h"
#include "memory/sections.h"

void av_local_hold_claim(struct av_local_qp *connection, uint32_t slot)
{
	const struct av_remote *queue = connection->queue;

	connection->fast = false;
	connection->incarnation = queue->incarnation;
	connection->claim.held = true;
	connection->claim.slot = slot;
	connection->claim.srq_number = queue->srq_number;
	connection->claim.owner = queue->peer->id;
}

void av_local_announce_limit(const struct av_remote *remote)
{
	av_note_send(remote->peer,
		     &(struct av_note){.kind = AV_NOTE_LIMIT, .number = remote->srq_number});
}

bool av_local_claim(struct av_qp *qp, struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	struct av_remote *queue = connection->queue;
	struct av_hazard *slot = av_hazard_slot();
	bool limit_reached = false;
	uint32_t place;

	if (!av_remote_open(queue, &connection->wait.need, cause))
		return false;
	if (connection->claim.held)
		return true;
	if (!av_remote_enter(queue, slot, 0))
		return false;
	bool claimed = av_rq_claim(&queue->rq, &place, &limit_reached);

	if (!claimed && queue->rq.record->lazy)
		connection->wait.need = AV_NEED_COLLECTION;
	av_hazard_leave(slot);
	if (limit_reached)
		av_local_announce_limit(queue);
	if (!claimed)
		return av_refuse(cause, NO_RECEIVE, connection->target.number, qp->attr.rnr_retry,
				 connection->target.record->min_rnr_timer,
				 queue->rq.tickets != NULL);
	av_local_hold_claim(connection, place);
	return true;
}

/* Inside the section. The window is bound to this connection, so no other request is using it. */
static void invalidate(struct av_remote *queue, uint32_t key)
{
	struct av_key_entry *entry = av_key_entry(queue->peer->arena, key);

	if (entry && av_acquire(&entry->live_key) == (key & ~AV_KEY_REMOTE_BIT)) {
		av_key_kill(entry);
		av_raise_epoch(queue->peer);
	}
}

bool av_local_complete_receive(struct av_qp *qp, const struct av_entry_head *head,
			       const struct av_buffers *payload, struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	struct av_remote *queue = connection->queue;
	struct av_hazard *slot = av_hazard_slot();

	if (!av_remote_enter(queue, slot, 0))
		return false;
	if (head->flags & AV_ENTRY_WITH_INV && !connection->invalidated) {
		invalidate(queue, head->immediate);
		connection->invalidated = true;
	}
	cause->code = AV_NO_CAUSE;
	bool done = av_producer_publish(queue->producer, head, NULL, payload, cause);

	if (done)
		av_rq_consume(&queue->rq, head->slot);
	av_hazard_leave(slot);
	if (!done && cause->code == AV_NO_CAUSE) {
		connection->wait.need = AV_NEED_COLLECTION;
		av_remote_busy(queue, cause);
	}
	if (!done)
		return false;
	connection->claim.held = false;
	if (payload) {
		connection->unplaced = true;
		connection->last_carried = av_load(&queue->producer->produced);
	}
	av_producer_wake(queue->producer, queue->peer, head);
	return true;
}

bool av_local_await_placement(struct av_local_qp *connection, struct av_cause *cause)
{
	struct av_remote *queue = connection->queue;

	if (likely(!connection->unplaced))
		return true;
	if (!av_remote_open(queue, &connection->wait.need, cause))
		return false;
	uint32_t ahead =
		connection->last_carried - av_acquire(&av_load(&queue->producer->ring)->consumed);

	connection->unplaced = ahead && ahead <= av_producer_backlog(queue->producer);
	if (connection->unplaced)
		connection->wait.need = AV_NEED_COLLECTION;
	return !connection->unplaced || av_remote_busy(queue, cause);
}

/* The part of the receive's buffer at index that a message fills, from offset on. */
static struct av_key_use part_of_receive(const struct av_remote *queue,
					 const struct av_receive *receive, uint32_t index,
					 uint32_t left)
{
	struct ibv_sge sge = receive->sges[index];

	atomic_signal_fence(memory_order_acquire); /* checks go by the copy */
	return (struct av_key_use){AV_KEY_RECEIVE,
				   sge.lkey,
				   queue->rq.pd,
				   queue->number,
				   IBV_ACCESS_LOCAL_WRITE,
				   sge.addr,
				   AV_MIN(sge.length, left)};
}

/* Checks the receive's keys, and tells whether every part of it is mapped here. */
static bool survey(struct av_remote *queue, const struct av_receive *receive, uint32_t length,
		   bool *all_mapped, struct av_cause *cause)
{
	*all_mapped = true;
	for (uint32_t i = 0, offset = 0;
	     i < av_receive_sge_count(&queue->rq, receive) && offset < length; i++) {
		struct av_key_use use = part_of_receive(queue, receive, i, length - offset);
		bool mapped = true;

		if (use.length && !av_local_check_mapped(queue, &use, &mapped, cause))
			return false;
		*all_mapped &= mapped;
		offset += (uint32_t)use.length;
	}
	return true;
}

static bool scatter(struct av_qp *qp, const struct ibv_send_wr *wr,
		    const struct av_receive *receive, uint32_t length, struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	struct av_remote *queue = connection->queue;

	for (uint32_t i = 0, offset = 0; i < av_receive_sge_count(&queue->rq, receive) &&
					 offset < length && offset <= connection->moved;
	     i++) {
		struct av_key_use use = part_of_receive(queue, receive, i, length - offset);

		if (connection->moved < offset + use.length &&
		    !av_local_transfer(qp, wr, &use, offset, cause))
			return false;
		offset += (uint32_t)use.length;
	}
	return connection->moved == length;
}

bool av_local_send(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
		   struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	struct av_remote *queue = connection->queue;

	if (!av_local_claim(qp, cause) ||
	    !av_rule_fits(&queue->rq, connection->claim.slot, length, false, cause))
		return false;
	if (wr->opcode == IBV_WR_SEND_WITH_INV && !connection->invalidated &&
	    !av_key_check_invalidate(queue->peer->arena, AV_KEY_REMOTE, wr->invalidate_rkey,
				     connection->target.number, cause))
		return false;

	const struct av_receive *receive = av_receive_at(&queue->rq, connection->claim.slot);
	struct av_entry_head head = av_entry_for(qp, queue, wr, length, connection->claim.slot);
	bool direct = length > AV_RING_MAX_CARRIED || connection->moved;

	if (!direct && !survey(queue, receive, length, &direct, cause))
		return false;
	if (direct)
		return av_local_await_placement(connection, cause) &&
		       scatter(qp, wr, receive, length, cause) &&
		       av_local_complete_receive(qp, &head, NULL, cause);

	struct av_buffers payload = av_wr_buffers(qp, wr, false);

	head.flags |= AV_ENTRY_CARRIES;
	return av_local_complete_receive(qp, &head, &payload, cause);
}
