/* The calls that change mappings: memory/ hears of each change before the kernel makes it. */
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <sys/shm.h>

#include "memory/kernel.h"
#include "memory/region/changes.h"
#include "os/descriptor.h"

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
	int (*mprotect)(void *, size_t, int);
	int (*shmdt)(const void *);
} next;

__attribute__((constructor)) static void find_next(void)
{
	next.mmap = dlsym(RTLD_NEXT, "mmap");
	next.munmap = dlsym(RTLD_NEXT, "munmap");
	next.mremap = dlsym(RTLD_NEXT, "mremap");
	next.madvise = dlsym(RTLD_NEXT, "madvise");
	next.mprotect = dlsym(RTLD_NEXT, "mprotect");
	next.shmdt = dlsym(RTLD_NEXT, "shmdt");
}

EARLY static void *as_mapping(long result)
{
	if (!av_raw_failed(result))
		return (void *)result; /* NOLINT(performance-no-int-to-ptr) */
	errno = (int)-result;
	return MAP_FAILED;
}

EARLY static int as_status(long result)
{
	return as_mapping(result) == MAP_FAILED ? -1 : 0;
}

static bool is_shared(int flags)
{
	return (flags & MAP_TYPE) == MAP_SHARED || (flags & MAP_TYPE) == MAP_SHARED_VALIDATE;
}

/* No descriptor leads to shared anonymous memory, so it is born in a memfd where that can be. */
static void *map_shared(void *address, size_t length, int protection, int flags, int fd,
			off_t offset)
{
	int own = flags & MAP_ANONYMOUS && !offset ? av_file_for_shared(length, flags) : -1;
	void *mapped = MAP_FAILED;

	if (own >= 0)
		mapped = next.mmap(address, length, protection, flags & ~MAP_ANONYMOUS, own, 0);
	if (mapped != MAP_FAILED)
		av_after_map_file(mapped, length, own);
	else if ((mapped = next.mmap(address, length, protection, flags, fd, offset)) !=
			 MAP_FAILED &&
		 !(flags & MAP_ANONYMOUS))
		av_after_map_file(mapped, length, fd);
	av_close(own);
	return mapped;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
EXPORTED void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	if (!next.mmap)
		return as_mapping(
			av_raw_call(SYS_mmap, address, length, protection, flags, fd, offset));

	bool replaces = (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED;

	if (replaces)
		av_before_unmap(address, length);

	void *mapped = (is_shared(flags) ? map_shared : next.mmap)(address, length, protection,
								   flags, fd, offset);

	if (replaces)
		av_after_unmap(address, length);
	else if (mapped != MAP_FAILED)
		av_after_map(mapped, length);
	return mapped;
}

EXPORTED void *mmap64(void *address, size_t length, int protection, int flags, int fd,
		      off64_t offset) __attribute__((alias("mmap")));

EXPORTED int munmap(void *address, size_t length)
{
	if (!next.munmap)
		return as_status(av_raw_call(SYS_munmap, address, length));
	av_before_unmap(address, length);

	int result = next.munmap(address, length);

	av_after_unmap(address, length);
	return result;
}

EXPORTED int shmdt(const void *address)
{
	if (!next.shmdt)
		return as_status(av_raw_call(SYS_shmdt, address));

	size_t length = av_segment_length(address);

	av_before_unmap((void *)address, length);

	int result = next.shmdt(address);

	av_after_unmap((void *)address, length);
	return result;
}

/* mremap wants a single mapping, and adoption may have left this one in pieces. */
static void *remap(void *address, size_t old_size, size_t new_size, int flags, void *to)
{
	void *result = next.mremap(address, old_size, new_size, flags, to);

	if (result == MAP_FAILED && errno == EFAULT && av_rejoin(address, old_size))
		result = next.mremap(address, old_size, new_size, flags, to);
	return result;
}

static void *shrink(char *address, size_t old_size, size_t new_size, int flags)
{
	size_t kept = av_align_up(new_size, av_page_size());
	size_t dropped = old_size > kept ? old_size - kept : 0;

	av_before_unmap(address + kept, dropped);

	void *result = next.mremap(address, old_size, new_size, flags, NULL);

	av_after_unmap(address + kept, dropped);
	return result;
}

static void *move(void *address, size_t old_size, size_t new_size, int flags, void *to)
{
	av_before_unmap(address, old_size);
	if (flags & MREMAP_FIXED)
		av_before_unmap(to, new_size);
	/* Adopted pages would grow into whatever follows them in the pages file. */
	if (av_has_adopted(address, old_size))
		av_rejoin(address, old_size);

	void *result = remap(address, old_size, new_size, flags, to);

	av_after_unmap(address, old_size);
	if (result != MAP_FAILED && result != address)
		av_after_map(result, new_size);
	return result;
}

EXPORTED void *mremap(void *address, size_t old_size, size_t new_size, int flags, ...)
{
	bool must_move = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP);
	void *to = NULL;

	if (must_move) {
		va_list arguments;

		va_start(arguments, flags);
		to = va_arg(arguments, void *);
		va_end(arguments);
	}
	if (!next.mremap)
		return as_mapping(av_raw_call(SYS_mremap, address, old_size, new_size, flags, to));
	if (!old_size || !new_size || (must_move && !(flags & MREMAP_MAYMOVE)))
		return next.mremap(address, old_size, new_size, flags, to);
	if (must_move)
		return move(address, old_size, new_size, flags, to);
	if (new_size <= av_align_up(old_size, av_page_size()))
		return shrink(address, old_size, new_size, flags);
	/* Registered ranges follow growth in place, so that is tried first. */
	if (av_has_adopted(address, old_size)) {
		if (av_grow_in_place(address, old_size, new_size))
			return address;
		errno = ENOMEM;
	} else if (remap(address, old_size, new_size, flags & ~MREMAP_MAYMOVE, NULL) !=
		   MAP_FAILED) {
		return address;
	}
	return flags & MREMAP_MAYMOVE && errno == ENOMEM
		       ? move(address, old_size, new_size, flags, NULL)
		       : MAP_FAILED;
}

EXPORTED int madvise(void *address, size_t length, int advice)
{
	if (!next.madvise)
		return as_status(av_raw_call(SYS_madvise, address, length, advice));
	return av_advise(address, length, advice, next.madvise);
}

EXPORTED int mprotect(void *address, size_t length, int protection)
{
	if (!next.mprotect)
		return as_status(av_raw_call(SYS_mprotect, address, length, protection));
	if ((protection & AV_READ_WRITE) != AV_READ_WRITE)
		av_before_protect(address, length);
	return next.mprotect(address, length, protection);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
