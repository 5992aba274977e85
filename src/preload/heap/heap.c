/*
 * Tells --check what the program frees. It is a library of its own, preloaded only under --check,
 * so that no other program's allocator has us in its way.
 */
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>

#include "diag/watch/check/heap.h"
#include "os/util.h"

/* A sanitizer's runtime frees memory before it is ready to have anything checked. */
#define UNINSTRUMENTED __attribute__((no_sanitize("address", "thread", "undefined")))

static void (*next_free)(void *block);
static size_t (*next_size)(void *block);

UNINSTRUMENTED __attribute__((constructor)) static void find_allocator(void)
{
	/* Volatile, because the header of dlsym promises that it never calls back. */
	static AV_THREAD_LOCAL volatile bool finding;

	/* dlsym may free something, which is then left allocated. */
	if (next_free || finding)
		return;
	finding = true;
	next_size = dlsym(RTLD_NEXT, "malloc_usable_size");
	next_free = dlsym(RTLD_NEXT, "free");
	finding = false;
}

/*
 * What libc frees for itself is no buffer of the program's, and ThreadSanitizer has it do so in
 * threads that are not set up yet. Until libc is found, that covers every caller.
 */
static uintptr_t libc_code, libc_code_size = UINTPTR_MAX;

static int note_libc(struct dl_phdr_info *object, size_t size AV_UNUSED, void *inside)
{
	for (const ElfW(Phdr) *part = object->dlpi_phdr;
	     part < object->dlpi_phdr + object->dlpi_phnum; part++) {
		uintptr_t start = object->dlpi_addr + part->p_vaddr;

		if (part->p_type == PT_LOAD && (uintptr_t)inside - start < part->p_memsz) {
			libc_code = start;
			libc_code_size = part->p_memsz;
		}
	}
	return 0;
}

/* The constructors of the libraries that we need have run by now. */
__attribute__((constructor)) static void find_libc(void)
{
	dl_iterate_phdr(note_libc, dlsym(RTLD_NEXT, "gnu_get_libc_version"));
}

UNINSTRUMENTED void free(void *block)
{
	const void *site = __builtin_return_address(0);

	find_allocator();
	if (!block || !next_free)
		return;
	if ((uintptr_t)site - libc_code >= libc_code_size && av_check_watches_heap())
		av_check_free(block, next_size(block), next_free, site);
	else
		next_free(block);
}
