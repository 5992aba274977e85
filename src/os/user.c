/* Who this process is, and what other users can reach. */
#include "os/user.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "os/util.h"

static int open_at(int directory, const char *path, int flags)
{
	return (int)syscall(SYS_openat, directory, path, flags | O_CLOEXEC, 0);
}

struct av_user av_current_user(void)
{
	unsigned long uid = geteuid(), mapped = 0;
	struct av_user user = {.outer_uid = uid};
	int fd = open_at(AT_FDCWD, "/proc/thread-self/uid_map", O_RDONLY);
	char map[1024];

	if (fd < 0)
		fd = open_at(AT_FDCWD, "/proc/self/uid_map", O_RDONLY);

	long length = fd < 0 ? 0 : syscall(SYS_read, fd, map, sizeof(map) - 1);

	av_close(fd);
	map[AV_MAX(length, 0)] = '\0';
	for (char *rest = map;;) {
		unsigned long inside = strtoul(rest, &rest, 10);
		unsigned long outside = strtoul(rest, &rest, 10);
		unsigned long count = strtoul(rest, &rest, 10);

		if (!count)
			break;
		if (uid >= inside && uid - inside < count)
			user.outer_uid = outside + uid - inside;
		mapped += count;
	}
	/* The real root counts in any namespace, so that all its programs choose one fabric. */
	user.can_change = !uid && mapped && (mapped > 1 || !user.outer_uid);
	return user;
}

int av_random_name(char *name, size_t size, const char *prefix)
{
	unsigned long long words[2];

	if (syscall(SYS_getrandom, words, sizeof(words), 0) != sizeof(words))
		return errno;
	(void)snprintf(name, size, "%s%016llx%016llx", prefix, words[0], words[1]);
	return 0;
}

bool av_is_in_group(gid_t group)
{
	return getegid() == group || group_member(group);
}

bool av_everyone_can_enter(const char *directory)
{
	struct stat here, below = {0};
	int fd = open_at(AT_FDCWD, directory, O_PATH);
	bool at_top = false;

	while (!at_top && !syscall(SYS_fstat, fd, &here) && (here.st_mode & 011) == 011) {
		int above = open_at(fd, "..", O_PATH);

		av_close(fd);
		fd = above;
		at_top = here.st_dev == below.st_dev && here.st_ino == below.st_ino;
		below = here;
	}
	av_close(fd);
	return at_top;
}
