/* What the device shows under /sys and /dev. Paths here have no leading slash. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct av_sysfs_file {
	const char *path;
	const char *text; /* NULL for a device node */
	bool live;        /* the text changes while the device is in use */
};

/*
 * Visits each file whose path starts with prefix. Live files read 0 unless the prefix names
 * counters. Returns 0, or an errno after one line on stderr.
 */
int av_sysfs_each(const char *prefix,
		  void (*visit)(const struct av_sysfs_file *file, void *argument), void *argument);

/*
 * As ibv_read_sysfs_file, for any directory: ours are answered from memory. Returns the length of
 * the text, which has lost its final newline and is terminated, or -1 with errno.
 */
int av_sysfs_read(const char *directory, const char *file, char *buffer, size_t size);

/* Whether an absolute path leads into a directory that we answer for. Async-signal-safe. */
bool av_is_device_path(const char *path);
/* Copies such a path without its leading, repeated and final slashes. False if it does not fit. */
bool av_tidy_device_path(const char *path, char *tidy, size_t size);
