/* Shared receive queues. device/receive.h describes their tickets. */
#include <errno.h>
#include <stdlib.h>

#include "device/hooks.h"
#include "device/object.h"
#include "device/receive.h"

struct av_srq_slot {
	uint32_t next_free;
	uint32_t position;     /* of its latest ticket */
	av_member_id claimant; /* once that ticket has been overwritten */
	_Atomic bool in_use;   /* released after the receive is filled in */
};

static void pass(struct av_rq_record *record, uint32_t position)
{
	atomic_compare_exchange_strong(&record->head, &position, position + 1);
}

static bool disarm_limit(struct av_rq_record *record, uint32_t head)
{
	uint32_t limit = av_load(&record->limit);

	return limit && (int32_t)(av_acquire(&record->tail) - head) < (int32_t)limit &&
	       atomic_compare_exchange_strong(&record->limit, &limit, 0);
}

bool av_rq_claim_shared(const struct av_rq_view *view, uint32_t *slot, bool *limit_reached)
{
	/* A round fails only if another claimant succeeds. The bound is for a corrupt queue. */
	for (uint32_t round = 0; round < AV_MAX_WR; round++) {
		uint32_t position = av_acquire(&view->record->head);
		_Atomic uint64_t *place = &view->tickets[position & view->mask];
		uint64_t ticket = av_acquire(place);

		if (((uint32_t)ticket & ~AV_TICKET_SLOT_MASK) != av_ticket(position, 0)) {
			if (av_acquire(&view->record->head) == position)
				return false;
			continue;
		}
		bool won = !(ticket >> 32) &&
			   atomic_compare_exchange_strong(place, &ticket,
							  ticket | (uint64_t)av_self->id << 32);

		pass(view->record, position);
		if (won) {
			*slot = ticket & AV_TICKET_SLOT_MASK;
			*limit_reached = disarm_limit(view->record, position + 1);
			return true;
		}
	}
	return false;
}

/* The next two run under the queue's lock. */

static void offer(struct av_rq *rq, uint32_t slot)
{
	uint32_t ring = rq->view.mask + 1;
	_Atomic uint64_t *place = &rq->view.tickets[rq->tail % ring];
	uint64_t old = av_acquire(place);
	struct av_srq_slot *earlier = &rq->slots[(old & AV_TICKET_SLOT_MASK) % rq->capacity];

	if (earlier->position == rq->tail - ring)
		earlier->claimant = (av_member_id)(old >> 32);
	rq->slots[slot].position = rq->tail;
	rq->slots[slot].claimant = 0;
	av_release(&rq->slots[slot].in_use, true);
	av_release(place, av_ticket(rq->tail++, slot));
	av_release(&rq->view.record->tail, rq->tail);
}

static av_member_id claimant_of(const struct av_rq *rq, const struct av_srq_slot *slot)
{
	if (!av_load(&slot->in_use))
		return 0;
	return slot->claimant ? slot->claimant
			      : (av_member_id)(av_acquire(&rq->view.tickets[slot->position &
									    rq->view.mask]) >>
					       32);
}

bool av_srq_holds(struct av_rq *rq, uint32_t slot)
{
	return slot < rq->capacity && av_acquire(&rq->slots[slot].in_use);
}

uint64_t av_srq_retire(struct av_rq *rq, uint32_t slot)
{
	av_lock(&rq->lock);
	uint64_t wr_id = av_receive_stub(rq, slot)->wr_id;

	av_store(&rq->slots[slot].in_use, false);
	rq->slots[slot].next_free = rq->first_free;
	rq->first_free = slot;
	rq->in_use--;
	av_unlock(&rq->lock);
	return wr_id;
}

void av_srq_recover(struct av_rq *rq, av_member_id claimant, uint32_t only)
{
	av_lock(&rq->lock);
	for (uint32_t slot = only == AV_EVERY_SLOT ? 0 : only; slot <= only && slot < rq->capacity;
	     slot++)
		if (claimant_of(rq, &rq->slots[slot]) == claimant)
			offer(rq, slot);
	av_unlock(&rq->lock);
}

