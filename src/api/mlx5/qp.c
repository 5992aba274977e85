/* The life of a QP's rings. */
#include "api/mlx5/qp.h"

#include <stdlib.h>

#include "api/mlx5/audit.h"
#include "api/mlx5/bells.h"
#include "api/mlx5/send.h"

enum {
	MOST_BLOCKS = 1 << 15,   /* half of what a 16-bit index can tell apart */
	CONNECTED_HEADERS = 192, /* libmlx5 leaves room for a window's bind */
};

static bool serve(struct av_queue *queue)
{
	struct av_mlx5_qp *qp = (struct av_mlx5_qp *)queue;
	bool received = av_receive_fetch(&qp->receive, false);

	return av_send_fetch(qp) || received;
}

static void audit(struct av_queue *queue)
{
	struct av_mlx5_qp *qp = (struct av_mlx5_qp *)queue;

	av_audit_sends(qp);
	av_audit_receives(&qp->receive);
}

static void move(struct av_queue *queue, const struct av_move *move)
{
	struct av_mlx5_qp *qp = (struct av_mlx5_qp *)queue;

	av_lock(&qp->send.lock);
	av_lock(&qp->device->lock); /* an explanation reads the ring under this alone */
	av_follow_move(move, qp->send.ring.base);
	av_follow_move(move, qp->send.record);
	av_unlock(&qp->device->lock);
	av_unlock(&qp->send.lock);
	av_receive_move(&qp->receive, move);
}

static void free_qp(struct av_queue *queue)
{
	struct av_mlx5_qp *qp = (struct av_mlx5_qp *)queue;

	free(qp->send.posted);
	free(qp->send.staging);
	free(qp->send.last_address);
	free(qp->raw);
}

static const struct av_queue_kind kind = {serve, audit, move, free_qp};

static void refill(struct av_object *owner)
{
	struct av_mlx5_qp *qp = owner->provider;

	if (qp->queue.exposed)
		av_receive_fetch(&qp->receive, true);
}

static void note_stale_records(struct av_mlx5_qp *qp)
{
	qp->send.watch = (struct av_record_watch){.stale = av_record_read(qp->send.record)};
	qp->receive.watch = (struct av_record_watch){.stale = av_record_read(qp->receive.record)};
}

/*
 * A hand-built WQE is bound only by its ds, so the device's queue gets room for the longest list.
 * Verbs calls are held to what they asked for until the QP is exposed.
 */
static struct av_qp *finish(struct av_mlx5_qp *qp, struct av_qp_attr *attr,
			    const struct av_qp_layout *layout)
{
	struct ibv_qp_cap *cap = &attr->init.cap;
	uint32_t asked_sge = cap->max_send_sge,
		 receive_bytes = layout->receives * layout->receive_stride;

	qp->user_index = layout->user_index;
	qp->send.ring =
		(struct av_ring){layout->memory + receive_bytes, layout->blocks, MLX5_SEND_WQE_BB};
	qp->send.record = &layout->record[MLX5_SND_DBR];
	qp->receive.ring =
		(struct av_ring){layout->memory, layout->receives, layout->receive_stride};
	qp->receive.record = &layout->record[MLX5_RCV_DBR];
	qp->receive.queue = &qp->queue;
	note_stale_records(qp);

	cap->max_send_sge = AV_MAX_SGE;
	cap->max_recv_wr = layout->receives;
	cap->max_recv_sge = layout->receives ? layout->receive_stride / AV_WQE_UNIT : 0;
	attr->refill = refill;
	attr->provider = qp;
	qp->receive.qp = qp->device = av_qp_create(qp->queue.context->device, attr);
	if (qp->device) {
		qp->widest_sge = cap->max_send_sge;
		qp->device->attr.cap.max_send_sge = cap->max_send_sge = AV_MAX(asked_sge, 1);
		/* A batch is noted here before the device has said whether there is room for it. */
		qp->send.posted_mask = av_power_of_two(2 * cap->max_send_wr + 2) - 1;
		qp->send.posted = calloc(qp->send.posted_mask + 1UL, sizeof(*qp->send.posted));
		if (qp->send.posted)
			return qp->device;
		av_qp_destroy(qp->device);
		errno = ENOMEM;
	}
	av_queue_free(&qp->queue);
	return NULL;
}

struct av_qp *av_mlx5_create_devx_qp(struct av_mlx5_context *context,
				     const struct ibv_qp_init_attr_ex *init,
				     const struct av_qp_layout *layout)
{
	struct av_mlx5_qp *qp = av_queue_allocate(context, &kind, sizeof(*qp), layout->uar);
	struct av_qp_attr attr = {.init = *init};

	if (!qp)
		return NULL;
	qp->queue.by_devx = true;
	attr.init.cap = (struct ibv_qp_cap){.max_send_wr = layout->blocks,
					    .max_inline_data = AV_MAX_INLINE};
	return finish(qp, &attr, layout);
}

static uint32_t largest_wqe(const struct ibv_qp_init_attr_ex *init)
{
	bool datagram = init->qp_type == IBV_QPT_UD;
	uint32_t headers = datagram ? AV_WQE_UNIT + sizeof(struct mlx5_wqe_av) : CONNECTED_HEADERS;
	uint64_t inline_bytes =
		init->cap.max_inline_data ? av_wqe_inline_bytes(init->cap.max_inline_data) : 0;

	return (uint32_t)av_align_up(
		headers + AV_MAX((uint64_t)init->cap.max_send_sge * AV_WQE_UNIT, inline_bytes),
		MLX5_SEND_WQE_BB);
}

