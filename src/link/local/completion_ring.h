/*
 * A completion ring carries receive completions from one process to one CQ. It lies in the CQ's
 * arena.
 *
 * The producer fills in an entry, and the bytes that it carries, and then releases the entry's
 * sequence; the consumer acquires that. The consumer releases its two counts when it has finished
 * with what they cover, and the producer acquires them before it reuses a place. A producer that
 * dies leaves at most one entry without its sequence, which is never read.
 * tests/models/completion_ring.pml checks the protocol.
 */
#pragma once

#include "device/device.h"

enum {
	AV_RING_ENTRIES = 256,
	AV_RING_BYTES = 64 << 10,
	AV_RING_MAX_CARRIED = 8 << 10,
	AV_ENTRY_BYTES = 24,
	AV_RING_AHEAD = 16, /* how far both ends of a stream prefetch */
};

enum av_entry_flags {
	AV_ENTRY_GRH = IBV_WC_GRH, /* it comes before the payload */
	AV_ENTRY_WITH_IMM = IBV_WC_WITH_IMM,
	AV_ENTRY_SOLICITED = 1 << 2,
	AV_ENTRY_WITH_INV = IBV_WC_WITH_INV,
	AV_ENTRY_CARRIES = 1 << 4,  /* the payload is in the ring, for the consumer to place */
	AV_ENTRY_DATAGRAM = 1 << 5, /* and the consumer claims the receive */
	AV_ENTRY_WRITE = 1 << 6,
	AV_ENTRY_FAILED = 1 << 7, /* immediate is the code of the cause */
};

struct av_entry_head {
	uint32_t number, incarnation; /* of the QP, or of an XRC SRQ */
	uint32_t slot, length, immediate;
	uint32_t other; /* a datagram's source QP, an XRC target QP, or else the QP's SRQ */
	uint16_t source_lid;
	uint8_t sl, flags;
};

struct av_entry {
	AV_OWN_LINE _Atomic uint32_t sequence; /* its position plus 1 */
	struct av_entry_head head;
	char bytes[AV_ENTRY_BYTES];
	uint64_t timestamp; /* only if the CQ wants it */
};

struct av_completion_ring {
	AV_OWN_LINE _Atomic uint32_t consumed;
	_Atomic uint32_t bytes_consumed;
	_Atomic uint32_t room;                 /* how many more entries the CQ could take then */
	_Atomic bool streaming;                /* the consumer finds entries in batches */
	AV_OWN_LINE _Atomic uint32_t produced; /* only a hint, and only while streaming */
	struct av_entry entries[AV_RING_ENTRIES];
	char bytes[AV_RING_BYTES];
};

_Static_assert(sizeof(struct av_entry) == AV_CACHE_LINE, "a small message costs one cache line");

AV_INLINE uint64_t av_entry_carried(const struct av_entry_head *head)
{
	if (!(head->flags & AV_ENTRY_CARRIES))
		return 0;
	return (uint64_t)head->length + (head->flags & AV_ENTRY_GRH ? AV_GRH_BYTES : 0);
}

/* Where an entry's bytes lie, as both ends work it out. Advances *count. They never wrap. */
AV_INLINE char *av_completion_ring_bytes(struct av_completion_ring *ring, struct av_entry *entry,
					 uint32_t size, uint32_t *count)
{
	if (size <= AV_ENTRY_BYTES)
		return entry->bytes;
	if (*count % AV_RING_BYTES + size > AV_RING_BYTES)
		*count = (uint32_t)av_align_up(*count, AV_RING_BYTES);
	char *bytes = ring->bytes + *count % AV_RING_BYTES;

	*count += (uint32_t)av_align_up(size, AV_CACHE_LINE);
	return bytes;
}
