/*
 * Taking a lock and entering a hazard section cost a locked instruction each. So a thread that
 * expects the same section as last time publishes it before it takes the lock, and one serves both.
 *
 * Ordering: on x86 the lock's exchange is a full fence, so the section is published before the
 * epoch is read, as hazard.h requires. The entry is read without the lock, and may be stale or
 * torn. Nothing is touched under a wrong one, so to a revoker it is a section that came too late.
 * A section that was cut off before we had the lock could do nothing, so a new one is entered.
 */
#pragma once

#include "memory/access/hazard.h"
#include "os/lock.h"

#if defined(__x86_64__)
#define AV_LOCK_IS_A_FENCE true
#else
#define AV_LOCK_IS_A_FENCE false
#endif

/* The last section that was entered under some lock. All zero at first. */
struct av_speculative_entry {
	_Atomic av_member_id target;
	_Atomic uint64_t names;
};

/* Ends a section that was published in vain, if there is one. */
AV_INLINE void av_speculative_withdraw(void)
{
	struct av_hazard *slot = av_thread_hazard;

	if (likely(slot) && unlikely(av_load(&slot->section) >> 32))
		av_hazard_leave(slot);
}

/* Not inside a section. Enter or withdraw next, before anything that may wait or take a lock. */
AV_INLINE void av_speculative_lock(const struct av_speculative_entry *entry, struct av_lock *lock)
{
	struct av_hazard *slot = av_thread_hazard;
	av_member_id target = av_load(&entry->target);

	if (AV_LOCK_IS_A_FENCE && likely(slot && target)) {
		av_release(&slot->names, av_load(&entry->names));
		av_release(&slot->section, av_hazard_next(slot, target));
		atomic_signal_fence(memory_order_seq_cst);
	}
	if (unlikely(!av_trylock(lock))) {
		av_speculative_withdraw(); /* the holder may be a revoker */
		av_lock_contended(lock);
	}
}

/* As av_hazard_enter, with the lock held. */
AV_INLINE bool av_speculative_enter(struct av_speculative_entry *entry, struct av_hazard *slot,
				    const struct av_peer *target, uint32_t epoch, uint32_t channel,
				    av_range_id range_id)
{
	uint64_t names = av_hazard_names(channel, range_id);

	if (likely(av_load(&slot->section) >> 32 == target->id && av_load(&slot->names) == names &&
		   !av_hazard_is_cut(slot)))
		return av_hazard_confirm(slot, target, epoch);
	av_store(&entry->target, target->id);
	av_store(&entry->names, names);
	return av_hazard_enter(slot, target, epoch, channel, range_id);
}
