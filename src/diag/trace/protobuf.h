/* Writes protocol buffers. The caller makes sure of the room; each call returns the new end. */
#pragma once

#include <endian.h>
#include <string.h>

#include "os/util.h"

enum av_pb_wire_type {
	AV_PB_VARINT,
	AV_PB_FIXED64,
	AV_PB_BYTES
};

AV_INLINE uint8_t *av_pb_varint(uint8_t *at, uint64_t value)
{
	for (; value >= 0x80; value >>= 7)
		*at++ = (uint8_t)(value | 0x80);
	*at++ = (uint8_t)value;
	return at;
}

AV_INLINE uint8_t *av_pb_number(uint8_t *at, unsigned field, uint64_t value)
{
	return av_pb_varint(av_pb_varint(at, field << 3 | AV_PB_VARINT), value);
}

AV_INLINE uint8_t *av_pb_fixed64(uint8_t *at, unsigned field, uint64_t value)
{
	value = htole64(value);
	at = av_pb_varint(at, field << 3 | AV_PB_FIXED64);
	memcpy(at, &value, sizeof(value));
	return at + sizeof(value);
}

/* Starts a field of less than 16 KiB. Give the result to av_pb_close after its content. */
AV_INLINE uint8_t *av_pb_open(uint8_t *at, unsigned field)
{
	return av_pb_varint(at, field << 3 | AV_PB_BYTES) + 2;
}

AV_INLINE uint8_t *av_pb_close(uint8_t *content, uint8_t *end)
{
	content[-2] = (uint8_t)((end - content) | 0x80);
	content[-1] = (uint8_t)((end - content) >> 7);
	return end;
}

/* The first bytes of a string, up to most, and no part of a character. */
static inline uint8_t *av_pb_text(uint8_t *at, unsigned field, const char *text, size_t most)
{
	uint8_t *content = av_pb_open(at, field);
	size_t length = strnlen(text, most);

	while (length && (text[length] & 0xc0) == 0x80)
		length--;
	memcpy(content, text, length);
	return av_pb_close(content, content + length);
}
