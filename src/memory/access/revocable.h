/*
 * Copies and atomics on a peer's mapped pages, inside a hazard section. Each returns false if the
 * section was cut off first. One that returns true took effect before the revoker went on.
 */
#pragma once

#include "memory/access/copy.h"
#include "memory/access/hazard.h"
#include "memory/access/sequence.h"

/* Set with the thread's slot. */
extern AV_THREAD_LOCAL uint64_t *av_thread_descriptor;
void av_revocable_start_thread(void);
/* Without rseq nothing could stop a late store, so such a process maps no peer's pages. */
bool av_has_sequences(void);

AV_INLINE struct av_sequence av_sequence_in(const struct av_hazard *slot)
{
	return (struct av_sequence){av_thread_descriptor, &slot->cut, av_load(&slot->section)};
}

bool av_revocable_copy(const struct av_hazard *slot, void *to, const void *from, size_t length);
bool av_revocable_copy_then_word(const struct av_hazard *slot, void *to, const void *from,
				 size_t length);

/* The final aligned word (up to 8 bytes) is stored last, once and whole. */
AV_INLINE bool av_revocable_copy_ordered(const struct av_hazard *slot, void *to, const void *from,
					 size_t length)
{
	if (unlikely(length != 8 || (uintptr_t)to % 8))
		return av_revocable_copy_then_word(slot, to, from, length);
	av_order_stores();
	return av_move_word(av_sequence_in(slot), to, from, 8);
}

/* One aligned word of 4 bytes, in the peer's arena. */
AV_INLINE bool av_revocable_store(const struct av_hazard *slot, _Atomic uint32_t *to,
				  const uint32_t *from)
{
	return av_move_word(av_sequence_in(slot), (void *)to, from, sizeof(*to));
}

bool av_revocable_atomic(const struct av_hazard *slot, void *word, const struct av_atomic *atomic,
			 uint64_t *old);
