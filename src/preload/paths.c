/* The calls of libc that take a path. Those that name the device are sent to its view. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "api/rdmacm/device.h"
#include "api/umad/device.h"
#include "preload/interpose.h"
#include "preload/listings.h"
#include "preload/place.h"
#include "preload/view.h"

/* A call that needs nothing but its path replaced. */
#define REDIRECT_AT(directory, type, name, parameters, ...) \
	AV_INTERPOSE(type, name, AV_UNWRAP parameters)      \
	{                                                   \
		AV_PLACE(directory, path);                  \
		return AV_NEXT(name)(__VA_ARGS__);          \
	}
#define REDIRECT(...) REDIRECT_AT(AT_FDCWD, __VA_ARGS__)

/* The view's files are for reading, even to root. NULL with errno. */
static const char *place_for_opening(struct av_placement *placement, bool writing)
{
	const char *place = av_place_in_view(placement);

	if (!writing || place != placement->buffer)
		return place;
	errno = EACCES;
	return NULL;
}

static AV_COLD int open_device_path(struct av_placement *placement, int flags)
{
	if (!strcmp(placement->device_path, AV_RDMACM_PATH))
		return av_rdmacm_open(flags);
	if (!strncmp(placement->device_path, AV_UMAD_PATH, strlen(AV_UMAD_PATH)))
		return av_umad_open(placement->device_path + strlen(AV_UMAD_PATH), flags);

	const char *place = place_for_opening(placement, (flags & O_ACCMODE) != O_RDONLY);

	return place ? open(place, flags & ~(O_CREAT | O_TRUNC), 0) : -1;
}

