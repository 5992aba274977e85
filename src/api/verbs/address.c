/* Address handles, and the way back to the sender of a datagram. */
#include <endian.h>
#include <netinet/ip.h>
#include <stdlib.h>
#include <string.h>

#include "api/verbs/internal.h"
#include "wire/gid.h"

#define NO_VLAN 0xffff
#define NEXT_HEADER_INFINIBAND 0x1b

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	return av_enter(pd, attr) ? (struct ibv_ah *)av_ah_create(av_pd(pd), attr) : NULL;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	if (!av_enter(ah))
		return EINVAL;
	free(av_ah(ah)->object.provider); /* a vendor's form of the address */
	av_ah(ah)->object.provider = NULL;
	return av_ah_destroy(av_ah(ah));
}

static bool checksum_holds(const struct iphdr *header)
{
	uint16_t words[sizeof(*header) / 2];
	uint32_t sum = 0;

	memcpy(words, header, sizeof(words));
	for (size_t i = 0; i < AV_COUNT(words); i++)
		sum += words[i];
	return sum % 0xffff == 0;
}

/*
 * Over IPv4 the header fills the last 20 of the 40 bytes and the first 20 are undefined, so they
 * may happen to begin like IPv6. The checksum settles that case.
 */
static bool read_ipv4_header(const struct ibv_grh *grh, struct iphdr *header)
{
	memcpy(header, (const char *)(grh + 1) - sizeof(*header), sizeof(*header));
	if (header->version != 4)
		return false;
	return *(const uint8_t *)grh >> 4 != 6 || (header->ihl == 5 && checksum_holds(header));
}

static bool is_infiniband_grh(const struct ibv_grh *unaligned)
{
	struct ibv_grh grh;
	struct iphdr ipv4;

	memcpy(&grh, (const void *)unaligned, sizeof(grh));
	return !read_ipv4_header(&grh, &ipv4) && grh.next_hdr == NEXT_HEADER_INFINIBAND;
}

/* Fills in all of the reversed route but its source index; *local is the GID that it stands for. */
static void reverse_route(const struct av_port *port, const struct ibv_grh *unaligned,
			  struct ibv_global_route *route, union ibv_gid *local)
{
	struct ibv_grh grh;
	struct iphdr ipv4;

	memcpy(&grh, (const void *)unaligned, sizeof(grh));
	if (port->ethernet && read_ipv4_header(&grh, &ipv4)) {
		route->dgid = av_gid_from_ipv4(&ipv4.saddr);
		route->hop_limit = ipv4.ttl;
		route->traffic_class = ipv4.tos;
		*local = av_gid_from_ipv4(&ipv4.daddr);
		return;
	}
	route->dgid = grh.sgid;
	route->flow_label = be32toh(grh.version_tclass_flow) & 0xfffff;
	route->traffic_class = (uint8_t)(be32toh(grh.version_tclass_flow) >> 20);
	route->hop_limit = grh.hop_limit;
	*local = grh.dgid;
}

static int reply_address(const char *call, const struct av_device *device, uint8_t port_num,
			 const struct ibv_wc *wc, const struct ibv_grh *grh,
			 struct ibv_ah_attr *attr)
{
	const struct av_port *port = av_port(device, port_num);
	union ibv_gid local;

	*attr = (struct ibv_ah_attr){
		.dlid = wc->slid,
		.sl = wc->sl,
		.src_path_bits = wc->dlid_path_bits,
		.port_num = port_num,
	};
	if (!port)
		return av_fail_call(call, NULL, NO_SUCH_PORT, port_num, device->port_count);
	if (!(wc->wc_flags & IBV_WC_GRH))
		return 0;
	if (!grh)
		return av_fail_call(call, "grh", NULL_ARGUMENT, 0);
	attr->is_global = 1;
	reverse_route(port, grh, &attr->grh, &local);
	int index = av_port_find_gid(port, &local);

	/* A RoCE v1 packet has InfiniBand's GRH, and its GID comes before the v2 one. */
	if (index > 0 && av_port_gids(port)[index - 1].type == IBV_GID_TYPE_ROCE_V1 &&
	    is_infiniband_grh(grh))
		index--;
	attr->grh.sgid_index = (uint8_t)AV_MAX(index, 0);
	return index < 0 ? av_fail_call(call, NULL, GRH_FOREIGN, port_num) : 0;
}

int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
			struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
	if (!av_enter(context, wc, ah_attr) ||
	    reply_address(__func__, av_device_of(context), port_num, wc, grh, ah_attr))
		return -1;
	return 0;
}

struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
				     uint8_t port_num)
{
	struct ibv_ah_attr attr;

	if (!av_enter(pd, wc) ||
	    reply_address(__func__, av_device_of(pd->context), port_num, wc, grh, &attr))
		return NULL;
	return (struct ibv_ah *)av_ah_create(av_pd(pd), &attr);
}

/* The kernel frames what leaves this host, so only our own ports have a MAC that we know. */
int ibv_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attr,
				uint8_t eth_mac[ETHERNET_LL_SIZE], uint16_t *vid)
{
	const struct av_port *port;

	if (!av_enter(context, attr, eth_mac))
		return -EINVAL;
	port = av_port_by_gid(&attr->grh.dgid, av_port(av_device_of(context), attr->port_num));
	memset(eth_mac, 0, ETHERNET_LL_SIZE);
	if (port)
		memcpy(eth_mac, port->mac, ETHERNET_LL_SIZE);
	if (vid)
		*vid = NO_VLAN;
	return 0;
}
