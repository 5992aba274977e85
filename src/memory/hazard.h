/*
 * Revocation. A thread touches registered memory, or writes to a peer's arena, only inside a hazard
 * section, which names the target process, a channel (a queue number, or 0) and a pin (or 0).
 *
 *   user:     e = av_epoch(target); check; av_hazard_enter(e); touch; av_hazard_leave()
 *   revoker:  withdraw what was published; av_revoke()
 *
 * Sections are short (at most AV_SECTION_BYTES are copied), do not nest, and take no lock that a
 * revoker may hold.
 */
#pragma once

#include "fabric/arena.h"
#include "fabric/peer.h"
#include "memory/pin.h"

#define AV_SECTION_BYTES (1U << 20)

/* One thread's published slot. */
struct av_hazard;

/* The calling thread's slot. Never NULL. */
struct av_hazard *av_hazard_slot(void);

/* Rises with each revocation in that process. What was checked under one value holds while it
 * stays. */
static inline uint32_t av_epoch(const struct av_peer *peer)
{
	return av_acquire(&av_arena_header(peer->arena)->epoch);
}

/* False, and outside the section, if the target's epoch has moved on. */
bool av_hazard_enter(struct av_hazard *slot, const struct av_peer *target, uint32_t epoch,
		     uint32_t channel, av_pin_id pin);
/* A section that touches only our own memory. Check after entering. */
void av_hazard_enter_own(struct av_hazard *slot);
/* False if a revoker gave up waiting for us: what we wrote may be lost, what we read may be wrong.
 */
bool av_hazard_leave(struct av_hazard *slot);

/*
 * Raises our epoch. Then waits for every earlier section of our own threads, and, for a bounded
 * time, for the earlier sections of peers that name the channel or the pin. Those that overstay are
 * cut off from our memory. Not inside a section.
 */
void av_revoke(uint32_t channel, av_pin_id pin);

/* av_arena_free, put off for as long as a section that was cut off could still write there. */
void av_retire(void *memory, size_t size);
