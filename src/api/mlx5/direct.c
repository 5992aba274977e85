/* The mlx5dv calls that make verbs objects, and that hand out their rings. */
#include <stdlib.h>

#include "api/mlx5/address.h"
#include "api/mlx5/bells.h"
#include "api/mlx5/dc.h"
#include "api/mlx5/post.h"
#include "api/verbs/batch.h"
#include "device/chaos/chaos.h"

/* libmlx5's own builders and setters. */
struct av_vendor_batch {
	struct mlx5dv_qp_ex ex;
	void *newer_ops[8];
	struct av_qp *device;
	uint8_t wqes[][AV_WQE_MAX_BYTES]; /* of mlx5dv_wr_raw_wqe, one for each place in a batch */
};

struct ibv_cq_ex *mlx5dv_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *cq_attr,
				   struct mlx5dv_cq_init_attr *mlx5_cq_attr)
{
	if (!av_enter(context, cq_attr) || !av_mlx5_require(__func__, context))
		return NULL;
	return av_verbs_create_cq(__func__, context, cq_attr, mlx5_cq_attr);
}

static void wr_raw_wqe(struct mlx5dv_qp_ex *ex, const void *wqe)
{
	struct av_vendor_batch *raw = (struct av_vendor_batch *)ex;
	uint32_t place;
	struct ibv_send_wr *wr = av_batch_append(raw->device, AV_WR_RAW_WQE, &place);
	uint8_t *copy = raw->wqes[place];

	memset(copy, 0, AV_WQE_MAX_BYTES);
	if (wqe)
		memcpy(copy, wqe, AV_MAX(av_wqe_control(wqe).ds, 1UL) * AV_WQE_UNIT);
	wr->wr.rdma.remote_addr = (uintptr_t)copy;
}

static void wr_set_dc_addr(struct mlx5dv_qp_ex *ex, struct ibv_ah *ah, uint32_t remote_dctn,
			   uint64_t remote_dc_key)
{
	av_dci_set_address(((struct av_vendor_batch *)ex)->device, ah, remote_dctn, remote_dc_key);
}

/* A DCI has one stream, which all numbers name. */
static void wr_set_dc_addr_stream(struct mlx5dv_qp_ex *ex, struct ibv_ah *ah, uint32_t remote_dctn,
				  uint64_t remote_dc_key, AV_UNUSED uint16_t stream_id)
{
	wr_set_dc_addr(ex, ah, remote_dctn, remote_dc_key);
}

static bool add_vendor_batch(struct av_qp *device, bool raw)
{
	struct av_mlx5_qp *qp = av_mlx5_qp(device);
	size_t wqes = raw ? device->attr.cap.max_send_wr + 1UL : 0;
	struct av_vendor_batch *batch = calloc(1, sizeof(*batch) + wqes * AV_WQE_MAX_BYTES);

	if (!batch)
		return false;
	batch->device = device;
	if (raw) {
		batch->ex.wr_raw_wqe = wr_raw_wqe;
		device->attr.cap.max_send_sge = qp->widest_sge;
	}
	if (device->type == AV_QPT_DCI) {
		batch->ex.wr_set_dc_addr = wr_set_dc_addr;
		batch->ex.wr_set_dc_addr_stream = wr_set_dc_addr_stream;
	}
	qp->vendor_batch = batch;
	return true;
}

/* MLX5DV_QP_CREATE_OOO_DP, which the ConnectX that we model lacks, but --chaos stands for any. */
#define OUT_OF_ORDER_PLACEMENT (1U << 7)

/* Payload never travels in a CQE, which both flags about that allow. */
static bool check_qp_attr(const char *call, const struct mlx5dv_qp_init_attr *attr)
{
	uint64_t mask = attr->comp_mask;

	return av_only_flags(call, "comp_mask", mask,
			     MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS |
				     MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS |
				     MLX5DV_QP_INIT_ATTR_MASK_DC |
				     MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS) &&
	       av_only_flags(call, "create_flags",
			     mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS ? attr->create_flags
									     : 0,
			     MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE |
				     MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE |
				     (av_chaos ? OUT_OF_ORDER_PLACEMENT : 0)) &&
	       av_only_flags(call, "send_ops_flags",
			     mask & MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS ? attr->send_ops_flags
									    : 0,
			     MLX5DV_QP_EX_WITH_RAW_WQE);
}

struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *qp_attr,
				struct mlx5dv_qp_init_attr *mlx5_qp_attr)
{
	const struct mlx5dv_qp_init_attr *attr = mlx5_qp_attr;
	struct av_dc_attr dc = {0};

	if (!av_enter(context, qp_attr) || !av_mlx5_require(__func__, context) ||
	    (attr && !check_qp_attr(__func__, attr)))
		return NULL;
	if (attr && attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DC &&
	    !av_dc_read_attr(__func__, qp_attr, attr, &dc))
		return NULL;
	bool raw = attr && attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS &&
		   attr->send_ops_flags;
	struct ibv_qp *qp = av_verbs_create_qp(__func__, context, qp_attr, dc);

	if (qp && dc.type == AV_QPT_DCT)
		av_dct_update_number(av_qp(qp), false);
	if (qp && attr && attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS &&
	    attr->create_flags & OUT_OF_ORDER_PLACEMENT)
		av_chaos_allow_any_receive(av_qp(qp));
	if (!qp || !(raw || (dc.type == AV_QPT_DCI && av_batch_of(qp))) || !av_mlx5_qp(av_qp(qp)))
		return qp;
	if ((av_batch_of(qp) || av_batch_create(av_qp(qp), false)) &&
	    add_vendor_batch(av_qp(qp), raw))
		return qp;
	ibv_destroy_qp(qp);
	errno = ENOMEM;
	return NULL;
}

struct mlx5dv_qp_ex *mlx5dv_qp_ex_from_ibv_qp_ex(struct ibv_qp_ex *qp)
{
	static struct mlx5dv_qp_ex no_operations;

	/* libmlx5 only adds an offset, so programs pass it the NULL that a DCT gives too. */
	if (!qp)
		return &no_operations;
	av_note_call_site();
	if (!av_mlx5_require(__func__, qp->qp_base.context))
		return NULL;
	struct av_mlx5_qp *ours = av_mlx5_qp(av_qp(qp));

	return ours && ours->vendor_batch ? &ours->vendor_batch->ex : &no_operations;
}

static const char init_obj[] = "mlx5dv_init_obj";

/* False, with errno, unless both pointers are given and the object can be exposed. */
static bool accept(const char *name, const struct av_object *object, const void *out)
{
	if (!object || !out) {
		av_fail_call(init_obj, name, NULL_ARGUMENT, 0);
		return false;
	}
	if (av_inherited(object) && object->kind != AV_PD && object->kind != AV_AH) {
		av_fail_call(init_obj, name, INHERITED, 0);
		return false;
	}
	return av_mlx5_require(init_obj, &object->context->verbs.context);
}

#define object_of(cast, in) ((in) ? &cast(in)->object : NULL)

static int expose_qp(struct ibv_qp *in, struct mlx5dv_qp *out)
{
	if (!accept("qp", object_of(av_qp, in), out))
		return errno;
	struct av_mlx5_qp *qp = av_mlx5_qp(av_qp(in));

	if (!qp)
		return av_fail_call(init_obj, "qp_type", BAD_ARGUMENT, in->qp_type);
	out->dbrec = qp->own_record;
	out->sq.buf = qp->send.ring.base;
	out->sq.wqe_cnt = qp->send.ring.count;
	out->sq.stride = qp->send.ring.stride;
	out->rq.buf = qp->receive.ring.base;
	out->rq.wqe_cnt = qp->receive.ring.count;
	out->rq.stride = qp->receive.ring.stride;
	out->bf.reg = qp->queue.uar->devx.reg_addr;
	out->bf.size = AV_UAR_REGISTER_BYTES;
	out->comp_mask = 0;
	return av_mlx5_expose_qp(qp);
}

