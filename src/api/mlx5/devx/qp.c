/* The commands for QPs. A transition becomes the device's own, with the mask that it demands. */
#include "api/mlx5/qp.h"

#include "api/mlx5/devx/command.h"

static const enum ibv_qp_type types[] = {
	[MLX5_QPC_ST_RC] = IBV_QPT_RC,
	[MLX5_QPC_ST_UC] = IBV_QPT_UC,
	[MLX5_QPC_ST_UD] = IBV_QPT_UD,
	[MLX5_QPC_ST_DCI] = IBV_QPT_DRIVER,
};

static bool read_geometry(struct av_command *command, const void *qpc, struct av_qp_layout *layout)
{
	uint32_t type = DEVX_GET(qpc, qpc, rq_type), log_blocks = DEVX_GET(qpc, qpc, log_sq_size);
	uint32_t log_receives = DEVX_GET(qpc, qpc, log_rq_size),
		 log_stride = DEVX_GET(qpc, qpc, log_rq_stride);

	uint32_t service = DEVX_GET(qpc, qpc, st);

	if (service >= AV_COUNT(types) || !types[service])
		return av_refuse_field(command, "st", DEVX_NOT_EMULATED, service);
	if (service == MLX5_QPC_ST_DCI && type == MLX5_QPC_RQ_TYPE_REGULAR)
		return av_refuse_field(command, "a DCI's rq_type", DEVX_NOT_EMULATED, type);
	if (type != MLX5_QPC_RQ_TYPE_REGULAR && type != MLX5_QPC_RQ_TYPE_SHARED &&
	    type != MLX5_QPC_RQ_TYPE_NONE)
		return av_refuse_field(command, "rq_type", DEVX_NOT_EMULATED, type);
	layout->blocks = DEVX_GET(qpc, qpc, no_sq) ? 0 : 1U << log_blocks;
	layout->user_index = DEVX_GET(qpc, qpc, user_index);
	if (type != MLX5_QPC_RQ_TYPE_REGULAR)
		return true;
	layout->receives = 1U << log_receives;
	layout->receive_stride = AV_WQE_UNIT << log_stride;
	return av_field_within(command, "log_rq_stride", log_stride, 0, av_log2(AV_MAX_SGE));
}

/* A side without a queue may leave its CQ out. */
static bool find_relations(struct av_command *command, const void *qpc,
			   struct ibv_qp_init_attr_ex *init)
{
	uint32_t type = DEVX_GET(qpc, qpc, rq_type), sends = DEVX_GET(qpc, qpc, cqn_snd),
		 receives = DEVX_GET(qpc, qpc, cqn_rcv);

	if (!sends && DEVX_GET(qpc, qpc, no_sq))
		sends = receives;
	if (!receives && type == MLX5_QPC_RQ_TYPE_NONE)
		receives = sends;
	struct av_object *pd = av_find_object(command, "pd", AV_PD, DEVX_GET(qpc, qpc, pd));
	struct av_object *send_cq = pd ? av_find_object(command, "cqn_snd", AV_CQ, sends) : NULL;
	struct av_object *recv_cq =
		send_cq ? av_find_object(command, "cqn_rcv", AV_CQ, receives) : NULL;

	if (!recv_cq)
		return false;
	*init = (struct ibv_qp_init_attr_ex){
		.send_cq = &av_object_as(av_cq, send_cq)->ibv,
		.recv_cq = &av_object_as(av_cq, recv_cq)->ibv,
		.qp_type = types[DEVX_GET(qpc, qpc, st)],
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = &av_object_as(av_pd, pd)->ibv,
	};
	if (type != MLX5_QPC_RQ_TYPE_SHARED)
		return true;
	struct av_object *srq = av_find_object(command, "srqn_rmpn_xrqn", AV_SRQ,
					       DEVX_GET(qpc, qpc, srqn_rmpn_xrqn));

	init->srq = srq ? &av_object_as(av_srq, srq)->ibv : NULL;
	return srq;
}

