/* The copies and atomics of revocable.h, made of the sequences of sequence.h. */
#include "memory/access/revocable.h"

#include "memory/access/bulk.h"

/* glibc 2.35 and later register each thread. The size is 0 if they could not. */
extern const ptrdiff_t __rseq_offset __attribute__((weak));
extern const unsigned __rseq_size __attribute__((weak));

enum {
	DESCRIPTOR_OFFSET = 8 /* of rseq_cs in struct rseq */
};

AV_THREAD_LOCAL uint64_t *av_thread_descriptor;

bool av_has_sequences(void)
{
	return &__rseq_size && __rseq_size;
}

void av_revocable_start_thread(void)
{
	static AV_THREAD_LOCAL uint64_t unregistered;
	char *thread = __builtin_thread_pointer();

	av_thread_descriptor = av_has_sequences()
				       ? (uint64_t *)(thread + __rseq_offset + DESCRIPTOR_OFFSET)
				       : &unregistered;
}

/* Two words that may overlap cover any length from size up to twice that. */
AV_INLINE bool move_ends(struct av_sequence sequence, char *to, const char *from, size_t length,
			 size_t size)
{
	return av_move_word(sequence, to, from, size) &&
	       av_move_word(sequence, to + length - size, from + length - size, size);
}

AV_INLINE bool copy(const struct av_hazard *slot, char *to, const char *from, size_t length)
{
	struct av_sequence sequence = av_sequence_in(slot);

	if (length >= AV_SHORTEST_STRIDED)
		return av_move_bulk(sequence, to, from, length);
	if (length >= AV_BLOCK_BYTES) {
		size_t last = length - AV_BLOCK_BYTES;

		return av_move_blocks(sequence, to, from, last) &&
		       av_move_blocks(sequence, to + last, from + last, AV_BLOCK_BYTES);
	}
	if (length >= 8)
		return move_ends(sequence, to, from, length, 8);
	if (length >= 4)
		return move_ends(sequence, to, from, length, 4);
	if (length >= 2)
		return move_ends(sequence, to, from, length, 2);
	return !length || av_move_word(sequence, to, from, 1);
}

/* Buffers overlap only if both are ours, and nobody cuts off a section on our own memory. */
bool av_revocable_copy(const struct av_hazard *slot, void *to, const void *from, size_t length)
{
	if (likely(!av_buffers_overlap(to, from, length)))
		return copy(slot, to, from, length);
	av_copy(to, from, length);
	return true;
}

bool av_revocable_copy_then_word(const struct av_hazard *slot, void *to, const void *from,
				 size_t length)
{
	if (unlikely(!length || av_buffers_overlap(to, from, length))) {
		av_copy_then_word(to, from, length);
		return true;
	}

	size_t size = av_final_word((uintptr_t)to, length), body = length - size;

	if (!copy(slot, to, from, body))
		return false;
	av_order_stores();
	return av_move_word(av_sequence_in(slot), (char *)to + body, (const char *)from + body,
			    size);
}

/* *seen is the expected value, and then the one that was there. *swapped may be false in vain. */
#if defined(__x86_64__)
#define COMPARE_SWAP(width)                                                             \
	__asm__ volatile(AV_SEQUENCE("lock cmpxchg %" width "[desired], (%[word])")     \
			 : AV_SEQUENCE_OUTPUTS, "+&a"(found)                            \
			 : AV_SEQUENCE_INPUTS, [word] "r"(word), [desired] "r"(desired) \
			 : "cc", "memory")
#define NARROW "k"
#else
#define COMPARE_SWAP(width)                                                                       \
	__asm__ volatile(                                                                         \
		"dmb ish\n" AV_SEQUENCE("ldaxr %" width "[found], [%[word]]\n"                    \
					"cmp %" width "[found], %" width "[seen]; b.ne 2f\n"      \
					"stlxr %w[lost], %" width "[desired], [%[word]]")         \
		: AV_SEQUENCE_OUTPUTS, [found] "+&r"(found), [lost] "+&r"(lost)                   \
		: AV_SEQUENCE_INPUTS, [word] "r"(word), [desired] "r"(desired), [seen] "r"(*seen) \
		: "cc", "memory")
#define NARROW "w"
#endif

static bool compare_swap(struct av_sequence sequence, void *word, size_t size, uint64_t *seen,
			 uint64_t desired, bool *swapped)
{
	uint64_t allowed, found = *seen;
	uint32_t lost = 0; /* the exclusive monitor */

	if (size == 4) /* NOLINT(bugprone-branch-clone): the instructions differ. */
		COMPARE_SWAP(NARROW);
	else
		COMPARE_SWAP("");
	*swapped = found == *seen && !lost;
	*seen = found;
	return allowed;
}

bool av_revocable_atomic(const struct av_hazard *slot, void *word, const struct av_atomic *atomic,
			 uint64_t *old)
{
	struct av_sequence sequence = av_sequence_in(slot);
	uint64_t stored = 0, next;

#if defined(__x86_64__)
	if (av_is_plain_add(atomic)) {
		uint64_t allowed, value = atomic->value;

		__asm__ volatile(AV_SEQUENCE("lock xadd %[value], (%[word])")
				 : AV_SEQUENCE_OUTPUTS, [value] "+&r"(value)
				 : AV_SEQUENCE_INPUTS, [word] "r"(word)
				 : "cc", "memory");
		*old = value;
		return allowed;
	}
#endif
	if (!av_move_word(sequence, &stored, word, atomic->size))
		return false;
	for (bool swapped = false; !swapped && av_atomic_next(atomic, stored, old, &next);)
		if (!compare_swap(sequence, word, atomic->size, &stored, next, &swapped))
			return false;
	av_order_stores();
	return true;
}
