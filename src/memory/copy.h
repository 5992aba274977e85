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

/* Returns the old value. */
uint64_t av_atomic_apply(void *word, const struct av_atomic *atomic);

/* memcpy, tuned for memory that the other side will read. */
void av_copy(void *to, const void *from, size_t length);

/* As av_copy, but the final aligned word (up to 8 bytes) is stored last, once and whole. */
void av_copy_ordered(void *to, const void *from, size_t length);
