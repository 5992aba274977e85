/* The commands that describe the device and its ports. */
#include "api/mlx5/devx/command.h"
#include "device/dc.h"

enum capability_page {
	GENERAL = 0,
	ATOMICS = 3,
	ROCE = 4
};

enum {
	ALL_FOUR_ATOMICS = 0xf, /* compare-and-swap and fetch-and-add, plain and masked */
	ATOMIC_SIZES = 4 | 8,
	HOST_ORDER = 1,
	ROCE_V1 = 0,
	ROCE_V2 = 2,
	ROCE_PORT = 4791,
	PHYSICAL_LINK_UP = 5,
};

static void describe_general(const struct av_device *device, void *page)
{
	bool ethernet = device->ports->ethernet;

	DEVX_SET(cmd_hca_cap, page, log_max_srq_sz, av_log2(AV_MAX_SRQ_WR + 1));
	DEVX_SET(cmd_hca_cap, page, log_max_qp_sz, av_log2(AV_MAX_WR));
	DEVX_SET(cmd_hca_cap, page, log_max_qp, av_log2(AV_MAX_QPS));
	DEVX_SET(cmd_hca_cap, page, log_max_cq_sz, av_log2(AV_MAX_CQE + 1));
	DEVX_SET(cmd_hca_cap, page, log_max_cq, av_log2(AV_MAX_CQS));
	DEVX_SET(cmd_hca_cap, page, log_max_mkey, av_log2(AV_MAX_KEYS + 1));
	DEVX_SET(cmd_hca_cap, page, log_max_pd, av_log2(AV_MAX_PDS));
	DEVX_SET(cmd_hca_cap, page, log_max_rmp, av_log2(AV_MAX_SRQS));
	DEVX_SET(cmd_hca_cap, page, log_max_ra_req_qp, av_log2(AV_MAX_RD_ATOMIC));
	DEVX_SET(cmd_hca_cap, page, log_max_ra_res_qp, av_log2(AV_MAX_RD_ATOMIC));
	DEVX_SET(cmd_hca_cap, page, dct, av_device_has_dc(device));
	DEVX_SET(cmd_hca_cap, page, log_max_ra_req_dc, av_log2(AV_MAX_RD_ATOMIC));
	DEVX_SET(cmd_hca_cap, page, log_max_ra_res_dc, av_log2(AV_MAX_RD_ATOMIC));
	DEVX_SET(cmd_hca_cap, page, log_max_msg, av_log2(AV_MAX_MESSAGE));
	DEVX_SET(cmd_hca_cap, page, port_type,
		 ethernet ? MLX5_CAP_PORT_TYPE_ETH : MLX5_CAP_PORT_TYPE_IB);
	DEVX_SET(cmd_hca_cap, page, num_ports, device->port_count);
	DEVX_SET(cmd_hca_cap, page, roce, ethernet);
	DEVX_SET(cmd_hca_cap, page, cqe_version, 1);
	DEVX_SET(cmd_hca_cap, page, compact_address_vector, 1);
	DEVX_SET(cmd_hca_cap, page, atomic, 1);
	DEVX_SET(cmd_hca_cap, page, fixed_buffer_size, 1);
	DEVX_SET(cmd_hca_cap, page, cq_oi, 1);
	DEVX_SET(cmd_hca_cap, page, ud, 1);
	DEVX_SET(cmd_hca_cap, page, uc, 1);
	DEVX_SET(cmd_hca_cap, page, rc, 1);
	DEVX_SET(cmd_hca_cap, page, bf, 1);
	DEVX_SET(cmd_hca_cap, page, log_bf_reg_size, av_log2(2 * AV_UAR_REGISTER_BYTES));
	DEVX_SET(cmd_hca_cap, page, max_wqe_sz_sq, AV_WQE_DS_MASK * AV_WQE_UNIT);
	DEVX_SET(cmd_hca_cap, page, max_wqe_sz_rq, AV_MAX_SGE * AV_WQE_UNIT);
	DEVX_SET(cmd_hca_cap, page, device_frequency_khz, 1000000);
}

/* Any other page is all zero, which says that the device has none of its features. */
bool av_query_capabilities(struct av_command *command)
{
	void *page = DEVX_ADDR_OF(query_hca_cap_out, command->out, capability);
	uint32_t type = DEVX_GET(query_hca_cap_in, command->in, op_mod) >> 1;

	if (type == GENERAL) {
		describe_general(av_command_device(command), page);
	} else if (type == ATOMICS) {
		DEVX_SET(atomic_caps, page, atomic_req_8B_endianness_mode, HOST_ORDER);
		DEVX_SET(atomic_caps, page, atomic_operations, ALL_FOUR_ATOMICS);
		DEVX_SET(atomic_caps, page, atomic_size_qp, ATOMIC_SIZES);
		/* Clients use only the sizes that are in both fields, with or without DC. */
		DEVX_SET(atomic_caps, page, atomic_size_dc, ATOMIC_SIZES);
	} else if (type == ROCE && av_command_device(command)->ports->ethernet) {
		DEVX_SET(roce_cap, page, l3_type, 3); /* IPv4 and IPv6 */
		DEVX_SET(roce_cap, page, roce_version, 1 << ROCE_V1 | 1 << ROCE_V2);
		DEVX_SET(roce_cap, page, r_roce_dest_udp_port, ROCE_PORT);
		DEVX_SET(roce_cap, page, r_roce_min_src_udp_port, 0xc000);
		DEVX_SET(roce_cap, page, r_roce_max_src_udp_port, 0xffff);
		DEVX_SET(roce_cap, page, roce_address_table_size, AV_MAX_GIDS);
	}
	return true;
}