int av_srq_post_from(struct av_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr,
		     const void *site)
{
	static const char call[] = "ibv_post_srq_recv";
	struct av_rq *rq = &srq->rq;
	bool watching = av_load(&av_watching);
	int error = 0;

	av_call_site = site;
	if (unlikely(av_inherited(&srq->object)))
		error = av_check_own(call, &srq->object);
	else if (unlikely(watching))
		error = av_watch_call(call);
	if (likely(!error)) {
		av_lock(&rq->lock);
		for (; wr; wr = wr->next) {
			bool full = rq->in_use == rq->capacity;
			uint32_t slot = rq->first_free;

			if (unlikely(full || (unsigned)wr->num_sge > rq->view.max_sge ||
				     (!wr->sg_list && wr->num_sge))) {
				error = av_rq_check(call, rq, wr, full);
				break;
			}
			if (unlikely(watching))
				av_watch_receive_posted(&srq->object, wr, site);
			rq->first_free = rq->slots[slot].next_free;
			rq->in_use++;
			av_receive_fill(av_receive_at(&rq->view, slot), av_receive_stub(rq, slot),
					wr);
			offer(rq, slot);
		}
		av_unlock(&rq->lock);
	}
	if (unlikely(error) && bad_wr)
		*bad_wr = wr;
	return error;
}

int av_srq_post(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return av_srq_post_from(av_srq(srq), wr, bad_wr, __builtin_return_address(0));
}

static int check_attr(const char *call, struct av_context *context,
		      const struct ibv_srq_init_attr_ex *init)
{
	bool xrc = init->srq_type == IBV_SRQT_XRC;
	int error = av_begin_call(call, context);

	if (error)
		return error;
	if (!init->pd || (xrc && (!init->xrcd || !init->cq)))
		return av_fail_call(call, !init->pd ? "pd" : "xrcd or cq", BAD_ARGUMENT, 0);
	if (!init->attr.max_wr)
		return av_fail_call(call, "max_wr", BAD_ARGUMENT, 0);
	if (init->attr.max_wr > AV_MAX_SRQ_WR)
		return av_fail_call(call, "max_wr", OVER_LIMIT, init->attr.max_wr, AV_MAX_SRQ_WR);
	if (init->attr.max_sge > AV_MAX_SGE)
		return av_fail_call(call, "max_sge", OVER_LIMIT, init->attr.max_sge, AV_MAX_SGE);
	if (xrc && (av_check_usable(call, context, &av_cq(init->cq)->object) ||
		    av_check_same_device(call, context, &av_xrcd(init->xrcd)->object)))
		return errno;
	return av_check_same_device(call, context, &av_pd(init->pd)->object);
}

static void count_uses(struct av_srq *srq, int change)
{
	av_pd(srq->ibv.pd)->object.users += (unsigned)change;
	if (srq->xrcd) {
		srq->xrcd->object.users += (unsigned)change;
		srq->cq->object.users += (unsigned)change;
	}
}

static bool enlist(struct av_srq *srq, struct av_context *context)
{
	srq->object.kind = AV_SRQ;
	pthread_mutex_lock(&av_device_lock);
	struct av_record *record = srq->record = av_record_allocate(&srq->object);

	if (record) {
		srq->ibv.handle = record->number;
		record->pd = srq->rq.view.pd;
		record->rq = av_arena_offset(srq->rq.view.record);
		record->cq = srq->cq ? av_arena_offset(srq->cq->record) : 0;
		record->xrcd = srq->xrcd ? srq->xrcd->id : 0;
		av_release(&record->kind, AV_RECORD_SRQ);
		count_uses(srq, 1);
		av_object_add(&srq->object, AV_SRQ, context);
	}
	pthread_mutex_unlock(&av_device_lock);
	return record;
}

static void free_srq(struct av_srq *srq)
{
	av_rq_destroy(&srq->rq);
	free(srq->rq.slots);
	av_object_free(&srq->object, srq);
}