static bool find_memory(struct av_command *command, const void *qpc, struct av_qp_layout *layout)
{
	uint64_t bytes = (uint64_t)layout->receives * layout->receive_stride +
			 (uint64_t)layout->blocks * MLX5_SEND_WQE_BB;

	layout->uar = layout->blocks ? av_find_uar(command, DEVX_GET(qpc, qpc, uar_page))
				     : command->context->uar;
	if (!layout->uar)
		return false;
	layout->record = av_use_record(command, DEVX_GET(qpc, qpc, dbr_umem_id),
				       DEVX_GET64(qpc, qpc, dbr_addr), false);
	layout->memory = (char *)layout->record;
	if (layout->record && bytes)
		layout->memory = av_use_umem(
			command,
			&(struct av_umem_use){"the pair of rings", "wq_umem_id",
					      DEVX_GET(create_qp_in, command->in, wq_umem_id),
					      DEVX_GET64(create_qp_in, command->in, wq_umem_offset),
					      bytes, MLX5_SEND_WQE_BB, false});
	return layout->memory;
}

bool av_devx_create_qp(struct av_command *command)
{
	const void *qpc = DEVX_ADDR_OF(create_qp_in, command->in, qpc);
	struct av_qp_layout layout = {0};
	struct ibv_qp_init_attr_ex init;

	if (!read_geometry(command, qpc, &layout) || !find_relations(command, qpc, &init) ||
	    !find_memory(command, qpc, &layout))
		return false;
	struct av_dc_attr dc = {.type = init.qp_type == IBV_QPT_DRIVER ? AV_QPT_DCI : 0};
	struct av_qp *qp = av_mlx5_create_devx_qp(command->context, &init, dc, &layout);

	command->handle->object = qp ? &qp->object : NULL;
	return qp;
}

/* What each transition takes from the context: always, or as opt_param_mask says. */
static const struct transition {
	uint16_t opcode;
	enum ibv_qp_state from, to; /* from is IBV_QPS_UNKNOWN if any will do */
	int always, optional;
} transitions[] = {
	{MLX5_CMD_OP_RST2INIT_QP, IBV_QPS_RESET, IBV_QPS_INIT,
	 IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS, 0},
	{MLX5_CMD_OP_INIT2INIT_QP, IBV_QPS_INIT, IBV_QPS_INIT, 0,
	 IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS},
	{MLX5_CMD_OP_INIT2RTR_QP, IBV_QPS_INIT, IBV_QPS_RTR,
	 IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
		 IBV_QP_MIN_RNR_TIMER,
	 IBV_QP_PKEY_INDEX | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS},
	{MLX5_CMD_OP_RTR2RTS_QP, IBV_QPS_RTR, IBV_QPS_RTS,
	 IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		 IBV_QP_MAX_QP_RD_ATOMIC,
	 IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER},
	{MLX5_CMD_OP_RTS2RTS_QP, IBV_QPS_RTS, IBV_QPS_RTS, 0,
	 IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER},
	{MLX5_CMD_OP_SQERR2RTS_QP, IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS},
	{MLX5_CMD_OP_2ERR_QP, IBV_QPS_UNKNOWN, IBV_QPS_ERR, 0, 0},
	{MLX5_CMD_OP_2RST_QP, IBV_QPS_UNKNOWN, IBV_QPS_RESET, 0, 0},
};

static int attributes_of_type(enum ibv_qp_type type)
{
	const int every = IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_SQ_PSN;

	if (type == IBV_QPT_UD)
		return every | IBV_QP_QKEY;
	if (type == AV_QPT_DCI)
		return every | IBV_QP_PATH_MTU | IBV_QP_TIMEOUT | AV_ATTRS_REQUESTING;
	if (type == IBV_QPT_UC)
		return every | IBV_QP_ACCESS_FLAGS | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
		       IBV_QP_RQ_PSN;
	return ~IBV_QP_QKEY;
}

