/*
 * A real tree lets directory descriptors, relative paths and tools like find work with no help from
 * us. In a cluster it is the tree that the host has mounted. Elsewhere it is in the fabric's
 * directory, and named by a hash of its contents: processes with different options never disturb
 * each other, and a port that goes down leads to another view. It appears by one rename, so nobody
 * sees half of it.
 */
#include "preload/view.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "diag/watch/status_query.h"
#include "ipc/fabric.h"
#include "os/lock.h"
#include "os/say.h"
#include "os/scratch.h"
#include "sysfs/files.h"
#include "sysfs/paths.h"
#include "sysfs/tree.h"
#include "topology/links.h"

#define VIEW_PREFIX "sysfs-"
#define HASH_DIGITS 16
#define UNUSED_SECONDS 600
#define NOWHERE ""
#define ROOT_BYTES (PATH_MAX / 2)

/* Views are not shared between users, so a process that changes its user gets another. */
static char home[ROOT_BYTES - 32];
static uid_t home_user = (uid_t)-1;
static _Atomic uint64_t view_hash, named_in; /* the circumstances in which it was taken */

static void name_root(char root[ROOT_BYTES], uint64_t hash)
{
	snprintf(root, ROOT_BYTES, "%s/" VIEW_PREFIX "%0*" PRIx64, home, HASH_DIGITS, hash);
}

/* Views outlive the members of the fabric, since a shell can use one. Each use renews its date. */
static void remove_unused_views(void)
{
	DIR *directory = opendir(home);
	AV_SCRATCH(char, path, PATH_MAX);
	struct stat status;

	if (!directory)
		return;
	for (const struct dirent *entry; (entry = readdir(directory));) {
		snprintf(path, PATH_MAX, "%s/%s", home, entry->d_name);
		if (!strncmp(entry->d_name, VIEW_PREFIX, strlen(VIEW_PREFIX)) &&
		    !lstat(path, &status) && status.st_mtime < time(NULL) - UNUSED_SECONDS)
			av_tree_remove(path);
	}
	closedir(directory);
}

/* Differs whenever the view may have to. Never 0. */
static uint64_t circumstances(void)
{
	uint64_t sum = (uint64_t)geteuid() << 32 | av_link_changes();

	av_each_device(device)
		av_each_port(port, device)
			sum = sum * 1000003 + (uintptr_t)av_port_gids(port) + av_port_is_up(port);
	return sum ?: 1;
}

static uint64_t name_view(void)
{
	uint64_t hash;

	if (av_tree_hash(&hash))
		return 0;
	if (home_user == geteuid())
		return hash;
	if (av_private_directory(home, sizeof(home)))
		return 0;
	home_user = geteuid();
	remove_unused_views();
	return hash;
}

/* 0 if there can be no view. */
static uint64_t current_hash(void)
{
	static _Atomic pid_t naming; /* a lock that a forked child does not inherit */
	uint64_t now = circumstances();

	for (unsigned round = 0; av_acquire(&named_in) != now; av_back_off(&round)) {
		if (atomic_exchange(&naming, getpid()) == getpid())
			continue;
		now = circumstances();
		if (av_load(&named_in) != now)
			av_store(&view_hash, name_view());
		av_release(&named_in, now);
		av_release(&naming, 0);
	}
	return av_load(&view_hash);
}

/* A port may have changed since the hash was taken, so what was written decides the root. */
static bool build_view(char root[ROOT_BYTES])
{
	AV_SCRATCH(char, draft, PATH_MAX);
	uint64_t hash;

	snprintf(draft, PATH_MAX, "%s.XXXXXX", root);
	if (av_check_private_directory(home))
		return false;

	int error = mkdtemp(draft) ? av_tree_create(draft, av_own_host(), -1, &hash) : errno;

	if (error)
		av_say(AV_ERROR, "cannot write the device's sysfs files to %s: %s", root,
		       strerror(error));
	else
		name_root(root, hash);
	/* The rename fails if another process was quicker, whose view is as good. */
	if (error || rename(draft, root))
		av_tree_remove(draft);
	return !error;
}

static bool find_root(char root[ROOT_BYTES])
{
	if (av_in_cluster())
		return snprintf(root, ROOT_BYTES, AV_CLUSTER_HOST_TREE, av_own_host()) > 0;

	uint64_t hash = current_hash();

	name_root(root, hash);
	return hash && (!utimensat(AT_FDCWD, root, NULL, 0) || build_view(root));
}

