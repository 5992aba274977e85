/* Mistakes with doorbells that give no CQE, and the WQE behind one that does. */
#include "api/mlx5/audit.h"

#include <byteswap.h>

#include "api/mlx5/devx/devx.h"
#include "api/mlx5/send.h"
#include "diag/mlx5/describe.h"
#include "ipc/arena.h"

enum {
	REGISTERS = (AV_UAR_BYTES - AV_UAR_SEND) / AV_UAR_REGISTER_BYTES
};

static void warn(struct av_queue *queue, struct av_object *object, const char *subject,
		 const struct av_cause *cause)
{
	uint64_t bit = UINT64_C(1) << (cause->code - AV_CAUSE_WQE_SEGMENT_IGNORED);
	char what[64];

	if (atomic_fetch_or(&queue->warned, bit) & bit)
		return;
	if (object->kind == AV_QP)
		snprintf(what, sizeof(what), "a doorbell of QP 0x%06x looks wrong",
			 av_container(object, struct av_qp, object)->ibv.qp_num);
	else if (object->kind == AV_SRQ)
		snprintf(what, sizeof(what), "a doorbell of SRQ 0x%06x looks wrong",
			 av_container(object, struct av_srq, object)->ibv.handle);
	else
		snprintf(what, sizeof(what), "a doorbell of CQ %u looks wrong",
			 av_container(object, struct av_cq, object)->ibv.handle);
	av_report(&(struct av_report){
		.severity = AV_WARNING, .cause = cause, .what = what, .subject = subject});
}

/* The program may be between two stores, so a suspicion counts only if it outlasts an audit. */
static bool confirmed(struct av_record_watch *watch, uint32_t record, const struct av_cause *cause)
{
	bool again = cause->code == watch->suspicion && record == watch->last;

	watch->suspicion = cause->code;
	watch->last = record;
	return again && cause->code != AV_NO_CAUSE;
}

static uint64_t *uar_register(const struct av_mlx5_qp *qp, size_t number)
{
	return (uint64_t *)((char *)qp->queue.uar->devx.reg_addr + number * AV_UAR_REGISTER_BYTES);
}

/* A doorbell is the first half of a control segment. */
static struct av_wqe_control last_doorbell(const struct av_mlx5_qp *qp, size_t number)
{
	uint64_t words[2] = {__atomic_load_n(uar_register(qp, number), __ATOMIC_ACQUIRE)};

	return av_wqe_control((const uint8_t *)words);
}

bool av_uar_names_qp(const struct av_mlx5_qp *qp)
{
	for (size_t i = 0; i < REGISTERS; i++)
		if (last_doorbell(qp, i).qp_number == qp->device->ibv.qp_num)
			return true;
	return false;
}

static bool uar_was_rung(const struct av_mlx5_qp *qp)
{
	for (size_t i = 0; i < REGISTERS && !qp->queue.uar->rung; i++)
		qp->queue.uar->rung = __atomic_load_n(uar_register(qp, i), __ATOMIC_RELAXED);
	return qp->queue.uar->rung;
}

void av_audit_forget_rings(struct av_mlx5_qp *qp)
{
	if (!qp->queue.exposed || !uar_was_rung(qp))
		return;
	for (size_t i = 0; i < REGISTERS; i++)
		if (last_doorbell(qp, i).qp_number == qp->device->ibv.qp_num)
			__atomic_store_n(uar_register(qp, i), 0, __ATOMIC_RELAXED);
}

/* Some programs ring with the next free index and no ds, which announces no WQE of its own. */
static bool rung_for(const struct av_mlx5_qp *qp, uint16_t index)
{
	for (size_t i = 0; i < REGISTERS; i++) {
		struct av_wqe_control bell = last_doorbell(qp, i);

		if (bell.qp_number == qp->device->ibv.qp_num && bell.index == index && bell.ds)
			return true;
	}
	return false;
}

/* A program may keep all 32 bits of its count in the record, which is no mistake. */
static bool looks_swapped(uint32_t record, uint32_t fetched, const struct av_ring *ring)
{
	uint32_t swapped = bswap_32(record);

	return record != fetched && swapped <= UINT16_MAX &&
	       (uint16_t)(swapped - fetched - 1) < ring->count;
}

static struct av_cause suspect_sends(const struct av_mlx5_qp *qp, uint32_t record)
{
	const struct av_send_ring *ring = &qp->send;
	uint32_t fetched = av_load(&ring->fetched);
	enum ibv_qp_state state = av_load(&qp->device->state);
	bool stale = ring->watch.stale && record == ring->watch.stale;

