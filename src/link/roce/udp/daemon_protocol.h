/*
 * Between a process and the port daemon of its interface. The daemon listens on an abstract socket.
 * Only one process can bind that name, and it belongs to the network namespace, as the port does.
 *
 * For several interfaces there is one daemon, with the index 0 and an empty name. It has the port
 * on all, so that a poll stays one system call, and each process drops what came by another
 * interface.
 */
#pragma once

#include <net/if.h>
#include <unistd.h>

#include "ipc/fabric.h"
#include "wire/envelope.h"

#define AV_DAEMON_PROGRAM "anyverbs-keeper"
#define AV_DAEMON_VERSION 3

/* A service that a process listens for; an address of zeros stands for all. */
struct av_mad_service {
	uint64_t id;
	union ibv_gid address;
};

static inline bool av_same_service(const struct av_mad_service *a, const struct av_mad_service *b)
{
	return a->id == b->id && av_gid_equal(&a->address, &b->address);
}

struct av_daemon_request {
	uint32_t version;
	uint32_t serial;
	uint64_t token; /* av_fabric_token */
	enum {
		AV_DAEMON_HELLO, /* its reply carries a UDP socket and a relay socket */
		AV_DAEMON_BLOCK,
		AV_DAEMON_SERVICE,
		AV_DAEMON_PARTING, /* it carries the arena */
		AV_DAEMON_HOLD,    /* it carries a mapped memfd, and needs no HELLO */
	} kind;
	uint32_t adding; /* or else removing */
	union {
		struct av_daemon_hello {
			av_member_id member;
			uint64_t fabric_device, fabric_inode;
			char interface[IF_NAMESIZE];
		} hello;
		uint32_t block, parting_list;
		struct av_mad_service service;
	};
};

/* Beside what the system says: EACCES for a stranger, EXDEV for another fabric, and EPROTO for
 * another version. */
struct av_daemon_reply {
	uint32_t serial;
	int32_t error;
};

/* The relay socket carries packets that the wrong socket has received, in both directions. */
struct av_relayed {
	struct av_envelope envelope;
	uint8_t bytes[AV_MAX_PACKET];
};

#define AV_RELAYED_HEADER offsetof(struct av_relayed, bytes)

/* The control data for the descriptors of a request or a reply. */
union av_daemon_control {
	struct cmsghdr header;
	char space[CMSG_SPACE(2 * sizeof(int))];
};

/* An abstract socket has no permissions, so each end checks the other. */
static inline uid_t av_peer_user(int fd)
{
	struct ucred other = {.uid = (uid_t)-1};

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &other, &(socklen_t){sizeof(other)});
	return other.uid;
}
