/* The life of a QP's rings. */
#include "api/mlx5/qp.h"

#include <stdlib.h>

#include "api/mlx5/audit.h"
#include "api/mlx5/bells.h"
#include "api/mlx5/dc.h"
#include "api/mlx5/send.h"
#include "api/mlx5/sizes.h"
#include "device/responder.h"

/* More than this in one hand-built WQE is staged, so that the device's queue can be smaller. */
#define DEVX_INLINE_BYTES 512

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
	free(qp->vendor_batch);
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

	__be32 *record = layout->record ? layout->record : qp->own_record;

	qp->user_index = layout->user_index;
	qp->send.ring =
		(struct av_ring){layout->memory + receive_bytes, layout->blocks, MLX5_SEND_WQE_BB};
	qp->send.record = &record[MLX5_SND_DBR];
	qp->receive.ring =
		(struct av_ring){layout->memory, layout->receives, layout->receive_stride};
	qp->receive.record = &record[MLX5_RCV_DBR];
	qp->receive.queue = &qp->queue;
	note_stale_records(qp);

	cap->max_send_sge = AV_MAX_SGE;
	cap->max_recv_wr = layout->receives;
	cap->max_recv_sge = layout->receives ? layout->receive_stride / AV_WQE_UNIT : 0;
	attr->exact_sizes = true;
	attr->refill = refill;
	attr->provider = qp;
	qp->receive.qp = qp->device = av_qp_create(qp->queue.context->device, attr);
	if (qp->device) {
		qp->widest_sge = cap->max_send_sge;
		qp->device->attr.cap.max_send_sge = cap->max_send_sge = asked_sge;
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
				     const struct ibv_qp_init_attr_ex *init, struct av_dc_attr dc,
				     const struct av_qp_layout *layout)
{
	struct av_mlx5_qp *qp = av_queue_allocate(context, &kind, sizeof(*qp), layout->uar);
	struct av_qp_attr attr = {.init = *init, .dc = dc};

	if (!qp)
		return NULL;
	qp->queue.by_devx = true;
	attr.init.cap = (struct ibv_qp_cap){.max_send_wr = layout->blocks,
					    .max_inline_data = DEVX_INLINE_BYTES};
	return finish(qp, &attr, layout);
}

struct av_qp *av_mlx5_create_qp(struct av_context *context, struct av_qp_attr *attr)
{
	struct av_mlx5_context *ours = av_mlx5_context(&context->verbs.context);

	struct av_qp_layout layout = {0};

	if (attr->init.qp_type == IBV_QPT_XRC_RECV) /* which has no rings */
		return av_qp_create(context, attr);
	if (attr->init.send_ops_flags & IBV_QP_EX_WITH_ATOMIC_WRITE)
		return av_fail_null("ibv_create_qp", NULL, SEND_OPS, IBV_QP_EX_WITH_ATOMIC_WRITE,
				    attr->init.qp_type);
	if (attr->dc.type == AV_QPT_DCT)
		attr->init.cap = (struct ibv_qp_cap){0};
	if (!av_size_rings(&attr->init, &layout))
		return NULL;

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
	qp->send.used_by_hand = qp->send.reached_rts = false;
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

	if (mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_SQD)
		return av_fail_call("ibv_modify_qp", NULL, NO_SQD, 0);
	if (device->type == AV_QPT_DCT && !av_inherited(&device->object))
		return av_dct_modify(device, attr, mask);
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
	if (!error && attr->qp_state == IBV_QPS_RTS)
		qp->send.reached_rts = true;
	av_unlock(&qp->send.lock);
	if (exposed)
		av_bells_unlock();
	return error;
}

/* Linux answers from the adapter's context, which holds logarithms and the rights in force. */
int av_mlx5_queried_qp(struct av_qp *device, struct ibv_qp_attr *attr, int mask)
{
	if (device->type == AV_QPT_DCT && av_dct_queried(attr, mask))
		return errno;
	attr->qp_access_flags &=
		attr->max_dest_rd_atomic ? AV_REMOTE_ACCESS : IBV_ACCESS_REMOTE_WRITE;
	attr->max_rd_atomic = (uint8_t)av_read_depth(attr->max_rd_atomic);
	attr->max_dest_rd_atomic = (uint8_t)av_read_depth(attr->max_dest_rd_atomic);
	return 0;
}

int av_mlx5_destroy_qp(struct av_qp *device)
{
	struct av_mlx5_qp *qp = av_mlx5_qp(device);

	if (!qp || av_inherited(&device->object))
		return av_qp_destroy(device);
	if (!device->ibv.qp_num)
		av_dct_update_number(device, true);
	av_bell_forget(&qp->queue);
	if (qp->queue.exposed)
		av_send_fetch(qp); /* an adapter would have begun on it by now */
	int error = av_qp_destroy(device);

	if (!error && qp->send.staging_region)
		av_mr_destroy(qp->send.staging_region);
	return av_queue_destroyed(&qp->queue, error);
}
