/* How we stand in for a function of libc. */
#pragma once

#include <dlfcn.h>
#include <gnu/lib-names.h>

#include "os/util.h"

/*
 * Opens the definition of the symbol `name`. The C name differs, because libc's headers redirect
 * some of these names and promise the compiler that paths are never NULL. In the body,
 * AV_NEXT(name) is the definition that ours hides, or NULL if this libc has none. It is looked up
 * at the start, because dlsym takes a lock and may allocate, and the caller may be an allocator or
 * a signal handler.
 */
#define AV_INTERPOSE(type, name, ...)                                                        \
	__attribute__((visibility("default"))) type shim_##name(__VA_ARGS__) __asm__(#name); \
	static void *_Atomic next_##name;                                                    \
	__attribute__((constructor)) static void find_next_##name(void)                      \
	{                                                                                    \
		(void)AV_NEXT(name);                                                         \
	}                                                                                    \
	type shim_##name(__VA_ARGS__)

#define AV_NEXT(name) ((__typeof__(&shim_##name))av_next_symbol(&next_##name, #name))
/* Takes the parentheses off a list of parameters. */
#define AV_UNWRAP(...) __VA_ARGS__

/* A cache that points to itself records that there is no such symbol. */
static inline void *av_next_symbol(void *_Atomic *cache, const char *name)
{
	void *symbol = av_load(cache);

	if (unlikely(!symbol)) {
		symbol = dlsym(RTLD_NEXT, name);
		/* Where nobody preloaded us, libc may come before us rather than after. */
		if (!symbol)
			symbol = dlsym(dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD), name);
		if (!symbol)
			dlerror(); /* the program must not find our failure there */
		av_store(cache, symbol ? symbol : (void *)cache);
	}
	return symbol == (void *)cache ? NULL : symbol;
}
