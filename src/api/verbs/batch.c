/* The ibv_wr_* calls: they gather ordinary requests, which ibv_wr_complete posts all or none. */
#include "api/verbs/batch.h"

#include <stdlib.h>

#include "api/verbs/internal.h"
#include "device/dc.h"

/* Inline data follows the first entry, which points to it once the slots can move no more. */
struct slot {
	struct ibv_send_wr wr;
	struct ibv_sge sges[];
};

/* The lock is held from ibv_wr_start to ibv_wr_complete or ibv_wr_abort. */
struct av_batch {
	struct av_lock lock;
	bool single_threaded;
	uint32_t count, capacity, stride;
	uint32_t max_sge, max_inline;
	struct slot *current; /* NULL before the first builder */
	char *slots;
	int (*post)(struct av_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
		    const void *site, bool all_or_none);
	const char
		*subject; /* with mistake: the first one, which only ibv_wr_complete can return */
	struct av_cause mistake;
};

#define note_mistake(batch, about, name, ...)                            \
	do {                                                             \
		if ((batch)->mistake.code == AV_NO_CAUSE) {              \
			(batch)->subject = (about);                      \
			av_refuse(&(batch)->mistake, name, __VA_ARGS__); \
		}                                                        \
	} while (0)

static struct slot *slot_at(const struct av_batch *batch, uint32_t index)
{
	return (struct slot *)(batch->slots + (size_t)index * batch->stride);
}

/*
 * One request more than the queue holds is enough for the device to refuse the batch, so any after
 * that share the last slot.
 */
static AV_COLD void make_room(struct av_qp *qp, struct av_batch *batch)
{
	uint32_t capacity = AV_MIN(2 * batch->capacity, qp->attr.cap.max_send_wr + 1);
	char *slots;

	if (capacity > batch->capacity) {
		slots = reallocarray(batch->slots, capacity, batch->stride);
		if (slots) {
			batch->slots = slots;
			batch->capacity = capacity;
			return;
		}
		note_mistake(batch, "requests in a batch", EXHAUSTED, batch->capacity);
	}
	batch->count--;
}

AV_INLINE struct ibv_send_wr *begin(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode)
{
	struct av_batch *batch = av_batch_of(qp);
	struct ibv_send_wr *wr;

	if (unlikely(batch->count == batch->capacity))
		make_room(av_qp(qp), batch);
	batch->current = slot_at(batch, batch->count++);
	wr = &batch->current->wr;
	wr->wr_id = qp->wr_id;
	wr->num_sge = 0;
	wr->opcode = opcode;
	wr->send_flags = qp->wr_flags & ~(unsigned)IBV_SEND_INLINE;
	wr->wr.ud.ah = NULL;
	if (unlikely(av_qp(qp)->type == AV_QPT_DCI))
		av_wr_set_dc_address(wr, (struct av_dc_address){0});
	wr->qp_type.xrc.remote_srqn = 0;
	return wr;
}

struct ibv_send_wr *av_batch_append(struct av_qp *qp, enum ibv_wr_opcode opcode, uint32_t *place)
{
	struct ibv_send_wr *wr = begin(&qp->ex, opcode);

	*place = av_batch_of(qp)->count - 1;
	return wr;
}

AV_INLINE struct ibv_send_wr *begin_rdma(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode,
					 uint32_t rkey, uint64_t remote_addr)
{
	struct ibv_send_wr *wr = begin(qp, opcode);

	wr->wr.rdma.remote_addr = remote_addr;
	wr->wr.rdma.rkey = rkey;
	return wr;
}

static void begin_atomic(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode, uint32_t rkey,
			 uint64_t remote_addr, uint64_t compare_add, uint64_t swap)
{
	struct ibv_send_wr *wr = begin(qp, opcode);

	wr->wr.atomic.remote_addr = remote_addr;
	wr->wr.atomic.compare_add = compare_add;
	wr->wr.atomic.swap = swap;
	wr->wr.atomic.rkey = rkey;
}

static void wr_send(struct ibv_qp_ex *qp)
{
	begin(qp, IBV_WR_SEND);
}

static void wr_send_imm(struct ibv_qp_ex *qp, __be32 imm_data)
{
	begin(qp, IBV_WR_SEND_WITH_IMM)->imm_data = imm_data;
}

static void wr_send_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
	begin(qp, IBV_WR_SEND_WITH_INV)->invalidate_rkey = rkey;
}

static void wr_send_tso(struct ibv_qp_ex *qp, AV_UNUSED void *hdr, AV_UNUSED uint16_t hdr_sz,
			AV_UNUSED uint16_t mss)
{
	note_mistake(av_batch_of(qp), "ibv_wr_send_tso", UNSUPPORTED, 0);
}

static void wr_local_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
	begin(qp, IBV_WR_LOCAL_INV)->invalidate_rkey = rkey;
}

