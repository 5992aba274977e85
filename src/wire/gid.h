/* On Ethernet a GID is an IP address: IPv6 as it is, IPv4 as ::ffff:a.b.c.d. */
#pragma once

#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <string.h>

#define AV_GID_IPV4_OFFSET 12

struct av_gid_text {
	char text[INET6_ADDRSTRLEN];
};

static inline bool av_gid_equal(const union ibv_gid *a, const union ibv_gid *b)
{
	return !memcmp(a, b, sizeof(*a));
}

static inline bool av_gid_is_zero(const union ibv_gid *gid)
{
	return av_gid_equal(gid, &(union ibv_gid){0});
}

static inline union ibv_gid av_gid_from_ipv4(const void *address)
{
	union ibv_gid gid = {.raw = {[10] = 0xff, [11] = 0xff}};

	memcpy(gid.raw + AV_GID_IPV4_OFFSET, address, 4);
	return gid;
}

static inline bool av_gid_is_ipv4(const union ibv_gid *gid)
{
	static const uint8_t prefix[AV_GID_IPV4_OFFSET] = {[10] = 0xff, [11] = 0xff};

	return !memcmp(gid, prefix, sizeof(prefix));
}

static inline bool av_gid_is_link_local(const union ibv_gid *gid)
{
	return gid->raw[0] == 0xfe && (gid->raw[1] & 0xc0) == 0x80;
}

enum av_gid_kind {
	AV_GID_IPV4,
	AV_GID_IPV6,
	AV_GID_LINK_LOCAL
};

static inline enum av_gid_kind av_gid_kind(const union ibv_gid *gid)
{
	if (av_gid_is_ipv4(gid))
		return AV_GID_IPV4;
	return av_gid_is_link_local(gid) ? AV_GID_LINK_LOCAL : AV_GID_IPV6;
}

static inline bool av_gid_is_loopback(const union ibv_gid *gid)
{
	return av_gid_is_ipv4(gid) ? gid->raw[AV_GID_IPV4_OFFSET] == IN_LOOPBACKNET
				   : !memcmp(gid, &in6addr_loopback, sizeof(*gid));
}

static inline bool av_gid_is_multicast(const union ibv_gid *gid)
{
	return av_gid_is_ipv4(gid) ? gid->raw[AV_GID_IPV4_OFFSET] >> 4 == 0xe : gid->raw[0] == 0xff;
}

/* False unless the address is IPv4 or IPv6. */
static inline bool av_gid_from_address(const struct sockaddr *address, union ibv_gid *gid)
{
	if (address->sa_family == AF_INET)
		*gid = av_gid_from_ipv4(&((const struct sockaddr_in *)address)->sin_addr);
	else if (address->sa_family == AF_INET6)
		memcpy(gid, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof(*gid));
	else
		return false;
	return true;
}

static inline struct av_gid_text av_gid_text(const union ibv_gid *gid)
{
	struct av_gid_text result;
	bool ipv4 = av_gid_is_ipv4(gid);

	inet_ntop(ipv4 ? AF_INET : AF_INET6, gid->raw + (ipv4 ? AV_GID_IPV4_OFFSET : 0),
		  result.text, sizeof(result.text));
	return result;
}

#define AV_FIRST_MULTICAST_LID 0xc000
#define AV_MULTICAST_LIDS 0x3fff

/* Every member must arrive at the same LID, and there is nobody to hand them out. */
static inline uint16_t av_multicast_lid(const union ibv_gid *gid)
{
	uint32_t hash = 0;

	for (size_t i = 0; i < sizeof(*gid); i++)
		hash = hash * 31 + gid->raw[i];
	return (uint16_t)(AV_FIRST_MULTICAST_LID + hash % AV_MULTICAST_LIDS);
}
