/* Weighs what the session has seen, what the network has said and what the routing table says. */
#include "link/roce/diagnosis.h"

#include <errno.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "link/roce/allow.h"
#include "link/roce/udp/netlink.h"
#include "link/roce/udp/udp.h"
#include "os/descriptor.h"
#include "topology/links.h"

/* Of a WRITE's first packet, which is the longest that most programs send. */
#define TRANSPORT_OVERHEAD (AV_BTH_BYTES + 16 + AV_ICRC_BYTES)
#define RECENT (60 * AV_SECOND)

struct way {
	int error, mtu;
	union ibv_gid source; /* the one that the kernel would choose */
};

/* Connecting a UDP socket looks up the route, and sends nothing. */
static struct way way_to(const struct av_route *route)
{
	const union ibv_gid *dest = &route->attr.grh.dgid;
	bool ipv4 = av_gid_is_ipv4(dest);
	union av_address address;
	socklen_t length =
		av_address_of(dest, AV_ROCE_PORT, av_port_gids(route->port)[0].ifindex, &address);
	int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct way way = {0};

	if (fd < 0 || syscall(SYS_connect, fd, &address, length) ||
	    getsockname(fd, &address.any, &length) ||
	    getsockopt(fd, ipv4 ? IPPROTO_IP : IPPROTO_IPV6, ipv4 ? IP_MTU : IPV6_MTU, &way.mtu,
		       &(socklen_t){sizeof(way.mtu)}))
		way.error = errno;
	else
		av_gid_from_address(&address.any, &way.source);
	av_close(fd);
	return way;
}

static size_t longest_packet(const union ibv_gid *dest, enum ibv_mtu mtu)
{
	uint8_t headers[AV_MAX_ENVELOPE_BYTES];

	return av_envelope_write(&(struct av_envelope){.dest = *dest}, 0, headers) +
	       TRANSPORT_OVERHEAD + av_mtu_bytes(mtu);
}

static bool has_lost_source(const struct av_route *route)
{
	return av_port_find_gid(route->port, &route->sgid) < 0;
}

/* We have been sending to the peer, so the kernel would know it by now if it were on this link. */
static bool is_beyond_link_local(const struct av_route *route)
{
	const union ibv_gid *dest = &route->attr.grh.dgid;

	return (av_gid_is_link_local(dest) || av_gid_is_link_local(&route->sgid)) &&
	       !av_gid_is_ipv4(dest) && !av_gid_is_ipv4(&route->sgid) &&
	       av_is_no_neighbour(dest, av_port_gids(route->port)[0].ifindex);
}

/* Of the peer's kind, if the peer has a routable address and the port has one like it. */
static unsigned routable_gid(const struct av_route *route)
{
	const struct av_port *port = route->port;
	int first = -1;

	for (unsigned i = 0; i < port->gid_count; i++) {
		const union ibv_gid *gid = &av_port_gids(port)[i].gid;
		int index = av_gid_is_link_local(gid) ? -1 : av_port_find_gid(port, gid);

		if (index >= 0 && av_gid_kind(gid) == av_gid_kind(&route->attr.grh.dgid))
			return (unsigned)index;
		first = first < 0 ? index : first;
	}
	return (unsigned)AV_MAX(first, 0);
}

struct av_cause av_cause_of_complaint(struct av_complaint complaint, const struct av_route *route,
				      uint32_t peer_qp, enum ibv_mtu mtu)
{
	const union ibv_gid *dest = &route->attr.grh.dgid;

	if (has_lost_source(route))
		return (struct av_cause){AV_CAUSE_WIRE_GID_GONE,
					 {peer_qp, route->attr.grh.sgid_index}};
	switch (complaint.error) {
	case ECONNREFUSED:
		return (struct av_cause){AV_CAUSE_WIRE_REFUSED, {peer_qp}};
	case EPERM:
		return (struct av_cause){AV_CAUSE_WIRE_FIREWALL, {peer_qp}};
	case EAFNOSUPPORT:
	case EADDRNOTAVAIL:
		return (struct av_cause){AV_CAUSE_WIRE_GID, {peer_qp, route->attr.grh.sgid_index}};
	case EMSGSIZE:
		return (struct av_cause){
			AV_CAUSE_WIRE_MTU,
			{peer_qp, mtu, longest_packet(dest, mtu), way_to(route).mtu}};
	default:
		return (struct av_cause){AV_CAUSE_WIRE_UNREACHABLE, {peer_qp, complaint.error}};
	}
}

