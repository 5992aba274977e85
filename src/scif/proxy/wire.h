/*
 * What two proxies say to each other, little-endian, in SENDs of one size.
 *
 *   sender:    pulls a segment from its client into staging      SEGMENT ->
 *   receiver:  READs it into staging, places it in its client    <- ACK
 *
 * At most WINDOW segments are unacknowledged, and each ACK covers at least one, which bounds the
 * receives that either side needs. The side that connected speaks first, with an ACK of nothing.
 */
#pragma once

#include <stdint.h>

/*
 * In the private data of the request and of the reply. A peer without it is a plain verbs program.
 */
#define GREETING "anyverbs proxy 1"
#define GREETING_BYTES (sizeof(GREETING) - 1)

#define WINDOW 64U
#define SEGMENT_BYTES (128U << 10)

enum packet_kind {
	SEGMENT = 1,
	ACK
};

struct packet {
	uint32_t kind;
	union {
		struct {
			uint32_t opcode;
			uint32_t total, position,
				length; /* of the message, and of this part of it */
			uint32_t imm_data;
			uint32_t source_key, target_key;
			uint64_t source,
				target; /* in the sender's staging; the message's remote_addr */
		} __attribute__((packed));
		struct {
			uint32_t placed; /* segments so far */
			uint32_t status; /* if not 0, the next one has failed and no more will be
					    placed */
		};
	};
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "packets are sent as they lie in memory");
