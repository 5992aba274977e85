/*
 * Claiming a published receive, from any process, and completing it in its own.
 *
 * A QP's own queue has one claimant at a time. It looks at the receive at head, and advances head
 * only when the message is whole, so its death leaves nothing to recover.
 *
 * A shared queue is a ring of tickets. The owner fills in a receive and then releases a ticket that
 * names its slot and position. One compare-and-swap writes the claimant into the ticket, so the
 * owner can always tell whose claim a receive is. Whoever sees a claimed ticket advances head, so a
 * claimant that stops holds nobody up. The ring is longer than the queue, so a ticket is
 * overwritten only after head has passed it. tests/models/tickets.pml checks the protocol.
 */
#pragma once

#include "device/buffers.h"
#include "device/qp.h"

#define AV_TICKET_SLOT_BITS 15
#define AV_TICKET_SLOT_MASK ((1U << AV_TICKET_SLOT_BITS) - 1)

static inline uint32_t av_ticket(uint32_t position, uint32_t slot)
{
	return (position + 1) << AV_TICKET_SLOT_BITS | slot;
}

/* False unless a well-formed queue lies at that offset. */
bool av_rq_view_open(char *arena, uint32_t offset, struct av_rq_view *view);

/* In a QP's own queue a slot is a position, which the mask cuts down. */
AV_INLINE struct av_receive *av_receive_at(const struct av_rq_view *view, uint32_t slot)
{
	return (struct av_receive *)(view->pool + (size_t)(slot & view->mask) * view->stride);
}

AV_INLINE uint32_t av_receive_sge_count(const struct av_rq_view *view,
					const struct av_receive *receive)
{
	uint32_t count = __atomic_load_n(&receive->sge_count, __ATOMIC_RELAXED);

	return AV_MIN(count, view->max_sge);
}

static inline uint64_t av_receive_capacity(const struct av_rq_view *view, uint32_t slot)
{
	const struct av_receive *receive = av_receive_at(view, slot);
	uint64_t capacity = 0;

	for (uint32_t i = 0; i < av_receive_sge_count(view, receive); i++)
		capacity += receive->sges[i].length;
	return capacity;
}

/* *limit_reached is set if this claim has disarmed the queue's limit. */
bool av_rq_claim_shared(const struct av_rq_view *view, uint32_t *slot, bool *limit_reached);

AV_INLINE bool av_rq_claim(const struct av_rq_view *view, uint32_t *slot, bool *limit_reached)
{
	if (view->tickets)
		return av_rq_claim_shared(view, slot, limit_reached);
	*slot = av_load(&view->record->head);
	return av_acquire(&av_receive_at(view, *slot)->posted) == *slot + 1;
}

/* The claimed receive has had its message. */
AV_INLINE void av_rq_consume(const struct av_rq_view *view, uint32_t slot)
{
	if (!view->tickets)
		av_release(&view->record->head, slot + 1);
}

/* The rest is for queues of our own. */

bool av_rq_create(struct av_rq *rq, uint32_t capacity, uint32_t max_sge, bool shared, uint32_t pd);
void av_rq_destroy(struct av_rq *rq);
/* Reports and returns an errno unless the queue has room for the list of buffers. */
int av_rq_check(const char *call, const struct av_rq *rq, const struct ibv_recv_wr *wr, bool full);

AV_INLINE struct av_receive_stub *av_receive_stub(const struct av_rq *rq, uint32_t slot)
{
	return &rq->stubs[slot & rq->view.mask];
}

AV_INLINE void av_receive_fill(struct av_receive *receive, struct av_receive_stub *stub,
			       const struct ibv_recv_wr *wr)
{
	int count = wr->num_sge;

	receive->wr_id = stub->wr_id = wr->wr_id;
	receive->sge_count = stub->sge_count = (uint32_t)count;
	if (likely(count))
		receive->sges[0] = stub->first_sge = wr->sg_list[0];
	for (int i = 1; i < count; i++)
		receive->sges[i] = wr->sg_list[i];
}

static inline struct av_buffers av_receive_buffers(const struct av_rq *rq, uint32_t slot,
						   struct av_local_cache *cache)
{
	const struct av_receive_stub *stub = av_receive_stub(rq, slot);

	return (struct av_buffers){
		.sges = stub->sge_count > 1 ? av_receive_at(&rq->view, slot)->sges
					    : &stub->first_sge,
		.count = stub->sge_count,
		.role = AV_KEY_RECEIVE,
		.pd = rq->view.pd,
		.access = IBV_ACCESS_LOCAL_WRITE,
		.cache = cache,
	};
}

/* Whether the slot of a shared queue holds a receive. The second frees it, and gives its wr_id. */
bool av_srq_holds(struct av_rq *rq, uint32_t slot);
uint64_t av_srq_retire(struct av_rq *rq, uint32_t slot);
/* Offers again a receive that this member had claimed, or with AV_EVERY_SLOT all of them. */
#define AV_EVERY_SLOT UINT32_MAX
void av_srq_recover(struct av_rq *rq, av_member_id claimant, uint32_t slot);

/* Under the CQ's lock: gives up the receive's slot, and fills in what the entry says of it. */
AV_INLINE void av_receive_finish(struct av_rq *rq, uint32_t slot, struct av_cqe *cqe)
{
	cqe->retired = NULL;
	if (rq->view.tickets) {
		cqe->wc.wr_id = av_srq_retire(rq, slot);
		return;
	}
	cqe->wc.wr_id = av_receive_stub(rq, slot)->wr_id;
	cqe->retired_value = rq->completed = slot + 1;
	if (av_container(rq, struct av_qp, own_rq)->self_retiring)
		av_release(&rq->retired, slot + 1);
	else
		cqe->retired = &rq->retired;
}

/* Under the CQ's lock: completes a receive with the status that the cause gives it. */
void av_receive_fail(struct av_cq *cq, struct av_rq *rq, uint32_t slot, uint32_t qp_number,
		     const struct av_cause *cause);

/* Completes all of the QP's own receives, and from now on each as it is posted. Gives the count. */
unsigned av_rq_flush(struct av_qp *qp);
/* Under the CQ's lock: forgets them. */
void av_rq_reset(struct av_qp *qp);
