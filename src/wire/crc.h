/* CRC-32, and arithmetic modulo its polynomial. In a value, bit 31 is the coefficient of x^0. */
#pragma once

#include "os/util.h"

/* Continues a CRC, as zlib's crc32 does. */
uint32_t av_crc(uint32_t crc, const void *bytes, size_t length);
/*
 * `to` holds a lead of 4 to 32 bytes. Copies length bytes behind it, and continues the CRC over
 * both. The CRC is that of the copy, even if the source changes meanwhile.
 */
uint32_t av_crc_copy(uint32_t crc, uint8_t *to, size_t lead, const void *from, size_t length);

uint32_t av_crc_multiply(uint32_t a, uint32_t b);
/* x to this power, which may be negative. */
uint32_t av_crc_power(long exponent);
