/* Between GIDs and envelopes on one side, and socket addresses and control data on the other. */
#pragma once

#include <netinet/in.h>

#include "wire/envelope.h"

union av_address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

/* An IPv4 GID gives an AF_INET address. Returns its length. */
socklen_t av_address_of(const union ibv_gid *gid, uint16_t port, unsigned ifindex,
			union av_address *address);

/* For an int option. Returns 0 or an errno. */
int av_set_option(int fd, int level, int name, int value);

/*
 * Prepares a socket for sending from this address, on a port of RoCE's source range. It forbids
 * fragments, because Linux then gives a packet of an unconnected socket the IPv4 identification 0,
 * and the segments of one send 0, 1, 2 and so on. The ICRC covers that field. Returns 0 or an
 * errno.
 */
int av_udp_bind_source(int fd, const union ibv_gid *source, const char *interface, unsigned ifindex,
		       uint16_t *port);

/* What recvmsg needs beside the bytes. */
struct av_udp_slot {
	union av_address from;
	struct iovec buffer;
	_Alignas(struct cmsghdr) char control[160];
};

/* Makes a socket report all that an envelope holds. */
void av_udp_ask_for_envelopes(int fd);
void av_udp_prepare(struct msghdr *message, struct av_udp_slot *slot, void *bytes, size_t size);
/* Returns the length of each packet if GRO has joined several, else 0. */
size_t av_udp_envelope(struct msghdr *message, struct av_envelope *envelope);
