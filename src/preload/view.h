/* The view: the devices' files as a real tree, where libc can be sent. */
#pragma once

#include <limits.h>
#include <stddef.h>

/*
 * Where a path of sysfs/paths.h really is. Builds the view if need be. On failure it is a path that
 * does not exist. Keeps errno.
 */
const char *av_view_path(const char *path, char buffer[PATH_MAX]);
/* Turns a resolved path in the view into the one that it stands for. Passes NULL on. */
char *av_leave_view(char *resolved);

/*
 * As ibv_read_sysfs_file, for any directory. Most of ours are answered from memory. Returns the
 * length of the text, which has lost its final newline and is terminated, or -1 with errno.
 */
int av_sysfs_read(const char *directory, const char *file, char *buffer, size_t size);
