/*
 * The files in the fabric's directory. Other users may be able to write there, so each is reached
 * from a descriptor of the directory, and no link is followed.
 */
#include "ipc/directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "ipc/key.h"
#include "ipc/location.h"
#include "os/descriptor.h"

#define SOCKET_PREFIX "anyverbs-member-"
#define BY_DESCRIPTOR "/proc/thread-self/fd/%d"
#define NAME_SIZE 64

static int open_at(int directory, const char *name, int flags)
{
	return (int)syscall(SYS_openat, directory, name, flags | O_CLOEXEC | O_NOFOLLOW, 0600);
}

static int open_in(int directory, const char *name, bool create)
{
	bool shared = av_location_is_shared();
	int fd = open_at(directory, name, O_RDWR | (create && !shared ? O_CREAT : 0));

	if (fd >= 0 || errno != ENOENT || !create || !shared)
		return fd;
	errno = av_create_shared_file(directory, name);
	return errno ? -1 : open_at(directory, name, O_RDWR);
}

int av_directory_open(const char *name, bool create)
{
	int directory = av_location_open();
	int fd = directory < 0 ? -1 : open_in(directory, name, create);

	av_close(directory);
	return fd;
}

void av_fabric_read_table(const char *name, size_t offset, void *to, size_t size)
{
	int saved = errno, directory = av_location_peek();
	char file[NAME_SIZE];

	(void)snprintf(file, sizeof(file), AV_TABLE_PREFIX "%s", name);

	int fd = directory < 0 ? -1 : open_at(directory, file, O_RDONLY | O_NONBLOCK);

	if (fd < 0 || syscall(SYS_pread64, fd, to, size, offset) != (long)size)
		memset(to, 0, size);
	av_close(fd);
	av_close(directory);
	errno = saved;
}

int av_fabric_identify(uint64_t *device, uint64_t *inode)
{
	struct stat status = {0};
	int directory = av_location_open();
	int error = directory < 0 || syscall(SYS_fstat, directory, &status) ? errno : 0;

	av_close(directory);
	*device = status.st_dev;
	*inode = status.st_ino;
	return error;
}

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

/* With an open file of its own, since that holds the position. */
static DIR *list(int directory)
{
	int fd = open_at(directory, ".", O_RDONLY | O_DIRECTORY);
	DIR *listing = fd < 0 ? NULL : fdopendir(fd);

	if (!listing)
		av_close(fd);
	return listing;
}

/* A draft stays while the fabric does, since a process that is joining may be making it. */
static bool is_removable(const char *name, bool for_good)
{
	if (starts_with(name, AV_TABLE_PREFIX "kept-") || starts_with(name, AV_DRAFT_PREFIX))
		return for_good;
	return starts_with(name, SOCKET_PREFIX) || starts_with(name, AV_TABLE_PREFIX);
}

static void clear(int directory, bool for_good)
{
	DIR *listing = list(directory);

	if (!listing)
		return;
	for (struct dirent *entry; (entry = readdir(listing));)
		if (is_removable(entry->d_name, for_good))
			unlinkat(directory, entry->d_name, 0);
	closedir(listing);
}

void av_directory_clear(void)
{
	int directory = av_location_open();

	clear(directory, false);
	av_close(directory);
}

static void remove_if_dead(int parent, const char *name, bool (*is_dead)(int roster_fd))
{
	int directory = open_at(parent, name, O_PATH | O_DIRECTORY);
	struct stat status;
	bool ours = !syscall(SYS_fstat, directory, &status) && status.st_uid == geteuid();
	int roster = ours ? open_in(directory, AV_ROSTER_FILE, true) : -1;

	if (roster >= 0 && is_dead(roster)) {
		clear(directory, true);
		unlinkat(directory, AV_ROSTER_FILE, 0);
		unlinkat(parent, name, AT_REMOVEDIR);
	}
	av_close(roster);
	av_close(directory);
}

void av_directory_remove_siblings(bool (*is_dead)(int roster_fd))
{
	char prefix[NAME_SIZE];
	const char *own_name;
	int parent = av_location_open_siblings(prefix, sizeof(prefix), &own_name);
	DIR *listing = parent < 0 ? NULL : list(parent);

	for (struct dirent *entry; listing && (entry = readdir(listing));)
		if (starts_with(entry->d_name, prefix) && strcmp(entry->d_name, own_name) != 0)
			remove_if_dead(parent, entry->d_name, is_dead);
	if (listing)
		closedir(listing);
	av_close(parent);
}

static void name_socket(char name[NAME_SIZE], av_member_id member)
{
	(void)snprintf(name, NAME_SIZE, SOCKET_PREFIX "%u", member);
}

/*
 * The path goes through a descriptor of the directory if it is too long for sun_path, or is a
 * secret: every user can read the names of bound sockets in /proc/net/unix.
 */
static int address_call(long call, int socket_fd, av_member_id member)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	const int room = sizeof(address.sun_path);
	const char *path = av_location_path();
	int directory = -1;

	if (!path ||
	    snprintf(address.sun_path, room, "%s/" SOCKET_PREFIX "%u", path, member) >= room) {
		directory = av_location_open();
		if (directory < 0)
			return errno;
		(void)snprintf(address.sun_path, room, BY_DESCRIPTOR "/" SOCKET_PREFIX "%u",
			       directory, member);
	}

	int error = syscall(call, socket_fd, &address, sizeof(address)) ? errno : 0;

	av_close(directory);
	return error;
}

/* bind applies the umask, and to connect needs the right to write. */
static int open_socket_to_all(av_member_id member)
{
	char name[NAME_SIZE];
	struct stat status;
	int directory = av_location_open();

	name_socket(name, member);

	int fd = directory < 0 ? -1 : open_at(directory, name, O_PATH);
	int error = fd < 0 || syscall(SYS_fstat, fd, &status) ? errno : 0;

	if (fd >= 0 && !error && (!S_ISSOCK(status.st_mode) || status.st_nlink > 1))
		error = EEXIST;
	(void)snprintf(name, sizeof(name), BY_DESCRIPTOR, fd);
	if (!error && chmod(name, 0666))
		error = errno;
	av_close(fd);
	av_close(directory);
	return error;
}

int av_directory_bind(int socket_fd, av_member_id member)
{
	av_directory_unbind(member);

	int error = address_call(SYS_bind, socket_fd, member);

	return error || !av_location_is_shared() ? error : open_socket_to_all(member);
}

int av_directory_connect(int socket_fd, av_member_id member)
{
	return address_call(SYS_connect, socket_fd, member);
}

void av_directory_unbind(av_member_id member)
{
	char name[NAME_SIZE];
	int directory = av_location_open();

	name_socket(name, member);
	unlinkat(directory, name, 0);
	av_close(directory);
}
