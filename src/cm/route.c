/* From addresses to paths, and from paths to the attributes of QPs and address handles. */
#include <errno.h>
#include <unistd.h>

#include "cm/internal.h"
#include "cm/outages.h"
#include "os/settings.h"
#include "topology/links.h"

/* What a subnet manager and Linux give by default: 1.07 s and 268 ms. */
#define INFINIBAND_PACKET_LIFETIME 18
#define ETHERNET_PACKET_LIFETIME 16
#define HOP_LIMIT 64
#define ROCE_UDP_PORT 4791

bool av_cm_locate(const struct av_cm_address *address, struct av_cm_path *path)
{
	unsigned index;
	const struct av_port *port = av_port_by_address(&address->gid, &index);

	if (!port || av_device_is_removed(port->device))
		return false;
	/* An AF_IB address is a GID, for which no other can stand in. */
	if (address->family == AF_IB && av_port_find_gid(port, &address->gid) < 0 &&
	    !av_gid_is_loopback(&address->gid))
		return false;
	path->port = port;
	path->gid_index = (uint8_t)index;
	path->sgid = av_port_gids(port)[index].gid;
	return true;
}

static union ibv_gid loopback_gid(uint16_t family)
{
	return family == AF_INET ? av_gid_from_ipv4(&(uint32_t){htonl(INADDR_LOOPBACK)})
				 : (union ibv_gid){.raw = {[15] = 1}};
}

