/* Copies and atomics on memory that another process may be watching. */
#include "memory/access/copy.h"

#include "memory/access/bulk.h"

/*
 * What orders these accesses with the program's own passes through another process, where
 * ThreadSanitizer cannot follow. So they are hidden from it, as an adapter's are. It intercepts
 * memmove even when only the program was built for it.
 */
void AnnotateIgnoreWritesBegin(const char *file, int line) __attribute__((weak));
void AnnotateIgnoreWritesEnd(const char *file, int line) __attribute__((weak));

#define AS_DMA(statement)                                 \
	do {                                              \
		if (likely(!AnnotateIgnoreWritesBegin)) { \
			statement;                        \
			break;                            \
		}                                         \
		AnnotateIgnoreWritesBegin("", 0);         \
		statement;                                \
		AnnotateIgnoreWritesEnd("", 0);           \
	} while (0)

void av_copy_long(void *to, const void *from, size_t length)
{
	/* A QP that is connected to itself may be given overlapping buffers. */
	if (length < AV_BULK_BYTES)
		AS_DMA(memmove(to, from, length));
	else
		AS_DMA(av_copy_bulk(to, from, length));
}

#define STORE_WORD(type)                                                \
	do {                                                            \
		type word;                                              \
		memcpy(&word, source, sizeof(word));                    \
		__atomic_store_n((type *)last, word, __ATOMIC_RELEASE); \
	} while (0)

AV_INLINE void copy_then_word(void *to, const void *from, size_t length)
{
	size_t size = av_final_word((uintptr_t)to, length);
	void *last = (char *)to + length - size;
	const void *source = (const char *)from + length - size;

	av_copy(to, from, length - size);
	/* NOLINTBEGIN(bugprone-macro-parentheses) */
	if (size == 8)
		STORE_WORD(uint64_t);
	else if (size == 4)
		STORE_WORD(uint32_t);
	else if (size == 2)
		STORE_WORD(uint16_t);
	else
		STORE_WORD(uint8_t);
	/* NOLINTEND(bugprone-macro-parentheses) */
}

void av_copy_then_word(void *to, const void *from, size_t length)
{
	if (length)
		AS_DMA(copy_then_word(to, from, length));
}

static uint64_t updated(uint64_t old, const struct av_atomic *atomic)
{
	uint64_t mask = atomic->value_mask;

	/* Without their top bits the fields cannot carry into each other; xor adds those bits. */
	if (atomic->kind == AV_FETCH_ADD)
		return ((old & ~mask) + (atomic->value & ~mask)) ^ ((old ^ atomic->value) & mask);

	uint64_t width = atomic->size == 4 ? UINT32_MAX : UINT64_MAX;

	if (atomic->kind == AV_COMPARE_SWAP &&
	    (old ^ atomic->compare) & atomic->compare_mask & width)
		return old;
	return (old & ~mask) | (atomic->value & mask);
}

/* Converts between a number and its stored form, in either direction. */
static uint64_t reordered(uint64_t value, const struct av_atomic *atomic)
{
	if (!atomic->big_endian || __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)
		return value;
	return atomic->size == 4 ? __builtin_bswap32((uint32_t)value) : __builtin_bswap64(value);
}

static bool replace(void *word, size_t size, uint64_t *expected, uint64_t desired)
{
	if (size != 4)
		return atomic_compare_exchange_strong((_Atomic uint64_t *)word, expected, desired);

	uint32_t narrow = (uint32_t)*expected;
	bool replaced = atomic_compare_exchange_strong((_Atomic uint32_t *)word, &narrow,
						       (uint32_t)desired);

	*expected = narrow;
	return replaced;
}

bool av_atomic_next(const struct av_atomic *atomic, uint64_t stored, uint64_t *old, uint64_t *next)
{
	*old = reordered(stored, atomic);
	*next = reordered(updated(*old, atomic), atomic);
	return *next != stored;
}

static uint64_t apply(void *word, const struct av_atomic *atomic)
{
	if (av_is_plain_add(atomic))
		return atomic_fetch_add((_Atomic uint64_t *)word, atomic->value);

	uint64_t stored = atomic->size == 4 ? atomic_load((_Atomic uint32_t *)word)
					    : atomic_load((_Atomic uint64_t *)word);
	uint64_t old, next;

	while (av_atomic_next(atomic, stored, &old, &next) &&
	       !replace(word, atomic->size, &stored, next))
		av_cpu_relax();
	return old;
}

uint64_t av_atomic_apply(void *word, const struct av_atomic *atomic)
{
	uint64_t old;

	AS_DMA(old = apply(word, atomic));
	return old;
}
