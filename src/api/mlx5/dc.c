/* What libmlx5 and Linux add to the device's DC QPs. */
#include "api/mlx5/dc.h"

#include <stdlib.h>

#include "api/verbs/batch.h"
#include "device/dc.h"
#include "device/object.h"

static int check_dci(const char *call, const struct ibv_qp_init_attr_ex *init,
		     const struct mlx5dv_qp_init_attr *attr)
{
	const struct mlx5dv_dci_streams *streams = &attr->dc_init_attr.dci_streams;

	if (init->cap.max_recv_wr || init->cap.max_recv_sge)
		return av_fail_call(call, "a DCI's max_recv_wr or max_recv_sge", BAD_ARGUMENT,
				    AV_MAX(init->cap.max_recv_wr, init->cap.max_recv_sge));
	if (attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS &&
	    (streams->log_num_concurent || streams->log_num_errored))
		return av_fail_call(call, "the logarithm of dci_streams", OVER_LIMIT,
				    AV_MAX(streams->log_num_concurent, streams->log_num_errored),
				    0);
	return 0;
}

static int check_dct(const char *call, const struct ibv_qp_init_attr_ex *init,
		     const struct mlx5dv_qp_init_attr *attr)
{
	uint64_t known = MLX5DV_QP_INIT_ATTR_MASK_DC | MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;

	if (init->comp_mask != IBV_QP_INIT_ATTR_PD)
		return av_fail_call(call, "a DCT's comp_mask", BAD_ARGUMENT, init->comp_mask);
	if (attr->comp_mask & ~known)
		return av_fail_call(call, "a DCT's mlx5dv comp_mask", BAD_ARGUMENT,
				    attr->comp_mask);
	return 0;
}

bool av_dc_read_attr(const char *call, const struct ibv_qp_init_attr_ex *init,
		     const struct mlx5dv_qp_init_attr *attr, struct av_dc_attr *dc)
{
	const struct mlx5dv_dc_init_attr *wanted = &attr->dc_init_attr;

	if (init->qp_type != IBV_QPT_DRIVER)
		return !av_fail_call(call, "the qp_type of a DC QP", BAD_ARGUMENT, init->qp_type);
	if (wanted->dc_type == MLX5DV_DCTYPE_DCI) {
		dc->type = AV_QPT_DCI;
		return !check_dci(call, init, attr);
	}
	if (wanted->dc_type != MLX5DV_DCTYPE_DCT)
		return !av_fail_call(call, "dc_type", BAD_ARGUMENT, wanted->dc_type);
	*dc = (struct av_dc_attr){AV_QPT_DCT, wanted->dct_access_key};
	return !check_dct(call, init, attr);
}

void av_dci_set_address(struct av_qp *dci, struct ibv_ah *ah, uint32_t number, uint64_t key)
{
	struct ibv_send_wr *wr = av_batch_current(dci, "mlx5dv_wr_set_dc_addr");

	if (wr && wr->opcode != IBV_WR_BIND_MW)
		av_wr_set_dc_address(wr, (struct av_dc_address){ah, key, number & AV_NUMBER_MASK});
}

void av_dct_update_number(struct av_qp *dct, bool shown)
{
	av_lock(&dct->lock);
	dct->ibv.handle = dct->ibv.qp_num = shown ? dct->record->number : 0;
	av_unlock(&dct->lock);
}

int av_dct_modify(struct av_qp *dct, const struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state from = av_load(&dct->state),
			  to = mask & IBV_QP_STATE ? attr->qp_state : from;

	if (from >= IBV_QPS_RTR || to != from + 1)
		return av_fail_call("ibv_modify_qp", NULL, TRANSITION, from, to);
	av_dct_update_number(dct, true);
	int error = av_qp_modify(dct, attr, mask);

	if (error || to != IBV_QPS_RTR)
		av_dct_update_number(dct, false);
	return error;
}

int av_dct_queried(const struct ibv_qp_attr *attr, int mask)
{
	static const char call[] = "ibv_query_qp";
	int known = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT | IBV_QP_MIN_RNR_TIMER |
		    IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_PKEY_INDEX;

	if (mask & ~known)
		return av_fail_call(call, "a DCT's attr_mask", BAD_ARGUMENT, (unsigned)mask);
	if (attr->qp_state != IBV_QPS_RTR)
		return av_fail_call(call, "a DCT's state", BAD_ARGUMENT, attr->qp_state);
	return 0;
}

/* It chooses a QP's congestion control for the address, and no link that carries DC has any. */
int mlx5dv_map_ah_to_qp(struct ibv_ah *ah, AV_UNUSED uint32_t qp_num)
{
	if (!av_enter(ah) || !av_mlx5_require(__func__, ah->context))
		return errno;
	return av_ah(ah)->route.attr.is_global
		       ? 0
		       : av_fail_call(__func__, "an address without a GRH", UNSUPPORTED, 0);
}

/* rdma_cm needs a QP number for each connection, and DC has fewer QPs than connections. */
struct reserved_number {
	struct av_list node;
	struct av_object object; /* of no kind, so that no message finds it */
	struct av_record *record;
	uint32_t number;
};

int mlx5dv_reserved_qpn_alloc(struct ibv_context *ctx, uint32_t *qpn)
{
	struct av_mlx5_context *context =
		av_enter(ctx, qpn) ? av_mlx5_require(__func__, ctx) : NULL;

	if (!context || av_begin_call(__func__, context->device))
		return errno;
	struct reserved_number *reserved = calloc(1, sizeof(*reserved));

	if (!reserved)
		return ENOMEM;
	reserved->object =
		(struct av_object){.kind = AV_OBJECT_KINDS, .generation = av_fork_generation};
	pthread_mutex_lock(&av_device_lock);
	reserved->record = av_record_allocate(&reserved->object);
	pthread_mutex_unlock(&av_device_lock);
	if (!reserved->record) {
		free(reserved);
		return av_fail_call(__func__, "QP number", EXHAUSTED, AV_MAX_QPS);
	}
	*qpn = reserved->number = reserved->record->number;
	pthread_mutex_lock(&av_mlx5_lock);
	av_list_append(&context->reserved_numbers, &reserved->node);
	pthread_mutex_unlock(&av_mlx5_lock);
	return 0;
}

static void release_number(struct reserved_number *reserved)
{
	if (!av_inherited(&reserved->object)) {
		av_record_withdraw(reserved->record);
		pthread_mutex_lock(&av_device_lock);
		av_record_free(reserved->record);
		pthread_mutex_unlock(&av_device_lock);
	}
	av_list_remove(&reserved->node);
	free(reserved);
}

int mlx5dv_reserved_qpn_dealloc(struct ibv_context *ctx, uint32_t qpn)
{
	struct av_mlx5_context *context = av_enter(ctx) ? av_mlx5_require(__func__, ctx) : NULL;
	struct reserved_number *found = NULL;

	if (!context)
		return errno;
	pthread_mutex_lock(&av_mlx5_lock);
	av_list_each(node, &context->reserved_numbers)
		if (av_container(node, struct reserved_number, node)->number == qpn)
			found = av_container(node, struct reserved_number, node);
	bool known = found;

	if (known)
		release_number(found);
	pthread_mutex_unlock(&av_mlx5_lock);
	return known ? 0 : av_fail_call(__func__, "qpn", BAD_ARGUMENT, qpn);
}

void av_free_reserved_numbers(struct av_mlx5_context *context)
{
	av_list_each(node, &context->reserved_numbers)
		release_number(av_container(node, struct reserved_number, node));
}
