/* What a client and its proxy say to each other over SCIF: records of two fixed sizes. */
#pragma once

#include <anyverbs_proxy.h>
#include <netinet/in.h>

/* Both the first command and its reply keep their place and size in every version. */
#define PROTOCOL_VERSION 0x61767001U

union address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

/* A region, and where the client's SCIF windows show it. */
struct registration {
	uint64_t address, length;
	int64_t offset;
	uint32_t access;
};

/* Each but the posts gets one REPLY. */
enum command_kind {
	HELLO = 1,
	REGISTER,
	DEREGISTER,
	LISTEN,
	CONNECT,
	DISCONNECT,
	POST_SEND,
	POST_RECV,
};

struct command {
	uint32_t kind;
	uint32_t subject; /* the version, a key or a connection */
	union {
		struct registration registration;
		union address address;
		struct avp_request request;
	};
};

enum notice_kind {
	REPLY = 1,
	ACCEPTED,
	COMPLETION
};

struct notice {
	uint32_t kind;
	int32_t error;    /* of a reply */
	uint32_t subject; /* a new key or connection */
	uint32_t unused;
	struct avp_completion completion;
};

/* A key is its region's slot under a tag that tells it from the slot's earlier keys. */
static inline uint32_t slot_of_key(uint32_t key)
{
	return key % AVP_MAX_REGIONS;
}
