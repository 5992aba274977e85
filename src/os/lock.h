/* The lock of the data path: private to a process, all zero when free, not recursive. */
#pragma once

#include "os/util.h"

struct av_lock {
	_Atomic uint32_t held;
};

void av_lock_contended(struct av_lock *lock);

AV_INLINE bool av_trylock(struct av_lock *lock)
{
	return !atomic_exchange_explicit(&lock->held, 1, memory_order_acquire);
}

AV_INLINE void av_lock(struct av_lock *lock)
{
	if (unlikely(!av_trylock(lock)))
		av_lock_contended(lock);
}

AV_INLINE void av_unlock(struct av_lock *lock)
{
	av_release(&lock->held, 0);
}

/* One step of a wait for another thread: spins at first, then sleeps. *round starts at 0. */
void av_back_off(unsigned *round);
