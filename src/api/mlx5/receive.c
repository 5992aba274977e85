/* Receive rings: reading hand-built WQEs, writing those of verbs calls, and the life of an SRQ. */
#include "api/mlx5/receive.h"

#include <stdlib.h>

#include "api/mlx5/audit.h"
#include "api/mlx5/bells.h"
#include "api/mlx5/qp.h"

#define ZERO_LENGTH_MEANS (1U << 31)

struct av_shared_slot {
	uint64_t wr_id;
	bool by_verbs; /* so the free list is ours to keep, not the program's */
};

static struct mlx5_wqe_srq_next_seg *header_at(const struct av_receive_ring *ring, uint32_t index)
{
	return av_ring_at(&ring->ring, index);
}

/* A shared WQE has a header in place of its first segment. */
static struct mlx5_wqe_data_seg *segments_at(const struct av_receive_ring *ring, uint32_t index)
{
	return (struct mlx5_wqe_data_seg *)av_ring_at(&ring->ring, index) + !!ring->srq;
}

static int segments_per_wqe(const struct av_receive_ring *ring)
{
	return (int)AV_MIN(ring->ring.stride / AV_WQE_UNIT - !!ring->srq, AV_MAX_SGE);
}

static uint32_t next_index(const struct av_receive_ring *ring)
{
	return ring->srq ? ring->next : av_load(&ring->fetched);
}

static uint16_t link_after(const struct av_receive_ring *ring, uint16_t index)
{
	uint32_t next = ring->linked
				? be16toh(__atomic_load_n(&header_at(ring, index)->next_wqe_index,
							  __ATOMIC_RELAXED))
				: index + 1U;

	return (uint16_t)(next & (ring->ring.count - 1));
}

/* Gives the device the WQE at next_index, and steps past it. */
static int hand_over(struct av_receive_ring *ring, struct ibv_recv_wr *wr, const void *site)
{
	struct ibv_recv_wr *bad_wr;
	int error;

	if (ring->srq) {
		/* Once it is posted it may complete, and be linked elsewhere. */
		uint16_t after = link_after(ring, ring->next);

		wr->wr_id = (uint64_t)ring->srq->ibv.handle << 16 | ring->next;
		error = av_srq_post_from(ring->srq, wr, &bad_wr, site);
		if (!error)
			ring->next = after;
	} else {
		error = av_qp_post_receive(ring->qp, wr, &bad_wr, site);
	}
	if (!error)
		av_store(&ring->fetched, av_load(&ring->fetched) + 1);
	return error;
}

static int fetch_one(struct av_receive_ring *ring)
{
	const struct mlx5_wqe_data_seg *segment = segments_at(ring, next_index(ring));
	struct ibv_sge sges[AV_MAX_SGE];
	struct ibv_recv_wr wr = {.wr_id = (uint16_t)next_index(ring), .sg_list = sges};

	for (; wr.num_sge < segments_per_wqe(ring) && be32toh(segment->lkey) != MLX5_INVALID_LKEY;
	     segment++) {
		uint32_t length = be32toh(segment->byte_count) & ~ZERO_LENGTH_MEANS;

		sges[wr.num_sge++] = (struct ibv_sge){be64toh(segment->addr),
						      length ? length : ZERO_LENGTH_MEANS,
						      be32toh(segment->lkey)};
	}
	if (ring->slots)
		ring->slots[ring->next] = (struct av_shared_slot){.wr_id = ring->next};
	return hand_over(ring, &wr, NULL);
}

static bool fetch_locked(struct av_receive_ring *ring, bool demanded)
{
	uint32_t record = av_record_read(ring->record), first = av_load(&ring->fetched);
	uint32_t announced = (uint16_t)(record - first),
		 in_use = first - av_acquire(&ring->completed);

	if (ring->watch.stale && record == ring->watch.stale && !demanded)
		return false;
	if (announced + in_use > ring->ring.count ||
	    (ring->qp && av_load(&ring->qp->state) == IBV_QPS_RESET))
		return false; /* an audit explains these */
	ring->watch.stale = 0;
	for (; announced && in_use < (ring->srq ? AV_MAX_SRQ_WR : AV_MAX_WR); announced--, in_use++)
		if (fetch_one(ring))
			break;
	return av_load(&ring->fetched) != first;
}

