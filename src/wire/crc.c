/*
 * ISA-L computes the CRC. But on a processor that has 256-bit carry-less multiplication and no
 * AVX-512, Debian's version uses only half of that width, so there we fold long inputs first.
 */
#include "wire/crc.h"

#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>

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

uint32_t av_crc(uint32_t crc, const void *bytes, size_t length)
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

#define FOLD_IN(stride)                                                            \
	(a = fold(a, by_stride, (stride)[0]), b = fold(b, by_stride, (stride)[1]), \
	 c = fold(c, by_stride, (stride)[2]), d = fold(d, by_stride, (stride)[3]))

/* Reduces one or two first strides, and those that follow, to 32 bytes that have the same CRC. */
static WIDE uint32_t by_folding(const __m256i *first, size_t first_strides, const uint8_t *bytes,
				size_t strides)
{
	const __m256i_u *at = (const void *)bytes;
	__m256i a = first[0], b = first[1], c = first[2], d = first[3];
	uint8_t rest[sizeof(__m256i)];

	if (first_strides > 1)
		FOLD_IN(first + LANES);
	for (; strides--; at += LANES)
		FOLD_IN(at);
	_mm256_storeu_si256((void *)rest,
			    fold(fold(fold(a, by_vector, b), by_vector, c), by_vector, d));
	return av_crc(UINT32_MAX, rest, sizeof(rest));
}

/* Zeros in front change nothing, once the CRC's starting value has gone into the first bytes. */
uint32_t av_crc_behind(const void *lead, size_t lead_length, const void *bytes, size_t length)
{
	if (!folds || length < SHORTEST_FOLDED)
		return av_crc(av_crc(0, lead, lead_length), bytes, length);

	size_t odd = length % STRIDE, strides = lead_length + odd > STRIDE ? 2 : 1;
	__m256i first[2 * LANES];
	uint8_t *start = (uint8_t *)first + strides * STRIDE - odd - lead_length;

	memset(first, 0, STRIDE);
	memcpy(mempcpy(start, lead, lead_length), bytes, odd);
	for (unsigned i = 0; i < sizeof(uint32_t); i++)
		start[i] ^= 0xff;
	return by_folding(first, strides, (const uint8_t *)bytes + odd, length / STRIDE);
}

#else

uint32_t av_crc_behind(const void *lead, size_t lead_length, const void *bytes, size_t length)
{
	return av_crc(av_crc(0, lead, lead_length), bytes, length);
}

#endif