struct av_srq *av_srq_create(struct av_context *context, struct av_srq_attr *attr)
{
	static const char call[] = "ibv_create_srq";
	struct ibv_srq_init_attr_ex *init = &attr->init;

	if (check_attr(call, context, init))
		return NULL;
	struct av_srq *srq = av_object_new(call, AV_SRQ, struct av_srq, AV_MAX_SRQS);
	uint32_t capacity = av_power_of_two(init->attr.max_wr + 1) - 1;

	if (!srq)
		return NULL;
	srq->ibv = (struct ibv_srq){.context = &context->verbs.context,
				    .srq_context = init->srq_context,
				    .pd = init->pd};
	if (init->srq_type == IBV_SRQT_XRC) {
		srq->xrcd = av_xrcd(init->xrcd);
		srq->cq = av_cq(init->cq);
	}
	srq->object.provider = attr->provider;
	srq->rq.refill = attr->refill;
	srq->rq.owner = &srq->object;
	srq->rq.slots = calloc(capacity, sizeof(*srq->rq.slots));
	for (uint32_t slot = 0; srq->rq.slots && slot < capacity; slot++)
		srq->rq.slots[slot].next_free = slot + 1;
	if (!srq->rq.slots ||
	    !av_rq_create(&srq->rq, capacity, init->attr.max_sge, true, init->pd->handle) ||
	    !enlist(srq, context)) {
		free_srq(srq);
		av_fail_call(call, "SRQ", EXHAUSTED, AV_MAX_SRQS);
		return NULL;
	}
	av_show_to_collectors(srq->cq);
	if (av_load(&av_watching) && !attr->refill)
		av_watch_sizes(&srq->object,
			       &(struct ibv_qp_cap){.max_recv_sge = init->attr.max_sge}, 0);
	init->attr.max_wr = capacity;
	init->attr.max_sge = srq->rq.view.max_sge;
	return srq;
}

int av_srq_modify(struct av_srq *srq, const struct ibv_srq_attr *attr, int mask)
{
	static const char call[] = "ibv_modify_srq";

	if (av_check_own(call, &srq->object) || av_begin_call(call, srq->object.context))
		return errno;
	/* A ConnectX does not resize an SRQ either. */
	if (mask & ~IBV_SRQ_LIMIT)
		return av_fail_call(call, "srq_attr_mask", BAD_ARGUMENT, (unsigned)mask);
	if (mask && attr->srq_limit > srq->rq.capacity)
		return av_fail_call(call, "srq_limit", OVER_LIMIT, attr->srq_limit,
				    srq->rq.capacity);
	if (mask)
		atomic_store(&srq->rq.view.record->limit, attr->srq_limit);
	return 0;
}

int av_srq_query(struct av_srq *srq, struct ibv_srq_attr *attr)
{
	int error = av_check_own("ibv_query_srq", &srq->object);

	if (!error)
		*attr = (struct ibv_srq_attr){srq->rq.capacity, srq->rq.view.max_sge,
					      av_load(&srq->rq.view.record->limit)};
	return error;
}

int av_srq_destroy(struct av_srq *srq)
{
	static const char call[] = "ibv_destroy_srq";

	if (av_inherited(&srq->object))
		return 0;
	pthread_mutex_lock(&av_device_lock);
	int error = av_object_check_unused(call, &srq->object);

	if (!error)
		av_object_remove(&srq->object);
	pthread_mutex_unlock(&av_device_lock);
	if (error)
		return error;

	av_release(&srq->record->kind, AV_RECORD_DESTROYED);
	atomic_fetch_add(&srq->record->revocations, 1);
	av_revoke(srq->ibv.handle, 0);
	if (srq->cq)
		av_cq_collect_unattended(srq->cq);
	av_record_withdraw(srq->record);
	av_collect_all(); /* whoever collects may have looked at it without a reference */
	pthread_mutex_lock(&av_device_lock);
	av_record_renew(srq->record);
	av_record_free(srq->record);
	count_uses(srq, -1);
	pthread_mutex_unlock(&av_device_lock);
	av_object_await_events(call, &srq->object);
	free_srq(srq);
	return 0;
}
