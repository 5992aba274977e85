/* What a host's devices show under /sys and /dev. Paths here have no leading slash. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Programs only check that a device node is a character device that they may read and write. */
#define AV_DEVICE_NODE "/dev/null"

enum av_sysfs_kind {
	AV_SYSFS_TEXT, /* the file adds a newline */
	AV_SYSFS_COUNTER,
	AV_SYSFS_BYTES,
	AV_SYSFS_LINK,
	AV_SYSFS_NODE,
	AV_SYSFS_DIRECTORY,
};

struct av_sysfs_file {
	const char *path;
	enum av_sysfs_kind kind;
	const char *data; /* for a link or a node, the target; terminated unless it is bytes */
	size_t length;
};

struct av_sysfs_query {
	unsigned host;
	const char *prefix; /* of the paths that are wanted */
	bool counted;       /* without it, counters read 0 */
	void (*visit)(const struct av_sysfs_file *file, void *argument);
	void *argument;
};

/* A link comes before the paths that lead through it. Returns 0, or an errno after one line on
 * stderr. */
int av_sysfs_each(const struct av_sysfs_query *query);
