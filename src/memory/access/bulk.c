/* Chooses how to make a long copy. */
#include "memory/access/bulk.h"

#include <string.h>

#include "os/util.h"

/* The kernel's default for the pages that it maps around a read fault. */
#define FAULT_AROUND_BYTES (64U << 10)

/* A write fault on a fresh view of a peer's pages maps only one of them. */
static void map_ahead(const volatile char *to, size_t length)
{
	for (size_t at = 0; at < length; at += FAULT_AROUND_BYTES)
		(void)to[at];
}

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

/* A run of copies longer than this would only flush the caches, and is quicker around them. */
#define CACHEABLE_BYTES (8U << 20)
#define SHORTEST_STREAMED (64U << 10)
#define ZEN_5_FAMILY 0x1a

#define VECTOR sizeof(__m256i)
#define STRIDE (4 * VECTOR)

/* A long message comes in pieces. */
static AV_THREAD_LOCAL struct {
	const char *end;
	size_t length;
} run;

/* Up to this length, a loop beats the string instruction that glibc uses. */
static size_t longest_looped;

/* From Zen 5 on, the loop wins only while both buffers fit the first-level cache. */
__attribute__((constructor)) static void choose_longest_looped(void)
{
	unsigned signature, unused;

	__builtin_cpu_init();
	if (!__builtin_cpu_is("amd") || !__get_cpuid(1, &signature, &unused, &unused, &unused))
		return;
	unsigned family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);

	longest_looped = family < ZEN_5_FAMILY ? 512U << 10 : 20U << 10;
}

__attribute__((target("avx2"))) AV_INLINE void copy_stride(char *to, const char *from,
							   bool streaming)
{
#pragma GCC unroll 4
	for (size_t at = 0; at < STRIDE; at += VECTOR) {
		__m256i bytes = _mm256_loadu_si256((const void *)(from + at));

		if (streaming)
			_mm256_stream_si256((void *)(to + at), bytes);
		else
			_mm256_storeu_si256((void *)(to + at), bytes);
	}
}

__attribute__((target("avx2"))) static void copy_vectors(char *to, const char *from, size_t length,
							 bool streaming)
{
	size_t at = -(uintptr_t)to % AV_CACHE_LINE;

	copy_stride(to, from, false);
	if (streaming) {
		for (; at + STRIDE < length; at += STRIDE)
			copy_stride(to + at, from + at, true);
		_mm_sfence();
	}
	for (; at + STRIDE < length; at += STRIDE)
		copy_stride(to + at, from + at, false);
	copy_stride(to + length - STRIDE, from + length - STRIDE, false);
}

static bool copy_tuned(char *to, const char *from, size_t length)
{
	run.length = length + (to == run.end ? run.length : 0);
	run.end = to + length;

	bool streaming = run.length > CACHEABLE_BYTES && length >= SHORTEST_STREAMED;
	bool overlap = (uintptr_t)to - (uintptr_t)from + length < 2 * length;

	if (overlap || !__builtin_cpu_supports("avx2") || !(streaming || length <= longest_looped))
		return false;
	copy_vectors(to, from, length, streaming);
	return true;
}
#else
static bool copy_tuned(char *to AV_UNUSED, const char *from AV_UNUSED, size_t length AV_UNUSED)
{
	return false;
}
#endif

void av_copy_bulk(void *to, const void *from, size_t length)
{
	if (length > FAULT_AROUND_BYTES)
		map_ahead(to, length);
	if (!copy_tuned(to, from, length))
		memmove(to, from, length);
}
