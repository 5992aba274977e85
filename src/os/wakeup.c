/*
 * A program may close all descriptors and reuse their numbers, and we must not write to its files.
 * Linux gives out the lowest free number, so a high one is reused only after hundreds of files have
 * been opened. A copy with a high number is therefore checked once in a while, and any other before
 * each use.
 */
#include "os/wakeup.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/descriptor.h"

#define HIGH_NUMBER 512
#define TRUST (500 * AV_MICROSECOND)
/* The budget is this part of RLIMIT_NOFILE. */
#define SHARE_OF_LIMIT 8

static _Atomic unsigned open_count;

static int duplicate(int fd, int lowest)
{
	return (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, lowest);
}

void av_wakeup_prepare(void)
{
	int fd = eventfd(0, EFD_CLOEXEC);

	av_close(duplicate(fd, HIGH_NUMBER));
	av_close(fd);
}

bool av_wakeup_affordable(void)
{
	struct rlimit limit;

	return !getrlimit(RLIMIT_NOFILE, &limit) &&
	       av_load(&open_count) < limit.rlim_cur / SHARE_OF_LIMIT;
}

void av_wakeup_open(struct av_wakeup *wakeup, int fd)
{
	if (av_wakeup_is_open(wakeup) || !av_wakeup_affordable() ||
	    !av_descriptor_is_ours(fd, AV_FD_EVENTS))
		return;
	int saved = errno, copy = duplicate(fd, HIGH_NUMBER);

	/* EINVAL: the limit lies below the high numbers. */
	if (copy < 0 && errno == EINVAL)
		copy = duplicate(fd, STDERR_FILENO + 1);
	errno = saved;
	if (copy < 0)
		return;
	atomic_fetch_add(&open_count, 1);
	av_store(&wakeup->trusted_until, 0);
	av_release(&wakeup->fd, copy);
}

/* The number, for the one caller that ends its use; else -1. */
static int withdraw(struct av_wakeup *wakeup)
{
	int fd = atomic_exchange(&wakeup->fd, 0);

	if (fd)
		atomic_fetch_sub(&open_count, 1);
	return fd ?: -1;
}

void av_wakeup_close(struct av_wakeup *wakeup)
{
	int fd = withdraw(wakeup);

	av_descriptor_drop(&fd, AV_FD_EVENTS);
}

bool av_wakeup_signal(struct av_wakeup *wakeup, uint64_t count)
{
	int fd = av_acquire(&wakeup->fd), saved = errno;
	uint64_t now = av_now();

	if (!fd)
		return false;
	if (fd < HIGH_NUMBER || now >= av_load(&wakeup->trusted_until)) {
		if (!av_descriptor_is_ours(fd, AV_FD_EVENTS)) {
			withdraw(wakeup);
			return false;
		}
		av_store(&wakeup->trusted_until, now + TRUST);
	}
	bool done = syscall(SYS_write, fd, &count, sizeof(count)) == sizeof(count);

	errno = saved;
	return done;
}
