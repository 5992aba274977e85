/* Reads /proc with raw system calls, since a caller may hold a lock that must not be cancelled. */
#include "os/activity.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool read_start(long tasks, long thread, const char *file, char text[static 128])
{
	snprintf(text, 128, "%ld/%s", thread, file);
	long fd = syscall(SYS_openat, tasks, text, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;
	long length = syscall(SYS_read, fd, text, 127L);

	syscall(SYS_close, fd);
	text[AV_MAX(length, 0L)] = '\0';
	return length > 0;
}

static bool add_thread(struct av_activity *activity, long tasks, long thread)
{
	char text[128], *end;

	if (!read_start(tasks, thread, "stat", text) || !(end = strrchr(text, ')')) || !end[1])
		return false;
	char state = end[2];

	activity->stopped |= state == 'T' || state == 't';
	if (!read_start(tasks, thread, "schedstat", text))
		return false;
	uint64_t ran = strtoull(text, &end, 10);

	activity->delayed += strtoull(end, NULL, 10);
	activity->threads++;
	/* A thread that waits for a page counts as runnable, since it did not choose to sleep. */
	if (state == 'R' || state == 'D') {
		activity->ran += ran;
		activity->runnable++;
		activity->runnable_id += (uint32_t)thread;
	}
	return true;
}

bool av_activity_add(struct av_activity *activity, int pid)
{
	_Alignas(struct dirent64) char names[512];
	int saved = errno;
	bool seen = false;

	snprintf(names, sizeof(names), "/proc/%d/task", pid);
	long tasks = syscall(SYS_openat, AT_FDCWD, names, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	long self = syscall(SYS_gettid), length;

	while (tasks >= 0 && (length = syscall(SYS_getdents64, tasks, names, sizeof(names))) > 0) {
		for (long at = 0; at < length; at += ((struct dirent64 *)(names + at))->d_reclen) {
			long thread = strtol(((struct dirent64 *)(names + at))->d_name, NULL, 10);

			if (thread && thread != self)
				seen |= add_thread(activity, tasks, thread);
		}
	}
	if (tasks >= 0)
		syscall(SYS_close, tasks);
	errno = saved;
	return seen;
}