/* Programs that expect a device of one port name it 0. */
static const struct av_port *find_port(struct av_command *command, const char *field,
				       uint32_t number)
{
	return av_field_within(command, field, number, 0, av_command_device(command)->port_count)
		       ? av_port(av_command_device(command), AV_MAX(number, 1))
		       : NULL;
}

bool av_query_hca_vport(struct av_command *command)
{
	const struct av_port *port = find_port(
		command, "port_num", DEVX_GET(query_hca_vport_context_in, command->in, port_num));
	void *context = DEVX_ADDR_OF(query_hca_vport_context_out, command->out, hca_vport_context);

	if (!port)
		return false;
	DEVX_SET(hca_vport_context, context, grh_required, port->ethernet);
	DEVX_SET(hca_vport_context, context, port_physical_state, PHYSICAL_LINK_UP);
	DEVX_SET(hca_vport_context, context, port_state,
		 av_port_is_up(port) ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
	DEVX_SET64(hca_vport_context, context, port_guid,
		   be64toh(av_port_gids(port)[0].gid.global.interface_id));
	DEVX_SET64(hca_vport_context, context, node_guid, be64toh(port->device->guid));
	DEVX_SET64(hca_vport_context, context, system_image_guid, be64toh(port->device->guid));
	DEVX_SET(hca_vport_context, context, lid, port->lid);
	DEVX_SET(hca_vport_context, context, sm_lid, port->ethernet ? 0 : AV_SM_LID);
	return true;
}

bool av_query_nic_vport(struct av_command *command)
{
	const struct av_port *port = av_command_device(command)->ports;
	void *context = DEVX_ADDR_OF(query_nic_vport_context_out, command->out, nic_vport_context);

	DEVX_SET(nic_vport_context, context, roce_en, port->ethernet);
	DEVX_SET(nic_vport_context, context, mtu, 128U << port->mtu);
	DEVX_SET64(nic_vport_context, context, node_guid, be64toh(port->device->guid));
	DEVX_SET64(nic_vport_context, context, system_image_guid, be64toh(port->device->guid));
	memcpy(DEVX_ADDR_OF(nic_vport_context, context, permanent_address.mac_addr_47_32),
	       port->mac, sizeof(port->mac));
	return true;
}

bool av_query_roce_address(struct av_command *command)
{
	const struct av_port *port =
		find_port(command, "vhca_port_num",
			  DEVX_GET(query_roce_address_in, command->in, vhca_port_num));
	uint32_t index = DEVX_GET(query_roce_address_in, command->in, roce_address_index);
	void *address = DEVX_ADDR_OF(query_roce_address_out, command->out, roce_address);

	if (!port || !av_field_within(command, "roce_address_index", index, 0, AV_MAX_GIDS - 1))
		return false;
	if (!port->ethernet)
		return av_refuse_field(command, "RoCE on a port whose port_type", DEVX_NOT_EMULATED,
				       MLX5_CAP_PORT_TYPE_IB);
	if (!av_port_has_gid(port, index))
		return true;
	const union ibv_gid *gid = &av_port_gids(port)[index].gid;
	bool ipv4 = !gid->global.subnet_prefix && av_be32_at(gid->raw + 8) == 0xffff;

	memcpy(DEVX_ADDR_OF(roce_addr_layout, address, source_l3_address), gid, sizeof(*gid));
	memcpy(DEVX_ADDR_OF(roce_addr_layout, address, source_mac_47_32), port->mac,
	       sizeof(port->mac));
	DEVX_SET(roce_addr_layout, address, roce_l3_type, !ipv4);
	DEVX_SET(roce_addr_layout, address, roce_version,
		 av_port_gids(port)[index].type == IBV_GID_TYPE_ROCE_V1 ? ROCE_V1 : ROCE_V2);
	return true;
}

int mlx5dv_devx_query_eqn(struct ibv_context *context, uint32_t vector, uint32_t *eqn)
{
	if (!av_enter(context, eqn) || !av_mlx5_require(__func__, context))
		return errno;
	if (vector >= AV_COMP_VECTORS)
		return av_fail_call(__func__, "vector", OVER_LIMIT, vector, AV_COMP_VECTORS - 1);
	*eqn = AV_FIRST_EQ + vector;
	return 0;
}
