#include "api/rdmacm/translate.h"

#include <infiniband/sa.h>

#include "topology/links.h"

#define PRIMARY_PATH (IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL)
/* A selector in the top two bits says that the value is exact. */
#define EXACTLY 2
#define SELECTED(value) (EXACTLY << 6 | (value))
#define REVERSIBLE 0x80
#define NO_DEVICE_INDEX UINT32_MAX

struct av_cm_terms av_ucm_import_terms(const struct rdma_ucm_conn_param *parameters,
				       const struct rdma_ucm_ece *ece)
{
	return (struct av_cm_terms){.qp_number = parameters->qp_num,
				    .qkey = parameters->qkey,
				    .responder_resources = parameters->responder_resources,
				    .initiator_depth = parameters->initiator_depth,
				    .retry_count = parameters->retry_count,
				    .rnr_retry_count = parameters->rnr_retry_count,
				    .flow_control = parameters->flow_control,
				    .srq = parameters->srq,
				    .ece_vendor = ece->vendor_id,
				    .ece_options = ece->attr_mod,
				    .private_data = parameters->private_data,
				    .private_length = parameters->private_data_len};
}

bool av_ucm_import_path(const void *records, size_t size, struct av_cm_path *path)
{
	struct ibv_path_data data;

	for (size_t at = 0; size % sizeof(data) == 0 && at < size; at += sizeof(data)) {
		memcpy(&data, (const char *)records + at, sizeof(data));
		if (data.flags != PRIMARY_PATH)
			continue;
		*path = (struct av_cm_path){
			.mtu = data.path.mtu & 0x3f,
			.flow_label = ntohl(data.path.flowlabel_hoplimit) >> 8 & 0xfffff,
			.hop_limit = (uint8_t)ntohl(data.path.flowlabel_hoplimit),
			.traffic_class = data.path.tclass,
			.service_level = ntohs(data.path.qosclass_sl) & 0xf,
			.packet_lifetime = data.path.packetlifetime & 0x1f};
		return true;
	}
	return false;
}

static void export_ah_attr(const struct ibv_ah_attr *attr, struct ib_uverbs_ah_attr *response)
{
	memcpy(response->grh.dgid, &attr->grh.dgid, sizeof(response->grh.dgid));
	response->grh.flow_label = attr->grh.flow_label;
	response->grh.sgid_index = attr->grh.sgid_index;
	response->grh.hop_limit = attr->grh.hop_limit;
	response->grh.traffic_class = attr->grh.traffic_class;
	response->dlid = attr->dlid;
	response->sl = attr->sl;
	response->is_global = attr->is_global;
	response->port_num = attr->port_num;
}

void av_ucm_export_event(const struct av_cm_event *event, bool datagram,
			 struct rdma_ucm_event_resp *response)
{
	const struct av_cm_terms *terms = &event->terms;
	struct rdma_ucm_conn_param *connected = &response->param.conn;
	struct rdma_ucm_ud_param *ud = &response->param.ud;

	response->event = event->type;
	response->status = (uint32_t)event->status;
	response->ece = (struct rdma_ucm_ece){terms->ece_vendor, terms->ece_options};
	if (terms->private_length)
		memcpy(datagram ? ud->private_data : connected->private_data, terms->private_data,
		       terms->private_length);
	if (datagram) {
		ud->private_data_len = (uint8_t)terms->private_length;
		ud->qp_num = terms->qp_number;
		ud->qkey = terms->qkey;
		export_ah_attr(&event->ah, &ud->ah_attr);
		return;
	}
	connected->private_data_len = (uint8_t)terms->private_length;
	connected->qp_num = terms->qp_number;
	connected->srq = terms->srq;
	connected->responder_resources = terms->responder_resources;
	connected->initiator_depth = terms->initiator_depth;
	connected->flow_control = terms->flow_control;
	connected->retry_count = terms->retry_count;
	connected->rnr_retry_count = terms->rnr_retry_count;
}

void av_ucm_export_qp_attr(const struct ibv_qp_attr *attr, int mask,
			   struct ib_uverbs_qp_attr *response)
{
	response->qp_attr_mask = (uint32_t)mask;
	response->qp_state = attr->qp_state;
	response->path_mtu = attr->path_mtu;
	response->qkey = attr->qkey;
	response->rq_psn = attr->rq_psn;
	response->sq_psn = attr->sq_psn;
	response->dest_qp_num = attr->dest_qp_num;
	response->qp_access_flags = attr->qp_access_flags;
	response->max_rd_atomic = attr->max_rd_atomic;
	response->max_dest_rd_atomic = attr->max_dest_rd_atomic;
	response->port_num = attr->port_num;
	response->timeout = attr->timeout;
	response->retry_cnt = attr->retry_cnt;
	response->rnr_retry = attr->rnr_retry;
	export_ah_attr(&attr->ah_attr, &response->ah_attr);
}

