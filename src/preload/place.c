/* Recognising the device's paths when they are relative, or pass through links and "..". */
#include "preload/place.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "preload/view.h"
#include "sysfs/paths.h"

#define DESCRIPTORS "/proc/thread-self/fd/"

static const char *next_component(const char *path)
{
	path = strchrnul(path, '/');
	return *path ? path + 1 : path;
}

static const char *find_entrance(const char *path)
{
	for (; *path; path = next_component(path))
		if (av_may_be_entrance(path))
			return path;
	return NULL;
}

bool av_may_lead_to_device(const char *path)
{
	return path && find_entrance(path);
}

/* The kernel's name for a directory, without a terminator. Returns its length, or -1. */
static long name_directory(int at, const char *directory, char name[PATH_MAX])
{
	char link[sizeof(DESCRIPTORS) + 10] = DESCRIPTORS;
	long fd = syscall(SYS_openat, at, directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	size_t end = sizeof(DESCRIPTORS) - 1;

	if (fd < 0)
		return -1;
	for (long rest = fd / 10; rest; rest /= 10)
		end++;
	for (long rest = fd; end >= sizeof(DESCRIPTORS) - 1; rest /= 10)
		link[end--] = (char)('0' + rest % 10);

	long length = syscall(SYS_readlinkat, AT_FDCWD, link, name, PATH_MAX);

	av_close((int)fd);
	return length;
}

/* The kernel resolves what comes before the entrance, which is real; the rest may be ours. */
static bool enters_at(int at, const char *path, const char *entrance,
		      struct av_placement *placement)
{
	char *directory = placement->buffer, *whole = placement->device_path;

	memcpy(mempcpy(directory, path, (size_t)(entrance - path)), ".", sizeof("."));

	long length = name_directory(at, directory, whole);

	if (length < 0 || (size_t)length + 1 + strlen(entrance) >= PATH_MAX)
		return false;
	whole[length] = '/';
	memcpy(whole + length + 1, entrance, strlen(entrance) + 1);
	return av_is_device_path(whole);
}

struct av_placement *av_find_device_path(int at, const char *path)
{
	size_t length = strnlen(path, PATH_MAX);

	if (length == PATH_MAX)
		return NULL;

	struct av_placement *placement = av_scratch_take(sizeof(*placement));
	bool found = av_is_device_path(path);
	int saved = errno;

	if (found)
		memcpy(placement->device_path, path, length + 1);
	for (const char *entrance = path; !found && (entrance = find_entrance(entrance));
	     entrance = next_component(entrance))
		found = enters_at(at, path, entrance, placement);
	errno = saved;
	if (found)
		return placement;
	av_scratch_return(placement);
	return NULL;
}

const char *av_place_in_view(struct av_placement *placement)
{
	return av_view_path(placement->device_path, placement->buffer);
}
