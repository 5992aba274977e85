/* Longer copies, where memmove can be beaten or cannot be used. */
#pragma once

#include "memory/access/sequence.h"

#define AV_BULK_BYTES 2048
#define AV_SHORTEST_STRIDED 128

AV_INLINE bool av_buffers_overlap(const void *to, const void *from, size_t length)
{
	return (uintptr_t)to - (uintptr_t)from + length - 1 < 2 * length - 1;
}

/* As memmove, for at least AV_BULK_BYTES. A later releasing store comes after all of it. */
void av_copy_bulk(void *to, const void *from, size_t length);
/* The same as sequences, for at least AV_SHORTEST_STRIDED bytes that do not overlap. */
bool av_move_bulk(struct av_sequence sequence, char *to, const char *from, size_t length);
