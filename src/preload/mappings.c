/* mmap, munmap, mremap and madvise: memory/ hears of each change before the kernel makes it. */
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>

#include "memory/kernel.h"
#include "memory/region/changes.h"

#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif
#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif

/* A sanitizer's runtime maps memory before instrumented code can run. */
#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))
#define EXPORTED __attribute__((visibility("default"))) EARLY

/*
 * We pass each call on to libc, where UCX and Open MPI put their hooks. Allocators call us while
 * they start, when dlsym is not safe, so until our constructor has run we ask the kernel.
 */
static struct {
	void *(*mmap)(void *, size_t, int, int, int, off_t);
	int (*munmap)(void *, size_t);
	void *(*mremap)(void *, size_t, size_t, int, ...);
	int (*madvise)(void *, size_t, int);
} next;

__attribute__((constructor)) static void find_next(void)
{
	next.mmap = dlsym(RTLD_NEXT, "mmap");
	next.munmap = dlsym(RTLD_NEXT, "munmap");
	next.mremap = dlsym(RTLD_NEXT, "mremap");
	next.madvise = dlsym(RTLD_NEXT, "madvise");
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr) */
EXPORTED void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	if (!next.mmap)
		return (void *)syscall(SYS_mmap, address, length, (long)protection, (long)flags,
				       (long)fd, offset);

	bool replaces = (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED;

	if (replaces)
		av_before_replace(address, length);

	void *mapped = next.mmap(address, length, protection, flags, fd, offset);

	if (mapped != MAP_FAILED && !replaces)
		av_after_map(mapped, length);
	return mapped;
}

EXPORTED void *mmap64(void *address, size_t length, int protection, int flags, int fd,
		      off64_t offset) __attribute__((alias("mmap")));

EXPORTED int munmap(void *address, size_t length)
{
	if (!next.munmap)
		return (int)syscall(SYS_munmap, address, length);
	av_before_unmap(address, length);
	return next.munmap(address, length);
}

/* mremap wants a single mapping, and adoption may have split this one. */
static void *remap(void *address, size_t old_size, size_t new_size, int flags, void *to)
{
	void *result = next.mremap(address, old_size, new_size, flags, to);

	if (result == MAP_FAILED && errno == EFAULT && av_rejoin(address, old_size))
		result = next.mremap(address, old_size, new_size, flags, to);
	return result;
}

EXPORTED void *mremap(void *address, size_t old_size, size_t new_size, int flags, ...)
{
	void *to = NULL;

	if (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) {
		va_list arguments;

		va_start(arguments, flags);
		to = va_arg(arguments, void *);
		va_end(arguments);
	}
	if (!next.mremap)
		return (void *)syscall(SYS_mremap, address, old_size, new_size, (long)flags, to);

	size_t kept = av_align_up(new_size, av_page_size());
	bool must_move = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP);

	if (!kept || (must_move && !(flags & MREMAP_MAYMOVE)))
		return next.mremap(address, old_size, new_size, flags, to);
	if (!must_move && kept <= av_align_up(old_size, av_page_size())) {
		if (kept < old_size)
			av_before_unmap((char *)address + kept, old_size - kept);
		return next.mremap(address, old_size, new_size, flags, to);
	}
	/* Pins survive growth in place, so try that before giving them up. */
	if (av_make_private(address, old_size, true) && flags == MREMAP_MAYMOVE &&
	    remap(address, old_size, new_size, 0, NULL) != MAP_FAILED)
		return address;
	if (flags & MREMAP_MAYMOVE)
		av_before_replace(address, old_size);
	if (flags & MREMAP_FIXED)
		av_before_replace(to, new_size);
	return remap(address, old_size, new_size, flags, to);
}

EXPORTED int madvise(void *address, size_t length, int advice)
{
	if (!next.madvise)
		return (int)syscall(SYS_madvise, address, length, (long)advice);
	if (advice == MADV_DONTFORK || advice == MADV_WIPEONFORK || advice == MADV_DONTDUMP)
		av_before_lasting_advice(address, length);
	if (advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED || advice == MADV_FREE)
		av_make_private(address, length, false);
	else if (advice == MADV_WIPEONFORK || advice == MADV_REMOVE)
		av_make_private(address, length, true);

	int result = next.madvise(address, length, advice);

	if (result == 0 || errno != EINVAL || (advice != MADV_FREE && advice != MADV_WIPEONFORK) ||
	    !av_has_remnant(address, length))
		return result;
	/* These two are only for anonymous memory. */
	if (advice == MADV_FREE)
		return next.madvise(address, length, MADV_DONTNEED);
	return av_rejoin(address, length) ? next.madvise(address, length, advice) : result;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr) */
