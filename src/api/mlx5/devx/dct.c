/* The commands for DC targets. To the device one is a QP that stays in RTR. */
#include "api/mlx5/devx/command.h"
#include "api/mlx5/qp.h"

static bool read_attributes(struct av_command *command, const void *dctc, struct ibv_qp_attr *attr)
{
	const struct av_device *device = av_command_device(command);

	*attr = (struct ibv_qp_attr){
		.path_mtu = DEVX_GET(dctc, dctc, mtu),
		.qp_access_flags =
			av_devx_access_flags(DEVX_GET(dctc, dctc, rre), DEVX_GET(dctc, dctc, rwe),
					     DEVX_GET(dctc, dctc, rae)),
		.min_rnr_timer = (uint8_t)DEVX_GET(dctc, dctc, min_rnr_nak),
		.port_num = (uint8_t)DEVX_GET(dctc, dctc, port),
		.ah_attr =
			{
				.grh.flow_label = DEVX_GET(dctc, dctc, flow_label),
				.grh.sgid_index = (uint8_t)DEVX_GET(dctc, dctc, my_addr_index),
				.grh.hop_limit = (uint8_t)DEVX_GET(dctc, dctc, hop_limit),
				.grh.traffic_class = (uint8_t)DEVX_GET(dctc, dctc, tclass),
				.is_global = device->ports->ethernet,
				.port_num = (uint8_t)DEVX_GET(dctc, dctc, port),
			},
	};
	return av_field_within(command, "port", attr->port_num, 1, device->port_count) &&
	       av_field_within(command, "mtu", attr->path_mtu, IBV_MTU_256, IBV_MTU_4096) &&
	       av_field_within(command, "pkey_index", DEVX_GET(dctc, dctc, pkey_index), 0, 0);
}

static bool find_relations(struct av_command *command, const void *dctc,
			   struct ibv_qp_init_attr_ex *init)
{
	struct av_object *pd = av_find_object(command, "pd", AV_PD, DEVX_GET(dctc, dctc, pd));
	struct av_object *cq =
		pd ? av_find_object(command, "cqn", AV_CQ, DEVX_GET(dctc, dctc, cqn)) : NULL;
	struct av_object *srq =
		cq ? av_find_object(command, "srqn_xrqn", AV_SRQ, DEVX_GET(dctc, dctc, srqn_xrqn))
		   : NULL;

	if (!srq)
		return false;
	*init = (struct ibv_qp_init_attr_ex){
		.send_cq = &av_object_as(av_cq, cq)->ibv,
		.recv_cq = &av_object_as(av_cq, cq)->ibv,
		.srq = &av_object_as(av_srq, srq)->ibv,
		.qp_type = IBV_QPT_DRIVER,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = &av_object_as(av_pd, pd)->ibv,
	};
	return true;
}

static int activate(struct av_qp *dct, struct ibv_qp_attr *attr)
{
	attr->qp_state = IBV_QPS_INIT;
	int error = av_qp_modify(
		dct, attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);

	attr->qp_state = IBV_QPS_RTR;
	return error ? error
		     : av_qp_modify(dct, attr,
				    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
					    IBV_QP_MIN_RNR_TIMER);
}

bool av_devx_create_dct(struct av_command *command)
{
	const void *dctc = DEVX_ADDR_OF(create_dct_in, command->in, dct_context_entry);
	struct av_dc_attr dc = {AV_QPT_DCT, DEVX_GET64(dctc, dctc, dc_access_key)};
	struct av_qp_layout layout = {.user_index = DEVX_GET(dctc, dctc, user_index),
				      .uar = command->context->uar};
	struct ibv_qp_init_attr_ex init;
	struct ibv_qp_attr attr;

	if (!read_attributes(command, dctc, &attr) || !find_relations(command, dctc, &init))
		return false;
	struct av_qp *dct = av_mlx5_create_devx_qp(command->context, &init, dc, &layout);
	int error = dct ? activate(dct, &attr) : errno;

	if (dct && error)
		av_mlx5_destroy_qp(dct);
	errno = error;
	command->handle->object = dct && !error ? &dct->object : NULL;
	return command->handle->object;
}

/* A request takes effect all at once, so the DCT is drained as soon as it takes no more. */
bool av_devx_drain_dct(struct av_command *command)
{
	return !av_qp_modify(av_object_as(av_qp, command->handle->object),
			     &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}

bool av_devx_query_dct(struct av_command *command)
{
	const struct av_mlx5_qp *dct = command->handle->object->provider;
	void *dctc = DEVX_ADDR_OF(query_dct_out, command->out, dct_context_entry);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	if (av_qp_query(dct->device, &attr, &init))
		return false;
	DEVX_SET(dctc, dctc, state,
		 attr.qp_state == IBV_QPS_ERR ? MLX5_DCTC_STATE_DRAINED : MLX5_DCTC_STATE_ACTIVE);
	DEVX_SET(dctc, dctc, user_index, dct->user_index);
	DEVX_SET(dctc, dctc, cqn, init.recv_cq->handle);
	DEVX_SET(dctc, dctc, srqn_xrqn, init.srq->handle);
	DEVX_SET(dctc, dctc, pd, dct->device->pd_number);
	DEVX_SET(dctc, dctc, rre, !!(attr.qp_access_flags & IBV_ACCESS_REMOTE_READ));
	DEVX_SET(dctc, dctc, rwe, !!(attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE));
	DEVX_SET(dctc, dctc, rae, !!(attr.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC));
	DEVX_SET(dctc, dctc, min_rnr_nak, attr.min_rnr_timer);
	DEVX_SET64(dctc, dctc, dc_access_key, dct->device->dc_key);
	DEVX_SET(dctc, dctc, mtu, attr.path_mtu);
	DEVX_SET(dctc, dctc, port, attr.port_num);
	DEVX_SET(dctc, dctc, tclass, attr.ah_attr.grh.traffic_class);
	DEVX_SET(dctc, dctc, flow_label, attr.ah_attr.grh.flow_label);
	DEVX_SET(dctc, dctc, my_addr_index, attr.ah_attr.grh.sgid_index);
	DEVX_SET(dctc, dctc, hop_limit, attr.ah_attr.grh.hop_limit);
	return true;
}