bool av_receive_fetch(struct av_receive_ring *ring, bool demanded)
{
	/* Only the bells' thread, which keeps the record from moving, may look without the lock. */
	if (!ring->ring.count ||
	    (!demanded && (uint16_t)(av_record_read(ring->record) - av_load(&ring->fetched)) == 0))
		return false;
	av_lock(&ring->lock);
	bool took = fetch_locked(ring, demanded);

	av_unlock(&ring->lock);
	return took;
}

void av_receive_move(struct av_receive_ring *ring, const struct av_move *move)
{
	av_lock(&ring->lock);
	av_follow_move(move, ring->ring.base);
	av_follow_move(move, ring->record);
	av_unlock(&ring->lock);
}

uint16_t av_receive_completed(struct av_receive_ring *ring, uint64_t *wr_id)
{
	if (!ring->srq) {
		uint32_t counter = av_load(&ring->completed);

		av_release(&ring->completed, counter + 1);
		return (uint16_t)counter;
	}
	uint16_t index = (uint16_t)(*wr_id & (ring->ring.count - 1));

	/* The CQs of several QPs may be here at once. */
	av_lock(&ring->links);
	if (ring->slots) {
		*wr_id = ring->slots[index].wr_id;
		if (ring->slots[index].by_verbs) {
			__atomic_store_n(&header_at(ring, ring->tail)->next_wqe_index,
					 htobe16(index), __ATOMIC_RELAXED);
			ring->tail = index;
		}
	}
	av_release(&ring->completed, av_load(&ring->completed) + 1);
	av_unlock(&ring->links);
	return index;
}

static void write_wqe(struct av_receive_ring *ring, const struct ibv_recv_wr *wr)
{
	struct mlx5_wqe_data_seg *segment = segments_at(ring, next_index(ring));
	struct mlx5_wqe_data_seg *end = segment + segments_per_wqe(ring);

	for (int i = 0; i < wr->num_sge && segment < end && wr->sg_list; i++)
		if (wr->sg_list[i].length)
			mlx5dv_set_data_seg(segment++, wr->sg_list[i].length, wr->sg_list[i].lkey,
					    wr->sg_list[i].addr);
	if (segment < end)
		mlx5dv_set_data_seg(segment, 0, MLX5_INVALID_LKEY, 0);
}

static int post_one(struct av_receive_ring *ring, const struct ibv_recv_wr *given, const void *site)
{
	struct ibv_recv_wr wr = *given;
	uint32_t in_use = av_load(&ring->fetched) - av_acquire(&ring->completed);

	wr.next = NULL;
	if (ring->srq) {
		if (in_use >= ring->ring.count - 1) { /* the last free WQE ends the list */
			av_call_site = site;
			return av_fail_call("ibv_post_srq_recv", NULL, RQ_FULL, in_use);
		}
		ring->slots[ring->next] = (struct av_shared_slot){wr.wr_id, true};
	}
	if (in_use < ring->ring.count && wr.num_sge <= segments_per_wqe(ring))
		write_wqe(ring, &wr);
	int error = hand_over(ring, &wr, site);

	if (!error)
		av_record_write(ring->record, (uint16_t)av_load(&ring->fetched));
	return error;
}

static int post_chain(struct av_receive_ring *ring, struct ibv_recv_wr *wr,
		      struct ibv_recv_wr **bad_wr, const void *site)
{
	int error = 0;

	av_lock(&ring->lock);
	if (av_load(&ring->queue->exposed))
		fetch_locked(ring, false);
	while (wr && !(error = post_one(ring, wr, site)))
		wr = wr->next;
	av_unlock(&ring->lock);
	if (error && bad_wr)
		*bad_wr = wr;
	return error;
}

int av_mlx5_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct av_mlx5_qp *ours = av_mlx5_qp(av_qp(qp));

	if (!ours || !ours->receive.ring.count || av_inherited(&av_qp(qp)->object))
		return av_qp_post_receive(av_qp(qp), wr, bad_wr, __builtin_return_address(0));
	return post_chain(&ours->receive, wr, bad_wr, __builtin_return_address(0));
}

static struct av_receive_ring *ring_of(void *queue)
{
	return &((struct av_mlx5_srq *)queue)->receive;
}

int av_mlx5_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	if (av_inherited(&av_srq(srq)->object))
		return av_srq_post_from(av_srq(srq), wr, bad_wr, __builtin_return_address(0));
	return post_chain(ring_of(av_srq(srq)->object.provider), wr, bad_wr,
			  __builtin_return_address(0));
}

static bool serve_srq(struct av_queue *queue)
{
	return av_receive_fetch(ring_of(queue), false);
}

