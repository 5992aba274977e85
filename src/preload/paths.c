/* The calls of libc that take a path. Those that name the device are sent to its view. */
#include <alloca.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "api/rdmacm/device.h"
#include "preload/interpose.h"
#include "preload/sysfs.h"
#include "preload/view.h"

/* Other paths cost no stack: the caller may be a signal handler on a small one. */
#define PLACE(path) \
	(unlikely(av_is_device_path(path)) ? av_view_path(path, alloca(PATH_MAX)) : path)

/* A call that needs nothing but its path replaced. */
#define REDIRECT(type, name, parameters, ...)          \
	AV_INTERPOSE(type, name, AV_UNWRAP parameters) \
	{                                              \
		path = PLACE(path);                    \
		return AV_NEXT(name)(__VA_ARGS__);     \
	}

static AV_COLD int open_device_path(const char *path, int flags)
{
	char buffer[PATH_MAX];

	if (!strcmp(path, AV_RDMACM_PATH))
		return av_rdmacm_open(flags);
	const char *place = av_view_path(path, buffer);

	if (place == buffer && (flags & O_ACCMODE) != O_RDONLY) {
		errno = EACCES;
		return -1;
	}
	return open(place, flags & ~O_CREAT, 0);
}

static bool takes_mode(int flags)
{
	return (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
}

#define OPEN(name, parameters, ...)                                         \
	AV_INTERPOSE(int, name, AV_UNWRAP parameters, int flags, ...)       \
	{                                                                   \
		va_list rest;                                               \
                                                                            \
		va_start(rest, flags);                                      \
		mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0; \
		va_end(rest);                                               \
		if (unlikely(av_is_device_path(path)))                      \
			return open_device_path(path, flags);               \
		return AV_NEXT(name)(__VA_ARGS__, flags, mode);             \
	}

#define FORTIFIED_OPEN(name, parameters, ...)                    \
	AV_INTERPOSE(int, name, AV_UNWRAP parameters, int flags) \
	{                                                        \
		if (unlikely(av_is_device_path(path)))           \
			return open_device_path(path, flags);    \
		return AV_NEXT(name)(__VA_ARGS__, flags);        \
	}

/* A libc has either the old stat functions or the new ones, and programs may call both. */
#define STAT(name, parameters, directory, flags, ...)                                \
	AV_INTERPOSE(int, name, AV_UNWRAP parameters)                                \
	{                                                                            \
		path = PLACE(path);                                                  \
		if (AV_NEXT(name))                                                   \
			return AV_NEXT(name)(__VA_ARGS__);                           \
		return (int)syscall(SYS_newfstatat, directory, path, status, flags); \
	}

typedef int entry_filter(const struct dirent *entry);
typedef int entry_order(const struct dirent **a, const struct dirent **b);

/* clang-format off */
/* Each of these also exists with 64 in its name, and means the same on a 64-bit machine. */
#define WITH_SUFFIX(x) \
	OPEN(open##x, (const char *path), path) \
	OPEN(openat##x, (int at, const char *path), at, path) \
	FORTIFIED_OPEN(__open##x##_2, (const char *path), path) \
	FORTIFIED_OPEN(__openat##x##_2, (int at, const char *path), at, path) \
	REDIRECT(FILE *, fopen##x, (const char *path, const char *mode), path, mode) \
	REDIRECT(int, scandir##x, (const char *path, struct dirent ***list, entry_filter *filter, \
				   entry_order *order), path, list, filter, order) \
	STAT(stat##x, (const char *path, struct stat *status), AT_FDCWD, 0, path, status) \
	STAT(lstat##x, (const char *path, struct stat *status), \
	     AT_FDCWD, AT_SYMLINK_NOFOLLOW, path, status) \
	STAT(fstatat##x, (int at, const char *path, struct stat *status, int flags), \
	     at, flags, at, path, status, flags) \
	STAT(__xstat##x, (int version, const char *path, struct stat *status), \
	     AT_FDCWD, 0, version, path, status) \
	STAT(__lxstat##x, (int version, const char *path, struct stat *status), \
	     AT_FDCWD, AT_SYMLINK_NOFOLLOW, version, path, status) \
	STAT(__fxstatat##x, (int version, int at, const char *path, struct stat *status, int flags), \
	     at, flags, version, at, path, status, flags)

WITH_SUFFIX()
WITH_SUFFIX(64)

REDIRECT(int, statx, (int at, const char *path, int flags, unsigned mask, struct statx *status),
	 at, path, flags, mask, status)
REDIRECT(int, access, (const char *path, int mode), path, mode)
REDIRECT(int, eaccess, (const char *path, int mode), path, mode)
REDIRECT(int, euidaccess, (const char *path, int mode), path, mode)
REDIRECT(int, faccessat, (int at, const char *path, int mode, int flags), at, path, mode, flags)
REDIRECT(int, chdir, (const char *path), path)
REDIRECT(DIR *, opendir, (const char *path), path)
REDIRECT(ssize_t, readlink, (const char *path, char *target, size_t size), path, target, size)
REDIRECT(ssize_t, readlinkat, (int at, const char *path, char *target, size_t size),
	 at, path, target, size)
REDIRECT(ssize_t, __readlink_chk, (const char *path, char *target, size_t size, size_t room),
	 path, target, size, room)
REDIRECT(char *, canonicalize_file_name, (const char *path), path)
REDIRECT(char *, __realpath_chk, (const char *path, char *resolved, size_t room),
	 path, resolved, room)
REDIRECT(ssize_t, getxattr, (const char *path, const char *name, void *value, size_t size),
	 path, name, value, size)
REDIRECT(ssize_t, lgetxattr, (const char *path, const char *name, void *value, size_t size),
	 path, name, value, size)
REDIRECT(ssize_t, listxattr, (const char *path, char *list, size_t size), path, list, size)
REDIRECT(ssize_t, llistxattr, (const char *path, char *list, size_t size), path, list, size)
/* clang-format on */

AV_INTERPOSE(char *, realpath, const char *path, char *resolved)
{
	path = PLACE(path);
	/* Before glibc 2.36, dlsym finds an old realpath that cannot allocate its result. */
	return resolved ? AV_NEXT(realpath)(path, resolved) : AV_NEXT(canonicalize_file_name)(path);
}

/* Signal handlers may call these, and dlsym is not safe there. */
__attribute__((constructor)) static void find_signal_safe_calls(void)
{
	(void)AV_NEXT(open);
	(void)AV_NEXT(open64);
	(void)AV_NEXT(openat);
	(void)AV_NEXT(stat);
	(void)AV_NEXT(access);
	(void)AV_NEXT(readlink);
}
