/* Copies and atomics on memory that another process may be watching. */
#pragma once

#include <string.h>

#include "os/util.h"

/* A CPU atomic on a word of 4 or 8 bytes. The masks are all ones, and all zeros for an add, when
 * plain. */
struct av_atomic {
	enum {
		AV_COMPARE_SWAP,
		AV_FETCH_ADD,
		AV_SWAP
	} kind;
	uint8_t size;
	bool big_endian;     /* how the word is stored; the operands and the result are numbers */
	uint64_t value;      /* to swap in, or to add */
	uint64_t value_mask; /* the bits to swap; for an add, the bits that no carry leaves */
	uint64_t compare, compare_mask;
};

static inline bool av_is_plain_add(const struct av_atomic *atomic)
{
	return atomic->kind == AV_FETCH_ADD && atomic->size == 8 && !atomic->value_mask &&
	       !atomic->big_endian;
}

/* Gives the number that stored stands for, and what to store in its place. False if that is the
 * same. */
bool av_atomic_next(const struct av_atomic *atomic, uint64_t stored, uint64_t *old, uint64_t *next);
/* Returns the old value. */
uint64_t av_atomic_apply(void *word, const struct av_atomic *atomic);

/* Only copy.c can hide a copy from ThreadSanitizer. */
#ifdef __SANITIZE_THREAD__
#define AV_INLINE_COPIES 0
#else
#define AV_INLINE_COPIES 1
#endif

#define AV_COPY_ENDS(size)                                                          \
	do {                                                                        \
		char head[size], tail[size];                                        \
		__builtin_memcpy(head, from, size);                                 \
		__builtin_memcpy(tail, (const char *)from + length - (size), size); \
		__builtin_memcpy(to, head, size);                                   \
		__builtin_memcpy((char *)to + length - (size), tail, size);         \
	} while (0)

/* The halves of av_copy and av_copy_ordered that are too long to inline. */
void av_copy_long(void *to, const void *from, size_t length);
void av_copy_then_word(void *to, const void *from, size_t length);

/* memmove, tuned for memory that the other side will read. */
AV_INLINE void av_copy(void *to, const void *from, size_t length)
{
	if (length > 32 || !AV_INLINE_COPIES) {
		av_copy_long(to, from, length);
	} else if (length >= 16) {
		AV_COPY_ENDS(16);
	} else if (length >= 8) {
		AV_COPY_ENDS(8);
	} else if (length >= 4) {
		AV_COPY_ENDS(4);
	} else if (length >= 2) {
		AV_COPY_ENDS(2);
	} else if (length) {
		*(char *)to = *(const char *)from;
	}
}

/* The size of the final aligned word of a write: 8, 4, 2 or 1. length is not 0. */
AV_INLINE size_t av_final_word(uint64_t address, size_t length)
{
	uint64_t end = (address + length) | 8;
	size_t size = end & -end;

	while (size > length)
		size /= 2;
	return size;
}

/* As av_copy, but the final aligned word (up to 8 bytes) is stored last, once and whole. */
AV_INLINE void av_copy_ordered(void *to, const void *from, size_t length)
{
	if (likely(AV_INLINE_COPIES && length == 8 && (uintptr_t)to % 8 == 0)) {
		uint64_t word;

		__builtin_memcpy(&word, from, 8);
		__atomic_store_n((uint64_t *)to, word, __ATOMIC_RELEASE);
	} else {
		av_copy_then_word(to, from, length);
	}
}