static void audit_srq(struct av_queue *queue)
{
	av_audit_receives(ring_of(queue));
}

static void move_srq(struct av_queue *queue, const struct av_move *move)
{
	av_receive_move(ring_of(queue), move);
}

static void free_srq(struct av_queue *queue)
{
	free(ring_of(queue)->slots);
}

static void refill_srq(struct av_object *owner)
{
	struct av_queue *queue = owner->provider;

	if (queue->exposed)
		av_receive_fetch(ring_of(queue), true);
}

static struct av_mlx5_srq *allocate_srq(struct av_mlx5_context *context)
{
	static const struct av_queue_kind kind = {serve_srq, audit_srq, move_srq, free_srq};
	struct av_mlx5_srq *srq = av_queue_allocate(context, &kind, sizeof(*srq), NULL);

	if (srq)
		srq->receive.queue = &srq->queue;
	return srq;
}

static struct av_srq *finish_srq(struct av_mlx5_srq *srq, struct av_srq_attr *attr)
{
	attr->refill = refill_srq;
	attr->provider = srq;
	srq->receive.srq = av_srq_create(srq->queue.context->device, attr);
	if (srq->receive.srq)
		return srq->receive.srq;
	av_queue_free(&srq->queue);
	return NULL;
}

struct av_srq *av_mlx5_create_devx_srq(struct av_mlx5_context *context, struct av_pd *pd,
				       const struct av_ring *ring, __be32 *record, bool linked)
{
	struct av_mlx5_srq *srq = allocate_srq(context);
	struct av_srq_attr attr = {
		.init = {
			.attr.max_wr = AV_MIN(ring->count, AV_MAX_SRQ_WR),
			.attr.max_sge = ring->stride / AV_WQE_UNIT - 1,
			.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
			.pd = &pd->ibv,
		}};

	if (!srq)
		return NULL;
	srq->queue.by_devx = true;
	srq->receive.ring = *ring;
	srq->receive.record = record;
	srq->receive.linked = linked;
	srq->receive.watch.stale = av_record_read(record);
	struct av_srq *device = finish_srq(srq, &attr);

	if (device)
		av_audit_fresh_record(&srq->queue, &device->object, "receive",
				      srq->receive.watch.stale);
	return device;
}

/* Sizes the ring as libmlx5 does, and asks the device for all that fits in it. */
static bool lay_out_srq(struct av_mlx5_srq *srq, struct ibv_srq_init_attr_ex *init)
{
	struct av_receive_ring *ring = &srq->receive;
	uint32_t count = av_power_of_two(AV_MAX(init->attr.max_wr, 1) + 1);
	uint32_t stride = av_power_of_two((AV_MAX(init->attr.max_sge, 1) + 1) * AV_WQE_UNIT);

	ring->slots = calloc(count, sizeof(*ring->slots));
	if (!ring->slots ||
	    !av_ring_allocate("ibv_create_srq", srq->queue.context, av_pd(init->pd),
			      MLX5DV_RES_TYPE_SRQ, (size_t)count * stride, &srq->queue.memory))
		return false;
	ring->ring = (struct av_ring){srq->queue.memory.address, count, stride};
	ring->record = &srq->own_record;
	ring->linked = true;
	ring->tail = (uint16_t)(count - 1);
	for (uint32_t index = 0; index < count; index++)
		header_at(ring, index)->next_wqe_index = htobe16((index + 1) & ring->tail);
	init->attr.max_wr = count - 1;
	init->attr.max_sge = AV_MIN(stride / AV_WQE_UNIT - 1, AV_MAX_SGE);
	return true;
}

struct av_srq *av_mlx5_create_srq(struct av_context *context, struct av_srq_attr *attr)
{
	const struct ibv_srq_attr *asked = &attr->init.attr;
	struct av_mlx5_srq *srq = allocate_srq(av_mlx5_context(&context->verbs.context));

	if (!srq)
		return NULL;
	/* The device refuses other sizes, and says why. */
	if (asked->max_wr <= AV_MAX_SRQ_WR && asked->max_sge <= AV_MAX_SGE &&
	    !lay_out_srq(srq, &attr->init)) {
		av_queue_free(&srq->queue);
		return NULL;
	}
	return finish_srq(srq, attr);
}

int av_mlx5_destroy_srq(struct av_srq *srq)
{
	struct av_queue *queue = srq->object.provider;

	if (av_inherited(&srq->object))
		return 0;
	av_bell_forget(queue);
	return av_queue_destroyed(queue, av_srq_destroy(srq));
}