static void wr_rdma_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr)
{
	begin_rdma(qp, IBV_WR_RDMA_READ, rkey, remote_addr);
}

static void wr_rdma_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr)
{
	begin_rdma(qp, IBV_WR_RDMA_WRITE, rkey, remote_addr);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr,
			      __be32 imm_data)
{
	begin_rdma(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, remote_addr)->imm_data = imm_data;
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr,
			      uint64_t compare, uint64_t swap)
{
	begin_atomic(qp, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, remote_addr, compare, swap);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr,
				uint64_t add)
{
	begin_atomic(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, remote_addr, add, 0);
}

static void wr_bind_mw(struct ibv_qp_ex *qp, struct ibv_mw *mw, uint32_t rkey,
		       const struct ibv_mw_bind_info *bind_info)
{
	struct ibv_send_wr *wr = begin(qp, IBV_WR_BIND_MW);

	if (!mw || !bind_info) {
		note_mistake(av_batch_of(qp), mw ? "bind_info" : "mw", NULL_ARGUMENT, 0);
		return;
	}
	wr->bind_mw.mw = mw;
	wr->bind_mw.rkey = rkey;
	wr->bind_mw.bind_info = *bind_info;
}

/* The request that a setter applies to, or NULL. */
AV_INLINE struct slot *current(struct av_batch *batch, const char *setter)
{
	if (unlikely(!batch->current))
		note_mistake(batch, setter, WR_NO_BUILDER, 0);
	return batch->current;
}

struct ibv_send_wr *av_batch_current(struct av_qp *qp, const char *setter)
{
	struct slot *slot = current(av_batch_of(qp), setter);

	return slot ? &slot->wr : NULL;
}

static void wr_set_ud_addr(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t remote_qpn,
			   uint32_t remote_qkey)
{
	struct slot *slot = current(av_batch_of(qp), "ibv_wr_set_ud_addr");

	if (!slot)
		return;
	slot->wr.wr.ud.ah = ah;
	slot->wr.wr.ud.remote_qpn = remote_qpn;
	slot->wr.wr.ud.remote_qkey = remote_qkey;
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *qp, uint32_t remote_srqn)
{
	struct slot *slot = current(av_batch_of(qp), "ibv_wr_set_xrc_srqn");

	if (slot)
		slot->wr.qp_type.xrc.remote_srqn = remote_srqn;
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t addr, uint32_t length)
{
	struct slot *slot = current(av_batch_of(qp), "ibv_wr_set_sge");

	if (!slot)
		return;
	slot->wr.num_sge = 1;
	slot->sges[0] = (struct ibv_sge){addr, length, lkey};
}

static void wr_set_sge_list(struct ibv_qp_ex *qp, size_t num_sge, const struct ibv_sge *sg_list)
{
	struct av_batch *batch = av_batch_of(qp);
	struct slot *slot = current(batch, "ibv_wr_set_sge_list");

	if (num_sge > batch->max_sge) {
		note_mistake(batch, NULL, SEND_SGES, num_sge, batch->max_sge);
	} else if (num_sge && !sg_list) {
		note_mistake(batch, "sg_list", NULL_ARGUMENT, 0);
	} else if (slot) {
		slot->wr.num_sge = (int)num_sge;
		for (size_t i = 0; i < num_sge; i++)
			slot->sges[i] = sg_list[i];
	}
}

/* The program may reuse its buffers as soon as a setter returns, so the bytes are copied now. */
AV_INLINE void set_inline(struct av_batch *batch, size_t count, const struct ibv_data_buf *buffers,
			  size_t limit)
{
	struct slot *slot = current(batch, "ibv_wr_set_inline_data");
	size_t length = 0;

	if (!slot)
		return;
	for (size_t i = 0; i < count; i++) {
		if (unlikely(buffers[i].length > limit - length)) {
			note_mistake(batch, NULL, INLINE_TOO_LONG, length + buffers[i].length,
				     limit);
			return;
		}
		if (!buffers[i].length)
			continue;
		if (unlikely(!buffers[i].addr)) {
			note_mistake(batch, "addr", NULL_ARGUMENT, 0);
			return;
		}
		memcpy((char *)&slot->sges[1] + length, buffers[i].addr, buffers[i].length);
		length += buffers[i].length;
	}
	slot->wr.num_sge = length != 0;
	slot->wr.send_flags |= IBV_SEND_INLINE;
	slot->sges[0] = (struct ibv_sge){.length = (uint32_t)length};
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *addr, size_t length)
{
	struct av_batch *batch = av_batch_of(qp);

	set_inline(batch, 1, &(struct ibv_data_buf){addr, length}, batch->max_inline);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t num_buf,
				    const struct ibv_data_buf *buf_list)
{
	struct av_batch *batch = av_batch_of(qp);

	if (num_buf && !buf_list)
		note_mistake(batch, "buf_list", NULL_ARGUMENT, 0);
	else
		set_inline(batch, num_buf, buf_list, batch->max_inline);
}

