/* The calls of libc that make the descriptor of an event channel pass for the rdma_cm device. */
#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "api/rdmacm/device.h"
#include "preload/interpose.h"

#define MISC_MAJOR 10
#define RDMA_CM_MINOR 58

/* Only a hint, which saves the commands of a channel the write that would fail. */
static _Atomic int last_channel = -1;

static bool is_channel(int fd, struct stat *status)
{
	bool found = !syscall(SYS_fstat, fd, status) && status->st_mode == AV_RDMACM_MODE;

	av_store(&last_channel, found ? fd : -1);
	return found;
}

/* Other writes go to libc first, and so stay as safe and as fast as they were. */
AV_INTERPOSE(ssize_t, write, int fd, const void *data, size_t length)
{
	struct stat status;

	if (unlikely(fd == av_load(&last_channel)) && is_channel(fd, &status))
		return av_rdmacm_write(fd, &status, data, length);
	ssize_t written = AV_NEXT(write)(fd, data, length);

	if (unlikely(written < 0 && errno == EBADF) && is_channel(fd, &status))
		return av_rdmacm_write(fd, &status, data, length);
	return written;
}

/* Where the kernel has a real rdma_cm, librdmacm learns its number by netlink and insists on it. */
static AV_COLD dev_t device_number(void)
{
	struct stat real;

	if (!syscall(SYS_newfstatat, AT_FDCWD, AV_RDMACM_PATH, &real, 0))
		return real.st_rdev;
	return makedev(MISC_MAJOR, RDMA_CM_MINOR);
}

static int disguise(long result, struct stat *status)
{
	if (unlikely(!result && status->st_mode == AV_RDMACM_MODE)) {
		status->st_mode = S_IFCHR | 0666;
		status->st_rdev = device_number();
	}
	return (int)result;
}

/* A libc has either the old functions or the new ones, and programs may call both. */
#define FSTAT(name, parameters, ...)                                               \
	AV_INTERPOSE(int, name, AV_UNWRAP parameters, struct stat *status)         \
	{                                                                          \
		return disguise(AV_NEXT(name) ? AV_NEXT(name)(__VA_ARGS__, status) \
					      : syscall(SYS_fstat, fd, status),    \
				status);                                           \
	}

/* clang-format off */
FSTAT(fstat, (int fd), fd)
FSTAT(fstat64, (int fd), fd)
FSTAT(__fxstat, (int version, int fd), version, fd)
FSTAT(__fxstat64, (int version, int fd), version, fd)
/* clang-format on */
