/* The commands for CQs and for shared receive queues (RMPs). */
#include "api/mlx5/devx/command.h"
#include "api/mlx5/qp.h"

enum {
	CQ_OVERFLOW = 9
};

bool av_devx_create_cq(struct av_command *command)
{
	const void *in = command->in, *cqc = DEVX_ADDR_OF(create_cq_in, in, cq_context);
	uint32_t log_size = DEVX_GET(cqc, cqc, log_cq_size), wide = DEVX_GET(cqc, cqc, cqe_sz);

	/* 2 is 128 bytes with the first half padded, which ours always is. */
	if (!av_field_within(command, "log_cq_size", log_size, 0, av_log2(AV_MAX_CQE + 1)) ||
	    !av_field_within(command, "cqe_sz", wide, 0, 2) ||
	    !av_field_within(command, "c_eqn", DEVX_GET(cqc, cqc, c_eqn), AV_FIRST_EQ,
			     AV_FIRST_EQ + AV_COMP_VECTORS - 1))
		return false;

	struct av_cq_layout layout = {
		.ring = {.count = 1U << log_size, .stride = wide ? 128 : 64},
		.uar = av_find_uar(command, DEVX_GET(cqc, cqc, uar_page)),
		.collapsed = DEVX_GET(cqc, cqc, cc),
		.ignore_overrun = DEVX_GET(cqc, cqc, oi),
	};

	if (layout.uar)
		layout.ring.base = av_use_umem(
			command,
			&(struct av_umem_use){"the ring", "cq_umem_id",
					      DEVX_GET(create_cq_in, in, cq_umem_id),
					      DEVX_GET64(create_cq_in, in, cq_umem_offset),
					      (uint64_t)(layout.collapsed ? 1 : layout.ring.count) *
						      layout.ring.stride,
					      MLX5_SEND_WQE_BB, true});
	if (layout.ring.base)
		layout.record = av_use_record(command, DEVX_GET(cqc, cqc, dbr_umem_id),
					      DEVX_GET64(cqc, cqc, dbr_addr), true);
	struct av_cq *cq = layout.record ? av_mlx5_create_devx_cq(command->context, &layout) : NULL;

	command->handle->object = cq ? &cq->object : NULL;
	return cq;
}

bool av_devx_query_cq(struct av_command *command)
{
	struct av_mlx5_cq *cq = command->handle->object->provider;
	void *cqc = DEVX_ADDR_OF(query_cq_out, command->out, cq_context);

	av_lock(&cq->device->lock);
	DEVX_SET(cqc, cqc, status, cq->device->overrun ? CQ_OVERFLOW : 0);
	DEVX_SET(cqc, cqc, cqe_sz, cq->ring.stride > sizeof(struct mlx5_cqe64));
	DEVX_SET(cqc, cqc, cc, cq->collapsed);
	DEVX_SET(cqc, cqc, oi, cq->device->ignore_overrun);
	DEVX_SET(cqc, cqc, log_cq_size, av_log2(cq->ring.count));
	DEVX_SET(cqc, cqc, uar_page, cq->queue.uar->devx.page_id);
	DEVX_SET(cqc, cqc, consumer_counter, av_record_read(&cq->record[AV_CQ_CONSUMED]));
	DEVX_SET(cqc, cqc, producer_counter, av_load(&cq->produced));
	av_unlock(&cq->device->lock);
	return true;
}

bool av_devx_create_rmp(struct av_command *command)
{
	const void *wq = DEVX_ADDR_OF(create_rmp_in, command->in, ctx.wq);
	uint32_t type = DEVX_GET(wq, wq, wq_type), log_size = DEVX_GET(wq, wq, log_wq_sz),
		 log_stride = DEVX_GET(wq, wq, log_wq_stride);

	if (type > MLX5_WQ_WQ_TYPE_WQ_CYCLIC)
		return av_refuse_field(command, "wq_type", DEVX_NOT_EMULATED, type);
	if (!av_field_within(command, "log_wq_sz", log_size, 0, av_log2(AV_MAX_SRQ_WR + 1)) ||
	    !av_field_within(command, "log_wq_stride", log_stride, av_log2(2 * AV_WQE_UNIT),
			     av_log2(AV_MAX_SGE * AV_WQE_UNIT)))
		return false;

	struct av_object *pd = av_find_object(command, "pd", AV_PD, DEVX_GET(wq, wq, pd));
	struct av_ring ring = {.count = 1U << log_size, .stride = 1U << log_stride};

	if (pd)
		ring.base = av_use_umem(
			command, &(struct av_umem_use){
					 "the ring", "wq_umem_id", DEVX_GET(wq, wq, wq_umem_id),
					 DEVX_GET64(wq, wq, wq_umem_offset),
					 (uint64_t)ring.count * ring.stride, AV_WQE_UNIT, false});
	__be32 *record = ring.base ? av_use_record(command, DEVX_GET(wq, wq, dbr_umem_id),
						   DEVX_GET64(wq, wq, dbr_addr), false)
				   : NULL;
	struct av_srq *srq =
		record ? av_mlx5_create_devx_srq(command->context, av_object_as(av_pd, pd), &ring,
						 record, type == MLX5_WQ_WQ_TYPE_WQ_LINKED_LIST)
		       : NULL;

	command->handle->object = srq ? &srq->object : NULL;
	return srq;
}

bool av_devx_modify_rmp(struct av_command *command)
{
	struct ibv_srq_attr attr = {.srq_limit = DEVX_GET(modify_rmp_in, command->in, ctx.wq.lwm)};
	uint32_t state = DEVX_GET(modify_rmp_in, command->in, ctx.state);

	if (state != MLX5_RMPC_STATE_RDY)
		return av_refuse_field(command, "state", DEVX_NOT_EMULATED, state);
	return !DEVX_GET(modify_rmp_in, command->in, modify_lwm) ||
	       !av_srq_modify(av_object_as(av_srq, command->handle->object), &attr, IBV_SRQ_LIMIT);
}

bool av_devx_query_rmp(struct av_command *command)
{
	struct av_receive_ring *ring =
		&((struct av_mlx5_srq *)command->handle->object->provider)->receive;
	void *rmpc = DEVX_ADDR_OF(query_rmp_out, command->out, rmp_context);
	struct ibv_srq_attr attr;

	if (av_srq_query(ring->srq, &attr))
		return false;
	DEVX_SET(rmpc, rmpc, state, MLX5_RMPC_STATE_RDY);
	DEVX_SET(rmpc, rmpc, wq.wq_type,
		 ring->linked ? MLX5_WQ_WQ_TYPE_WQ_LINKED_LIST : MLX5_WQ_WQ_TYPE_WQ_CYCLIC);
	DEVX_SET(rmpc, rmpc, wq.lwm, attr.srq_limit);
	DEVX_SET(rmpc, rmpc, wq.pd, ring->srq->ibv.pd->handle);
	DEVX_SET(rmpc, rmpc, wq.log_wq_stride, av_log2(ring->ring.stride));
	DEVX_SET(rmpc, rmpc, wq.log_wq_sz, av_log2(ring->ring.count));
	DEVX_SET(rmpc, rmpc, wq.hw_counter, av_load(&ring->completed));
	DEVX_SET(rmpc, rmpc, wq.sw_counter, av_record_read(ring->record));
	return true;
}
