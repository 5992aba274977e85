/*
 * Moves a request's bytes to or from the target, by whichever way reaches each part.
 *
 * The kernel may store an attached word byte by byte, so a WRITE's final word goes to the target's
 * engine instead. Only if that engine is silent, as in a stopped process, is the word attached too.
 */
#include "link/local/connection.h"
#include "memory/access/reach.h"
#include "memory/access/remote_copy.h"
#include "os/scratch.h"
#include "os/summary.h"

#define BOUNCE_BYTES 4096
#define TIMEOUT_AFTER_SILENCE (200 * AV_MICROSECOND)

struct transfer {
	struct av_qp *qp;
	struct av_local_qp *connection;
	struct av_remote *remote;
	const struct av_key_use *use;
	struct av_grant grant;
	struct av_buffers own;
	bool reading;
	bool word_by_engine;
	struct av_span span;
	uint64_t address; /* of the next byte, in the target */
	uint32_t left;    /* of the use's range */
};

static void remember(struct av_remote *remote, const struct av_key_use *use,
		     const struct av_grant *grant, const struct av_span *span)
{
	uint64_t granted = grant->start + grant->to_address;
	uint64_t start = AV_MAX(granted, span->start);
	bool receiving = use->role == AV_KEY_RECEIVE;
	bool mapped = span->method == AV_METHOD_MAPPED;
	struct av_granted *place = !receiving ? &remote->memory
				   : mapped   ? &remote->receive_memory
					      : &remote->unmapped_receive_memory;

	if (!mapped && (!receiving || span->method == AV_METHOD_BUSY))
		return;
	*place = (struct av_granted){
		.key = use->key,
		.access = receiving ? grant->access : grant->access & remote->record->access,
		.start = start - grant->to_address,
		.length = AV_MIN(grant->length - (start - granted), span->end - start),
		.pointer = mapped ? span->pointer + (start - span->start) : NULL,
		.range_id = grant->range_id,
	};
}

bool av_local_is_mapped(struct av_remote *remote, const struct av_admission *admission)
{
	uint64_t address = admission->use.start + admission->grant.to_address;
	struct av_span span;

	av_reach(remote->peer, admission->grant.range_id, address, &span);
	remember(remote, &admission->use, &admission->grant, &span);
	return span.method == AV_METHOD_MAPPED && span.end - address >= admission->use.length;
}

/* A ConnectX has one key for both roles, but other adapters do not. */
static void doubt_key(const struct transfer *transfer, const struct ibv_send_wr *wr)
{
	uint32_t key = transfer->use->key;

	if (likely(key & AV_KEY_REMOTE_BIT) || transfer->use->role != AV_KEY_REMOTE ||
	    transfer->connection->doubted_key == key)
		return;
	const struct av_key_entry *entry = av_key_entry(transfer->remote->peer->arena, key);

	transfer->connection->doubted_key = key;
	if (entry && !entry->one_key)
		av_local_report(
			transfer->qp, AV_REQUEST_DOUBTFUL, wr,
			&(struct av_cause){AV_CAUSE_LKEY_AS_RKEY, {key, key | AV_KEY_REMOTE_BIT}});
}

static void begin(struct transfer *transfer, struct av_qp *qp, const struct ibv_send_wr *wr,
		  const struct av_admission *admission)
{
	const struct av_key_use *use = &admission->use;

	transfer->qp = qp;
	transfer->connection = av_local_qp(qp);
	transfer->remote = transfer->connection->queue;
	transfer->use = use;
	transfer->reading = use->access == IBV_ACCESS_REMOTE_READ;
	transfer->word_by_engine = use->access == IBV_ACCESS_REMOTE_WRITE;
	transfer->own = av_wr_buffers(qp, wr, transfer->reading);
	transfer->grant = admission->grant;
	doubt_key(transfer, wr);
}

static bool reach(struct transfer *transfer, uint32_t done, struct av_cause *cause)
{
	transfer->address = transfer->use->start + done + transfer->grant.to_address;
	transfer->left = (uint32_t)transfer->use->length - done;
	av_reach(transfer->remote->peer, transfer->grant.range_id, transfer->address,
		 &transfer->span);
	remember(transfer->remote, transfer->use, &transfer->grant, &transfer->span);
	return transfer->span.method != AV_METHOD_BUSY || av_remote_busy(transfer->remote, cause);
}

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

/* The parcel's bytes, or NULL. */
static void *take_parcel(struct transfer *transfer, struct av_cause *cause)
{
	struct av_local_qp *connection = transfer->connection;

	connection->remote_copy.buffer = av_bounce_get(transfer->remote->peer);
	if (!connection->remote_copy.buffer) {
		av_remote_busy(transfer->remote, cause);
		return NULL;
	}
	av_peer_hold(connection->remote_copy.peer = transfer->remote->peer);
	return av_bounce_bytes(connection->remote_copy.buffer);
}

