/*
 * Moves a request's bytes to or from the target, by whichever method reaches each part.
 *
 * CMA may store a word byte by byte, so a WRITE's final word goes to the target's engine instead.
 * Only if that engine is silent, as in a stopped process, does the word go by CMA too.
 */
#include "link/local/transfer.h"

#include "device/chaos/chaos.h"
#include "diag/chaos/contender.h"
#include "memory/access/remote_copy.h"
#include "memory/access/revocable.h"
#include "os/scratch.h"

#define GATHER_BYTES 4096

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
static void doubt_key(const struct av_transfer *transfer, const struct ibv_send_wr *wr)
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

static void begin(struct av_transfer *transfer, struct av_qp *qp, const struct ibv_send_wr *wr,
		  const struct av_admission *admission)
{
	const struct av_key_use *use = &admission->use;

	transfer->qp = qp;
	transfer->wr = wr;
	transfer->connection = av_local_qp(qp);
	transfer->remote = transfer->connection->queue;
	transfer->use = use;
	transfer->reading = use->access == IBV_ACCESS_REMOTE_READ;
	transfer->word_by_engine = use->access == IBV_ACCESS_REMOTE_WRITE;
	transfer->own = av_wr_buffers(qp, wr, transfer->reading);
	transfer->grant = admission->grant;
	doubt_key(transfer, wr);
}

static bool reach(struct av_transfer *transfer, uint32_t done, struct av_cause *cause)
{
	transfer->address = transfer->use->start + done + transfer->grant.to_address;
	transfer->left = (uint32_t)transfer->use->length - done;
	av_reach(transfer->remote->peer, transfer->grant.range_id, transfer->address,
		 &transfer->span);
	remember(transfer->remote, transfer->use, &transfer->grant, &transfer->span);
	return transfer->span.method != AV_METHOD_BUSY || av_remote_busy(transfer->remote, cause);
}

static uint32_t final_word(const struct av_transfer *transfer)
{
	return (uint32_t)av_final_word(transfer->address, transfer->left);
}

static bool leaves_word_to_engine(const struct av_transfer *transfer)
{
	return transfer->span.method == AV_METHOD_CMA && transfer->word_by_engine &&
	       final_word(transfer) > 1;
}

static bool is_short_write(const struct av_transfer *transfer)
{
	return transfer->left <= AV_LONGEST_BATCHED &&
	       transfer->left <= transfer->span.end - transfer->address;
}

/* A short WRITE must wait for the engine anyway, so the engine may as well store all of it. */
static bool needs_engine(const struct av_transfer *transfer)
{
	if (!leaves_word_to_engine(transfer))
		return transfer->span.method == AV_METHOD_COPY;
	return transfer->left == final_word(transfer) ||
	       (is_short_write(transfer) && !transfer->connection->engine_silent);
}

/* Shortens a piece that must not reach into the range's final word. 0 if it begins there. */
static uint32_t spare_final_word(const struct av_transfer *transfer, uint32_t length)
{
	if (length == transfer->left && !leaves_word_to_engine(transfer))
		return length;
	return AV_MIN(length, transfer->left - final_word(transfer));
}

static uint32_t piece_length(const struct av_transfer *transfer, uint32_t most)
{
	uint32_t length = (uint32_t)AV_MIN(transfer->span.end - transfer->address,
					   (uint64_t)AV_MIN(transfer->left, most));
	uint32_t spared = spare_final_word(transfer, length);

	return spared ? spared : length;
}

static uint32_t length_for_engine(const struct av_transfer *transfer)
{
	return is_short_write(transfer) ? transfer->left : piece_length(transfer, AV_BOUNCE_BYTES);
}

/* Inside the section. */
static bool touch(struct av_transfer *transfer, struct av_hazard *slot, void *ours, uint32_t length,
		  struct av_cause *cause)
{
	unsigned how = (transfer->reading ? 0 : AV_COPY_WRITE) |
		       (length == transfer->left ? AV_COPY_ORDERED : 0);
	enum av_copy_result result = av_span_copy(slot, transfer->remote->peer, &transfer->span,
						  transfer->address, ours, length, how);

