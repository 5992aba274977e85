/*
 * Buffers that are too large for the caller's stack, which may be a coroutine's or a signal
 * handler's. Taking one uses neither malloc nor a lock, and cannot fail.
 */
#pragma once

#include <stddef.h>

/* A larger buffer costs two system calls and its page faults. */
#define AV_POOLED_SCRATCH_BYTES (16 << 10)

/* Declares name, a pointer to count uninitialised objects that last until the end of the block. */
#define AV_SCRATCH(type, name, count)                                                     \
	__attribute__((cleanup(av_scratch_cleanup), unused)) void *const name##_scratch = \
		av_scratch_take(sizeof(type) * (count));                                  \
	__typeof__(type) *const name = name##_scratch

/* Aligned to a cache line. Both keep errno. */
__attribute__((malloc, returns_nonnull, alloc_size(1))) void *av_scratch_take(size_t size);
void av_scratch_return(void *buffer);

static inline void av_scratch_cleanup(void *const *buffer)
{
	if (*buffer)
		av_scratch_return(*buffer);
}