static void send_parcel(struct transfer *transfer, struct av_copy_request errand)
{
	const struct av_remote *remote = transfer->remote;

	errand.streaming = transfer->qp->sq.posted - transfer->qp->sq.completed > 1;
	errand.channel = remote->number;
	errand.range_id = transfer->grant.range_id;
	errand.address = transfer->address;
	errand.guards[0] =
		(struct av_guard){transfer->grant.guard_offset, transfer->grant.guard_value};
	errand.guards[1] = (struct av_guard){
		(uint32_t)((char *)&remote->record->revocations - remote->peer->arena),
		remote->revocations};
	transfer->connection->remote_copy.length = errand.length;
	transfer->connection->remote_copy.give_up_at = AV_NEVER;
	av_sum(AV_SUM_UNMAPPED_BYTES,
	       errand.kind == AV_REMOTE_ATOMIC ? errand.atomic.size : errand.length);
	av_bounce_send(transfer->connection->remote_copy.buffer, &errand);
}

/* On success the parcel is still held, for its bytes. */
static bool await_parcel(struct transfer *transfer, struct av_cause *cause)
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

static void note_progress(struct av_local_qp *connection, uint32_t length)
{
	connection->moved += length;
	connection->wait.since = 0;
}

static bool do_without_engine(struct transfer *transfer, struct av_cause *cause)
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

static bool finish_errand(struct transfer *transfer, struct av_cause *cause)
{
	struct av_local_qp *connection = transfer->connection;

	if (!await_parcel(transfer, cause))
		return do_without_engine(transfer, cause);
	connection->engine_silent = false;
	bool done = !transfer->reading ||
		    av_buffers_copy_in(&transfer->own, connection->moved,
				       av_bounce_bytes(connection->remote_copy.buffer),
				       connection->remote_copy.length, cause);

	av_local_drop_remote_copy(connection);
	note_progress(connection, connection->remote_copy.length);
	return done;
}

static uint32_t final_word(const struct transfer *transfer)
{
	return (uint32_t)av_final_word(transfer->address, transfer->left);
}

static bool leaves_word_to_engine(const struct transfer *transfer)
{
	return transfer->span.method == AV_METHOD_CMA && transfer->word_by_engine &&
	       final_word(transfer) > 1;
}

static bool needs_engine(const struct transfer *transfer)
{
	return transfer->span.method == AV_METHOD_COPY ||
	       (leaves_word_to_engine(transfer) && transfer->left == final_word(transfer));
}

/* Shortens a piece that must not reach into the range's final word. 0 if it begins there. */
static uint32_t spare_final_word(const struct transfer *transfer, uint32_t length)
{
	if (length == transfer->left && !leaves_word_to_engine(transfer))
		return length;
	return AV_MIN(length, transfer->left - final_word(transfer));
}

static uint32_t piece_length(const struct transfer *transfer, uint32_t most)
{
	uint32_t length = (uint32_t)AV_MIN(transfer->span.end - transfer->address,
					   (uint64_t)AV_MIN(transfer->left, most));
	uint32_t spared = spare_final_word(transfer, length);

	return spared ? spared : length;
}

static bool start_errand(struct transfer *transfer, struct av_cause *cause)
{
	struct av_copy_request errand = {
		.kind = transfer->reading ? AV_REMOTE_READ : AV_REMOTE_WRITE_ORDERED,
		.length = piece_length(transfer, AV_BOUNCE_BYTES),
	};
	void *bytes = take_parcel(transfer, cause);

	if (!bytes)
		return false;
	if (!transfer->reading && !av_buffers_copy_out(&transfer->own, transfer->connection->moved,
						       bytes, errand.length, cause))
		return false;
	send_parcel(transfer, errand);
	if (transfer->span.method == AV_METHOD_CMA)
		transfer->connection->remote_copy.give_up_at =
			av_now() + (transfer->connection->engine_silent ? TIMEOUT_AFTER_SILENCE
									: AV_TIMEOUT_FOR_WORD);
	return true;
}

/* Inside the section. */
static bool touch(struct transfer *transfer, struct av_hazard *slot, void *ours, uint32_t length,
		  struct av_cause *cause)
{
	const struct av_span *span = &transfer->span;
	struct av_peer *peer = transfer->remote->peer;

	if (span->method == AV_METHOD_MAPPED) {
		char *theirs = span->pointer + (transfer->address - span->start);

		av_copy_ordered(transfer->reading ? ours : theirs,
				transfer->reading ? theirs : ours, length);
		return true;
	}
	if (span->method == AV_METHOD_VOID) {
		if (transfer->reading)
			memset(ours, 0, length);
		return true;
	}
	enum av_cma_result result =
		transfer->reading ? av_cma_read(slot, peer, transfer->address, ours, length)
				  : av_cma_write(slot, peer, transfer->address, ours, length,
						 length == transfer->left);

