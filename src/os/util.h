/* Small helpers that every layer uses. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define AV_INLINE static inline __attribute__((always_inline))
#define AV_COLD __attribute__((cold, noinline))
#define AV_UNUSED __attribute__((unused))
#define AV_THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

#define AV_CACHE_LINE 64
#define AV_OWN_LINE _Alignas(AV_CACHE_LINE)

#define AV_COUNT(array) (sizeof(array) / sizeof((array)[0]))
/* Each argument is evaluated once, since it may read a clock, shared memory or a seeded choice. */
#define AV_MIN(a, b) AV_PICK(a, <, b, __COUNTER__)
#define AV_MAX(a, b) AV_PICK(a, >, b, __COUNTER__)
#define AV_PICK(a, beats, b, unique) AV_PICK_AS(a, beats, b, unique)
#define AV_PICK_AS(a, beats, b, unique)                                                   \
	({                                                                                \
		__typeof__(true ? (a) : (b)) first_##unique = (a), second_##unique = (b); \
		first_##unique beats second_##unique ? first_##unique : second_##unique;  \
	})
#define av_container(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define av_load(object) atomic_load_explicit(object, memory_order_relaxed)
#define av_store(object, value) atomic_store_explicit(object, value, memory_order_relaxed)
#define av_acquire(object) atomic_load_explicit(object, memory_order_acquire)
#define av_release(object, value) atomic_store_explicit(object, value, memory_order_release)

/* The smallest power of two that is at least n, for n up to 2^31. */
static inline uint32_t av_power_of_two(uint32_t n)
{
	return n <= 1 ? 1 : 1U << (32 - __builtin_clz(n - 1));
}

static inline uint64_t av_align_up(uint64_t n, uint64_t power_of_two)
{
	return (n + power_of_two - 1) & ~(power_of_two - 1);
}

/* Whether one range lies inside another. No sum is formed, so nothing overflows. */
static inline bool av_within(uint64_t start, uint64_t length, uint64_t outer_start,
			     uint64_t outer_length)
{
	return start >= outer_start && length <= outer_length &&
	       start - outer_start <= outer_length - length;
}

/* For a counter that has one writer at a time, and readers at any time. */
#define av_add(counter, amount) av_store(counter, av_load(counter) + (amount))

/* Verbs carries addresses as integers. */
static inline void *av_pointer(uint64_t address)
{
	return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static inline void av_cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

/* Asks for a cache line in order to write to it. GCC emits this only for a named processor. */
static inline void av_prefetch_to_write(const void *memory)
{
#if defined(__x86_64__)
	__asm__ volatile("prefetchw %0" : : "m"(*(const char *)memory));
#else
	__builtin_prefetch(memory, 1);
#endif
}

/* Orders earlier stores before later loads. ThreadSanitizer refuses fences, but takes this. */
static inline void av_full_fence(void)
{
#ifdef __SANITIZE_THREAD__
	static _Atomic int word;

	atomic_fetch_add(&word, 0);
#else
	atomic_thread_fence(memory_order_seq_cst);
#endif
}
