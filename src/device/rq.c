/* What all receive queues share, and a QP's own. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "device/hooks.h"
#include "device/object.h"
#include "device/receive.h"

enum {
	POSTS_AHEAD = 16,
	STRIDE_UNIT = 32,
	MAX_SLOTS = 2 * AV_MAX_WR,
	MAX_STRIDE = 1024
};

static size_t ticket_bytes(uint32_t slots, bool shared)
{
	return shared ? av_align_up(slots * sizeof(uint64_t), AV_CACHE_LINE) : 0;
}

static size_t queue_bytes(uint32_t slots, uint32_t stride, bool shared)
{
	return sizeof(struct av_rq_record) + ticket_bytes(slots, shared) + (size_t)slots * stride;
}

static size_t view_bytes(const struct av_rq_view *view)
{
	return queue_bytes(view->mask + 1, view->stride, view->tickets);
}

bool av_rq_view_open(char *arena, uint32_t offset, struct av_rq_view *view)
{
	struct av_rq_record *record = av_arena_at(arena, offset, sizeof(*record));

	if (!record)
		return false;
	uint32_t slots = __atomic_load_n(&record->slots, __ATOMIC_RELAXED);
	uint32_t stride = __atomic_load_n(&record->stride, __ATOMIC_RELAXED);
	bool shared = record->shared;

	if (!slots || slots & (slots - 1) || slots > MAX_SLOTS || !stride || stride % STRIDE_UNIT ||
	    stride > MAX_STRIDE || !av_arena_at(arena, offset, queue_bytes(slots, stride, shared)))
		return false;
	*view = (struct av_rq_view){
		.record = record,
		.tickets = shared ? (_Atomic uint64_t *)(record + 1) : NULL,
		.pool = (char *)(record + 1) + ticket_bytes(slots, shared),
		.mask = slots - 1,
		.stride = stride,
		.max_sge = AV_MIN((stride - sizeof(struct av_receive)) / sizeof(struct ibv_sge),
				  (size_t)AV_MAX_SGE),
		.pd = record->pd,
	};
	return true;
}

static bool publish(struct av_rq *rq, uint32_t slots, uint32_t stride, bool shared, uint32_t pd)
{
	struct av_rq_record *record = av_arena_alloc(queue_bytes(slots, stride, shared));

	if (!record)
		return false;
	record->slots = slots;
	record->stride = stride;
	record->shared = shared;
	record->pd = pd;
	record->lazy = rq->refill;
	return av_rq_view_open(av_arena, av_arena_offset(record), &rq->view);
}

/* With twice the slots, the owner refills a full queue far from the line that a sender reads. */
bool av_rq_create(struct av_rq *rq, uint32_t capacity, uint32_t max_sge, bool shared, uint32_t pd)
{
	size_t stride = av_align_up(sizeof(struct av_receive) + max_sge * sizeof(struct ibv_sge),
				    STRIDE_UNIT);

	uint32_t slots = 2 * av_power_of_two(capacity);

	rq->capacity = capacity;
	rq->lookahead = 1 + AV_MIN(capacity / 2, (uint32_t)POSTS_AHEAD);
	rq->stubs = calloc(slots, sizeof(*rq->stubs));
	if (!rq->stubs || !publish(rq, slots, (uint32_t)stride, shared, pd))
		return false;
	rq->max_sge = rq->view.max_sge;
	return true;
}

void av_rq_destroy(struct av_rq *rq)
{
	av_retire(rq->view.record, view_bytes(&rq->view));
	free(rq->stubs);
}

int av_rq_check(const char *call, const struct av_rq *rq, const struct ibv_recv_wr *wr, bool full)
{
	if (full)
		return av_fail_call(call, NULL, RQ_FULL, rq->capacity);
	if ((unsigned)wr->num_sge > rq->max_sge)
		return av_fail_call(call, NULL, RECV_SGES, (unsigned)wr->num_sge, rq->max_sge);
	if (wr->num_sge && !wr->sg_list)
		return av_fail_call(call, "sg_list", BAD_ARGUMENT, 0);
	return 0;
}

void av_receive_fail(struct av_cq *cq, struct av_rq *rq, uint32_t slot, uint32_t qp_number,
		     const struct av_cause *cause)
{
	struct av_outcome outcome = av_outcome(cause);
	struct av_cqe cqe = {.wc = {.status = outcome.receive_status,
				    .opcode = IBV_WC_RECV,
				    .vendor_err = outcome.vendor_error,
				    .qp_num = qp_number}};

	av_receive_finish(rq, slot, &cqe);
	av_cq_push_locked(cq, &cqe);
}

