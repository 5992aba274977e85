/* What the files that describe a device write with. Private to sysfs/. */
#pragma once

#include "sysfs/files.h"
#include "topology/ports.h"

#define AV_SYSFS_PATH_BYTES 128
/* With a device's name. */
#define AV_CLASS_DIRECTORY "sys/class/infiniband/%s"

struct av_walk {
	const struct av_sysfs_query *query;
	bool outages; /* `anyverbs link` or `anyverbs host` has been used */
	bool wanted;  /* the directory can hold a path with the query's prefix */
	char directory[AV_SYSFS_PATH_BYTES];
};

#define AV_FORMAT(at) __attribute__((format(printf, at, (at) + 1)))

/* Sets the directory of the files that follow. */
AV_FORMAT(2) void av_walk_enter(struct av_walk *walk, const char *format, ...);
void av_walk_offer(struct av_walk *walk, const char *name, enum av_sysfs_kind kind,
		   const void *data, size_t length);
AV_FORMAT(3) void av_walk_text(struct av_walk *walk, const char *name, const char *format, ...);
/* The target is a path like ours. The link is relative, so the directory must be its real place. */
AV_FORMAT(3) void av_walk_link(struct av_walk *walk, const char *name, const char *format, ...);
/* A node in /dev/infiniband. It leaves the walk there. */
void av_walk_node(struct av_walk *walk, const char *name);

struct av_pci_place {
	char address[16];   /* as in 00a7:01:00.0 */
	char directory[64]; /* of the function */
};

struct av_pci_place av_pci_place(const struct av_device *device);
/* A device that was removed stays on its bus, without a driver. */
void av_show_pci(struct av_walk *walk, const struct av_device *device, bool removed);
void av_show_device(struct av_walk *walk, const struct av_device *device);
void av_show_management(struct av_walk *walk, const struct av_port *port);
