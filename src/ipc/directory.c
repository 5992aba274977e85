/* Where the fabric lives, who may use it, and the names of the files in it. */
#include "ipc/directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "os/lock.h"
#include "os/say.h"
#include "os/settings.h"

#define SOCKET_PREFIX "anyverbs-member-"

enum {
	PATH_SIZE = PATH_MAX + NAME_MAX
};

static struct av_lock lock;
static _Atomic bool path_held;
static char fabric_path[PATH_SIZE];

/* Root in a user namespace must not take the real root's directory. */
static unsigned long outer_uid(void)
{
	unsigned long uid = geteuid();
	FILE *map = fopen("/proc/self/uid_map", "re");
	char line[128];

	while (map && fgets(line, sizeof(line), map)) {
		char *rest = line;
		unsigned long inside = strtoul(rest, &rest, 10);
		unsigned long outside = strtoul(rest, &rest, 10);

		if (uid >= inside && uid - inside < strtoul(rest, &rest, 10)) {
			uid += outside - inside;
			break;
		}
	}
	if (map)
		(void)fclose(map);
	return uid;
}

static void choose_path(char path[PATH_SIZE])
{
	const char *chosen = av_settings()->fabric;
	struct stat network = {0};
	char here[PATH_MAX];

	if (chosen && chosen[0] != '/' && getcwd(here, sizeof(here))) {
		(void)snprintf(path, PATH_SIZE, "%s/%s", here, chosen);
	} else if (chosen) {
		(void)snprintf(path, PATH_SIZE, "%s", chosen);
	} else {
		stat("/proc/self/ns/net", &network);
		(void)snprintf(path, PATH_SIZE, "%s/anyverbs-%lu-net%lu",
			       eaccess("/dev/shm", W_OK | X_OK) ? "/tmp" : "/dev/shm", outer_uid(),
			       (unsigned long)network.st_ino);
	}
}

const char *av_fabric_directory(void)
{
	char path[PATH_SIZE];

	if (path_held)
		return fabric_path;
	choose_path(path);
	av_lock(&lock);
	if (!path_held && strcmp(path, fabric_path) != 0)
		memcpy(fabric_path, path, strlen(path) + 1);
	av_unlock(&lock);
	return fabric_path;
}

void av_directory_hold(bool held)
{
	if (held)
		av_fabric_directory();
	else
		av_unlock(&lock); /* in a forked child, its holder is gone */
	path_held = held;
}

static int refuse(const char *path, int error)
{
	av_say(AV_ERROR, "cannot use %s as the fabric directory: %s", path, strerror(error));
	return error;
}

int av_fabric_check_directory(const char *path)
{
	struct stat status;

	/* Another fabric's sweep may remove an empty default directory between the two calls. */
	for (int attempt = 0; lstat(path, &status); attempt++)
		if (errno != ENOENT || attempt == 100 || (mkdir(path, 0700) && errno != EEXIST))
			return refuse(path, errno);
	/* Whoever owns a link can point it elsewhere after the check. */
	if (S_ISLNK(status.st_mode) && (status.st_uid == geteuid() || !status.st_uid) &&
	    stat(path, &status))
		return refuse(path, errno);
	if (status.st_uid != geteuid()) {
		av_say(AV_ERROR,
		       "the fabric directory %s belongs to another user (uid %u); choose your own with --fabric",
		       path, status.st_uid);
		return EACCES;
	}
	if (!S_ISDIR(status.st_mode))
		return refuse(path, ENOTDIR);
	if (status.st_mode & 077) {
		av_say(AV_ERROR,
		       "the fabric directory %s is open to other users (mode %03o); give it mode 700",
		       path, status.st_mode & 0777);
		return EACCES;
	}
	return 0;
}

static bool join_path(char path[PATH_SIZE], const char *directory, const char *name)
{
	if (snprintf(path, PATH_SIZE, "%s/%s", directory, name) < PATH_SIZE)
		return true;
	errno = ENAMETOOLONG;
	return false;
}

int av_directory_open(const char *directory, const char *name, bool create)
{
	char path[PATH_SIZE];

	if (!join_path(path, directory, name))
		return -1;
	return (int)syscall(SYS_openat, AT_FDCWD, path,
			    O_RDWR | O_CLOEXEC | O_NOFOLLOW | (create ? O_CREAT : 0), 0600);
}

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

void av_directory_clear(const char *directory, bool spare_kept)
{
	DIR *listing = opendir(directory);

	if (!listing)
		return;
	for (struct dirent *entry; (entry = readdir(listing));)
		if (starts_with(entry->d_name, SOCKET_PREFIX) ||
		    (starts_with(entry->d_name, AV_TABLE_PREFIX) &&
		     !(spare_kept && starts_with(entry->d_name, AV_TABLE_PREFIX "kept-"))))
			unlinkat(dirfd(listing), entry->d_name, 0);
	closedir(listing);
}

void av_directory_each_sibling(void (*visit)(const char *directory))
{
	char parent[PATH_SIZE];
	char path[PATH_SIZE];
	struct stat status;

	if (av_settings()->fabric)
		return;
	memcpy(parent, fabric_path, sizeof(parent));

	char *prefix = strrchr(parent, '/');

	*prefix++ = '\0';
	strstr(prefix, "-net")[strlen("-net")] = '\0';

	DIR *listing = opendir(parent);

	if (!listing)
		return;
	for (struct dirent *entry; (entry = readdir(listing));)
		if (starts_with(entry->d_name, prefix) && join_path(path, parent, entry->d_name) &&
		    strcmp(path, fabric_path) != 0 && !lstat(path, &status) &&
		    S_ISDIR(status.st_mode) && status.st_uid == geteuid())
			visit(path);
	closedir(listing);
}

/* A path too long for sun_path goes through a descriptor of the directory. */
static int address_call(long call, int socket_fd, av_member_id member)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	const int room = sizeof(address.sun_path);
	int directory_fd = -1;

	if (snprintf(address.sun_path, room, "%s/" SOCKET_PREFIX "%u", fabric_path, member) >=
	    room) {
		directory_fd =
			(int)syscall(SYS_openat, AT_FDCWD, fabric_path, O_PATH | O_CLOEXEC, 0);
		if (directory_fd < 0)
			return errno;
		(void)snprintf(address.sun_path, room,
			       "/proc/thread-self/fd/%d/" SOCKET_PREFIX "%u", directory_fd, member);
	}

	int error = syscall(call, socket_fd, &address, sizeof(address)) ? errno : 0;

	av_close(directory_fd);
	return error;
}

int av_directory_bind(int socket_fd, av_member_id member)
{
	av_directory_unbind(member);
	return address_call(SYS_bind, socket_fd, member);
}

int av_directory_connect(int socket_fd, av_member_id member)
{
	return address_call(SYS_connect, socket_fd, member);
}

void av_directory_unbind(av_member_id member)
{
	char name[NAME_MAX];
	char path[PATH_SIZE];

	(void)snprintf(name, sizeof(name), SOCKET_PREFIX "%u", member);
	if (join_path(path, fabric_path, name))
		unlink(path);
}
