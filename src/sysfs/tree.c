/* A file in use is replaced by a rename, so that no reader sees half of it. */
#include "sysfs/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "os/scratch.h"
#include "sysfs/paths.h"
#include "sysfs/walk.h"
#include "topology/hosts.h"

#define HASH_START UINT64_C(0xcbf29ce484222325)
#define OPEN_DIRECTORIES 8

struct writing {
	int root, store, error;
	uint64_t hash;
};

static uint64_t hash_bytes(uint64_t hash, const char *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		hash = (hash ^ (uint8_t)bytes[i]) * UINT64_C(0x100000001b3);
	return hash;
}

static void hash_file(const struct av_sysfs_file *file, void *argument)
{
	uint64_t *hash = argument;

	*hash = hash_bytes(*hash, file->path, strlen(file->path) + 1);
	*hash = hash_bytes(*hash, file->data, file->length);
}

int av_tree_hash(uint64_t *hash)
{
	*hash = HASH_START;
	return av_sysfs_each(&(struct av_sysfs_query){av_own_host(), "", false, hash_file, hash});
}

static int write_file(int directory, const char *name, const struct av_sysfs_file *file)
{
	struct iovec parts[] = {{(void *)file->data, file->length},
				{"\n", file->kind != AV_SYSFS_BYTES}};
	int fd = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	int error = fd < 0 || writev(fd, parts, AV_COUNT(parts)) < 0 ? errno : 0;

	av_close(fd);
	return error;
}

static int link_stored(const struct writing *writing, const char *name,
		       const struct av_sysfs_file *file)
{
	char stored[24];

	snprintf(stored, sizeof(stored), "%" PRIx64,
		 hash_bytes(HASH_START, file->data, file->length));
	if (!linkat(writing->store, stored, writing->root, name, 0))
		return 0;

	int error = errno == ENOENT ? write_file(writing->store, stored, file) : errno;

	if (error && error != EEXIST)
		return error;
	return linkat(writing->store, stored, writing->root, name, 0) ? errno : 0;
}

static int make_entry(const struct writing *writing, const char *name,
		      const struct av_sysfs_file *file)
{
	switch (file->kind) {
	case AV_SYSFS_DIRECTORY:
		return mkdirat(writing->root, name, 0755) ? errno : 0;
	case AV_SYSFS_LINK:
	case AV_SYSFS_NODE:
		return symlinkat(file->data, writing->root, name) ? errno : 0;
	default:
		return writing->store < 0 ? write_file(writing->root, name, file)
					  : link_stored(writing, name, file);
	}
}

static void make_parents(int root, const char *name)
{
	char path[2 * AV_SYSFS_PATH_BYTES];

	snprintf(path, sizeof(path), "%s", name);
	for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdirat(root, path, 0755);
		*slash = '/';
	}
}

/* An entry that exists stays. Two ports may share an interface, whose files then come twice. */
static void create_entry(const struct av_sysfs_file *file, void *argument)
{
	struct writing *writing = argument;
	int error = make_entry(writing, file->path, file);

	hash_file(file, &writing->hash);
	if (error == ENOENT) {
		make_parents(writing->root, file->path);
		error = make_entry(writing, file->path, file);
	}
	if (error && error != EEXIST)
		writing->error = error;
}

static void replace_file(const struct av_sysfs_file *file, const struct writing *writing)
{
	char draft[48];

	snprintf(draft, sizeof(draft), "draft-%d-%d", getpid(), gettid());
	if (write_file(writing->root, draft, file) ||
	    renameat(writing->root, draft, writing->root, file->path))
		unlinkat(writing->root, draft, 0);
}

static void update_entry(const struct av_sysfs_file *file, void *writing)
{
	create_entry(file, writing);
	if (file->kind == AV_SYSFS_TEXT || file->kind == AV_SYSFS_COUNTER)
		replace_file(file, writing);
}

static void update_counter(const struct av_sysfs_file *file, void *writing)
{
	if (file->kind == AV_SYSFS_COUNTER)
		replace_file(file, writing);
}

static int write_tree(const char *root, struct av_sysfs_query query, struct writing *writing)
{
	writing->root = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	query.argument = writing;

	int error = writing->root < 0 ? errno : av_sysfs_each(&query);

	av_close(writing->root);
	return error ?: writing->error;
}

int av_tree_create(const char *root, unsigned host, int store, uint64_t *hash)
{
	struct writing writing = {.store = store, .hash = HASH_START};
	int error = write_tree(root, (struct av_sysfs_query){host, "", false, create_entry, NULL},
			       &writing);

	*hash = writing.hash;
	return error;
}

void av_tree_refresh_counters(const char *root, unsigned host, const char *prefix)
{
	write_tree(root, (struct av_sysfs_query){host, prefix, true, update_counter, NULL},
		   &(struct writing){.store = -1});
}

/* nftw's callback takes no argument of ours. */
static AV_THREAD_LOCAL struct {
	size_t root_length;
	int model; /* a fresh tree */
} pruning;

static int prune_entry(const char *path, AV_UNUSED const struct stat *status, AV_UNUSED int type,
		       AV_UNUSED struct FTW *place)
{
	const char *inside = path + pruning.root_length;
	struct stat modelled;

	if (av_is_device_path(inside) &&
	    fstatat(pruning.model, inside + 1, &modelled, AT_SYMLINK_NOFOLLOW))
		remove(path);
	return 0;
}

static int prune(const char *root, unsigned host)
{
	AV_SCRATCH(char, model, PATH_MAX);
	uint64_t hash;

	snprintf(model, PATH_MAX, "%s.XXXXXX", root);
	if (!mkdtemp(model))
		return errno;

	int error = av_tree_create(model, host, -1, &hash);

	pruning.root_length = strlen(root);
	pruning.model = open(model, O_PATH | O_CLOEXEC);
	if (!error && (pruning.model < 0 ||
		       nftw(root, prune_entry, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS | FTW_MOUNT)))
		error = errno;
	av_close(pruning.model);
	av_tree_remove(model);
	return error;
}

int av_tree_update(const char *root, unsigned host)
{
	return prune(root, host)
		       ?: write_tree(root,
				     (struct av_sysfs_query){host, "", true, update_entry, NULL},
				     &(struct writing){.store = -1});
}

static int remove_entry(const char *path, AV_UNUSED const struct stat *status, AV_UNUSED int type,
			AV_UNUSED struct FTW *place)
{
	remove(path);
	return 0;
}

void av_tree_remove(const char *root)
{
	nftw(root, remove_entry, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS);
}
