/* The walk over all of a host's files. */
#include "sysfs/walk.h"

#include <rdma/ib_user_mad.h>
#include <rdma/rdma_user_cm.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "topology/links.h"

#define FORMAT_INTO(buffer, size, format)                   \
	do {                                                \
		va_list arguments;                          \
                                                            \
		va_start(arguments, format);                \
		vsnprintf(buffer, size, format, arguments); \
		va_end(arguments);                          \
	} while (0)

void av_walk_enter(struct av_walk *walk, const char *format, ...)
{
	const char *prefix = walk->query->prefix;

	FORMAT_INTO(walk->directory, sizeof(walk->directory), format);
	walk->wanted =
		!strncmp(walk->directory, prefix, AV_MIN(strlen(walk->directory), strlen(prefix)));
}

void av_walk_offer(struct av_walk *walk, const char *name, enum av_sysfs_kind kind,
		   const void *data, size_t length)
{
	const struct av_sysfs_query *query = walk->query;
	char path[2 * AV_SYSFS_PATH_BYTES];

	if (!walk->wanted)
		return;
	snprintf(path, sizeof(path), "%s/%s", walk->directory, name);
	if (!strncmp(path, query->prefix, strlen(query->prefix)))
		query->visit(&(struct av_sysfs_file){path, kind, data, length}, query->argument);
}

void av_walk_text(struct av_walk *walk, const char *name, const char *format, ...)
{
	char text[256];

	if (!walk->wanted)
		return;
	FORMAT_INTO(text, sizeof(text), format);
	av_walk_offer(walk, name, AV_SYSFS_TEXT, text, strlen(text));
}

/* As in Linux, it climbs to /sys and descends from there. */
void av_walk_link(struct av_walk *walk, const char *name, const char *format, ...)
{
	char target[AV_SYSFS_PATH_BYTES], text[2 * AV_SYSFS_PATH_BYTES], *end = text;

	FORMAT_INTO(target, sizeof(target), format);
	for (const char *slash = walk->directory; (slash = strchr(slash + 1, '/'));)
		end = stpcpy(end, "../");
	end = stpcpy(end, target + strlen("sys/"));
	av_walk_offer(walk, name, AV_SYSFS_LINK, text, (size_t)(end - text));
}

void av_walk_node(struct av_walk *walk, const char *name)
{
	av_walk_enter(walk, "dev/infiniband");
	av_walk_offer(walk, name, AV_SYSFS_NODE, AV_DEVICE_NODE, strlen(AV_DEVICE_NODE));
}

static void show_modules(struct av_walk *walk)
{
	av_walk_node(walk, "rdma_cm");
	av_walk_enter(walk, "sys/class");
	av_walk_offer(walk, "infiniband", AV_SYSFS_DIRECTORY, "", 0);
	av_walk_text(walk, "misc/rdma_cm/abi_version", "%d", RDMA_USER_CM_ABI_VERSION);
	av_walk_text(walk, "infiniband_verbs/abi_version", "%d", IB_USER_VERBS_ABI_VERSION);
	av_walk_text(walk, "infiniband_mad/abi_version", "%d", IB_USER_MAD_ABI_VERSION);
}

int av_sysfs_each(const struct av_sysfs_query *query)
{
	int error = av_topology_init();

	if (error)
		return error;

	struct av_walk walk = {.query = query, .outages = av_link_changes()};

	show_modules(&walk);
	av_each_device_of(device, query->host)
	{
		bool removed = walk.outages && av_device_is_removed(device);

		av_show_pci(&walk, device, removed);
		if (!removed)
			av_show_device(&walk, device);
	}
	return 0;
}