	if (result == AV_COPY_DONE && transfer->span.method == AV_METHOD_CMA)
		av_count_unmapped(transfer->remote->peer, transfer->grant.range_id, length);
	return result == AV_COPY_DONE ||
	       (result == AV_COPY_FAULT && av_key_unmapped(transfer->use, cause));
}

/* Inside the section. For memory of ours that is not plain, or is in pieces too small to be worth a
 * call each. */
static bool gather(struct av_transfer *transfer, struct av_hazard *slot, uint32_t length,
		   struct av_cause *cause)
{
	uint32_t offset = transfer->connection->moved;
	AV_SCRATCH(char, bytes, GATHER_BYTES);

	if (transfer->reading)
		return touch(transfer, slot, bytes, length, cause) &&
		       av_buffers_write(&transfer->own, offset, bytes, length, cause);
	return av_buffers_read(&transfer->own, offset, bytes, length, cause) &&
	       touch(transfer, slot, bytes, length, cause);
}

static bool move_piece(struct av_transfer *transfer, struct av_cause *cause)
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
	bool scattered = transfer->span.method == AV_METHOD_CMA && length < wanted &&
			 length < GATHER_BYTES / 2;

	if (length && !scattered)
		done = touch(transfer, slot, ours.iov_base, length, cause);
	else if (done)
		done = gather(transfer, slot, length = piece_length(transfer, GATHER_BYTES), cause);
	av_hazard_leave(slot);
	if (done)
		av_note_progress(transfer->connection, length);
	return done;
}

bool av_local_transfer(struct av_qp *qp, const struct ibv_send_wr *wr,
		       const struct av_admission *admission, uint32_t offset,
		       struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	struct av_transfer transfer;
	bool going = true;

	begin(&transfer, qp, wr, admission);
	while (going && connection->moved < offset + admission->use.length) {
		if (connection->remote_copy.buffer)
			going = av_finish_remote_copy(&transfer, cause);
		else if (!reach(&transfer, connection->moved - offset, cause))
			going = false;
		else if (needs_engine(&transfer))
			going = av_start_remote_copy(&transfer, length_for_engine(&transfer),
						     cause);
		else
			going = move_piece(&transfer, cause);
	}
	return going;
}

static bool apply_here(struct av_transfer *transfer, const struct av_atomic *atomic,
		       uint64_t *old_value)
{
	struct av_hazard *slot = av_hazard_slot();

	if (!av_remote_enter(transfer->remote, slot, transfer->grant.range_id))
		return false;
	char *word = transfer->span.pointer + (transfer->address - transfer->span.start);
	bool done = av_revocable_atomic(slot, word, atomic, old_value);

	av_hazard_leave(slot);
	return done;
}

bool av_local_atomic(struct av_qp *qp, const struct ibv_send_wr *wr,
		     const struct av_admission *admission, uint64_t *old_value,
		     struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	struct av_atomic atomic = av_wr_atomic(wr);
	struct av_transfer transfer;

	*old_value = 0;
	begin(&transfer, qp, wr, admission);
	if (!connection->remote_copy.buffer) {
		if (!reach(&transfer, 0, cause))
			return false;
		if (transfer.address % atomic.size)
			return av_refuse(cause, ATOMIC_ALIGNMENT, transfer.address, atomic.size);
		if (av_chaos_is_splitting(qp) && av_contender_is_sought())
			av_note_send(transfer.remote->peer,
				     &(struct av_note){.kind = AV_NOTE_WATCH,
						       .address = transfer.address});
		if (transfer.span.method == AV_METHOD_VOID)
			return true;
		if (transfer.span.method == AV_METHOD_MAPPED)
			return apply_here(&transfer, &atomic, old_value);
		if (!av_start_remote_atomic(&transfer, &atomic, cause))
			return false;
	}
	return av_finish_remote_atomic(&transfer, old_value, cause);
}