	av_sum(AV_SUM_UNMAPPED_BYTES, result == AV_CMA_DONE ? length : 0);
	return result == AV_CMA_DONE ||
	       (result == AV_CMA_FAULT && av_key_unmapped(transfer->use, cause));
}

/* Inside the section. For memory of ours that is not plain, or is in pieces too small to be worth a
 * call each. */
static bool bounce(struct transfer *transfer, struct av_hazard *slot, uint32_t length,
		   struct av_cause *cause)
{
	uint32_t offset = transfer->connection->moved;
	AV_SCRATCH(char, bytes, BOUNCE_BYTES);

	if (transfer->reading)
		return touch(transfer, slot, bytes, length, cause) &&
		       av_buffers_write(&transfer->own, offset, bytes, length, cause);
	return av_buffers_read(&transfer->own, offset, bytes, length, cause) &&
	       touch(transfer, slot, bytes, length, cause);
}

static bool move_piece(struct transfer *transfer, struct av_cause *cause)
{
	struct av_hazard *slot = av_hazard_slot();
	uint32_t wanted = piece_length(transfer, AV_SECTION_BYTES);
	struct iovec ours;

	if (!av_remote_enter(transfer->remote, slot, transfer->grant.range_id))
		return false;
	bool done = av_buffers_locate(&transfer->own, transfer->connection->moved, wanted, &ours,
				      cause);
	uint32_t length =
		done && ours.iov_base ? spare_final_word(transfer, (uint32_t)ours.iov_len) : 0;
	bool gather = transfer->span.method == AV_METHOD_CMA && length < wanted &&
		      length < BOUNCE_BYTES / 2;

	if (length && !gather)
		done = touch(transfer, slot, ours.iov_base, length, cause);
	else if (done)
		done = bounce(transfer, slot, length = piece_length(transfer, BOUNCE_BYTES), cause);
	if (!av_hazard_leave(slot) || !done)
		return false;
	note_progress(transfer->connection, length);
	return true;
}

bool av_local_transfer(struct av_qp *qp, const struct ibv_send_wr *wr,
		       const struct av_admission *admission, uint32_t offset,
		       struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	struct transfer transfer;
	bool going = true;

	begin(&transfer, qp, wr, admission);
	while (going && connection->moved < offset + admission->use.length) {
		if (connection->remote_copy.buffer)
			going = finish_errand(&transfer, cause);
		else if (!reach(&transfer, connection->moved - offset, cause))
			going = false;
		else if (needs_engine(&transfer))
			going = start_errand(&transfer, cause);
		else
			going = move_piece(&transfer, cause);
	}
	return going;
}

static bool apply_here(struct transfer *transfer, const struct av_atomic *atomic,
		       uint64_t *old_value, struct av_cause *cause)
{
	struct av_hazard *slot = av_hazard_slot();

	if (!av_remote_enter(transfer->remote, slot, transfer->grant.range_id))
		return false;
	*old_value = av_atomic_apply(
		transfer->span.pointer + (transfer->address - transfer->span.start), atomic);
	transfer->connection->cut_off = !av_hazard_leave(slot);
	return !transfer->connection->cut_off ||
	       av_refuse(cause, CUT_OFF, transfer->remote->number);
}

bool av_local_atomic(struct av_qp *qp, const struct ibv_send_wr *wr,
		     const struct av_admission *admission, uint64_t *old_value,
		     struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	struct av_atomic atomic = av_wr_atomic(wr);
	struct transfer transfer;

	*old_value = 0;
	begin(&transfer, qp, wr, admission);
	if (!connection->remote_copy.buffer) {
		if (!reach(&transfer, 0, cause))
			return false;
		if (transfer.address % atomic.size)
			return av_refuse(cause, ATOMIC_ALIGNMENT, transfer.address, atomic.size);
		if (transfer.span.method == AV_METHOD_VOID)
			return true;
		if (transfer.span.method == AV_METHOD_MAPPED)
			return apply_here(&transfer, &atomic, old_value, cause);
		if (!take_parcel(&transfer, cause))
			return false;
		send_parcel(&transfer,
			    (struct av_copy_request){.kind = AV_REMOTE_ATOMIC, .atomic = atomic});
	}
	if (!await_parcel(&transfer, cause))
		return false;
	memcpy(old_value, av_bounce_bytes(connection->remote_copy.buffer), sizeof(*old_value));
	av_local_drop_remote_copy(connection);
	return true;
}
