/* One request, and the messages that answer it. */
#pragma once

#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>

#include "os/emulated_file.h"
#include "topology/ports.h"

/* What the kernel puts in a datagram for a reader whose buffer is one page. */
#define AV_NETLINK_DATAGRAM 3776

struct av_exchange {
	struct av_file *file;
	uint32_t port_id;
	const struct nlmsghdr *request;
	bool dump;
	const struct av_device *device; /* if the request names one */
	const struct av_port *port;
	bool out_of_memory;
	size_t length;
	_Alignas(8) char reply[AV_NETLINK_DATAGRAM];
};

/* The value of one of the request's attributes, or NULL if it has none of at least that size. */
const void *av_netlink_find(const struct av_exchange *exchange, uint16_t type, size_t size);
bool av_netlink_find_u32(const struct av_exchange *exchange, uint16_t type, uint32_t *value);

/* The reply begins with the device's index and name, unless that is NULL. */
void av_reply_begin(struct av_exchange *exchange, const struct av_device *device);
void av_reply_bytes(struct av_exchange *exchange, uint16_t type, const void *value, size_t size);
void av_reply_u8(struct av_exchange *exchange, uint16_t type, uint8_t value);
void av_reply_u32(struct av_exchange *exchange, uint16_t type, uint32_t value);
void av_reply_u64(struct av_exchange *exchange, uint16_t type, uint64_t value);
void av_reply_text(struct av_exchange *exchange, uint16_t type, const char *text);
size_t av_reply_nest(struct av_exchange *exchange, uint16_t type);
void av_reply_end_nest(struct av_exchange *exchange, size_t nest);
void av_reply_send(struct av_exchange *exchange);

/* Ends a dump, reports an error, or acknowledges, as the request demands. */
void av_reply_finish(struct av_exchange *exchange, int error);
