/*
 * ISA-L computes the CRC. But on a processor that has 256-bit carry-less multiplication and no
 * AVX-512, Debian's version uses only half of that width, so there we do long inputs ourselves.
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

#if defined(__x86_64__)

#include <immintrin.h>

#define WIDE __attribute__((target("avx2,pclmul,vpclmulqdq")))
#define VECTOR sizeof(__m256i)
#define LANES 4
#define STRIDE (LANES * VECTOR)
/* For Barrett's reduction: x^64 divided by the polynomial, and the polynomial, in 33 bits. */
#define QUOTIENT UINT64_C(0x1f7011641)
#define WHOLE_POLYNOMIAL ((uint64_t)POLYNOMIAL << 1 | 1)

/* by_bytes[n] moves the two halves of 16 bytes forward by n bytes. */
static uint64_t by_bytes[STRIDE + 1][2];
static uint64_t to_96_bits, to_64_bits;
static bool folds;

/* A product of two reflected numbers comes out 33 places late, when one of them has 32 bits. */
__attribute__((constructor)) static void prepare_folding(void)
{
	__builtin_cpu_init();
	if (!__builtin_cpu_supports("vpclmulqdq") || !__builtin_cpu_supports("avx2") ||
	    __builtin_cpu_supports("avx512f"))
		return;
	uint32_t power = av_crc_power(-33);

	for (size_t n = 0; n <= STRIDE + 8; n++) {
		if (n <= STRIDE)
			by_bytes[n][1] = power;
		if (n >= 8)
			by_bytes[n - 8][0] = power;
		power = av_crc_multiply(X_TO_THE_0 >> 8, power);
	}
	to_96_bits = av_crc_power(96 - 1);
	to_64_bits = av_crc_power(64 - 1);
	folds = true;
}

static inline WIDE __m256i factors(size_t bytes)
{
	return _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)by_bytes[bytes]));
}

static inline WIDE __m256i times_both(__m256i vector, __m256i both)
{
	return _mm256_clmulepi64_epi128(vector, both, 0x00) ^
	       _mm256_clmulepi64_epi128(vector, both, 0x11);
}

static inline WIDE __m256i moved(__m256i vector, size_t bytes)
{
	return times_both(vector, factors(bytes));
}

/* A mask of a vector's last bytes. */
static inline WIDE __m256i last_bytes(size_t count)
{
	static const uint64_t zeros_then_ones[] = {0, 0, 0, 0, -1, -1, -1, -1};

	return *(const __m256i_u *)((const uint8_t *)zeros_then_ones + count);
}

static inline WIDE __m128i times(__m128i low_half, uint64_t factor)
{
	return _mm_clmulepi64_si128(low_half, _mm_cvtsi64_si128((long long)factor), 0x00);
}

/* The register after these 32 bytes, starting from zero. */
static inline WIDE uint32_t reduce(__m256i vector)
{
	const __m128i low_32 = _mm_cvtsi32_si128(-1);
	__m128i rest = _mm256_castsi256_si128(moved(vector, sizeof(__m128i))) ^
		       _mm256_extracti128_si256(vector, 1);

	rest = times(rest, to_96_bits) ^ _mm_srli_si128(rest, 8);
	rest = times(rest & low_32, to_64_bits) ^ _mm_srli_si128(rest, 4);
	rest ^= times(times(rest & low_32, QUOTIENT) & low_32, WHOLE_POLYNOMIAL);
	return (uint32_t)_mm_extract_epi32(rest, 1);
}

/* All in registers, so that the processor overlaps one packet's reduction with the next packet. */
static WIDE uint32_t by_folding(uint32_t crc, const uint8_t *bytes, size_t length)
{
	const __m256i_u *at = (const void *)bytes, *last = (const void *)(bytes + length - VECTOR);
	__m256i a = at[0] ^ _mm256_setr_epi32((int)~crc, 0, 0, 0, 0, 0, 0, 0);
	__m256i b = at[1], c = at[2], d = at[3];

	for (at += LANES, length -= STRIDE; length >= STRIDE; at += LANES, length -= STRIDE) {
		a = moved(a, STRIDE) ^ at[0];
		b = moved(b, STRIDE) ^ at[1];
		c = moved(c, STRIDE) ^ at[2];
		d = moved(d, STRIDE) ^ at[3];
	}
	d ^= moved(a, 3 * VECTOR) ^ moved(b, 2 * VECTOR) ^ moved(c, VECTOR);
	for (; length >= VECTOR; length -= VECTOR)
		d = moved(d, VECTOR) ^ *at++;
	/* The last vector overlaps bytes that have been taken, which the mask clears. */
	if (length)
		d = moved(d, length) ^ (*last & last_bytes(length));
	return ~reduce(d);
}

static inline WIDE __m256i copied(__m256i_u *to, const __m256i_u *from)
{
	__m256i vector = *(const volatile __m256i_u *)from;

	*to = vector;
	return vector;
}

/* The multiplier is the bottleneck, so the stores cost nothing. length is whole strides. */
static WIDE uint32_t copy_by_folding(uint32_t crc, uint8_t *bytes, size_t lead,
				     const __m256i_u *from, size_t length)
{
	__m256i front = (*(const __m256i_u *)bytes & ~last_bytes(VECTOR - lead)) ^
			_mm256_setr_epi32((int)~crc, 0, 0, 0, 0, 0, 0, 0);
	__m256i_u *to = (void *)(bytes + lead);
	__m256i a = moved(front, lead) ^ copied(to, from), b = copied(to + 1, from + 1);
	__m256i c = copied(to + 2, from + 2), d = copied(to + 3, from + 3);
	const __m256i by_stride = factors(STRIDE);

	for (size_t i = LANES; i < length / VECTOR; i += LANES) {
		a = times_both(a, by_stride) ^ copied(to + i, from + i);
		b = times_both(b, by_stride) ^ copied(to + i + 1, from + i + 1);
		c = times_both(c, by_stride) ^ copied(to + i + 2, from + i + 2);
		d = times_both(d, by_stride) ^ copied(to + i + 3, from + i + 3);
	}
	return ~reduce(moved(a, 3 * VECTOR) ^ moved(b, 2 * VECTOR) ^ moved(c, VECTOR) ^ d);
}

#endif

uint32_t av_crc(uint32_t crc, const void *bytes, size_t length)
{
#if defined(__x86_64__)
	if (folds && length >= STRIDE)
		return by_folding(crc, bytes, length);
#endif
	return length ? crc32_gzip_refl(crc, bytes, length) : crc;
}

uint32_t av_crc_copy(uint32_t crc, uint8_t *to, size_t lead, const void *from, size_t length)
{
#if defined(__x86_64__)
	if (folds && length && length % STRIDE == 0)
		return copy_by_folding(crc, to, lead, from, length);
#endif
	memcpy(to + lead, from, length);
	return av_crc(crc, to, lead + length);
}