unsigned av_devx_access_flags(bool read, bool write, bool atomic)
{
	return (read ? IBV_ACCESS_REMOTE_READ : 0) | (write ? IBV_ACCESS_REMOTE_WRITE : 0) |
	       (atomic ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

static unsigned access_of_options(uint32_t options)
{
	return av_devx_access_flags(options & MLX5_QPC_OPT_MASK_RRE,
				    options & MLX5_QPC_OPT_MASK_RWE,
				    options & MLX5_QPC_OPT_MASK_RAE);
}

static int attributes_of_options(uint32_t options)
{
	return (access_of_options(options) ? IBV_QP_ACCESS_FLAGS : 0) |
	       (options & MLX5_QPC_OPT_MASK_PKEY_INDEX ? IBV_QP_PKEY_INDEX : 0) |
	       (options & MLX5_QPC_OPT_MASK_Q_KEY ? IBV_QP_QKEY : 0) |
	       (options & MLX5_QPC_OPT_MASK_RNR_TIMEOUT ? IBV_QP_MIN_RNR_TIMER : 0) |
	       (options & MLX5_QPC_OPT_MASK_PRI_PORT ? IBV_QP_PORT : 0);
}

static struct ibv_ah_attr read_path(const void *path, const struct av_port *port)
{
	struct ibv_ah_attr attr = {
		.dlid = (uint16_t)DEVX_GET(ads, path, rlid),
		.sl = (uint8_t)DEVX_GET(ads, path, sl),
		.src_path_bits = (uint8_t)DEVX_GET(ads, path, mlid),
		.is_global = port->ethernet || DEVX_GET(ads, path, grh),
		.port_num = port->number,
		.grh.flow_label = DEVX_GET(ads, path, flow_label),
		.grh.sgid_index = (uint8_t)DEVX_GET(ads, path, src_addr_index),
		.grh.hop_limit = (uint8_t)DEVX_GET(ads, path, hop_limit),
		.grh.traffic_class = (uint8_t)DEVX_GET(ads, path, tclass),
	};

	if (port->ethernet) {
		attr.dlid = 0;
		attr.sl = (uint8_t)DEVX_GET(ads, path, eth_prio);
		attr.grh.traffic_class = (uint8_t)(DEVX_GET(ads, path, dscp) << 2);
	}
	memcpy(attr.grh.dgid.raw, DEVX_ADDR_OF(ads, path, rgid_rip), sizeof(attr.grh.dgid));
	return attr;
}

static struct ibv_qp_attr read_attributes(const void *qpc)
{
	return (struct ibv_qp_attr){
		.path_mtu = DEVX_GET(qpc, qpc, mtu),
		.qkey = DEVX_GET(qpc, qpc, q_key),
		.rq_psn = DEVX_GET(qpc, qpc, next_rcv_psn),
		.sq_psn = DEVX_GET(qpc, qpc, next_send_psn),
		.dest_qp_num = DEVX_GET(qpc, qpc, remote_qpn),
		.qp_access_flags = av_devx_access_flags(
			DEVX_GET(qpc, qpc, rre), DEVX_GET(qpc, qpc, rwe), DEVX_GET(qpc, qpc, rae)),
		.pkey_index = (uint16_t)DEVX_GET(qpc, qpc, primary_address_path.pkey_index),
		.max_rd_atomic = (uint8_t)(1U << DEVX_GET(qpc, qpc, log_sra_max)),
		.max_dest_rd_atomic = (uint8_t)(1U << DEVX_GET(qpc, qpc, log_rra_max)),
		.min_rnr_timer = (uint8_t)DEVX_GET(qpc, qpc, min_rnr_nak),
		.port_num = (uint8_t)DEVX_GET(qpc, qpc, primary_address_path.vhca_port_num),
		.timeout = (uint8_t)DEVX_GET(qpc, qpc, primary_address_path.ack_timeout),
		.retry_cnt = (uint8_t)DEVX_GET(qpc, qpc, retry_count),
		.rnr_retry = (uint8_t)DEVX_GET(qpc, qpc, rnr_retry),
	};
}

/* The device would refuse these too, but in the words of libibverbs. */
static bool check_fields(struct av_command *command, const void *qpc,
			 const struct ibv_qp_attr *attr, int mask)
{
	const struct {
		int attribute;
		const char *name;
		uint32_t value, lowest, highest;
	} fields[] = {
		{IBV_QP_PORT, "vhca_port_num", attr->port_num, 1,
		 av_command_device(command)->port_count},
		{IBV_QP_PKEY_INDEX, "pkey_index", attr->pkey_index, 0, 0},
		{IBV_QP_PATH_MTU, "mtu", attr->path_mtu, IBV_MTU_256, IBV_MTU_4096},
		{IBV_QP_PATH_MTU, "log_msg_max", DEVX_GET(qpc, qpc, log_msg_max), 0,
		 av_log2(AV_MAX_MESSAGE)},
		{IBV_QP_MAX_QP_RD_ATOMIC, "log_sra_max", av_log2(attr->max_rd_atomic), 0,
		 av_log2(AV_MAX_RD_ATOMIC)},
		{IBV_QP_MAX_DEST_RD_ATOMIC, "log_rra_max", av_log2(attr->max_dest_rd_atomic), 0,
		 av_log2(AV_MAX_RD_ATOMIC)},
		{attr->ah_attr.is_global ? IBV_QP_AV : 0, "src_addr_index",
		 attr->ah_attr.grh.sgid_index, 0,
		 attr->ah_attr.is_global
			 ? av_port(av_command_device(command), attr->ah_attr.port_num)->gid_count -
				   1
			 : 0},
	};

	for (size_t i = 0; i < AV_COUNT(fields); i++)
		if (mask & fields[i].attribute &&
		    !av_field_within(command, fields[i].name, fields[i].value, fields[i].lowest,
				     fields[i].highest))
			return false;
	return true;
}

bool av_devx_modify_qp(struct av_command *command)
{
	struct av_qp *qp = av_object_as(av_qp, command->handle->object);
	const void *qpc = DEVX_ADDR_OF(rst2init_qp_in, command->in, qpc);
	uint32_t options = DEVX_GET(rst2init_qp_in, command->in, opt_param_mask);
	const struct transition *step = transitions;
	struct ibv_qp_attr attr = read_attributes(qpc);
	enum ibv_qp_state state = av_load(&qp->state);

	while (step->opcode != DEVX_GET(mbox_in, command->in, opcode))
		step++;
	if (step->from != IBV_QPS_UNKNOWN && step->from != state)
		return av_refuse(&command->cause, DEVX_QP_STATE, state, step->from);

	int mask = (step->always | (step->optional & attributes_of_options(options))) &
		   attributes_of_type(qp->type);
	unsigned taken = step->always & IBV_QP_ACCESS_FLAGS ? ~0U : access_of_options(options);
	unsigned ignored = step->optional ? attr.qp_access_flags & ~taken : 0;

	attr.qp_state = step->to;
	attr.qp_access_flags = (attr.qp_access_flags & taken) | (qp->attr.qp_access_flags & ~taken);
	if (mask & IBV_QP_AV)
		attr.ah_attr = read_path(DEVX_ADDR_OF(qpc, qpc, primary_address_path), qp->port);
	if (!check_fields(command, qpc, &attr, mask))
		return false;

	/* For the explanation that a requester gives, in whichever process, when it is refused. */
	av_lock(&qp->lock);
	qp->record->by_devx = true;
	qp->record->ignored_access = (uint8_t)((qp->record->ignored_access & ~taken) | ignored);
	av_unlock(&qp->lock);
	return !av_mlx5_modify_qp(qp, &attr, mask | IBV_QP_STATE);
}

static void write_path(void *path, const struct ibv_qp_attr *attr)
{
	const struct ibv_ah_attr *address = &attr->ah_attr;

	DEVX_SET(ads, path, vhca_port_num, attr->port_num);
	DEVX_SET(ads, path, ack_timeout, attr->timeout);
	DEVX_SET(ads, path, rlid, address->dlid);
	DEVX_SET(ads, path, mlid, address->src_path_bits);
	DEVX_SET(ads, path, sl, address->sl);
	DEVX_SET(ads, path, grh, address->is_global);
	DEVX_SET(ads, path, src_addr_index, address->grh.sgid_index);
	DEVX_SET(ads, path, hop_limit, address->grh.hop_limit);
	DEVX_SET(ads, path, tclass, address->grh.traffic_class);
	DEVX_SET(ads, path, flow_label, address->grh.flow_label);
	memcpy(DEVX_ADDR_OF(ads, path, rgid_rip), address->grh.dgid.raw, sizeof(address->grh.dgid));
}

static void write_attributes(void *qpc, const struct ibv_qp_attr *attr)
{
	static const uint8_t states[IBV_QPS_UNKNOWN + 1] = {
		[IBV_QPS_INIT] = MLX5_QPC_STATE_INIT, [IBV_QPS_RTR] = MLX5_QPC_STATE_RTR,
		[IBV_QPS_RTS] = MLX5_QPC_STATE_RTS,   [IBV_QPS_SQD] = MLX5_QPC_STATE_SQD,
		[IBV_QPS_SQE] = MLX5_QPC_STATE_SQER,  [IBV_QPS_ERR] = MLX5_QPC_STATE_ERR,
	};

	DEVX_SET(qpc, qpc, state, states[attr->qp_state]);
	DEVX_SET(qpc, qpc, pm_state, MLX5_QPC_PM_STATE_MIGRATED);
	DEVX_SET(qpc, qpc, mtu, attr->path_mtu);
	DEVX_SET(qpc, qpc, log_msg_max, av_log2(AV_MAX_MESSAGE));
	DEVX_SET(qpc, qpc, q_key, attr->qkey);
	DEVX_SET(qpc, qpc, remote_qpn, attr->dest_qp_num);
	DEVX_SET(qpc, qpc, next_rcv_psn, attr->rq_psn);
	DEVX_SET(qpc, qpc, next_send_psn, attr->sq_psn);
	DEVX_SET(qpc, qpc, rre, !!(attr->qp_access_flags & IBV_ACCESS_REMOTE_READ));
	DEVX_SET(qpc, qpc, rwe, !!(attr->qp_access_flags & IBV_ACCESS_REMOTE_WRITE));
	DEVX_SET(qpc, qpc, rae, !!(attr->qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC));
	DEVX_SET(qpc, qpc, log_sra_max, av_log2(av_power_of_two(attr->max_rd_atomic)));
	DEVX_SET(qpc, qpc, log_rra_max, av_log2(av_power_of_two(attr->max_dest_rd_atomic)));
	DEVX_SET(qpc, qpc, min_rnr_nak, attr->min_rnr_timer);
	DEVX_SET(qpc, qpc, retry_count, attr->retry_cnt);
	DEVX_SET(qpc, qpc, rnr_retry, attr->rnr_retry);
	write_path(DEVX_ADDR_OF(qpc, qpc, primary_address_path), attr);
}

static void write_rings(void *qpc, const struct av_mlx5_qp *qp)
{
	DEVX_SET(qpc, qpc, uar_page, qp->queue.uar->devx.page_id);
	DEVX_SET(qpc, qpc, user_index, qp->user_index);
	DEVX_SET(qpc, qpc, no_sq, !qp->send.ring.count);
	DEVX_SET(qpc, qpc, log_sq_size, av_log2(qp->send.ring.count));
	DEVX_SET(qpc, qpc, log_rq_size, av_log2(qp->receive.ring.count));
	DEVX_SET(qpc, qpc, log_rq_stride, av_log2(qp->receive.ring.stride / AV_WQE_UNIT));
	DEVX_SET(qpc, qpc, rq_type,
		 qp->receive.ring.count ? MLX5_QPC_RQ_TYPE_REGULAR : MLX5_QPC_RQ_TYPE_NONE);
	DEVX_SET(qpc, qpc, hw_sq_wqebb_counter, av_load(&qp->send.fetched));
	DEVX_SET(qpc, qpc, sw_sq_wqebb_counter, av_record_read(qp->send.record));
	DEVX_SET(qpc, qpc, hw_rq_counter, av_load(&qp->receive.completed));
	DEVX_SET(qpc, qpc, sw_rq_counter, av_record_read(qp->receive.record));
}

bool av_devx_query_qp(struct av_command *command)
{
	const struct av_mlx5_qp *qp = command->handle->object->provider;
	void *qpc = DEVX_ADDR_OF(query_qp_out, command->out, qpc);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	uint32_t st = 0;

	if (av_qp_query(qp->device, &attr, &init))
		return false;
	while (st < AV_COUNT(types) && types[st] != init.qp_type)
		st++;
	write_attributes(qpc, &attr);
	write_rings(qpc, qp);
	DEVX_SET(qpc, qpc, st, st < AV_COUNT(types) ? st : MLX5_QPC_ST_XRC);
	DEVX_SET(qpc, qpc, pd, qp->device->pd_number);
	DEVX_SET(qpc, qpc, cqn_snd, init.send_cq->handle);
	DEVX_SET(qpc, qpc, cqn_rcv, init.recv_cq ? init.recv_cq->handle : 0);
	if (init.srq) {
		DEVX_SET(qpc, qpc, rq_type, MLX5_QPC_RQ_TYPE_SHARED);
		DEVX_SET(qpc, qpc, srqn_rmpn_xrqn, init.srq->handle);
	}
	return true;
}
