/* CRC-32, and arithmetic modulo its polynomial. In a value, bit 31 is the coefficient of x^0. */
#pragma once

#include "os/util.h"

/* Continues a CRC, as zlib's crc32 does. */
uint32_t av_crc(uint32_t crc, const void *bytes, size_t length);

uint32_t av_crc_multiply(uint32_t a, uint32_t b);
/* x to this power, which may be negative. */
uint32_t av_crc_power(long exponent);
