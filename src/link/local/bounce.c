/*
 * The parts of requests that the target's engine carries out. While one bounce buffer is out, later
 * WRITEs queue up, and then go together in the next.
 */
#include "device/sq.h"
#include "link/local/transfer.h"
#include "memory/access/remote_copy.h"

#define TIMEOUT_AFTER_SILENCE (200 * AV_MICROSECOND)

static void answered(uint32_t qp_number)
{
	struct av_qp *qp = av_qp_get(qp_number);

	if (qp) {
		av_timer_arm(&qp->timer, 1);
		av_qp_put(qp);
	}
}

void av_local_drop_remote_copy(struct av_local_qp *connection)
{
	if (!connection->remote_copy.buffer)
		return;
	av_bounce_put(connection->remote_copy.buffer);
	av_peer_put(connection->remote_copy.peer);
	connection->remote_copy.buffer = NULL;
}

/* Returns the place for the first piece's bytes, or NULL. */
static void *take_buffer(struct av_transfer *transfer, uint32_t length, struct av_cause *cause)
{
	struct av_local_qp *connection = transfer->connection;
	struct av_bounce_buffer *buffer = av_bounce_get(transfer->remote->peer);

	if (!buffer) {
		av_remote_busy(transfer->remote, cause);
		return NULL;
	}
	connection->remote_copy = (struct av_local_copy){buffer, transfer->remote->peer, length,
							 .give_up_at = AV_NEVER};
	av_peer_hold(connection->remote_copy.peer);
	av_count_unmapped(transfer->remote->peer, transfer->grant.range_id, length);
	av_count_round_trip(transfer->remote->peer, transfer->grant.range_id);
	return av_bounce_add(buffer, transfer->address, length);
}

static void send_buffer(const struct av_transfer *transfer, struct av_copy_request request)
{
	const struct av_remote *remote = transfer->remote;

	request.streaming = transfer->qp->sq.posted - transfer->qp->sq.completed > 1;
	request.range_id = transfer->grant.range_id;
	request.guards[0] =
		(struct av_guard){transfer->grant.guard_offset, transfer->grant.guard_value};
	request.guards[1] = (struct av_guard){
		(uint32_t)((char *)&remote->record->revocations - remote->peer->arena),
		remote->revocations};
	av_bounce_send(transfer->connection->remote_copy.buffer, &request);
}

/* Whether the responder would admit it as it did the first: by the same key, to the same QP. */
static bool may_follow(const struct av_transfer *transfer, const struct av_wqe *wqe)
{
	const struct ibv_send_wr *wr = &wqe->wr;
	const struct av_span *span = &transfer->span;

	return wr->opcode == IBV_WR_RDMA_WRITE && wr->wr.rdma.rkey == transfer->use->key &&
	       wqe->length && wqe->length <= AV_LONGEST_BATCHED &&
	       av_within(wr->wr.rdma.remote_addr, wqe->length, transfer->grant.start,
			 transfer->grant.length) &&
	       av_within(wr->wr.rdma.remote_addr + transfer->grant.to_address, wqe->length,
			 span->start, span->end - span->start);
}

static void add_later_writes(const struct av_transfer *transfer)
{
	struct av_qp *qp = transfer->qp;
	struct av_bounce_buffer *buffer = transfer->connection->remote_copy.buffer;
	const struct av_wqe *wqe;
	struct av_cause fault;

	if (transfer->wr != &av_sq_at(&qp->sq, qp->sq.completed)->wr ||
	    qp->attr.path_mtu != transfer->remote->record->mtu ||
	    (qp->ibv.qp_type != IBV_QPT_RC && qp->ibv.qp_type != IBV_QPT_UC))
		return;
	for (uint32_t count = qp->sq.completed + 1;
	     (wqe = av_sq_peek(qp, count)) && may_follow(transfer, wqe) &&
	     av_wr_check(qp, &wqe->wr, false, &fault);
	     count++) {
		struct av_buffers own = av_wr_buffers(qp, &wqe->wr, false);
		void *bytes = av_bounce_add(
			buffer, wqe->wr.wr.rdma.remote_addr + transfer->grant.to_address,
			wqe->length);

		if (!bytes)
			return;
		if (!av_buffers_copy_out(&own, 0, bytes, wqe->length, &fault)) {
			av_bounce_drop_last(buffer);
			return;
		}
		av_count_unmapped(transfer->remote->peer, transfer->grant.range_id, wqe->length);
	}
}