static void wr_atomic_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr,
			    const void *atomic_wr)
{
	struct ibv_data_buf word = {(void *)atomic_wr, sizeof(uint64_t)};

	begin_rdma(qp, IBV_WR_ATOMIC_WRITE, rkey, remote_addr);
	set_inline(av_batch_of(qp), 1, &word, word.length);
}

static void wr_start(struct ibv_qp_ex *qp)
{
	struct av_batch *batch = av_batch_of(qp);

	if (!batch->single_threaded)
		av_lock(&batch->lock);
}

static void wr_abort(struct ibv_qp_ex *qp)
{
	struct av_batch *batch = av_batch_of(qp);

	batch->count = 0;
	batch->current = NULL;
	batch->mistake.code = AV_NO_CAUSE;
	av_unlock(&batch->lock);
}

/* Returns the head of the chain. */
static struct ibv_send_wr *link_slots(struct av_batch *batch, bool datagrams)
{
	struct ibv_send_wr *next = NULL;

	for (uint32_t i = batch->count; i-- > 0;) {
		struct slot *slot = slot_at(batch, i);

		slot->wr.next = next;
		slot->wr.sg_list = slot->sges;
		if (slot->wr.send_flags & IBV_SEND_INLINE)
			slot->sges[0].addr = (uintptr_t)&slot->sges[1];
		if (unlikely(datagrams && !slot->wr.wr.ud.ah))
			note_mistake(batch, NULL, WR_NO_ADDRESS, slot->wr.wr_id);
		next = &slot->wr;
	}
	return next;
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	struct av_batch *batch = av_batch_of(qp);
	struct ibv_send_wr *wr = link_slots(batch, qp->qp_base.qp_type == IBV_QPT_UD);
	enum ibv_qp_state state = av_load(&av_qp(qp)->state);
	struct ibv_send_wr *bad_wr;
	int error = 0;

	if (unlikely(state < IBV_QPS_RTS))
		note_mistake(batch, NULL, WR_STATE, state);
	if (unlikely(batch->mistake.code != AV_NO_CAUSE)) {
		av_note_call_site();
		error = av_report_call("ibv_wr_complete", batch->subject, &batch->mistake);
	} else if (wr) {
		error = batch->post(av_qp(qp), wr, &bad_wr, __builtin_return_address(0), true);
	}
	wr_abort(qp);
	return error;
}

static void add_operations(struct ibv_qp_ex *qp)
{
	qp->wr_start = wr_start;
	qp->wr_complete = wr_complete;
	qp->wr_abort = wr_abort;
	qp->wr_send = wr_send;
	qp->wr_send_imm = wr_send_imm;
	qp->wr_send_inv = wr_send_inv;
	qp->wr_send_tso = wr_send_tso;
	qp->wr_local_inv = wr_local_inv;
	qp->wr_bind_mw = wr_bind_mw;
	qp->wr_rdma_read = wr_rdma_read;
	qp->wr_rdma_write = wr_rdma_write;
	qp->wr_rdma_write_imm = wr_rdma_write_imm;
	qp->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	qp->wr_atomic_fetch_add = wr_atomic_fetch_add;
	qp->wr_atomic_write = wr_atomic_write;
	qp->wr_set_ud_addr = wr_set_ud_addr;
	qp->wr_set_xrc_srqn = wr_set_xrc_srqn;
	qp->wr_set_sge = wr_set_sge;
	qp->wr_set_sge_list = wr_set_sge_list;
	qp->wr_set_inline_data = wr_set_inline_data;
	qp->wr_set_inline_data_list = wr_set_inline_data_list;
}

bool av_batch_create(struct av_qp *qp, bool single_threaded)
{
	const struct ibv_qp_cap *cap = &qp->attr.cap;
	size_t list_bytes = cap->max_send_sge * sizeof(struct ibv_sge);
	size_t inline_bytes =
		sizeof(struct ibv_sge) + AV_MAX(cap->max_inline_data, sizeof(uint64_t));
	struct av_batch *batch = calloc(1, sizeof(*batch));

	if (!batch)
		return false;
	batch->single_threaded = single_threaded;
	batch->max_sge = cap->max_send_sge;
	batch->max_inline = cap->max_inline_data;
	batch->post = av_provider(qp->ibv.context)->post;
	batch->stride = (uint32_t)av_align_up(
		sizeof(struct slot) + AV_MAX(list_bytes, inline_bytes), _Alignof(struct slot));
	batch->capacity = 1;
	batch->slots = calloc(1, batch->stride);
	if (!batch->slots) {
		free(batch);
		return false;
	}
	av_batch_of(qp) = batch;
	add_operations(&qp->ex);
	return true;
}

void av_batch_destroy(struct av_batch *batch)
{
	if (batch)
		free(batch->slots);
	free(batch);
}
