/*
 * Restartable sequences (rseq): accesses to a peer's mapped pages that its revoker can cut off.
 *
 * A sequence reads the slot's cut, and goes on only if its section has not been cut off. If the
 * thread is preempted, stopped or signalled before the last instruction, the kernel sends it back
 * to that test. So once a revoker has set the cut, and has seen the thread off its CPU, no access
 * follows. A loop keeps its position in a register, and goes on from there.
 *
 * Each function returns false if it was cut off. Those on one word have then done nothing.
 */
#pragma once

#include "os/util.h"

struct av_sequence {
	uint64_t *descriptor; /* the thread's rseq_cs */
	const _Atomic uint64_t *cut;
	uint64_t section;
};

/* In the body, label 2 is the end, and labels 6 to 9 are free. */
#define AV_SEQUENCE_TABLES(signature, jump)   \
	".pushsection .data.rel.ro, \"aw\"\n" \
	".balign 32\n"                        \
	"3: .long 0, 0\n"                     \
	".quad 1f, 2f - 1f, 4f\n"             \
	".popsection\n"                       \
	".pushsection av_restarts, \"ax\"\n"  \
	".balign 4\n"                         \
	".long " signature "\n"               \
	"4: " jump " 0f\n"                    \
	".popsection\n"

#define AV_SEQUENCE_OUTPUTS [allowed] "=&r"(allowed), [descriptor] "=m"(*sequence.descriptor)
#define AV_SEQUENCE_INPUTS \
	[cut] "m"(*(const uint64_t *)sequence.cut), [section] "r"(sequence.section)

#if defined(__x86_64__)
#define AV_SEQUENCE(body)                       \
	AV_SEQUENCE_TABLES("0x53053053", "jmp") \
	"0: lea 3b(%%rip), %[allowed]\n"        \
	"mov %[allowed], %[descriptor]\n"       \
	"1: mov %[cut], %[allowed]\n"           \
	"sub %[section], %[allowed]\n"          \
	"jz 2f\n" body "\n2:"

#define AV_MOVE_1 "movb (%[from]), %b[word]; movb %b[word], (%[to])"
#define AV_MOVE_2 "movw (%[from]), %w[word]; movw %w[word], (%[to])"
#define AV_MOVE_4 "movl (%[from]), %k[word]; movl %k[word], (%[to])"
#define AV_MOVE_8 "movq (%[from]), %[word]; movq %[word], (%[to])"
#define AV_MOVE_BLOCKS                          \
	"cmp %[length], %[at]; jae 2f\n"        \
	"6: movups (%[from], %[at]), %%xmm15\n" \
	"movups %%xmm15, (%[to], %[at])\n"      \
	"add $16, %[at]; cmp %[length], %[at]; jb 6b"
#define AV_BLOCK_REGISTER "xmm15"
#define AV_ORDER_STORES ""
#elif defined(__aarch64__)
#define AV_SEQUENCE(body)                           \
	AV_SEQUENCE_TABLES("0xd428bc00", "b")       \
	"0: adrp %[allowed], 3b\n"                  \
	"add %[allowed], %[allowed], :lo12:3b\n"    \
	"str %[allowed], %[descriptor]\n"           \
	"1: ldr %[allowed], %[cut]\n"               \
	"subs %[allowed], %[allowed], %[section]\n" \
	"b.eq 2f\n" body "\n2:"

#define AV_MOVE_1 "ldrb %w[word], [%[from]]; strb %w[word], [%[to]]"
#define AV_MOVE_2 "ldrh %w[word], [%[from]]; strh %w[word], [%[to]]"
#define AV_MOVE_4 "ldr %w[word], [%[from]]; str %w[word], [%[to]]"
#define AV_MOVE_8 "ldr %[word], [%[from]]; str %[word], [%[to]]"
#define AV_MOVE_BLOCKS                    \
	"cmp %[at], %[length]; b.hs 2f\n" \
	"6: ldr q31, [%[from], %[at]]\n"  \
	"str q31, [%[to], %[at]]\n"       \
	"add %[at], %[at], #16; cmp %[at], %[length]; b.lo 6b"
#define AV_BLOCK_REGISTER "v31"
#define AV_ORDER_STORES "dmb ish"
#endif

#define AV_BLOCK_BYTES 16

/* Keeps later stores behind all earlier accesses. */
AV_INLINE void av_order_stores(void)
{
	__asm__ volatile(AV_ORDER_STORES : : : "memory");
}

#define AV_MOVE_WORD(instructions)                                            \
	__asm__ volatile(AV_SEQUENCE(instructions)                            \
			 : AV_SEQUENCE_OUTPUTS, [word] "=&r"(word)            \
			 : AV_SEQUENCE_INPUTS, [to] "r"(to), [from] "r"(from) \
			 : "cc", "memory")

/* One load and one store of 1, 2, 4 or 8 bytes. */
AV_INLINE bool av_move_word(struct av_sequence sequence, void *to, const void *from, size_t size)
{
	uint64_t allowed, word;

	/* NOLINTBEGIN(bugprone-branch-clone): the instructions differ. */
	if (size == 8)
		AV_MOVE_WORD(AV_MOVE_8);
	else if (size == 4)
		AV_MOVE_WORD(AV_MOVE_4);
	else if (size == 2)
		AV_MOVE_WORD(AV_MOVE_2);
	else
		AV_MOVE_WORD(AV_MOVE_1);
	/* NOLINTEND(bugprone-branch-clone) */
	return likely(allowed);
}

/* The length is rounded up to whole blocks. */
AV_INLINE bool av_move_blocks(struct av_sequence sequence, void *to, const void *from,
			      size_t length)
{
	uint64_t allowed, at = 0;

	__asm__ volatile(AV_SEQUENCE(AV_MOVE_BLOCKS)
			 : AV_SEQUENCE_OUTPUTS, [at] "+&r"(at)
			 : AV_SEQUENCE_INPUTS, [to] "r"(to), [from] "r"(from), [length] "r"(length)
			 : "cc", "memory", AV_BLOCK_REGISTER);
	return likely(allowed);
}
