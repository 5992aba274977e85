/*
 * Parting packets: what the port daemon sends for this process once it has ended, however it ends.
 * On hardware the adapter has already sent each ACK, and the kernel closes each connection.
 *
 * The entries form a list in the arena, which the daemon reads after the process has gone. The
 * process may die at any instruction, so one release store of `message` publishes or withdraws a
 * packet, after all else that it needs has been written. Entries are reused, and never unlinked.
 */
#pragma once

#include "os/util.h"
#include "wire/mad.h"
#include "wire/packet.h"

struct av_parting {
	/* 0 for none. For a MAD, its arena offset; for an ACK, av_parting_ack's value. */
	_Atomic uint64_t message;
	_Atomic uint32_t next; /* an arena offset */
	uint32_t next_free;
	struct av_parting_address {
		union ibv_gid source, dest;
		uint32_t dest_qp;
		uint8_t opcode, traffic_class;
	} address;
};

#define AV_PARTING_MSN_SHIFT 32
#define AV_PARTING_VALID (UINT64_C(1) << 31)

static inline bool av_parting_is_mad(const struct av_parting *parting)
{
	return av_opcode_transport(parting->address.opcode) == AV_UD;
}

static inline uint64_t av_parting_ack(uint32_t psn, uint32_t msn)
{
	return (uint64_t)msn << AV_PARTING_MSN_SHIFT | AV_PARTING_VALID | psn;
}

/* The arena offset of the list's first entry, or 0 if the arena is full. Any lock may be held. */
uint32_t av_parting_list(void);
/* An entry with no message yet. NULL if the arena is full. */
struct av_parting *av_parting_create(const struct av_parting_address *address);
/* Ignores NULL. */
void av_parting_destroy(struct av_parting *parting);
/* Replaces the entry's MAD. NULL withdraws it. */
void av_parting_set_mad(struct av_parting *parting, const uint8_t *mad);
void av_parting_forget(void);
