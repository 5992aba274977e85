/*
 * ISA-L computes the CRC. But on a processor that has 256-bit carry-less multiplication and no
 * AVX-512, Debian's version uses only half of that width, so there we fold long inputs first.
 */
#include "fabric/wire/crc.h"

#include <isa-l/crc.h>
#include <stdlib.h>

#define POLYNOMIAL 0xedb88320U
#define X_TO_THE_0 0x80000000U
#define X_TO_THE_1 (X_TO_THE_0 >> 1)
#define X_TO_THE_MINUS_1 (POLYNOMIAL << 1 | 1)

uint32_t av_crc_multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= b & -(a >> 31);
		b = b >> 1 ^ (POLYNOMIAL & -(b & 1));
	}
	return product;
}

uint32_t av_crc_power(long exponent)
{
	uint32_t power = X_TO_THE_0, square = exponent < 0 ? X_TO_THE_MINUS_1 : X_TO_THE_1;

	for (exponent = labs(exponent); exponent; exponent >>= 1) {
		if (exponent & 1)
			power = av_crc_multiply(power, square);
		square = av_crc_multiply(square, square);
	}
	return power;
}

static uint32_t by_library(uint32_t crc, const uint8_t *bytes, size_t length)
{
	return length ? crc32_gzip_refl(crc, bytes, length) : crc;
}

#if defined(__x86_64__)

#include <immintrin.h>

#define WIDE __attribute__((target("avx2,vpclmulqdq")))
#define LANES 4
#define STRIDE (LANES * sizeof(__m256i))
#define SHORTEST_FOLDED (4 * STRIDE)

/* What moves the two halves of 16 bytes forward, by one vector and by one stride. */
static uint64_t by_vector[2], by_stride[2];
static bool folds;

/* A product of two reflected numbers comes out 33 places late, when one of them has 32 bits. */
static void find_factors(uint64_t factors[2], long bytes)
{
	factors[0] = av_crc_power(8 * bytes + 64 - 33);
	factors[1] = av_crc_power(8 * bytes - 33);
}

__attribute__((constructor)) static void prepare_folding(void)
{
	__builtin_cpu_init();
	folds = __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx2") &&
		!__builtin_cpu_supports("avx512f");
	if (!folds)
		return;
	find_factors(by_vector, sizeof(__m256i));
	find_factors(by_stride, STRIDE);
}

static inline WIDE __m256i fold(__m256i earlier, const uint64_t factors[2], __m256i later)
{
	__m256i both = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)factors));

	return _mm256_clmulepi64_epi128(earlier, both, 0x00) ^ later ^
	       _mm256_clmulepi64_epi128(earlier, both, 0x11);
}

/* Reduces whole strides to 32 bytes that have the same CRC. */
static WIDE uint32_t by_folding(uint32_t crc, const uint8_t *bytes, size_t strides)
{
	const __m256i_u *at = (const void *)bytes;
	__m256i a = at[0] ^ _mm256_set_epi64x(0, 0, 0, ~crc), b = at[1], c = at[2], d = at[3];
	uint8_t rest[sizeof(__m256i)];

	while (--strides) {
		at += LANES;
		a = fold(a, by_stride, at[0]);
		b = fold(b, by_stride, at[1]);
		c = fold(c, by_stride, at[2]);
		d = fold(d, by_stride, at[3]);
	}
	_mm256_storeu_si256((void *)rest,
			    fold(fold(fold(a, by_vector, b), by_vector, c), by_vector, d));
	return by_library(UINT32_MAX, rest, sizeof(rest));
}

uint32_t av_crc(uint32_t crc, const void *bytes, size_t length)
{
	size_t folded = folds && length >= SHORTEST_FOLDED ? length - length % STRIDE : 0;

	if (folded)
		crc = by_folding(crc, bytes, folded / STRIDE);
	return by_library(crc, folded ? (const uint8_t *)bytes + folded : bytes, length - folded);
}

#else

uint32_t av_crc(uint32_t crc, const void *bytes, size_t length)
{
	return by_library(crc, bytes, length);
}

#endif
