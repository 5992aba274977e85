/* The socket details that the port daemon and the link share. */
#include "link/roce/udp/udp.h"

#include <errno.h>
#include <netinet/udp.h>

#include "os/clock.h"

#define FIRST_SOURCE_PORT 0xc000
#define PORT_TRIES 64
#define PORT_STRIDE 251

socklen_t av_address_of(const union ibv_gid *gid, uint16_t port, unsigned ifindex,
			union av_address *address)
{
	if (av_gid_is_ipv4(gid)) {
		address->ipv4 =
			(struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
		memcpy(&address->ipv4.sin_addr, gid->raw + AV_GID_IPV4_OFFSET, 4);
		return sizeof(address->ipv4);
	}
	address->ipv6 = (struct sockaddr_in6){
		.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_scope_id = ifindex};
	memcpy(&address->ipv6.sin6_addr, gid, sizeof(*gid));
	return sizeof(address->ipv6);
}

int av_set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value)) ? errno : 0;
}

int av_udp_bind_source(int fd, const union ibv_gid *source, const char *interface, unsigned ifindex,
		       uint16_t *port)
{
	bool ipv4 = av_gid_is_ipv4(source);
	int error = av_set_option(fd, ipv4 ? IPPROTO_IP : IPPROTO_IPV6,
				  ipv4 ? IP_MTU_DISCOVER : IPV6_MTU_DISCOVER, IP_PMTUDISC_DO);
	uint64_t start = av_now();
	union av_address address;

	if (error)
		return error;
	setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface, strlen(interface));
	for (unsigned i = 0; i < PORT_TRIES; i++) {
		*port = (uint16_t)(FIRST_SOURCE_PORT | (start + i * PORT_STRIDE));
		if (!bind(fd, &address.any, av_address_of(source, *port, ifindex, &address)))
			return 0;
		if (errno != EADDRINUSE)
			break;
	}
	return errno;
}

void av_udp_ask_for_envelopes(int fd)
{
	/* A socket of both families reports an IPv4 destination in the mapped form. */
	if (av_set_option(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1))
		av_set_option(fd, IPPROTO_IP, IP_PKTINFO, 1);
	av_set_option(fd, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
	av_set_option(fd, IPPROTO_IPV6, IPV6_RECVHOPLIMIT, 1);
	av_set_option(fd, IPPROTO_IP, IP_RECVTOS, 1);
	av_set_option(fd, IPPROTO_IP, IP_RECVTTL, 1);
}

void av_udp_prepare(struct msghdr *message, struct av_udp_slot *slot, void *bytes, size_t size)
{
	slot->buffer = (struct iovec){bytes, size};
	*message = (struct msghdr){.msg_name = &slot->from,
				   .msg_namelen = sizeof(slot->from),
				   .msg_iov = &slot->buffer,
				   .msg_iovlen = 1,
				   .msg_control = slot->control,
				   .msg_controllen = sizeof(slot->control)};
}

#define OPTION(level, name) ((level) << 16 | (name))

size_t av_udp_envelope(struct msghdr *message, struct av_envelope *envelope)
{
	const union av_address *from = message->msg_name;
	size_t segment = 0;

	*envelope = (struct av_envelope){.source_port = ntohs(from->ipv4.sin_port)};
	av_gid_from_address(&from->any, &envelope->source);
	for (struct cmsghdr *item = CMSG_FIRSTHDR(message); item;
	     item = CMSG_NXTHDR(message, item)) {
		const void *data = CMSG_DATA(item);

		switch (OPTION(item->cmsg_level, item->cmsg_type)) {
		case OPTION(IPPROTO_IPV6, IPV6_PKTINFO):
			memcpy(&envelope->dest, data, sizeof(envelope->dest));
			envelope->ifindex = ((const struct in6_pktinfo *)data)->ipi6_ifindex;
			break;
		case OPTION(IPPROTO_IP, IP_PKTINFO):
			envelope->dest =
				av_gid_from_ipv4(&((const struct in_pktinfo *)data)->ipi_addr);
			envelope->ifindex =
				(uint32_t)((const struct in_pktinfo *)data)->ipi_ifindex;
			break;
		case OPTION(IPPROTO_IP, IP_TOS):
			envelope->traffic_class = *(const uint8_t *)data;
			break;
		case OPTION(IPPROTO_IPV6, IPV6_TCLASS):
			envelope->traffic_class = *(const int *)data;
			break;
		case OPTION(IPPROTO_IP, IP_TTL):
		case OPTION(IPPROTO_IPV6, IPV6_HOPLIMIT):
			envelope->hop_limit = *(const int *)data;
			break;
		case OPTION(IPPROTO_UDP, UDP_GRO):
			segment = *(const int *)data;
			break;
		default:
			break;
		}
	}
	return segment;
}
