/* Descriptors that outlive the right to open their files. */
#include "os/kept.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "os/util.h"

/* Shells and programs choose low numbers for themselves. */
#define FIRST_NUMBER 512

/* The search ends here, unless this process has put a descriptor higher. */
static _Atomic int search_limit = 1024;

static const char *last_component(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

static bool has_name(int fd, const char *path)
{
	char link[48], target[1024];

	(void)snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", fd);

	long length = syscall(SYS_readlinkat, AT_FDCWD, link, target, sizeof(target) - 1);

	target[AV_MAX(length, 0)] = '\0';
	return !strcmp(last_component(target), last_component(path));
}

/* If we may no longer enter the directory, the path gives no inode, so compare names. */
static bool is_file(int fd, const char *path)
{
	struct stat kept, named;

	if (syscall(SYS_newfstatat, AT_FDCWD, path, &named, 0))
		return errno == EACCES && has_name(fd, path);
	return !syscall(SYS_fstat, fd, &kept) && kept.st_dev == named.st_dev &&
	       kept.st_ino == named.st_ino;
}

static int find(const char *path)
{
	int limit = av_load(&search_limit);

	for (int step = 0; step < limit; step++) {
		int fd = (FIRST_NUMBER + step) % limit;

		if (av_descriptor_is_ours(fd, AV_FD_KEPT) && is_file(fd, path))
			return fd;
	}
	return -1;
}

static int open_file(const char *path, int flags, mode_t mode)
{
	return (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, mode);
}

void av_keep_file(const char *path, int flags)
{
	if (find(path) >= 0)
		return;

	int fd =
		av_descriptor_claim(av_descriptor_move_high(open_file(path, flags, 0)), AV_FD_KEPT);

	if (fd < 0)
		return;
	syscall(SYS_fcntl, fd, F_SETFD, 0);
	if (fd >= av_load(&search_limit))
		av_store(&search_limit, fd + 1);
}

int av_open_kept(const char *path, int flags, mode_t mode)
{
	int fd = open_file(path, flags, mode);

	if (fd >= 0 || errno != EACCES)
		return fd;
	fd = find(path);
	errno = EACCES;
	return fd < 0 ? -1 : (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}
