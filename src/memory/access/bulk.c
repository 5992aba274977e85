/* Chooses how to make a long copy. */
#include "memory/access/bulk.h"

#include <string.h>

#include "os/util.h"

/* The kernel's default for the pages that it maps around a read fault. */
#define FAULT_AROUND_BYTES (64U << 10)

/* A write fault on a fresh view of a peer's pages maps only one of them. */
static void map_ahead(struct av_sequence sequence, const char *to, size_t length)
{
	char byte;

	for (size_t at = 0; length > FAULT_AROUND_BYTES && at < length; at += FAULT_AROUND_BYTES)
		av_move_word(sequence, &byte, to + at, 1);
}

#ifdef __x86_64__
#include <cpuid.h>

/* A run of copies longer than this would only flush the caches, and is quicker around them. */
#define CACHEABLE_BYTES (8U << 20)
#define SHORTEST_STREAMED (64U << 10)
#define ZEN_5_FAMILY 0x1a

#define STRIDE AV_SHORTEST_STRIDED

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

#define MOVE_STRIDES(store)                                                                   \
	__asm__ volatile(AV_SEQUENCE("cmp %[end], %[at]; jae 2f\n"                            \
				     ".p2align 5\n"                                           \
				     "6: .irp offset, 0, 32, 64, 96\n"                        \
				     "vmovdqu \\offset(%[from], %[at]), %%ymm0\n" store       \
				     " %%ymm0, \\offset(%[to], %[at])\n"                      \
				     ".endr\n"                                                \
				     "sub $-128, %[at]; cmp %[end], %[at]; jb 6b")            \
			 : AV_SEQUENCE_OUTPUTS, [at] "+&r"(at)                                \
			 : AV_SEQUENCE_INPUTS, [to] "r"(to), [from] "r"(from), [end] "r"(end) \
			 : "cc", "memory", "xmm0")

/* Copies each stride that starts from at and below end. */
AV_INLINE bool move_strides(struct av_sequence sequence, char *to, const char *from, size_t at,
			    size_t end, bool streaming)
{
	uint64_t allowed;

	if (streaming) {
		MOVE_STRIDES("vmovntdq");
		__asm__ volatile("sfence" : : : "memory");
	} else {
		MOVE_STRIDES("vmovdqu");
	}
	return allowed;
}

/* The first and the last stride may overlap those between them, which store whole cache lines. */
static bool move_vectors(struct av_sequence sequence, char *to, const char *from, size_t length,
			 bool streaming)
{
	size_t aligned = STRIDE - (uintptr_t)to % AV_CACHE_LINE, last = length - STRIDE;
	bool done = move_strides(sequence, to, from, 0, 1, false) &&
		    move_strides(sequence, to, from, aligned, last, streaming) &&
		    move_strides(sequence, to, from, last, last + 1, false);

	__asm__ volatile("vzeroupper");
	return done;
}

static bool move_string(struct av_sequence sequence, char *to, const char *from, size_t length)
{
	uint64_t allowed;

	__asm__ volatile(AV_SEQUENCE("rep movsb")
			 : AV_SEQUENCE_OUTPUTS, "+&D"(to), "+&S"(from), "+&c"(length)
			 : AV_SEQUENCE_INPUTS
			 : "cc", "memory");
	return allowed;
}

static bool prefers_vectors(const char *to, size_t length, bool *streaming)
{
	run.length = length + (to == run.end ? run.length : 0);
	run.end = to + length;
	*streaming = run.length > CACHEABLE_BYTES && length >= SHORTEST_STREAMED;
	return __builtin_cpu_supports("avx2") &&
	       (*streaming || length < AV_BULK_BYTES || length <= longest_looped);
}
#else
static bool prefers_vectors(const char *to AV_UNUSED, size_t length AV_UNUSED, bool *streaming)
{
	return *streaming = false;
}

static bool move_string(struct av_sequence sequence, char *to, const char *from, size_t length)
{
	size_t last = length - AV_BLOCK_BYTES;

	return av_move_blocks(sequence, to, from, last) &&
	       av_move_blocks(sequence, to + last, from + last, AV_BLOCK_BYTES);
}

#define move_vectors(sequence, to, from, length, streaming) move_string(sequence, to, from, length)
#endif

bool av_move_bulk(struct av_sequence sequence, char *to, const char *from, size_t length)
{
	bool streaming;

	map_ahead(sequence, to, length);
	if (prefers_vectors(to, length, &streaming))
		return move_vectors(sequence, to, from, length, streaming);
	return move_string(sequence, to, from, length);
}

void av_copy_bulk(void *to, const void *from, size_t length)
{
	static const _Atomic uint64_t never_cut;
	uint64_t unregistered;
	struct av_sequence sequence = {&unregistered, &never_cut, 1};
	bool streaming;

	map_ahead(sequence, to, length);
	if (prefers_vectors(to, length, &streaming) && !av_buffers_overlap(to, from, length))
		move_vectors(sequence, to, from, length, streaming);
	else
		memmove(to, from, length);
}