static void note_node(const struct av_sysfs_file *file, void *argument)
{
	const char **wanted = argument;

	if (*wanted && file->kind == AV_SYSFS_NODE && !strcmp(file->path, *wanted))
		*wanted = NULL;
}

/* A node needs no view, so the device works where nothing can be written. */
static bool is_node(const char *tidy)
{
	const char *wanted = tidy;

	if (!strncmp(tidy, "dev/infiniband/", strlen("dev/infiniband/")))
		av_sysfs_each(
			&(struct av_sysfs_query){av_own_host(), tidy, false, note_node, &wanted});
	return !wanted;
}

/* The path may lead to the port by way of the PCI function, but counters are named by the class. */
static void refresh_counters(const char *root, const char *tidy)
{
	const char *device = NULL;
	char prefix[128];

	for (const char *next = tidy; (next = strstr(next + 1, "/infiniband/"));)
		device = next;
	snprintf(prefix, sizeof(prefix), "sys/class%.100s", device ?: "/");
	av_status_settle_counters();
	av_tree_refresh_counters(root, av_own_host(), prefix);
}

static const char *locate(const char *path, char buffer[PATH_MAX])
{
	AV_SCRATCH(char, tidy, ROOT_BYTES);
	AV_SCRATCH(char, root, ROOT_BYTES);

	if (!av_tidy_device_path(path, tidy, ROOT_BYTES - 1))
		return NOWHERE;
	if (is_node(tidy))
		return AV_DEVICE_NODE;
	if (!find_root(root))
		return NOWHERE;
	if (strstr(tidy, "counters"))
		refresh_counters(root, tidy);
	snprintf(buffer, PATH_MAX, "%s/%s", root, tidy);
	return buffer;
}

const char *av_view_path(const char *path, char buffer[PATH_MAX])
{
	int saved_errno = errno;
	const char *place = locate(path, buffer);

	errno = saved_errno;
	return place;
}

/* The fabric's directory may lie behind a link, so the root is known by its last component. */
static char *end_of_root(char *resolved)
{
	char *inside = NULL;

	if (av_in_cluster() && strstr(resolved, AV_CLUSTER_DIRECTORY "/") == resolved)
		return strchr(resolved + strlen(AV_CLUSTER_DIRECTORY "/"), '/');
	for (char *next = resolved; (next = strstr(next, "/" VIEW_PREFIX)); next++)
		inside = strchr(next + 1, '/');
	return inside;
}

char *av_leave_view(char *resolved)
{
	char *inside = resolved ? end_of_root(resolved) : NULL;

	return inside ? memmove(resolved, inside, strlen(inside) + 1) : resolved;
}

struct reading {
	const char *path;
	char *buffer;
	size_t size;
	ssize_t length;
};

static void copy_text(const struct av_sysfs_file *file, void *argument)
{
	struct reading *reading = argument;

	if ((file->kind == AV_SYSFS_TEXT || file->kind == AV_SYSFS_COUNTER) &&
	    !strcmp(file->path, reading->path))
		reading->length = snprintf(reading->buffer, reading->size, "%s", file->data);
}

static ssize_t read_from_memory(const char *path, char *buffer, size_t size)
{
	AV_SCRATCH(char, tidy, PATH_MAX);
	struct reading reading = {tidy, buffer, size, -1};
	bool counted = strstr(path, "counters");

	if (!av_is_device_path(path) || !av_tidy_device_path(path, tidy, PATH_MAX))
		return -1;
	if (counted)
		av_status_settle_counters();
	av_sysfs_each(&(struct av_sysfs_query){av_own_host(), tidy, counted, copy_text, &reading});
	return reading.length;
}

static ssize_t read_from_file(const char *path, char *buffer, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return -1;
	ssize_t length = read(fd, buffer, size);

	close(fd);
	return length > 0 && buffer[length - 1] == '\n' ? length - 1 : length;
}

int av_sysfs_read(const char *directory, const char *file, char *buffer, size_t size)
{
	AV_SCRATCH(char, path, PATH_MAX);

	if (snprintf(path, PATH_MAX, "%s/%s", directory, file) >= PATH_MAX) {
		errno = ENAMETOOLONG;
		return -1;
	}
	ssize_t length = read_from_memory(path, buffer, size);

	if (length < 0)
		length = read_from_file(path, buffer, size);
	if (length < 0)
		return -1;
	if ((size_t)length >= size) {
		errno = EOVERFLOW;
		return -1;
	}
	buffer[length] = '\0';
	return (int)length;
}