bool av_start_remote_copy(struct av_transfer *transfer, uint32_t length, struct av_cause *cause)
{
	struct av_local_qp *connection = transfer->connection;
	struct av_local_copy *copy = &connection->remote_copy;
	void *bytes = take_buffer(transfer, length, cause);

	if (!bytes || (!transfer->reading && !av_buffers_copy_out(&transfer->own, connection->moved,
								  bytes, length, cause))) {
		av_local_drop_remote_copy(connection);
		return false;
	}
	copy->ends_request = transfer->wr->opcode == IBV_WR_RDMA_WRITE && length == transfer->left;
	if (copy->ends_request && !connection->engine_silent)
		add_later_writes(transfer);
	if (transfer->span.method == AV_METHOD_CMA)
		copy->give_up_at = av_now() + (connection->engine_silent ? TIMEOUT_AFTER_SILENCE
									 : AV_TIMEOUT_FOR_WORD);
	send_buffer(transfer,
		    (struct av_copy_request){.kind = transfer->reading ? AV_REMOTE_READ
								       : AV_REMOTE_WRITE});
	return true;
}

bool av_start_remote_atomic(struct av_transfer *transfer, const struct av_atomic *atomic,
			    struct av_cause *cause)
{
	if (!take_buffer(transfer, atomic->size, cause))
		return false;
	transfer->connection->remote_copy.ends_request = true;
	send_buffer(transfer,
		    (struct av_copy_request){.kind = AV_REMOTE_ATOMIC, .atomic = *atomic});
	return true;
}

/* On success the buffer is still held, for its bytes. */
static bool await_answer(struct av_transfer *transfer, struct av_cause *cause)
{
	struct av_local_qp *connection = transfer->connection;
	enum av_bounce_state state =
		av_bounce_poll(connection->remote_copy.buffer, answered, transfer->qp->ibv.qp_num);

	if (state == AV_BOUNCE_DONE)
		return true;
	if (state == AV_BOUNCE_PENDING) {
		connection->wait.need = AV_NEED_ANSWER;
		return av_remote_busy(transfer->remote, cause);
	}
	av_local_drop_remote_copy(connection);
	transfer->remote->known = false;
	return state == AV_BOUNCE_FAULT && av_key_unmapped(transfer->use, cause);
}

static bool do_without_engine(struct av_transfer *transfer, struct av_cause *cause)
{
	struct av_local_qp *connection = transfer->connection;

	if (!connection->remote_copy.buffer || av_now() < connection->remote_copy.give_up_at ||
	    !av_bounce_withdraw(connection->remote_copy.buffer))
		return false;
	av_local_drop_remote_copy(connection);
	connection->engine_silent = true;
	connection->wait.need = AV_NEED_NOTHING;
	transfer->word_by_engine = false;
	cause->code = AV_NO_CAUSE;
	return true;
}

/* Returns the first word of the buffer, which is the result of an atomic. */
static uint64_t take_answer(struct av_local_qp *connection)
{
	uint64_t word;

	memcpy(&word, av_bounce_bytes(connection->remote_copy.buffer), sizeof(word));
	connection->served_ahead = AV_MAX(av_bounce_served(connection->remote_copy.buffer), 1U) - 1;
	connection->engine_silent = false;
	av_local_drop_remote_copy(connection);
	return word;
}

bool av_finish_remote_copy(struct av_transfer *transfer, struct av_cause *cause)
{
	struct av_local_qp *connection = transfer->connection;

	if (!await_answer(transfer, cause))
		return do_without_engine(transfer, cause);

	bool done = !transfer->reading ||
		    av_buffers_copy_in(&transfer->own, connection->moved,
				       av_bounce_bytes(connection->remote_copy.buffer),
				       connection->remote_copy.length, cause);

	take_answer(connection);
	av_note_progress(connection, connection->remote_copy.length);
	return done;
}

bool av_finish_remote_atomic(struct av_transfer *transfer, uint64_t *old_value,
			     struct av_cause *cause)
{
	if (!await_answer(transfer, cause))
		return false;
	*old_value = take_answer(transfer->connection);
	return true;
}

bool av_local_was_served(struct av_local_qp *connection, uint64_t *old_value)
{
	if (connection->served_ahead) {
		connection->served_ahead--;
		return true;
	}
	if (!connection->remote_copy.buffer || !connection->remote_copy.ends_request ||
	    !av_bounce_is_done(connection->remote_copy.buffer))
		return false;
	*old_value = take_answer(connection);
	return true;
}
