/*
 * A real tree lets directory descriptors, relative paths and tools like find work with no help from
 * us. Each view is named by a hash of its contents, so processes with different options never
 * disturb each other, and it appears by one rename, so nobody sees half of it.
 */
#include "preload/view.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "ipc/fabric.h"
#include "os/lock.h"
#include "os/say.h"
#include "os/scratch.h"
#include "os/util.h"
#include "preload/sysfs.h"
#include "topology/ports.h"

#define VIEW_PREFIX "sysfs-"
#define UNUSED_SECONDS 600
#define NOWHERE ""
/* Programs only check that a device node is a character device that they may read and write. */
#define DEVICE_NODE "/dev/null"

/* Views are not shared between users, so a process that changes its user gets another. */
static char home[PATH_MAX / 2 - 32], root[PATH_MAX / 2];
static _Atomic uid_t root_user = (uid_t)-1;

static void hash_text(uint64_t *hash, const char *text)
{
	do
		*hash = (*hash ^ (uint8_t)*text) * UINT64_C(0x100000001b3);
	while (*text++);
}

static void hash_file(const struct av_sysfs_file *file, void *hash)
{
	hash_text(hash, file->path);
	hash_text(hash, file->text ? file->text : "");
}

static int remove_entry(const char *path, AV_UNUSED const struct stat *status, AV_UNUSED int type,
			AV_UNUSED struct FTW *place)
{
	remove(path);
	return 0;
}

static void remove_tree(const char *path)
{
	nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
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
		    strcmp(path, root) != 0 && !lstat(path, &status) &&
		    status.st_mtime < time(NULL) - UNUSED_SECONDS)
			remove_tree(path);
	}
	closedir(directory);
}

static void name_view(void)
{
	uint64_t hash = UINT64_C(0xcbf29ce484222325);

	root[0] = '\0';
	if (av_sysfs_each("", hash_file, &hash) || av_private_directory(home, sizeof(home)))
		return;
	snprintf(root, sizeof(root), "%s/" VIEW_PREFIX "%016" PRIx64, home, hash);
	remove_unused_views();
}

static void name_view_for(uid_t user)
{
	static _Atomic pid_t naming; /* a lock that a forked child does not inherit */

	for (unsigned round = 0; av_acquire(&root_user) != user; av_back_off(&round)) {
		if (atomic_exchange(&naming, getpid()) == getpid())
			continue;
		if (av_load(&root_user) != user)
			name_view();
		av_release(&root_user, user);
		av_release(&naming, 0);
	}
}

struct writing {
	const char *root;
	int error;
};

static bool write_text(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0444);

	if (fd < 0)
		return false;
	bool written = dprintf(fd, "%s\n", text) > 0;

	close(fd);
	return written;
}

static void make_place(const struct writing *writing, const char *name, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/%s", writing->root, name);
	for (char *slash = path + strlen(writing->root); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0755);
		*slash = '/';
	}
}

/* As in Linux, the class links into the bus device's directory, where UCX finds the vendor. */
static void create_links(struct writing *writing, const char *device)
{
	char name[96], target[96];
	AV_SCRATCH(char, path, PATH_MAX);

	snprintf(name, sizeof(name), "sys/devices/%1$s/infiniband/%1$s/device", device);
	make_place(writing, name, path);
	if (symlink("../..", path))
		writing->error = errno;
	snprintf(name, sizeof(name), "sys/class/infiniband/%s", device);
	snprintf(target, sizeof(target), "../../devices/%1$s/infiniband/%1$s", device);
	make_place(writing, name, path);
	if (symlink(target, path))
		writing->error = errno;
}

static void create_file(const struct av_sysfs_file *file, void *argument)
{
	struct writing *writing = argument;
	AV_SCRATCH(char, path, PATH_MAX);

	make_place(writing, file->path, path);
	/* Two ports may share an interface, whose files then come twice. */
	if (!access(path, F_OK))
		return;
	if (file->text ? !write_text(path, file->text) : symlink(DEVICE_NODE, path) != 0)
		writing->error = errno;
}

static bool build_view(void)
{
	AV_SCRATCH(char, draft, PATH_MAX);
	struct writing writing = {draft, 0};

	snprintf(draft, PATH_MAX, "%s.XXXXXX", root);
	if (av_check_private_directory(home))
		return false;
	if (!mkdtemp(draft)) {
		writing.error = errno;
	} else {
		av_each_device(device)
			create_links(&writing, device->name);
		av_sysfs_each("", create_file, &writing);
		/* The rename fails if another process was quicker, whose view is as good. */
		if (writing.error || rename(draft, root))
			remove_tree(draft);
	}
	if (writing.error)
		av_say(AV_ERROR, "cannot write the device's sysfs files to %s: %s", root,
		       strerror(writing.error));
	return !writing.error;
}

static void refresh_file(const struct av_sysfs_file *file, AV_UNUSED void *argument)
{
	AV_SCRATCH(char, path, PATH_MAX);
	AV_SCRATCH(char, draft, PATH_MAX);

	if (!file->live)
		return;
	snprintf(path, PATH_MAX, "%s/%s", root, file->path);
	snprintf(draft, PATH_MAX, "%s/draft-%d-%d", root, getpid(), gettid());
	if (!write_text(draft, file->text) || rename(draft, path))
		unlink(draft);
}

static const char *locate(const char *path, char buffer[PATH_MAX])
{
	AV_SCRATCH(char, tidy, PATH_MAX / 2);

	if (!av_tidy_device_path(path, tidy, PATH_MAX / 2 - 1))
		return NOWHERE;
	if (!strcmp(tidy, "dev/infiniband/uverbs0") || !strcmp(tidy, "dev/infiniband/rdma_cm"))
		return DEVICE_NODE;
	name_view_for(geteuid());
	if (!root[0] || (utimensat(AT_FDCWD, root, NULL, 0) && !build_view()))
		return NOWHERE;
	if (strstr(tidy, "counters"))
		av_sysfs_each(tidy, refresh_file, NULL);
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
