/*
 * pthread_atfork ends up here. Our handlers are registered before anybody else's, so that their
 * prepare runs last. Otherwise we could hold a lock while an allocator's prepare waits for a thread
 * that needs that lock in our munmap hook.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stddef.h>

#include "os/fork.h"

typedef void handler(void);

/* Allocators and sanitizers call this while they start, before any constructor of ours. */
__attribute__((visibility("default"), no_sanitize("address", "thread", "undefined"))) int
register_atfork(handler *prepare, handler *parent, handler *child,
		void *object) __asm__("__register_atfork");

int register_atfork(handler *prepare, handler *parent, handler *child, void *object)
{
	__typeof__(&register_atfork) next = dlsym(RTLD_NEXT, "__register_atfork");

	/* Where nobody preloaded us, libc may come before us rather than after. */
	if (!next)
		next = dlsym(RTLD_DEFAULT, "__register_atfork");
	if (!next || next == register_atfork)
		return ENOMEM;
	av_fork_register();
	return next(prepare, parent, child, object);
}

/* The older entry, to which tcmalloc has a weak reference. libc's would go round the one above. */
__attribute__((visibility("default"), no_sanitize("address", "thread", "undefined"))) int
old_atfork(handler *prepare, handler *parent, handler *child) __asm__("pthread_atfork");

int old_atfork(handler *prepare, handler *parent, handler *child)
{
	return register_atfork(prepare, parent, child, NULL);
}
