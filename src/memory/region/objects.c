/* Finds a shared mapping's object: by a descriptor that we kept, by its path, or among the
 * program's. */
#include "memory/region/objects.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "memory/region/kept.h"
#include "os/descriptor.h"
#include "os/scratch.h"

enum {
	MAX_OBJECTS = 4096,
	/* Of the program's limit on descriptors, we use at most these fractions. */
	SHARE_FOR_REGISTERED = 4,
	SHARE_FOR_NOTED = 16,
	MAX_NOTED = 256,
};

struct object {
	struct av_kept_fd file;
	struct av_range noted; /* the program's mapping, if we saw it made */
	uint64_t noted_bytes;  /* how much of that is left */
};

static struct object objects[MAX_OBJECTS];
static uint32_t count;
static _Atomic uint32_t noted_count;

static uint64_t descriptor_limit(void)
{
	struct rlimit limit = {0};

	getrlimit(RLIMIT_NOFILE, &limit);
	return limit.rlim_cur;
}

static int open_path(const char *path)
{
	return (int)syscall(SYS_openat, AT_FDCWD, path, O_PATH | O_CLOEXEC);
}

static int reopen(int fd, int flags)
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	return (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC);
}

/* Takes the descriptor. inode is 0 if any file will do. */
static struct object *add(int fd, uint64_t inode)
{
	struct stat status;

	if (fd < 0 || syscall(SYS_fstat, fd, &status) || !S_ISREG(status.st_mode) ||
	    (inode && status.st_ino != inode) ||
	    count >= AV_MIN(descriptor_limit() / SHARE_FOR_REGISTERED, (uint64_t)MAX_OBJECTS)) {
		av_close(fd);
		return NULL;
	}
	objects[count] = (struct object){0};
	av_keep_fd(&objects[count].file, av_descriptor_move_high(fd));
	return &objects[count++];
}

static struct av_backing backing_of(const struct object *object)
{
	return (struct av_backing){.kind = AV_BACKING_FILE,
				   .inode = object->file.inode,
				   .device = object->file.device,
				   .handle = object->file.fd};
}

static void remove_if_unused(struct object *object)
{
	if (object->noted_bytes || av_object_is_used(backing_of(object)))
		return;
	av_close_kept_fd(&object->file);
	*object = objects[--count];
}

/* On btrfs and overlayfs, stat and the list of mappings give different devices. */
static struct object *find_known(const struct av_mapping *mapping)
{
	for (struct object *object = objects; object < objects + count; object++)
		if (object->file.inode == mapping->inode &&
		    (object->file.device == mapping->device ||
		     (object->noted_bytes && av_ranges_overlap(object->noted, mapping->range))) &&
		    av_kept_fd(&object->file) >= 0)
			return object;
	return NULL;
}

/* Anybody may read such a link, but only root may follow it. */
static struct object *find_by_path(const struct av_mapping *mapping)
{
	AV_SCRATCH(char, path, PATH_MAX);
	char link[80];

	snprintf(link, sizeof(link), "/proc/self/map_files/%lx-%lx",
		 (unsigned long)mapping->range.start, (unsigned long)mapping->range.end);

	struct object *object = add(open_path(link), mapping->inode);
	long length = object ? 0 : syscall(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX - 1);

	if (length <= 0)
		return object;
	path[length] = '\0';
	return add(open_path(path), mapping->inode);
}

struct search {
	const struct av_mapping *mapping;
	struct object *found;
};

static bool try_descriptor(int fd, const char *name AV_UNUSED, void *argument)
{
	struct search *search = argument;
	struct stat status;

	if (syscall(SYS_fstat, fd, &status) == 0 && status.st_ino == search->mapping->inode &&
	    status.st_dev == search->mapping->device)
		search->found = add(reopen(fd, O_PATH), status.st_ino);
	return !search->found;
}

static struct object *find_by_descriptor(const struct av_mapping *mapping)
{
	int directory = (int)syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/fd",
				     O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct search search = {mapping, NULL};

	av_each_number_in(directory, try_descriptor, &search);
	av_close(directory);
	return search.found;
}

bool av_object_find(const struct av_mapping *mapping, struct av_backing *backing)
{
	if (mapping->kind == AV_MAPPING_SEGMENT) {
		*backing = (struct av_backing){.kind = AV_BACKING_SYSV,
					       .inode = mapping->inode,
					       .handle = (int32_t)mapping->inode};
	} else {
		struct object *object = find_known(mapping);

		if (!object && !(object = find_by_path(mapping)) &&
		    !(object = find_by_descriptor(mapping)))
			return false;
		*backing = backing_of(object);
	}
	backing->offset = mapping->offset;
	backing->writable = (mapping->protection & PROT_WRITE) != 0;
	return true;
}

static struct object *object_of(struct av_backing backing)
{
	for (struct object *object = objects; object < objects + count; object++)
		if (backing.kind == AV_BACKING_FILE && object->file.fd == backing.handle &&
		    object->file.inode == backing.inode)
			return object;
	return NULL;
}

void av_object_release(struct av_backing backing)
{
	struct object *object = object_of(backing);

	if (object)
		remove_if_unused(object);
}

void *av_object_map(struct av_extent extent)
{
	const struct object *object = object_of(extent.backing);
	int fd = reopen(object ? av_kept_fd(&object->file) : -1,
			extent.backing.writable ? O_RDWR : O_RDONLY);

	if (fd < 0)
		return NULL;

	void *mapped = av_kernel_map_unlocked(av_range_length(extent.range),
					      av_backing_protection(extent.backing), fd,
					      extent.backing.offset);

	av_close_unless_locked(fd);
	return mapped;
}

void av_object_note_mapping(int fd, struct av_range pages)
{
	if (av_load(&noted_count) >=
	    AV_MIN(descriptor_limit() / SHARE_FOR_NOTED, (uint64_t)MAX_NOTED))
		return;

	struct object *object = add(reopen(fd, O_PATH), 0);

	if (!object)
		return;
	object->noted = pages;
	object->noted_bytes = av_range_length(pages);
	av_add(&noted_count, 1);
}

/* Bytes that are counted twice only end the note early. */
void av_object_note_unmapping(struct av_range pages)
{
	for (uint32_t i = count; i-- > 0;) {
		struct object *object = &objects[i];
		struct av_range gone = av_range_common(object->noted, pages);

		if (!object->noted_bytes || av_range_empty(gone))
			continue;
		object->noted_bytes -= AV_MIN(object->noted_bytes, av_range_length(gone));
		if (!object->noted_bytes) {
			av_add(&noted_count, -1U);
			remove_if_unused(object);
		}
	}
}

bool av_objects_are_noted(void)
{
	return av_load(&noted_count);
}

void av_objects_forget(void)
{
	for (uint32_t i = count; i-- > 0;)
		remove_if_unused(&objects[i]);
}
