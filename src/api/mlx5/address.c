/* Address vectors in the hardware's format. */
#include "api/mlx5/address.h"

enum {
	FIRST_ROCE_PORT = 0xc000,
	FLOW_LABEL_MASK = 0xfffff,
	PATH_BITS_MASK = 0x7f,
};

struct mlx5_wqe_av av_vector_of_route(const struct av_route *route)
{
	const struct ibv_ah_attr *attr = &route->attr;
	bool ethernet = route->port->ethernet;
	struct mlx5_wqe_av vector = {
		.stat_rate_sl = ethernet ? (attr->sl & 7) << 1 : attr->sl & 0xf,
		.fl_mlid = ethernet ? 0 : attr->src_path_bits & PATH_BITS_MASK,
		.rlid = htobe16(ethernet ? FIRST_ROCE_PORT : attr->dlid),
	};

	if (!attr->is_global)
		return vector;
	vector.tclass = attr->grh.traffic_class;
	vector.hop_limit = attr->grh.hop_limit;
	vector.grh_gid_fl = htobe32((ethernet ? 0 : AV_ADDRESS_HAS_GRH) |
				    (uint32_t)attr->grh.sgid_index << AV_ADDRESS_GID_SHIFT |
				    (attr->grh.flow_label & FLOW_LABEL_MASK));
	memcpy(vector.rgid, attr->grh.dgid.raw, sizeof(vector.rgid));
	if (ethernet && route->dest_port)
		memcpy(vector.rmac, av_port_by_id(route->dest_port)->mac, sizeof(vector.rmac));
	return vector;
}

/* The kernel frames what leaves this host, so the MAC goes unread. */
struct ibv_ah_attr av_address_of_vector(const struct mlx5_wqe_av *vector, bool extended,
					const struct av_port *port)
{
	bool ethernet = port && port->ethernet;
	uint32_t word = be32toh(vector->grh_gid_fl);
	struct ibv_ah_attr attr = {
		.dlid = ethernet ? 0 : be16toh(vector->rlid),
		.sl = (vector->stat_rate_sl & 0xf) >> ethernet,
		.src_path_bits = vector->fl_mlid & PATH_BITS_MASK,
		.is_global = extended && (ethernet || word & AV_ADDRESS_HAS_GRH),
		.port_num = port ? port->number : 0,
	};

	if (attr.is_global) {
		attr.grh.flow_label = word & FLOW_LABEL_MASK;
		attr.grh.sgid_index = (uint8_t)(word >> AV_ADDRESS_GID_SHIFT);
		attr.grh.hop_limit = vector->hop_limit;
		attr.grh.traffic_class = vector->tclass;
		memcpy(attr.grh.dgid.raw, vector->rgid, sizeof(vector->rgid));
	}
	return attr;
}