static unsigned flush(struct av_qp *qp, bool beginning)
{
	struct av_cq *cq = av_cq(qp->ibv.recv_cq);
	struct av_rq *rq = &qp->own_rq;
	unsigned count = 0;

	av_lock(&cq->lock);
	av_lock(&rq->lock);
	rq->flushing |= beginning;
	rq->takes_one_buffer = false;
	for (; rq->flushing && rq->completed != rq->tail; count++)
		av_receive_fail(cq, rq, rq->completed, qp->ibv.qp_num,
				&(struct av_cause){.code = AV_CAUSE_FLUSHED});
	av_unlock(&rq->lock);
	av_unlock(&cq->lock);
	return count;
}

unsigned av_rq_flush(struct av_qp *qp)
{
	return qp->receives == &qp->own_rq ? flush(qp, true) : 0;
}

void av_rq_reset(struct av_qp *qp)
{
	struct av_rq *rq = &qp->own_rq;

	av_lock(&rq->lock);
	struct av_rq_view old = rq->view;

	rq->flushing = rq->takes_one_buffer = false;
	/* A sender that was cut off may still store to head, so a used queue is left to it. */
	if (rq->tail && publish(rq, old.mask + 1, old.stride, false, old.pd)) {
		av_retire(old.record, view_bytes(&old));
		memset(rq->stubs, 0, AV_MIN(rq->tail, old.mask + 1) * sizeof(*rq->stubs));
		rq->tail = 0;
	}
	rq->completed = rq->tail;
	av_store(&rq->retired, rq->tail);
	av_store(&rq->view.record->head, rq->tail);
	qp->record->rq = av_arena_offset(rq->view.record);
	av_unlock(&rq->lock);
}

static int check_qp(const char *call, struct av_qp *qp)
{
	int error = av_check_own(call, &qp->object);

	if (error)
		return error;
	if (qp->receives != &qp->own_rq)
		return av_fail_call(call, NULL, NO_OWN_QUEUE, qp->type, qp->ibv.srq != NULL);
	if (av_load(&qp->state) == IBV_QPS_RESET)
		return av_fail_call(call, NULL, RECV_STATE, IBV_QPS_RESET);
	return av_load(&av_watching) ? av_watch_call(call) : 0;
}

AV_INLINE void append(struct av_rq *rq, const struct ibv_recv_wr *wr)
{
	uint32_t slot = rq->tail++;
	struct av_receive *receive = av_receive_at(&rq->view, slot);
	struct av_receive_stub *stub = av_receive_stub(rq, slot);

	av_prefetch_to_write(av_receive_at(&rq->view, slot + rq->lookahead));
	av_receive_fill(receive, stub, wr);
	av_release(&stub->posted, slot + 1);
	av_release(&receive->posted, slot + 1);
}

AV_INLINE bool is_full(const struct av_rq *rq)
{
	return rq->tail - av_acquire(&rq->retired) >= rq->capacity;
}

static __attribute__((noinline)) int post_chain(struct av_qp *qp, struct ibv_recv_wr *wr,
						struct ibv_recv_wr **bad_wr, const void *site)
{
	static const char call[] = "ibv_post_recv";
	struct av_rq *rq = &qp->own_rq;

	av_call_site = site;
	int error = check_qp(call, qp);

	if (!error) {
		av_lock(&rq->lock);
		for (; wr && !(error = av_rq_check(call, rq, wr, is_full(rq))); wr = wr->next) {
			if (unlikely(av_load(&av_watching)))
				av_watch_receive_posted(&qp->object, wr, site);
			append(rq, wr);
		}
		av_release(&rq->view.record->tail, rq->tail);
		bool flushing = rq->flushing;

		rq->takes_one_buffer = rq->view.max_sge && !flushing && !av_load(&av_watching) &&
				       av_load(&qp->state) != IBV_QPS_RESET;
		av_unlock(&rq->lock);
		if (unlikely(flushing))
			av_watch_flushed(qp, 0, flush(qp, false), qp->failed);
	}
	if (unlikely(error) && bad_wr)
		*bad_wr = wr;
	return error;
}

/* The usual call has one receive of one buffer, and nothing to refuse, watch or flush. */
AV_INLINE int post(struct av_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr,
		   const void *site)
{
	struct av_rq *rq = &qp->own_rq;

	if (unlikely(!wr || wr->next || wr->num_sge != 1 || !wr->sg_list ||
		     av_inherited(&qp->object) || !av_trylock(&rq->lock)))
		return post_chain(qp, wr, bad_wr, site);
	if (unlikely(!rq->takes_one_buffer || is_full(rq))) {
		av_unlock(&rq->lock);
		return post_chain(qp, wr, bad_wr, site);
	}
	append(rq, wr);
	av_release(&rq->view.record->tail, rq->tail);
	av_unlock(&rq->lock);
	return 0;
}

int av_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return post(av_qp(qp), wr, bad_wr, __builtin_return_address(0));
}

int av_qp_post_receive(struct av_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr,
		       const void *site)
{
	return post(qp, wr, bad_wr, site);
}
