/* A system call that passes through no hook and no sanitizer, and leaves errno alone. */
#pragma once

#include <sys/syscall.h>

#include "os/util.h"

/* Takes the number and up to six arguments. Returns a negated errno on failure. */
#define av_raw_call(...) AV_RAW_CALL(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define AV_RAW_CALL(number, a, b, c, d, e, f, ...) \
	av_raw_call6(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

AV_INLINE long av_raw_call6(long number, long a, long b, long c, long d, long e, long f)
{
#if defined(__x86_64__)
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
#elif defined(__aarch64__)
	register long x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
	register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
	register long x8 __asm__("x8") = number;

	__asm__ volatile("svc 0"
			 : "+r"(x0)
			 : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8)
			 : "memory");
	return x0;
#endif
}

AV_INLINE bool av_raw_failed(long result)
{
	return (unsigned long)result >= -4095UL;
}
