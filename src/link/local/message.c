/* Requests that take a receive: claiming it, filling it, and telling its CQ. */
#include "link/local/connection.h"
#include "memory/access/reach.h"
#include "memory/access/sections.h"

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
		av_count_unmapped(queue->peer, connection->carried_range, head->length);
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
	if (!connection->unplaced)
		return true;
	av_count_round_trip(queue->peer, connection->carried_range);
	connection->carried_range = 0; /* one wait counts once */
	connection->wait.need = AV_NEED_COLLECTION;
	return av_remote_busy(queue, cause);
}

static uint32_t buffer_count(const struct av_target *target)
{
	return av_receive_sge_count(target->rq, av_receive_at(target->rq, target->slot));
}

/* Checks the receive's keys. *unmapped gets the range of a part that is not mapped here, if any. */
static bool check_mapped(struct av_remote *queue, const struct av_target *target, uint32_t length,
			 bool *all_mapped, av_range_id *unmapped, struct av_cause *cause)
{
	struct av_admission part;

	*all_mapped = true;
	for (uint32_t i = 0, offset = 0; i < buffer_count(target) && offset < length; i++) {
		if (!av_responder_admit_buffer(target, i, length - offset, &part, cause))
			return false;
		if (part.use.length && !av_local_is_mapped(queue, &part)) {
			*all_mapped = false;
			*unmapped = part.grant.range_id;
		}
		offset += (uint32_t)part.use.length;
	}
	return true;
}

static bool scatter(struct av_qp *qp, const struct ibv_send_wr *wr, const struct av_target *target,
		    uint32_t length, struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	struct av_admission part;

	for (uint32_t i = 0, offset = 0;
	     i < buffer_count(target) && offset < length && offset <= connection->moved; i++) {
		if (!av_responder_admit_buffer(target, i, length - offset, &part, cause) ||
		    (connection->moved < offset + part.use.length &&
		     !av_local_transfer(qp, wr, &part, offset, cause)))
			return false;
		offset += (uint32_t)part.use.length;
	}
	return connection->moved == length;
}

bool av_local_send(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
		   const struct av_target *target, struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	struct av_remote *queue = connection->queue;
	struct av_entry_head head = av_entry_for(qp, queue, wr, length, connection->claim.slot);
	bool direct = length > AV_RING_MAX_CARRIED || connection->moved;

	if (!direct &&
	    !check_mapped(queue, target, length, &direct, &connection->carried_range, cause))
		return false;
	if (direct)
		return av_local_await_placement(connection, cause) &&
		       scatter(qp, wr, target, length, cause) &&
		       av_local_complete_receive(qp, &head, NULL, cause);

	struct av_buffers payload = av_wr_buffers(qp, wr, false);

	head.flags |= AV_ENTRY_CARRIES;
	return av_local_complete_receive(qp, &head, &payload, cause);
}
