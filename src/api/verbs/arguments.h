/* Refusing arguments, and whole calls, in the same way throughout the libraries. */
#pragma once

#include <errno.h>

#include "device/hooks.h"
#include "diag/report.h"

/* names is the list as written in the source: "a, b, c". */
AV_COLD void av_report_null(const char *call, const char *names, unsigned position);

AV_INLINE bool av_find_invalid(const char *call, const char *names, const void *const *pointers,
			       unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		if (unlikely(!pointers[i])) {
			av_report_null(call, names, i);
			return true;
		}
		if (unlikely(av_load(&av_watching)) && av_watch_argument(call, pointers[i]))
			return true;
	}
	return false;
}

/* Begins a call: notes its site, and is false, with EINVAL reported, if a pointer is NULL
 * or is known to lead to a destroyed object. */
#define av_enter_as(call, ...)                                                    \
	(av_note_call_site(),                                                     \
	 !av_find_invalid(call, #__VA_ARGS__, (const void *const[]){__VA_ARGS__}, \
			  sizeof((const void *const[]){__VA_ARGS__}) / sizeof(void *)))
#define av_enter(...) av_enter_as(__func__, __VA_ARGS__)

/* av_fail_call for a constructor. */
#define av_fail_null(...) (av_fail_call(__VA_ARGS__), NULL)

/* False, with EOPNOTSUPP reported, if flags has a bit outside known. */
static inline bool av_only_flags(const char *call, const char *field, uint64_t flags,
				 uint64_t known)
{
	if (flags & ~known)
		av_fail_call(call, field, UNSUPPORTED, flags & ~known);
	return !(flags & ~known);
}

/*
 * Defines a symbol that clients import but that the device does not offer. The C name is another,
 * so that it matters not whether, or how, the installed headers declare it.
 */
#define AV_UNSUPPORTED(type, name, result)                  \
	type av_unsupported_##name(void) __asm__(#name);    \
	type av_unsupported_##name(void)                    \
	{                                                   \
		av_note_call_site();                        \
		av_fail_call(#name, #name, UNSUPPORTED, 0); \
		return result;                              \
	}
#define AV_UNSUPPORTED_CONSTRUCTOR(name) AV_UNSUPPORTED(void *, name, NULL)
#define AV_UNSUPPORTED_CALL(name) AV_UNSUPPORTED(int, name, EOPNOTSUPP)
#define AV_UNSUPPORTED_DESCRIPTOR(name) AV_UNSUPPORTED(int, name, -1)
