/* The addresses of rdma_cm, in one form for IPv4, IPv6 and InfiniBand. */
#pragma once

#include <rdma/rdma_user_cm.h>
#include <sys/socket.h>

#include "wire/gid.h"

#define AV_CM_IP_HEADER_BYTES 36

struct av_cm_address {
	union ibv_gid gid; /* zero for the wildcard of any family */
	uint32_t scope;
	uint16_t family; /* AF_UNSPEC while there is no address */
	uint16_t port;
};

struct av_cm_address_text {
	char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

static inline bool av_cm_is_wildcard(const struct av_cm_address *address)
{
	return av_gid_equal(&address->gid, &(union ibv_gid){0});
}

/* False if the family is unknown, or needs more than size bytes. AF_UNSPEC is no address. */
bool av_cm_address_import(const void *sockaddr, size_t size, struct av_cm_address *address);
/* Returns the size. An InfiniBand address names its port space too. */
size_t av_cm_address_export(const struct av_cm_address *address, uint16_t space,
			    struct sockaddr_storage *sockaddr);
struct av_cm_address_text av_cm_address_text(const struct av_cm_address *address);
const char *av_cm_space_name(uint16_t space);

/* The header that leads the private data of a request between IP addresses. */
void av_cm_put_ip_header(uint8_t header[AV_CM_IP_HEADER_BYTES], const struct av_cm_address *source,
			 const struct av_cm_address *destination);
/* The destination's port is not part of it. */
bool av_cm_get_ip_header(const uint8_t header[AV_CM_IP_HEADER_BYTES], struct av_cm_address *source,
			 struct av_cm_address *destination);