static uint16_t export_address(const struct av_cm_address *address, uint16_t space, void *response,
			       size_t room)
{
	struct sockaddr_storage sockaddr;
	size_t size = av_cm_address_export(address, space, &sockaddr);

	memcpy(response, &sockaddr, AV_MIN(size, room));
	return (uint16_t)size;
}

static uint16_t far_lid(const struct av_cm_path *path)
{
	const struct av_port *far = av_port_by_gid(&path->dgid, path->port);

	return far ? far->lid : 0;
}

void av_ucm_export_route(const struct av_cm_id *id, struct rdma_ucm_query_route_resp *response)
{
	const struct av_cm_path *path = &id->path;
	struct ib_user_path_rec *record = &response->ib_route[0];

	export_address(&id->source.address, 0, &response->src_addr, sizeof(response->src_addr));
	export_address(&id->destination, 0, &response->dst_addr, sizeof(response->dst_addr));
	response->ibdev_index = NO_DEVICE_INDEX;
	if (!path->port)
		return;
	response->node_guid = id->path.port->device->guid;
	response->ibdev_index = (uint32_t)av_device_kernel_index(path->port->device);
	response->port_num = path->port->number;
	response->num_paths = path->complete;
	*record = (struct ib_user_path_rec){.dlid = htons(far_lid(path)),
					    .slid = htons(path->port->lid),
					    .flow_label = htonl(path->flow_label),
					    .reversible = true,
					    .mtu = path->mtu,
					    .pkey = htons(AV_DEFAULT_PKEY),
					    .hop_limit = path->hop_limit,
					    .traffic_class = path->traffic_class,
					    .numb_path = 1,
					    .sl = path->service_level,
					    .mtu_selector = EXACTLY,
					    .rate_selector = EXACTLY,
					    .rate = IBV_RATE_100_GBPS,
					    .packet_life_time_selector = EXACTLY,
					    .packet_life_time = path->packet_lifetime};
	memcpy(record->sgid, &path->sgid, sizeof(record->sgid));
	memcpy(record->dgid, &path->dgid, sizeof(record->dgid));
}

void av_ucm_export_addresses(const struct av_cm_id *id, bool gids,
			     struct rdma_ucm_query_addr_resp *response)
{
	struct av_cm_address source = id->source.address, destination = id->destination;

	if (gids) {
		source = (struct av_cm_address){id->path.sgid, 0, AF_IB, source.port};
		destination = (struct av_cm_address){id->path.dgid, 0, AF_IB, destination.port};
	}
	response->src_size = export_address(&source, id->source.space, &response->src_addr,
					    sizeof(response->src_addr));
	response->dst_size = export_address(&destination, id->source.space, &response->dst_addr,
					    sizeof(response->dst_addr));
	response->ibdev_index = NO_DEVICE_INDEX;
	if (!id->path.port)
		return;
	response->node_guid = id->path.port->device->guid;
	response->ibdev_index = (uint32_t)av_device_kernel_index(id->path.port->device);
	response->port_num = id->path.port->number;
	response->pkey = htons(AV_DEFAULT_PKEY);
}

void av_ucm_export_path(const struct av_cm_id *id, struct ib_path_rec_data *response)
{
	const struct av_cm_path *path = &id->path;
	struct ibv_path_record record = {.dgid = path->dgid,
					 .sgid = path->sgid,
					 .dlid = htons(far_lid(path)),
					 .slid = htons(path->port->lid),
					 .flowlabel_hoplimit =
						 htonl(path->flow_label << 8 | path->hop_limit),
					 .tclass = path->traffic_class,
					 .reversible_numpath = REVERSIBLE | 1,
					 .pkey = htons(AV_DEFAULT_PKEY),
					 .qosclass_sl = htons(path->service_level),
					 .mtu = SELECTED(path->mtu),
					 .rate = SELECTED(IBV_RATE_100_GBPS),
					 .packetlifetime = SELECTED(path->packet_lifetime)};

	response->flags = PRIMARY_PATH;
	memcpy(response->path_rec, &record, sizeof(response->path_rec));
}