void av_diagnose_silence(struct av_flow *flow, struct av_cause *cause)
{
	const struct av_session *session = av_container(flow, struct av_session, flow);
	const struct av_qp *qp = flow->qp;
	const union ibv_gid *dest = &qp->route.attr.grh.dgid;
	struct av_complaint complaint = av_complaint_about(dest, session->heard_at);
	uint32_t peer = qp->attr.dest_qp_num;
	struct way way = way_to(&qp->route);

	/* These complaints are facts that outlast the moment when they were made. */
	if (!complaint.error && way.mtu &&
	    longest_packet(dest, qp->attr.path_mtu) > (size_t)way.mtu)
		complaint.error = EMSGSIZE;
	if (!complaint.error && !session->heard)
		complaint.error = way.error;

	if (!av_path_check(qp->port, av_cluster_port_at(dest), cause))
		return;
	if (!av_port_is_up(qp->port))
		av_refuse(cause, PORT_DOWN, qp->port->id);
	else if (!av_is_allowed(dest))
		av_refuse(cause, WIRE_NOT_ALLOWED, peer);
	else if (!session->heard && session->misaddressed)
		av_refuse(cause, WIRE_ADDRESSES, peer, qp->route.attr.grh.sgid_index);
	else if (!session->heard && !has_lost_source(&qp->route) &&
		 is_beyond_link_local(&qp->route))
		av_refuse(cause, WIRE_LINK_LOCAL, peer, qp->route.attr.grh.sgid_index,
			  routable_gid(&qp->route));
	else if (complaint.error || has_lost_source(&qp->route))
		*cause = av_cause_of_complaint(complaint, &qp->route, peer, qp->attr.path_mtu);
	else if (session->heard)
		av_refuse(cause, WIRE_PEER_LOST, peer);
}

/* The index of the GID that the route starts at, if that is not the one in use; else -1. */
static int better_gid(const struct av_route *route, const struct way *way)
{
	return av_gid_equal(&route->sgid, &way->source)
		       ? -1
		       : av_port_find_gid(route->port, &way->source);
}

void av_describe_path(const struct av_route *route, char *text, size_t size)
{
	const union ibv_gid *dest = &route->attr.grh.dgid;
	uint64_t now = av_now();
	struct av_complaint complaint = av_complaint_about(dest, now - AV_MIN(now, RECENT));
	char routing[192], news[128] = "No ICMP error has come back.";
	struct way way = way_to(route);

	if (way.error)
		snprintf(routing, sizeof(routing), "There is no route to it: %s.",
			 strerror(way.error));
	else if (better_gid(route, &way) >= 0)
		snprintf(
			routing, sizeof(routing),
			"The route to it has MTU %d and starts at %s. That is GID index %d: set sgid_index to it.",
			way.mtu, av_gid_text(&way.source).text, better_gid(route, &way));
	else
		snprintf(routing, sizeof(routing), "The route to it starts at %s and has MTU %d.",
			 av_gid_text(&way.source).text, way.mtu);
	if (complaint.error)
		snprintf(news, sizeof(news), "%s: %s.",
			 complaint.by_icmp ? "ICMP has answered" : "This host refused to send",
			 strerror(complaint.error));
	snprintf(text, size, "Packets go from %s (GID index %u, on %s) to UDP port %d at %s. %s %s",
		 av_gid_text(&route->sgid).text, route->attr.grh.sgid_index, route->port->netdev,
		 AV_ROCE_PORT, av_gid_text(dest).text, routing, news);
}