static int expose_cq(struct ibv_cq *in, struct mlx5dv_cq *out)
{
	if (!accept("cq", object_of(av_cq, in), out))
		return errno;
	struct av_mlx5_cq *cq = av_mlx5_cq(av_cq(in));

	*out = (struct mlx5dv_cq){
		.buf = cq->ring.base,
		.dbrec = cq->record,
		.cqe_cnt = cq->ring.count,
		.cqe_size = cq->ring.stride,
		.cq_uar = cq->queue.uar->devx.base_addr,
		.cqn = in->handle,
	};
	return av_bell_watch(&cq->queue);
}

static int expose_srq(struct ibv_srq *in, struct mlx5dv_srq *out)
{
	if (!accept("srq", object_of(av_srq, in), out))
		return errno;
	struct av_mlx5_srq *srq = av_srq(in)->object.provider;
	struct av_receive_ring *ring = &srq->receive;

	out->buf = ring->ring.base;
	out->dbrec = ring->record;
	out->stride = ring->ring.stride;
	av_lock(&ring->lock);
	av_lock(&ring->links);
	out->head = ring->next;
	out->tail = ring->tail;
	av_unlock(&ring->links);
	av_unlock(&ring->lock);
	out->comp_mask &= MLX5DV_SRQ_MASK_SRQN;
	if (out->comp_mask)
		out->srqn = in->handle;
	return av_bell_watch(&srq->queue);
}

static int expose_ah(struct ibv_ah *in, struct mlx5dv_ah *out)
{
	if (!accept("ah", object_of(av_ah, in), out))
		return errno;
	struct av_object *object = &av_ah(in)->object;

	pthread_mutex_lock(&av_mlx5_lock);
	if (!object->provider) {
		object->provider = malloc(sizeof(*out->av));
		if (object->provider)
			*(struct mlx5_wqe_av *)object->provider =
				av_vector_of_route(&av_ah(in)->route);
	}
	*out = (struct mlx5dv_ah){.av = object->provider};
	pthread_mutex_unlock(&av_mlx5_lock);
	return out->av ? 0 : ENOMEM;
}

static int expose_pd(struct ibv_pd *in, struct mlx5dv_pd *out)
{
	if (!accept("pd", object_of(av_pd, in), out))
		return errno;
	*out = (struct mlx5dv_pd){.pdn = in->handle & AV_NUMBER_MASK};
	return 0;
}

static int expose_dm(struct ibv_dm *in, struct mlx5dv_dm *out)
{
	size_t length;

	if (!av_enter_as(init_obj, in, out) || !av_mlx5_require(init_obj, in->context))
		return errno;
	out->buf = av_verbs_device_memory(in, &length);
	out->length = length;
	out->comp_mask = 0;
	return 0;
}

int mlx5dv_init_obj(struct mlx5dv_obj *obj, uint64_t obj_type)
{
	int error = 0;

	if (!av_enter(obj) || !av_only_flags(init_obj, "obj_type", obj_type,
					     (2 * MLX5DV_OBJ_PD - 1) & ~MLX5DV_OBJ_RWQ))
		return errno;
	if (obj_type & MLX5DV_OBJ_QP)
		error = expose_qp(obj->qp.in, obj->qp.out);
	if (!error && obj_type & MLX5DV_OBJ_CQ)
		error = expose_cq(obj->cq.in, obj->cq.out);
	if (!error && obj_type & MLX5DV_OBJ_SRQ)
		error = expose_srq(obj->srq.in, obj->srq.out);
	if (!error && obj_type & MLX5DV_OBJ_DM)
		error = expose_dm(obj->dm.in, obj->dm.out);
	if (!error && obj_type & MLX5DV_OBJ_AH)
		error = expose_ah(obj->ah.in, obj->ah.out);
	if (!error && obj_type & MLX5DV_OBJ_PD)
		error = expose_pd(obj->pd.in, obj->pd.out);
	return error;
}
