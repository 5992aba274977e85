/* Big-endian fields of 1 to 8 bytes, behind a cursor that advances. */
#pragma once

#include <endian.h>
#include <string.h>

#include "os/util.h"

AV_INLINE void av_put(uint8_t **cursor, uint64_t value, size_t size)
{
	uint64_t big = htobe64(value << (64 - 8 * size));

	memcpy(*cursor, &big, size);
	*cursor += size;
}

AV_INLINE uint64_t av_take(const uint8_t **cursor, size_t size)
{
	uint64_t big = 0;

	memcpy(&big, *cursor, size);
	*cursor += size;
	return be64toh(big) >> (64 - 8 * size);
}

AV_INLINE uint64_t av_field(const uint8_t *at, size_t size)
{
	return av_take(&at, size);
}
