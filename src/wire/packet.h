/* The InfiniBand transport headers, as they follow the UDP header of a RoCEv2 packet. */
#pragma once

#include <infiniband/verbs.h>

#include "os/util.h"

#define AV_DEFAULT_PKEY 0xffff
#define AV_BTH_BYTES 12
#define AV_ICRC_BYTES 4
#define AV_CNP_PADDING 16
#define AV_MAX_HEADER_BYTES 64
#define AV_MAX_PAYLOAD 4096
#define AV_MAX_PACKET (AV_MAX_HEADER_BYTES + AV_MAX_PAYLOAD + AV_ICRC_BYTES)
/* Where the BTH has the upper two bytes of the destination QP, which are its block. */
#define AV_BTH_BLOCK_OFFSET 5

/* An opcode is a transport plus an operation. */
enum av_transport {
	AV_RC = 0x00,
	AV_UC = 0x20,
	AV_UD = 0x60,
	AV_XRC = 0xa0,
	AV_TRANSPORT_BITS = 0xe0
};

enum av_operation {
	AV_OP_SEND_FIRST = 0x00,
	AV_OP_SEND_ONLY = 0x04,
	AV_OP_WRITE_FIRST = 0x06,
	AV_OP_READ = 0x0c,
	AV_OP_RESPONSE_FIRST,
	AV_OP_RESPONSE_MIDDLE,
	AV_OP_RESPONSE_LAST,
	AV_OP_RESPONSE_ONLY,
	AV_OP_ACK,
	AV_OP_ATOMIC_ACK,
	AV_OP_COMPARE_SWAP,
	AV_OP_FETCH_ADD,
	AV_OP_SEND_LAST_INVALIDATE = 0x16,
	AV_OP_SEND_ONLY_INVALIDATE,
	AV_OPERATIONS
};

/* Whole opcodes. The last two are ours, from the range that is left to manufacturers. */
#define AV_OPCODE_CNP 0x81
#define AV_OPCODE_RC_MASKED_ATOMIC 0xc0
#define AV_OPCODE_XRC_MASKED_ATOMIC 0xe0

enum av_trait {
	AV_IS_SEND = 1 << 0,
	AV_IS_WRITE = 1 << 1,
	AV_IS_READ = 1 << 2,
	AV_IS_ATOMIC = 1 << 3,
	AV_IS_RESPONSE = 1 << 4,
	AV_IS_CNP = 1 << 5,
	AV_IS_FIRST = 1 << 6,
	AV_IS_LAST = 1 << 7,
	AV_HAS_XRCETH = 1 << 8,
	AV_HAS_DETH = 1 << 9,
	AV_HAS_RETH = 1 << 10,
	AV_HAS_MASKS = 1 << 11,
	AV_HAS_AETH = 1 << 12,
	AV_HAS_ORIGINAL = 1 << 13,
	AV_HAS_IMMEDIATE = 1 << 14,
	AV_HAS_IETH = 1 << 15,
	AV_HAS_PAYLOAD = 1 << 16,
};

enum av_syndrome {
	AV_SYNDROME_ACK = 0x1f, /* with no credit information */
	AV_SYNDROME_RNR = 0x20, /* plus a timer code */
	AV_SYNDROME_NAK = 0x60,
	AV_SYNDROME_SEQUENCE = 0x60,
	AV_SYNDROME_INVALID,
	AV_SYNDROME_ACCESS,
	AV_SYNDROME_OPERATION,
	AV_SYNDROME_CLASS_BITS = 0x60,
	AV_SYNDROME_CODE_BITS = 0x1f
};

/* Only the fields of the opcode's headers have a meaning. */
struct av_packet {
	uint8_t opcode;
	bool solicited, ack_request;
	uint8_t syndrome;
	uint32_t dest_qp, psn, msn;
	uint32_t srq_number, qkey, source_qp;
	uint32_t rkey, dma_length;
	uint32_t immediate; /* in network order, as posted; or the key to invalidate */
	uint32_t length;    /* of the payload */
	uint64_t address;
	uint64_t value; /* to swap in or to add; in a response, the original */
	uint64_t compare;
	struct {
		uint8_t kind, size, big_endian;
		uint64_t value, compare;
	} masks;
	const void *payload;
};

/* A set of enum av_trait; 0 if there is no such opcode. */
unsigned av_opcode_traits(uint8_t opcode);
enum av_transport av_opcode_transport(uint8_t opcode);
enum av_transport av_qp_transport(enum ibv_qp_type type);

/* On the wire, from the BTH to the ICRC. */
uint32_t av_packet_length(const struct av_packet *packet);
/* Writes the headers, and returns their length. */
size_t av_packet_write(const struct av_packet *packet, uint8_t to[AV_MAX_HEADER_BYTES]);
/* bytes is a whole UDP payload. False if it is malformed or for another partition. */
bool av_packet_parse(struct av_packet *packet, const uint8_t *bytes, size_t length);

/*
 * Sets what a work request decides for one packet of a SEND, WRITE, READ or plain atomic: the
 * opcode and its headers. False for another request.
 */
bool av_packet_for_request(struct av_packet *packet, enum av_transport transport,
			   const struct ibv_send_wr *wr, uint32_t message_length, bool first,
			   bool last);
uint8_t av_response_opcode(enum av_transport transport, bool first, bool last);

static inline uint32_t av_padding(uint32_t payload_length)
{
	return -payload_length % 4;
}

static inline uint32_t av_mtu_bytes(enum ibv_mtu mtu)
{
	return 128U << mtu;
}

/* An empty message has one. */
static inline uint32_t av_packet_count(uint32_t message_length, uint32_t mtu)
{
	return message_length <= mtu ? 1 : (message_length - 1) / mtu + 1;
}

/* a - b, for 24-bit sequence numbers that wrap. */
static inline int32_t av_psn_distance(uint32_t a, uint32_t b)
{
	return (int32_t)((a - b) << 8) >> 8;
}
