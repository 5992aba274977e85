/*
 * Tells --check what the program frees. It is a library of its own, preloaded only under --check,
 * so that no other program's allocator has us in its way.
 */
#include <dlfcn.h>
#include <stdlib.h>

#include "device/watch/check/heap.h"
#include "os/util.h"

/* A sanitizer's runtime frees memory before it is ready to have anything checked. */
#define UNINSTRUMENTED __attribute__((no_sanitize("address", "thread", "undefined")))

static void (*next_free)(void *block);
static size_t (*next_size)(void *block);

UNINSTRUMENTED __attribute__((constructor)) static void find_allocator(void)
{
	static AV_THREAD_LOCAL bool finding;

	/* dlsym may free something, which is then left allocated. */
	if (next_free || finding)
		return;
	finding = true;
	next_size = dlsym(RTLD_NEXT, "malloc_usable_size");
	next_free = dlsym(RTLD_NEXT, "free");
	finding = false;
}

static bool ready;

/* Constructors of the libraries that we need have run by now. */
__attribute__((constructor)) static void begin_watching(void)
{
	ready = true;
}

UNINSTRUMENTED void free(void *block)
{
	find_allocator();
	if (!block || !next_free)
		return;
	if (ready && av_check_watches_heap())
		av_check_free(block, next_size(block), next_free, __builtin_return_address(0));
	else
		next_free(block);
}
