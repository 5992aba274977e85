/* Open file description locks, or else POSIX record locks. */
#include "os/file_lock.h"

#include <errno.h>
#include <fcntl.h>

static _Atomic bool by_process;

static int control(int fd, int command, int older_command, struct flock *range)
{
	if (!by_process) {
		int result = fcntl(fd, command, range);

		if (!result || errno != EINVAL)
			return result;
	}

	int result = fcntl(fd, older_command, range);

	if (!result || errno != EINVAL)
		by_process = true;
	return result;
}

bool av_lock_byte(int fd, short type, off_t byte)
{
	struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};

	return !control(fd, F_OFD_SETLK, F_SETLK, &range);
}

int av_byte_is_locked(int fd, off_t byte)
{
	struct flock range = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};

	return control(fd, F_OFD_GETLK, F_GETLK, &range) ? -1 : range.l_type != F_UNLCK;
}

bool av_locks_belong_to_process(void)
{
	return by_process;
}