/* As libmlx5 sizes them. */
static struct av_qp_layout size_rings(const struct ibv_qp_init_attr_ex *init)
{
	const struct ibv_qp_cap *cap = &init->cap;
	struct av_qp_layout layout = {0};

	if (cap->max_send_wr)
		layout.blocks = AV_MIN(av_power_of_two(cap->max_send_wr * largest_wqe(init)) /
					       MLX5_SEND_WQE_BB,
				       MOST_BLOCKS);
	if (cap->max_recv_wr && !init->srq && init->qp_type != IBV_QPT_XRC_SEND) {
		layout.receive_stride = av_power_of_two(cap->max_recv_sge) * AV_WQE_UNIT;
		layout.receives = AV_MAX(av_power_of_two(cap->max_recv_wr),
					 MLX5_SEND_WQE_BB / layout.receive_stride);
	}
	return layout;
}

static bool within_limits(const struct ibv_qp_init_attr_ex *init)
{
	const struct ibv_qp_cap *cap = &init->cap;

	return cap->max_send_wr <= AV_MAX_WR && cap->max_send_sge <= AV_MAX_SGE &&
	       cap->max_inline_data <= AV_MAX_INLINE &&
	       (init->srq || init->qp_type == IBV_QPT_XRC_SEND ||
		(cap->max_recv_wr <= AV_MAX_WR && cap->max_recv_sge <= AV_MAX_SGE));
}

struct av_qp *av_mlx5_create_qp(struct av_context *context, struct av_qp_attr *attr)
{
	struct av_mlx5_context *ours = av_mlx5_context(&context->verbs.context);

	/* The one has no rings. The other the device refuses, and says why. */
	if (attr->init.qp_type == IBV_QPT_XRC_RECV || !within_limits(&attr->init))
		return av_qp_create(context, attr);

	struct av_qp_layout layout = size_rings(&attr->init);
	size_t bytes = (size_t)layout.receives * layout.receive_stride +
		       (size_t)layout.blocks * MLX5_SEND_WQE_BB;
	struct av_mlx5_qp *qp = av_queue_allocate(ours, &kind, sizeof(*qp), ours->uar);

	if (!qp)
		return NULL;
	if (!av_ring_allocate("ibv_create_qp", ours, av_pd(attr->init.pd), MLX5DV_RES_TYPE_QP,
			      bytes, &qp->queue.memory)) {
		av_queue_free(&qp->queue);
		return NULL;
	}
	layout.memory = qp->queue.memory.address;
	layout.record = qp->own_record;
	return finish(qp, attr, &layout);
}

int av_mlx5_expose_qp(struct av_mlx5_qp *qp)
{
	av_lock(&qp->device->lock);
	qp->device->self_retiring = true;
	av_release(&qp->device->sq.retired, qp->device->sq.completed);
	qp->device->attr.cap.max_send_sge = qp->widest_sge;
	av_unlock(&qp->device->lock);
	return av_bell_watch(&qp->queue);
}

/* The device's counters start again. libmlx5 zeroes its own records; a DEVX program must. */
static void rewind_rings(struct av_mlx5_qp *qp)
{
	av_lock(&qp->receive.lock);
	av_record_write(&qp->own_record[MLX5_SND_DBR], 0);
	av_record_write(&qp->own_record[MLX5_RCV_DBR], 0);
	qp->send.fetched = qp->receive.fetched = qp->receive.completed = 0;
	qp->send.room = 0;
	qp->send.used_by_hand = false;
	note_stale_records(qp);
	av_unlock(&qp->receive.lock);
	av_audit_forget_rings(qp);
}

static void check_fresh_records(struct av_mlx5_qp *qp)
{
	struct av_object *object = &qp->device->object;

	if (qp->send.ring.count && av_record_read(qp->send.record) == qp->send.watch.stale)
		av_audit_fresh_record(&qp->queue, object, "send", qp->send.watch.stale);
	if (qp->receive.ring.count && av_record_read(qp->receive.record) == qp->receive.watch.stale)
		av_audit_fresh_record(&qp->queue, object, "receive", qp->receive.watch.stale);
}

int av_mlx5_modify_qp(struct av_qp *device, const struct ibv_qp_attr *attr, int mask)
{
	struct av_mlx5_qp *qp = av_mlx5_qp(device);

	if (!qp || !(mask & IBV_QP_STATE) || av_inherited(&device->object))
		return av_qp_modify(device, attr, mask);

	bool exposed = qp->queue.exposed;

	if (exposed) {
		av_bells_lock();
		serve(&qp->queue); /* what was rung before this call runs in the state before it */
	}
	if (av_load(&device->state) == IBV_QPS_RESET && attr->qp_state == IBV_QPS_INIT)
		check_fresh_records(qp);
	av_lock(&qp->send.lock);
	int error = av_qp_modify(device, attr, mask);

	if (!error && attr->qp_state == IBV_QPS_RESET)
		rewind_rings(qp);
	av_unlock(&qp->send.lock);
	if (exposed)
		av_bells_unlock();
	return error;
}

int av_mlx5_destroy_qp(struct av_qp *device)
{
	struct av_mlx5_qp *qp = av_mlx5_qp(device);

	if (!qp || av_inherited(&device->object))
		return av_qp_destroy(device);
	av_bell_forget(&qp->queue);
	if (qp->queue.exposed)
		av_send_fetch(qp); /* an adapter would have begun on it by now */
	int error = av_qp_destroy(device);

	if (!error && qp->send.staging_region)
		av_mr_destroy(qp->send.staging_region);
	return av_queue_destroyed(&qp->queue, error);
}
