/* The view: the device's files as a real tree in the fabric directory, where libc can be sent. */
#pragma once

#include <limits.h>

/*
 * Where a path for which av_is_device_path holds really is. Builds the view if need be. On failure
 * it is a path that does not exist. Keeps errno.
 */
const char *av_view_path(const char *path, char buffer[PATH_MAX]);