/* Asks the kernel's routing table. Connecting a UDP socket sends nothing. */
static int routed_source(struct av_cm_address destination, struct av_cm_address *source)
{
	struct sockaddr_storage sockaddr;
	socklen_t size = sizeof(sockaddr);
	int fd = socket(destination.family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int error = 0;

	if (fd < 0)
		return errno;
	destination.port = ROCE_UDP_PORT;
	if (connect(fd, (struct sockaddr *)&sockaddr,
		    (socklen_t)av_cm_address_export(&destination, 0, &sockaddr)) ||
	    getsockname(fd, (struct sockaddr *)&sockaddr, &size))
		error = errno;
	else
		av_cm_address_import(&sockaddr, size, source);
	close(fd);
	return error;
}

/* For a destination that needs no route. A link-local address is the last resort. */
static void own_address(uint16_t family, struct av_cm_address *source)
{
	const struct av_port *port = av_device(0)->ports;

	source->gid = av_in_cluster() && family == AF_INET ? port->address : loopback_gid(family);
	for (unsigned i = port->gid_count; av_settings()->net && i--;) {
		const union ibv_gid *gid = &av_port_gids(port)[i].gid;

		if (!av_gid_is_zero(gid) && av_gid_is_ipv4(gid) == (family == AF_INET) &&
		    (!av_gid_is_link_local(gid) || av_gid_is_loopback(&source->gid)))
			source->gid = *gid;
	}
}

/* As the routing table would, it starts at our device on the far port's subnet. */
static void cross_cluster(const struct av_port *far_port, struct av_cm_address *source,
			  struct av_cm_path *far)
{
	const struct av_port *near_port = av_device(far_port->device->index)->ports;

	far->port = far_port;
	if (av_port_find_gid(far_port, &far->sgid) < 0)
		far->sgid = av_port_gids(far_port)[0].gid;
	source->gid =
		av_gid_is_ipv4(&source->gid) ? near_port->address : av_port_gids(near_port)[0].gid;
}

static int check_ends(const struct av_cm_id *id, const struct av_cm_address *source,
		      const struct av_port *far_port)
{
	unsigned index;

	return av_cm_check_path(id->path.port ?: av_port_by_address(&source->gid, &index),
				far_port);
}

/* Chooses the source address, unless the id has one, and both ends of the path. */
static int find_path(struct av_cm_id *id, const struct av_cm_address *destination)
{
	static const char failed[] = "rdma_resolve_addr ended in RDMA_CM_EVENT_ADDR_ERROR";
	struct av_cm_address source = *destination;
	struct av_cm_path far = {.sgid = destination->gid};
	const struct av_port *in_cluster = av_cluster_port_at(&destination->gid);
	int error = 0;

	if (av_gid_is_multicast(&destination->gid)) {
		own_address(destination->family, &source);
	} else if (in_cluster && !av_settings()->net) {
		cross_cluster(in_cluster, &source, &far);
	} else if (!av_cm_locate(destination, &far)) {
		/* The address may be that of a device of ours that was removed. */
		if ((error = check_ends(id, &source, NULL)))
			return error;
		if (!av_settings()->net || destination->family == AF_IB)
			return av_cm_report(AV_WARNING, failed, destination, CM_OTHER_HOST, 0);
		error = routed_source(*destination, &source);
	}
	/* Loopback is not on the interface, and libfabric tells other hosts this source. */
	if ((av_settings()->net || av_in_cluster()) && source.family != AF_IB &&
	    av_gid_is_loopback(&source.gid))
		own_address(source.family, &source);
	id->path.remote = !far.port;
	if (!error && av_link_changes() &&
	    (error = check_ends(id, &source, far.port ?: in_cluster)))
		return error;
	if (!error && !id->path.port) {
		if (av_cm_locate(&source, &id->path))
			av_cm_narrow(id, &source);
		else
			error = ENODEV;
	}
	if (error) {
		av_cm_report(AV_WARNING, failed, destination, CM_NO_ROUTE, error);
		return error;
	}
	id->path.dgid = far.sgid;
	return 0;
}

int av_cm_resolve_address(struct av_cm_id *id, const struct av_cm_address *source,
			  const struct av_cm_address *destination)
{
	struct av_cm_address any = {.family = destination->family}, target = *destination;
	int error = 0;

	if (id->state == AV_CM_IDLE)
		error = av_cm_bind(id, source->family == AF_UNSPEC ? &any : source);
	if (error)
		return error;
	if (id->state != AV_CM_BOUND)
		return av_cm_wrong_state(id, "rdma_resolve_addr");
	if (id->source.address.family != target.family)
		return av_cm_report(AV_ERROR, "rdma_resolve_addr failed with EINVAL", &target,
				    CM_FAMILIES_DIFFER, 0);
	if (av_cm_is_wildcard(&target))
		target.gid = av_cm_is_wildcard(&id->source.address) ? loopback_gid(target.family)
								    : id->source.address.gid;
	error = find_path(id, &target);
	if (error) {
		av_cm_raise(id, ADDR_ERROR, .status = -error);
		return 0;
	}
	id->destination = target;
	id->state = AV_CM_ADDRESS_RESOLVED;
	av_cm_raise(id, ADDR_RESOLVED);
	return 0;
}

void av_cm_complete_path(struct av_cm_id *id)
{
	struct av_cm_path *path = &id->path;
	bool ethernet = path->port->ethernet;

	path->complete = true;
	path->mtu = path->port->mtu;
	path->traffic_class = id->type_of_service;
	path->hop_limit = ethernet ? HOP_LIMIT : 0;
	path->packet_lifetime = ethernet ? ETHERNET_PACKET_LIFETIME : INFINIBAND_PACKET_LIFETIME;
	if (ethernet && id->ack_timeout_chosen && id->ack_timeout)
		path->packet_lifetime = id->ack_timeout - 1;
	/* It picks the UDP source port, and so spreads connections over a network's links. */
	if (ethernet)
		path->flow_label = (id->source.address.port * 31U + id->destination.port) & 0xfffff;
}

int av_cm_resolve_route(struct av_cm_id *id, const struct av_cm_path *wanted)
{
	struct av_cm_path *path = &id->path;

	if (id->state != AV_CM_ADDRESS_RESOLVED)
		return av_cm_wrong_state(id, "rdma_resolve_route");
	if (wanted && (wanted->mtu < IBV_MTU_256 || wanted->mtu > path->port->mtu))
		return EINVAL;
	av_cm_complete_path(id);
	if (wanted) {
		path->mtu = wanted->mtu;
		path->flow_label = wanted->flow_label;
		path->traffic_class = wanted->traffic_class;
		path->hop_limit = wanted->hop_limit;
		path->service_level = wanted->service_level;
		path->packet_lifetime = wanted->packet_lifetime;
	}
	id->state = AV_CM_ROUTE_RESOLVED;
	av_cm_raise(id, ROUTE_RESOLVED);
	return 0;
}

struct ibv_ah_attr av_cm_ah_attr(const struct av_cm_path *path)
{
	const struct av_port *far = av_port_by_gid(&path->dgid, path->port);
	struct ibv_ah_attr attr = {.dlid = far ? far->lid : 0,
				   .sl = path->service_level,
				   .is_global = path->port->ethernet || path->hop_limit > 1,
				   .port_num = path->port->number};

	if (attr.is_global)
		attr.grh = (struct ibv_global_route){.dgid = path->dgid,
						     .flow_label = path->flow_label,
						     .sgid_index = path->gid_index,
						     .hop_limit = path->hop_limit,
						     .traffic_class = path->traffic_class};
	return attr;
}

/* Two packet lifetimes and the delay. The sum is rounded up only if its terms are close. */
uint8_t av_cm_path_timeout(const struct av_cm_id *id, uint8_t ack_delay)
{
	int round_trip = id->path.packet_lifetime + 1;
	int longer = AV_MAX(round_trip, ack_delay), shorter = AV_MIN(round_trip, ack_delay);

	return (uint8_t)AV_MIN(longer + (ack_delay && longer - shorter <= 1), 31);
}

/* The passive side has no REP, but the REQ's timeout includes the delay already. */
uint8_t av_cm_ack_timeout(const struct av_cm_id *id)
{
	return id->ack_timeout_chosen ? id->ack_timeout
				      : av_cm_path_timeout(id, id->connection.peer_ack_delay);
}

static int attr_for_init(const struct av_cm_id *id, struct ibv_qp_attr *attr)
{
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;

	attr->port_num = id->path.port->number;
	if (av_cm_is_datagram(id)) {
		attr->qkey = id->qkey;
		return mask | IBV_QP_QKEY;
	}
	if (id->state >= AV_CM_REQ_SENT)
		attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	if (id->connection.responder_resources)
		attr->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
	return mask | IBV_QP_ACCESS_FLAGS;
}

static int attr_for_rtr(const struct av_cm_id *id, struct ibv_qp_attr *attr)
{
	int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;

	attr->ah_attr = av_cm_ah_attr(&id->path);
	attr->path_mtu = id->path.mtu;
	attr->dest_qp_num = id->connection.remote_qp;
	attr->rq_psn = id->connection.receive_psn;
	if (id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_XRC_RECV)
		return mask;
	attr->max_dest_rd_atomic = id->connection.responder_resources;
	return mask | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

static int attr_for_rts(const struct av_cm_id *id, struct ibv_qp_attr *attr)
{
	int mask = IBV_QP_STATE | IBV_QP_SQ_PSN;

	attr->sq_psn = id->connection.send_psn;
	if (id->qp_type == IBV_QPT_UC)
		return mask;
	attr->timeout = av_cm_ack_timeout(id);
	if (id->qp_type == IBV_QPT_XRC_RECV)
		return mask | IBV_QP_TIMEOUT;
	attr->retry_cnt = id->connection.retry_count;
	attr->rnr_retry = id->connection.rnr_retry_count;
	attr->max_rd_atomic = id->connection.initiator_depth;
	return mask | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
	       IBV_QP_MAX_QP_RD_ATOMIC;
}

int av_cm_qp_attr(const struct av_cm_id *id, struct ibv_qp_attr *attr, int *mask)
{
	static const char call[] = "Preparing the QP of an rdma_cm id";
	enum ibv_qp_state state = attr->qp_state;
	bool unconnected = av_cm_is_datagram(id) || id->state < AV_CM_REQ_SENT;

	*attr = (struct ibv_qp_attr){.qp_state = state};
	if (!id->path.port || (!unconnected && id->state > AV_CM_ESTABLISHED))
		return av_cm_wrong_state(id, call);
	if (unconnected || state == IBV_QPS_INIT)
		*mask = attr_for_init(id, attr);
	else if (id->state == AV_CM_REQ_SENT)
		return av_cm_wrong_state(id, call);
	else if (state == IBV_QPS_RTR)
		*mask = attr_for_rtr(id, attr);
	else if (state == IBV_QPS_RTS)
		*mask = attr_for_rts(id, attr);
	else
		return EINVAL;
	return 0;
}
