/* The calls of libc that make a pipe pass for the rdma_cm device, or for an emulated file. */
#include <errno.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "api/rdmacm/device.h"
#include "os/emulated_file.h"
#include "preload/interpose.h"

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

	if (likely(written >= 0 || errno != EBADF))
		return written;
	if (is_channel(fd, &status))
		return av_rdmacm_write(fd, &status, data, length);

	struct av_file *file = av_file_get(fd);

	return file ? av_file_finish(file, file->ops->write(file, data, length)) : written;
}

/* Only a read that gives exactly the token can have been of an emulated file. */
static ssize_t finish_read(int fd, void *buffer, size_t size, ssize_t length)
{
	struct av_file *file = unlikely(length == 1 && *(uint8_t *)buffer == AV_FILE_TOKEN)
				       ? av_file_get(fd)
				       : NULL;

	return unlikely(file) ? av_file_finish(file, file->ops->read(file, buffer, size)) : length;
}

AV_INTERPOSE(ssize_t, read, int fd, void *buffer, size_t size)
{
	return finish_read(fd, buffer, size, AV_NEXT(read)(fd, buffer, size));
}

AV_INTERPOSE(ssize_t, __read_chk, int fd, void *buffer, size_t size, size_t room)
{
	return finish_read(fd, buffer, size, AV_NEXT(__read_chk)(fd, buffer, size, room));
}

AV_INTERPOSE(int, ioctl, int fd, unsigned long request, ...)
{
	va_list rest;

	va_start(rest, request);
	void *argument = va_arg(rest, void *);

	va_end(rest);

	int result = AV_NEXT(ioctl)(fd, request, argument);
	struct av_file *file = unlikely(result < 0 && errno == ENOTTY) ? av_file_get(fd) : NULL;

	if (likely(!file))
		return result;
	return (int)av_file_finish(
		file, file->ops->ioctl ? file->ops->ioctl(file, request, argument) : -ENOTTY);
}

static int disguise(long result, struct stat *status)
{
	if (unlikely(!result && status->st_mode == AV_RDMACM_MODE)) {
		status->st_mode = S_IFCHR | 0666;
		status->st_rdev = AV_RDMACM_NUMBER;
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
