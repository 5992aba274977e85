#include "cm/address.h"

#include <endian.h>
#include <stdio.h>

#include "os/util.h"
#include "topology/ports.h"

/* The kernel's struct sockaddr_ib, which it does not export. */
struct infiniband_address {
	sa_family_t family;
	__be16 pkey;
	__be32 flow;
	union ibv_gid gid;
	__be64 service, service_mask;
	uint64_t scope;
};

union any_address {
	struct sockaddr_storage storage;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
	struct infiniband_address infiniband;
};

struct ip_header {
	uint8_t version, ip_version;
	__be16 source_port;
	uint8_t source[16], destination[16]; /* IPv4 has the last 4 bytes, after zeros */
};

static union ibv_gid gid_of_ipv4(const void *ip)
{
	return memcmp(ip, &(uint32_t){INADDR_ANY}, 4) ? av_gid_from_ipv4(ip) : (union ibv_gid){0};
}

bool av_cm_address_import(const void *sockaddr, size_t size, struct av_cm_address *address)
{
	union any_address any = {0};

	memcpy(&any, sockaddr, AV_MIN(size, sizeof(any)));
	*address = (struct av_cm_address){.family = any.storage.ss_family};
	switch (address->family) {
	case AF_INET:
		address->gid = gid_of_ipv4(&any.ipv4.sin_addr);
		address->port = ntohs(any.ipv4.sin_port);
		return size >= sizeof(any.ipv4);
	case AF_INET6:
		memcpy(&address->gid, &any.ipv6.sin6_addr, sizeof(address->gid));
		address->port = ntohs(any.ipv6.sin6_port);
		address->scope = any.ipv6.sin6_scope_id;
		return size >= sizeof(any.ipv6);
	case AF_IB:
		address->gid = any.infiniband.gid;
		address->port =
			(uint16_t)be64toh(any.infiniband.service & any.infiniband.service_mask);
		return size >= sizeof(any.infiniband);
	default:
		return address->family == AF_UNSPEC;
	}
}

size_t av_cm_address_export(const struct av_cm_address *address, uint16_t space,
			    struct sockaddr_storage *sockaddr)
{
	union any_address any;
	size_t size = 0;

	memset(&any, 0, sizeof(any));
	any.storage.ss_family = address->family;
	if (address->family == AF_INET) {
		memcpy(&any.ipv4.sin_addr, address->gid.raw + AV_GID_IPV4_OFFSET, 4);
		any.ipv4.sin_port = htons(address->port);
		size = sizeof(any.ipv4);
	} else if (address->family == AF_INET6) {
		memcpy(&any.ipv6.sin6_addr, &address->gid, sizeof(address->gid));
		any.ipv6.sin6_port = htons(address->port);
		any.ipv6.sin6_scope_id = address->scope;
		size = sizeof(any.ipv6);
	} else if (address->family == AF_IB) {
		any.infiniband.pkey = htons(AV_DEFAULT_PKEY);
		any.infiniband.gid = address->gid;
		any.infiniband.service = htobe64((uint64_t)space << 16 | address->port);
		any.infiniband.service_mask = UINT64_MAX;
		size = sizeof(any.infiniband);
	}
	memcpy(sockaddr, &any, sizeof(*sockaddr));
	return size;
}

struct av_cm_address_text av_cm_address_text(const struct av_cm_address *address)
{
	struct av_cm_address_text result;
	struct av_gid_text host = av_gid_text(&address->gid);

	if (address->family == AF_INET)
		snprintf(result.text, sizeof(result.text), "%s:%u",
			 av_cm_is_wildcard(address) ? "0.0.0.0" : host.text, address->port);
	else
		snprintf(result.text, sizeof(result.text), "[%s]:%u", host.text, address->port);
	return result;
}

const char *av_cm_space_name(uint16_t space)
{
	switch (space) {
	case RDMA_PS_TCP:
		return "RDMA_PS_TCP";
	case RDMA_PS_UDP:
		return "RDMA_PS_UDP";
	case RDMA_PS_IB:
		return "RDMA_PS_IB";
	case RDMA_PS_IPOIB:
		return "RDMA_PS_IPOIB";
	default:
		return NULL;
	}
}

void av_cm_put_ip_header(uint8_t header[AV_CM_IP_HEADER_BYTES], const struct av_cm_address *source,
			 const struct av_cm_address *destination)
{
	size_t skip = source->family == AF_INET ? AV_GID_IPV4_OFFSET : 0;
	struct ip_header fields = {.ip_version = skip ? 0x40 : 0x60,
				   .source_port = htons(source->port)};

	memcpy(fields.source + skip, source->gid.raw + skip, sizeof(fields.source) - skip);
	memcpy(fields.destination + skip, destination->gid.raw + skip,
	       sizeof(fields.destination) - skip);
	memcpy(header, &fields, AV_CM_IP_HEADER_BYTES);
}

static struct av_cm_address address_in_header(const uint8_t field[16], bool ipv4)
{
	struct av_cm_address address = {.family = ipv4 ? AF_INET : AF_INET6};

	if (ipv4)
		address.gid = gid_of_ipv4(field + AV_GID_IPV4_OFFSET);
	else
		memcpy(&address.gid, field, sizeof(address.gid));
	return address;
}

bool av_cm_get_ip_header(const uint8_t header[AV_CM_IP_HEADER_BYTES], struct av_cm_address *source,
			 struct av_cm_address *destination)
{
	struct ip_header fields;

	memcpy(&fields, header, AV_CM_IP_HEADER_BYTES);
	unsigned ip_version = fields.ip_version >> 4;

	*source = address_in_header(fields.source, ip_version == 4);
	source->port = ntohs(fields.source_port);
	*destination = address_in_header(fields.destination, ip_version == 4);
	return !fields.version && (ip_version == 4 || ip_version == 6);
}
