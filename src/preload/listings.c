/* When a real directory's entries have run out, its listing goes on in the view. */
#include "preload/listings.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "os/scratch.h"
#include "preload/interpose.h"
#include "preload/view.h"
#include "sysfs/paths.h"
#include "topology/hosts.h"

#define MOST_OPEN 32
#define NAME_BYTES 32

typedef struct dirent *entry_reader(DIR *directory);

/* Only the thread that is using `real` touches the rest. */
static struct continuation {
	DIR *_Atomic real;
	DIR *view;
	char path[NAME_BYTES];
} continuations[MOST_OPEN];

/*
 * Our part of /sys/devices is deep. find would try to climb back out of it by "..", and would stop
 * on finding itself in the view. In a cluster the entries are really there.
 */
bool av_adds_to_listing(const char *path)
{
	return path && av_is_shared_directory(path) &&
	       strncmp(path, "/sys/devices", strlen("/sys/devices")) != 0 && !av_in_cluster();
}

static struct continuation *find_continuation(const DIR *real)
{
	for (struct continuation *each = continuations; each < continuations + MOST_OPEN; each++)
		if (av_acquire(&each->real) == real)
			return each;
	return NULL;
}

static bool name_shared_directory(int fd, char path[NAME_BYTES])
{
	struct statfs system;
	char link[48];

	if (syscall(SYS_fstatfs, fd, &system) ||
	    (system.f_type != SYSFS_MAGIC && system.f_type != TMPFS_MAGIC))
		return false;
	snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", fd);

	long length = syscall(SYS_readlinkat, AT_FDCWD, link, path, NAME_BYTES);

	if (length <= 0 || length == NAME_BYTES)
		return false;
	path[length] = '\0';
	return av_adds_to_listing(path);
}

static struct continuation *begin_continuation(DIR *real)
{
	char path[NAME_BYTES];

	if (!name_shared_directory(dirfd(real), path))
		return NULL;

	AV_SCRATCH(char, buffer, PATH_MAX);
	DIR *view = opendir(av_view_path(path, buffer));

	for (unsigned i = 0; view && i < MOST_OPEN; i++) {
		if (!atomic_compare_exchange_strong(&continuations[i].real, &(DIR *){NULL}, real))
			continue;
		continuations[i].view = view;
		memcpy(continuations[i].path, path, sizeof(path));
		return &continuations[i];
	}
	if (view)
		closedir(view);
	return NULL;
}

static void end_continuation(const DIR *real)
{
	struct continuation *continuation = real ? find_continuation(real) : NULL;

	if (continuation) {
		closedir(continuation->view);
		av_release(&continuation->real, NULL);
	}
}

/* A machine with an adapter has some of our names itself, and they have been listed. */
static bool is_addition(const struct continuation *continuation, const char *name)
{
	char path[NAME_BYTES + NAME_MAX + 1];
	struct stat status;

	snprintf(path, sizeof(path), "%s/%s", continuation->path, name);
	return av_is_device_path(path) &&
	       syscall(SYS_newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW);
}

static struct dirent *next_addition(entry_reader *next, DIR *real)
{
	struct continuation *continuation = find_continuation(real) ?: begin_continuation(real);
	struct dirent *entry = NULL;

	while (continuation && (entry = next(continuation->view)) &&
	       !is_addition(continuation, entry->d_name))
		;
	return entry;
}

static struct dirent *read_entry(entry_reader *next, DIR *directory)
{
	int saved = errno;

	errno = 0;

	struct dirent *entry = next(directory);

	if (!entry && errno)
		return NULL;
	if (!entry)
		entry = next_addition(next, directory);
	errno = saved;
	return entry;
}

AV_INTERPOSE(struct dirent *, readdir, DIR *directory)
{
	return read_entry(AV_NEXT(readdir), directory);
}

AV_INTERPOSE(struct dirent *, readdir64, DIR *directory)
{
	return read_entry(AV_NEXT(readdir64), directory);
}

AV_INTERPOSE(void, rewinddir, DIR *directory)
{
	end_continuation(directory);
	AV_NEXT(rewinddir)(directory);
}

AV_INTERPOSE(void, seekdir, DIR *directory, long position)
{
	end_continuation(directory);
	AV_NEXT(seekdir)(directory, position);
}

AV_INTERPOSE(int, closedir, DIR *directory)
{
	end_continuation(directory);
	return AV_NEXT(closedir)(directory);
}

static bool add_copy(struct dirent ***list, size_t count, const struct dirent *entry)
{
	struct dirent **longer = reallocarray((void *)*list, count + 1, sizeof(struct dirent *));

	if (!longer)
		return false;
	*list = longer;
	longer[count] = malloc(entry->d_reclen);
	return longer[count] && memcpy(longer[count], entry, entry->d_reclen);
}

static int compare_entries(const void *a, const void *b, void *order)
{
	return (*(av_entry_order **)order)((const struct dirent **)a, (const struct dirent **)b);
}

int av_scan_directory(const char *path, struct dirent ***list, av_entry_filter *filter,
		      av_entry_order *order)
{
	DIR *directory = opendir(path);
	struct dirent **entries = NULL, *entry;
	size_t count = 0;

	if (!directory)
		return -1;
	while ((entry = readdir(directory))) {
		if (filter && !filter(entry))
			continue;
		if (!add_copy(&entries, count, entry))
			break;
		count++;
	}
	closedir(directory);
	if (entry) {
		while (count)
			free(entries[--count]);
		free((void *)entries);
		errno = ENOMEM;
		return -1;
	}
	if (order && count)
		qsort_r((void *)entries, count, sizeof(struct dirent *), compare_entries,
			(void *)&order);
	*list = entries;
	return (int)count;
}
