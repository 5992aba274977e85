/* The IP and UDP headers around a packet, and the invariant CRC that covers part of them. */
#pragma once

#include "wire/crc.h"
#include "wire/gid.h"
#include "wire/packet.h"

#define AV_ROCE_PORT 4791
#define AV_MAX_ENVELOPE_BYTES 48
#define AV_DEFAULT_HOP_LIMIT 64

/* The low bits of the traffic class. */
#define AV_ECN_BITS 3
#define AV_ECN_CAPABLE 2
#define AV_ECN_CONGESTED 3

struct av_envelope {
	union ibv_gid source, dest;
	uint16_t source_port;
	uint16_t id; /* IPv4's identification */
	uint8_t traffic_class, hop_limit;
	uint32_t ifindex; /* on which it arrived */
};

/* The headers for a UDP payload of this length, with no UDP checksum. Returns their length. */
size_t av_envelope_write(const struct av_envelope *envelope, size_t length,
			 uint8_t to[AV_MAX_ENVELOPE_BYTES]);

/* What leads a UD receive: an IPv6 header, or 20 zeros and an IPv4 header. */
void av_envelope_grh(const struct av_envelope *envelope, size_t length, struct ibv_grh *grh);

/*
 * Packets of one length and envelope share a seed, whatever their identifications. av_icrc_start
 * turns it into the CRC for av_crc to continue over the packet, from its BTH up to its ICRC.
 */
uint32_t av_icrc_seed(const struct av_envelope *envelope, size_t length);
uint32_t av_icrc_start(uint32_t seed, const struct av_envelope *envelope, const uint8_t *bth);
void av_icrc_store(uint8_t to[AV_ICRC_BYTES], uint32_t icrc);

/* Fills in the last bytes of a whole packet. */
void av_icrc_seal(const struct av_envelope *envelope, uint8_t *bytes, size_t length);

/*
 * Checks a whole packet that has parsed. A UDP socket hides the IPv4 identification, so this finds
 * the one that fits, if there is one, and stores it in the envelope.
 */
bool av_icrc_check(struct av_envelope *envelope, const uint8_t *bytes, size_t length);
/* The same for packets that lie end to end. Gives how many come before the first damaged one. */
uint32_t av_icrc_check_run(struct av_envelope *envelope, const uint8_t *bytes, size_t length,
			   uint32_t count);