	if (stale)
		return (struct av_cause){0};
	if ((uint16_t)(record - fetched))
		return (struct av_cause){state < IBV_QPS_RTS ? AV_CAUSE_DOORBELL_STATE
							     : AV_NO_CAUSE,
					 {record, state}};
	if (looks_swapped(record, fetched, &ring->ring))
		return (struct av_cause){AV_CAUSE_RECORD_BYTE_ORDER, {record, bswap_32(record)}};
	if (!uar_was_rung(qp))
		return (struct av_cause){ring->used_by_hand ? AV_CAUSE_UAR_NOT_RUNG : AV_NO_CAUSE,
					 {record, qp->queue.uar->devx.page_id}};
	if (rung_for(qp, (uint16_t)fetched))
		return (struct av_cause){AV_CAUSE_RECORD_NOT_WRITTEN, {(uint16_t)fetched, record}};
	return (struct av_cause){0};
}

void av_audit_sends(struct av_mlx5_qp *qp)
{
	if (!qp->send.ring.count)
		return;
	av_lock(&qp->send.lock);
	uint32_t record = av_record_read(qp->send.record);
	struct av_cause cause = suspect_sends(qp, record);

	if (confirmed(&qp->send.watch, record, &cause))
		warn(&qp->queue, &qp->device->object, "send", &cause);
	av_unlock(&qp->send.lock);
}

void av_audit_receives(struct av_receive_ring *ring)
{
	if (!ring->ring.count)
		return;
	av_lock(&ring->lock);
	uint32_t record = av_record_read(ring->record), completed = av_load(&ring->completed);
	struct av_cause cause = {0};

	if (!ring->watch.stale || record != ring->watch.stale) {
		if (looks_swapped(record, av_load(&ring->fetched), &ring->ring))
			av_refuse(&cause, RECORD_BYTE_ORDER, record, bswap_32(record));
		else if ((uint16_t)(record - av_load(&ring->fetched)) + av_load(&ring->fetched) -
				 completed >
			 ring->ring.count)
			av_refuse(&cause, RQ_OVERRUN, record, completed, ring->ring.count);
	}
	if (confirmed(&ring->watch, record, &cause))
		warn(ring->queue, ring->srq ? &ring->srq->object : &ring->qp->object, "receive",
		     &cause);
	av_unlock(&ring->lock);
}

void av_audit_fresh_record(struct av_queue *queue, struct av_object *object, const char *which,
			   uint32_t value)
{
	if (value)
		warn(queue, object, which, &(struct av_cause){AV_CAUSE_RECORD_NOT_ZEROED, {value}});
}

void av_audit_empty_wqe(struct av_mlx5_qp *qp, const struct av_wqe_control *control,
			const uint8_t *wqe)
{
	size_t end = (size_t)control->ds * AV_WQE_UNIT;

	if (!av_wqe_shape(control->opcode)->data || end % MLX5_SEND_WQE_BB == 0)
		return;
	uint32_t length = av_be32_at(wqe + end), key = av_be32_at(wqe + end + 4);
	const struct av_key_entry *entry = av_key_entry(av_arena, key);

	if (length && key && entry && av_load(&entry->live_key) == key)
		warn(&qp->queue, &qp->device->object, NULL,
		     &(struct av_cause){AV_CAUSE_WQE_SEGMENT_IGNORED, {control->ds, length, key}});
}

void av_describe_oldest_wqe(struct av_qp *device, char *text, size_t size)
{
	struct av_mlx5_qp *qp = av_mlx5_qp(device);
	uint8_t wqe[AV_WQE_MAX_BYTES];

	text[0] = '\0';
	/* In a context that is not ours, the provider is another API's. */
	if (device->object.context->divert_event != av_devx_divert_event || !qp ||
	    !qp->send.ring.count)
		return;
	const struct av_posted *posted = av_posted_at(&qp->send, device->sq.completed);
	FILE *out = posted->by_hand ? fmemopen(text, size - 1, "w") : NULL;

	if (!out)
		return;
	av_send_ring_read(&qp->send.ring, posted->index, 1, wqe);
	uint32_t blocks = AV_MIN(av_wqe_blocks(av_wqe_control(wqe).ds), qp->send.ring.count);

	av_send_ring_read(&qp->send.ring, posted->index + 1U, blocks - 1, wqe + MLX5_SEND_WQE_BB);
	fprintf(out, "The WQE at index %u reads:\n", posted->index);
	av_describe_wqe(out, wqe, (size_t)blocks * MLX5_SEND_WQE_BB, device->type);
	fclose(out);
	text[size - 1] = '\0';
	if (*text && text[strlen(text) - 1] == '\n')
		text[strlen(text) - 1] = '\0';
}