static bool takes_mode(int flags)
{
	return (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
}

#define OPEN(name, directory, parameters, ...)                              \
	AV_INTERPOSE(int, name, AV_UNWRAP parameters, int flags, ...)       \
	{                                                                   \
		va_list rest;                                               \
                                                                            \
		va_start(rest, flags);                                      \
		mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0; \
		va_end(rest);                                               \
		AV_FIND_DEVICE_PATH(directory, path);                       \
		if (unlikely(placement))                                    \
			return open_device_path(placement, flags);          \
		return AV_NEXT(name)(__VA_ARGS__, flags, mode);             \
	}

#define FORTIFIED_OPEN(name, directory, parameters, ...)           \
	AV_INTERPOSE(int, name, AV_UNWRAP parameters, int flags)   \
	{                                                          \
		AV_FIND_DEVICE_PATH(directory, path);              \
		if (unlikely(placement))                           \
			return open_device_path(placement, flags); \
		return AV_NEXT(name)(__VA_ARGS__, flags);          \
	}

/* A libc has either the old stat functions or the new ones, and programs may call both. */
#define STAT(name, parameters, directory, flags, ...)                                \
	AV_INTERPOSE(int, name, AV_UNWRAP parameters)                                \
	{                                                                            \
		AV_PLACE(directory, path);                                           \
		if (AV_NEXT(name))                                                   \
			return AV_NEXT(name)(__VA_ARGS__);                           \
		return (int)syscall(SYS_newfstatat, directory, path, status, flags); \
	}

#define OPEN_STREAM(name, parameters, ...)                                                     \
	AV_INTERPOSE(FILE *, name, AV_UNWRAP parameters)                                       \
	{                                                                                      \
		AV_FIND_DEVICE_PATH(AT_FDCWD, path);                                           \
		if (unlikely(placement) &&                                                     \
		    !(path = place_for_opening(placement, *mode != 'r' || strchr(mode, '+')))) \
			return NULL;                                                           \
		return AV_NEXT(name)(__VA_ARGS__);                                             \
	}

/* What exists in the view is said to be on the file system that it stands for. */
#define FILE_SYSTEM(name, type)                                                          \
	AV_INTERPOSE(int, name, const char *path, type *status)                          \
	{                                                                                \
		AV_PLACE(AT_FDCWD, path);                                                \
		int result = AV_NEXT(name)(path, status);                                \
                                                                                         \
		if (unlikely(placement) && !result)                                      \
			AV_NEXT(name)                                                    \
		(strncmp(placement->device_path, "/dev/", 5) ? "/sys" : "/dev", status); \
		return result;                                                           \
	}

#define CREATE(name)                                                               \
	AV_INTERPOSE(int, name, const char *path, mode_t mode)                     \
	{                                                                          \
		AV_FIND_DEVICE_PATH(AT_FDCWD, path);                               \
		return unlikely(placement) ? open_device_path(placement, O_WRONLY) \
					   : AV_NEXT(name)(path, mode);            \
	}

#define SCAN(name, directory, parameters, ...)                               \
	AV_INTERPOSE(int, name, AV_UNWRAP parameters, struct dirent ***list, \
		     av_entry_filter *filter, av_entry_order *order)         \
	{                                                                    \
		if (av_adds_to_listing(path))                                \
			return av_scan_directory(path, list, filter, order); \
		AV_PLACE(directory, path);                                   \
		return AV_NEXT(name)(__VA_ARGS__, list, filter, order);      \
	}

/* A resolved path names /sys, and not the view, so that programs can take it apart. */
#define RESOLVE(name, parameters, ...)                                       \
	AV_INTERPOSE(char *, name, AV_UNWRAP parameters)                     \
	{                                                                    \
		AV_PLACE(AT_FDCWD, path);                                    \
		char *result = AV_NEXT(name)(__VA_ARGS__);                   \
                                                                             \
		return unlikely(placement) ? av_leave_view(result) : result; \
	}

/* clang-format off */
/* Each of these also exists with 64 in its name, and means the same on a 64-bit machine. */
#define WITH_SUFFIX(x) \
	OPEN(open##x, AT_FDCWD, (const char *path), path) \
	OPEN(openat##x, at, (int at, const char *path), at, path) \
	FORTIFIED_OPEN(__open##x##_2, AT_FDCWD, (const char *path), path) \
	FORTIFIED_OPEN(__openat##x##_2, at, (int at, const char *path), at, path) \
	CREATE(creat##x) \
	OPEN_STREAM(fopen##x, (const char *path, const char *mode), path, mode) \
	OPEN_STREAM(freopen##x, (const char *path, const char *mode, FILE *old), path, mode, old) \
	FILE_SYSTEM(statfs##x, struct statfs) \
	FILE_SYSTEM(statvfs##x, struct statvfs) \
	SCAN(scandirat##x, at, (int at, const char *path), at, path) \
	SCAN(scandir##x, AT_FDCWD, (const char *path), path) \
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

REDIRECT_AT(at, int, statx,
	    (int at, const char *path, int flags, unsigned mask, struct statx *status),
	    at, path, flags, mask, status)
REDIRECT(int, access, (const char *path, int mode), path, mode)
REDIRECT(int, eaccess, (const char *path, int mode), path, mode)
REDIRECT(int, euidaccess, (const char *path, int mode), path, mode)
REDIRECT_AT(at, int, faccessat, (int at, const char *path, int mode, int flags),
	    at, path, mode, flags)
REDIRECT(int, chdir, (const char *path), path)
REDIRECT(DIR *, opendir, (const char *path), path)
REDIRECT(ssize_t, readlink, (const char *path, char *target, size_t size), path, target, size)
REDIRECT_AT(at, ssize_t, readlinkat, (int at, const char *path, char *target, size_t size),
	    at, path, target, size)
REDIRECT_AT(at, ssize_t, __readlinkat_chk,
	    (int at, const char *path, char *target, size_t size, size_t room),
	    at, path, target, size, room)
REDIRECT(long, pathconf, (const char *path, int name), path, name)
REDIRECT(int, inotify_add_watch, (int fd, const char *path, uint32_t mask), fd, path, mask)
REDIRECT_AT(at, int, name_to_handle_at,
	    (int at, const char *path, struct file_handle *handle, int *mount, int flags),
	    at, path, handle, mount, flags)
REDIRECT(int, posix_spawn_file_actions_addchdir_np,
	 (posix_spawn_file_actions_t *actions, const char *path), actions, path)
REDIRECT(ssize_t, __readlink_chk, (const char *path, char *target, size_t size, size_t room),
	 path, target, size, room)
RESOLVE(canonicalize_file_name, (const char *path), path)
RESOLVE(__realpath_chk, (const char *path, char *resolved, size_t room),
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
	AV_PLACE(AT_FDCWD, path);
	/* Before glibc 2.36, dlsym finds an old realpath that cannot allocate its result. */
	char *result = resolved ? AV_NEXT(realpath)(path, resolved)
				: AV_NEXT(canonicalize_file_name)(path);

	return unlikely(placement) ? av_leave_view(result) : result;
}

AV_INTERPOSE(int, posix_spawn_file_actions_addopen, posix_spawn_file_actions_t *actions, int fd,
	     const char *path, int flags, mode_t mode)
{
	AV_FIND_DEVICE_PATH(AT_FDCWD, path);

	if (unlikely(placement) &&
	    !(path = place_for_opening(placement, (flags & O_ACCMODE) != O_RDONLY)))
		return errno;
	return AV_NEXT(posix_spawn_file_actions_addopen)(actions, fd, path, flags, mode);
}
