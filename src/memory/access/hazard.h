/*
 * Revocation. A thread touches registered memory, or writes to a peer's arena, only inside a hazard
 * section, which names the target process, a channel (a queue number, or 0) and a registered range
 * (or 0).
 *
 *   user:     e = av_epoch(target); check; av_hazard_enter(e); touch; av_hazard_leave()
 *   revoker:  withdraw what was published; av_revoke()
 *
 * Sections are short (at most AV_SECTION_BYTES are copied), do not nest, and take no lock that a
 * revoker may hold.
 *
 * Ordering: the user publishes its section and then reads the epoch; the revoker raises the epoch
 * and then reads the sections. All four are sequentially consistent, so one sees the other.
 *
 * A peer that stays in its section for too long, as a stopped one does, is cut off. Its accesses to
 * mapped pages (sequence.h) and its CMA calls (cma.c) then do nothing.
 *
 * tests/models/revocation.pml checks the protocol.
 */
#pragma once

#include <sys/uio.h>

#include "ipc/arena.h"
#include "ipc/peer.h"
#include "memory/region/range.h"

#define AV_SECTION_BYTES (1U << 20)

/* One thread's published slot, in its own process's arena. */
struct av_hazard {
	/* The target's member id (0 outside a section) above a count of the thread's sections. */
	AV_OWN_LINE _Atomic uint64_t section;
	_Atomic uint64_t names; /* the channel above the range */
	_Atomic uint64_t cut;   /* the last section that a revoker gave up waiting for */
	_Atomic uint32_t taken;
	_Atomic int32_t thread;
	struct iovec remote[3]; /* of a CMA call; a revoker clears the first address */
};

extern AV_THREAD_LOCAL struct av_hazard *av_thread_hazard;
struct av_hazard *av_hazard_claim(void);

/* The calling thread's slot. Never NULL. */
AV_INLINE struct av_hazard *av_hazard_slot(void)
{
	return likely(av_thread_hazard) ? av_thread_hazard : av_hazard_claim();
}

/* Rises with each revocation in that process. What was checked under one value holds while it
 * stays. */
static inline uint32_t av_epoch(const struct av_peer *peer)
{
	return av_acquire(&av_arena_header(peer->arena)->epoch);
}

AV_INLINE uint64_t av_hazard_names(uint32_t channel, av_range_id range_id)
{
	return (uint64_t)channel << 32 | range_id;
}

AV_INLINE uint64_t av_hazard_next(const struct av_hazard *slot, av_member_id target)
{
	return (uint64_t)target << 32 | (uint32_t)(av_load(&slot->section) + 1);
}

AV_INLINE void av_hazard_publish(struct av_hazard *slot, av_member_id target)
{
	atomic_exchange(&slot->section, av_hazard_next(slot, target));
}

/* Inside a section: whether a revoker has given up waiting for us. */
AV_INLINE bool av_hazard_is_cut(const struct av_hazard *slot)
{
	atomic_signal_fence(memory_order_seq_cst);
	return unlikely(av_load(&slot->cut) == av_load(&slot->section));
}

AV_INLINE void av_hazard_leave(struct av_hazard *slot)
{
	av_release(&slot->section, (uint32_t)av_load(&slot->section));
}

/* The second half of entering, once the section is published. */
AV_INLINE bool av_hazard_confirm(struct av_hazard *slot, const struct av_peer *target,
				 uint32_t epoch)
{
	if (likely(atomic_load(&av_arena_header(target->arena)->epoch) == epoch))
		return true;
	av_hazard_leave(slot);
	return false;
}

/* False, and outside the section, if the target's epoch has moved on. */
AV_INLINE bool av_hazard_enter(struct av_hazard *slot, const struct av_peer *target, uint32_t epoch,
			       uint32_t channel, av_range_id range_id)
{
	av_release(&slot->names, av_hazard_names(channel, range_id));
	av_hazard_publish(slot, target->id);
	return av_hazard_confirm(slot, target, epoch);
}

/* A section that touches only our own memory. Check after entering. */
AV_INLINE void av_hazard_enter_own(struct av_hazard *slot)
{
	av_hazard_publish(slot, av_self->id);
	(void)atomic_load(&av_arena_header(av_arena)->epoch);
}

/*
 * Raises our epoch. Then waits for every earlier section of our own threads, and, for a bounded
 * time, for the earlier sections of peers that name the channel or the range. Those that overstay
 * are cut off from our memory. Not inside a section.
 */
void av_revoke(uint32_t channel, av_range_id range_id);

/* av_arena_free, put off for as long as a section that was cut off could still write there. */
void av_retire(void *memory, size_t size);
