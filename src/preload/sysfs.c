/* The files that Linux shows for an RDMA adapter, in the kernel's formats. */
#include "preload/sysfs.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <net/if.h>
#include <rdma/rdma_user_cm.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "diag/counters.h"
#include "diag/watch/status_query.h"
#include "os/scratch.h"
#include "os/util.h"
#include "topology/ports.h"

#define DEVICE "sys/class/infiniband/%s"
#define VERBS "sys/class/infiniband_verbs"
#define PATH_BYTES 128

struct walk {
	const char *prefix;
	bool current;
	void (*visit)(const struct av_sysfs_file *file, void *argument);
	void *argument;
	char directory[PATH_BYTES];
};

__attribute__((format(printf, 2, 3))) static void enter(struct walk *walk, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(walk->directory, sizeof(walk->directory), format, arguments);
	va_end(arguments);
}

static void offer(struct walk *walk, const char *name, const char *text, bool live)
{
	char path[2 * PATH_BYTES];

	snprintf(path, sizeof(path), "%s/%s", walk->directory, name);
	if (!strncmp(path, walk->prefix, strlen(walk->prefix)))
		walk->visit(&(struct av_sysfs_file){path, text, live}, walk->argument);
}

__attribute__((format(printf, 3, 4))) static void show(struct walk *walk, const char *name,
						       const char *format, ...)
{
	char text[128];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	offer(walk, name, text, false);
}

/* GUIDs and GIDs print as groups of four digits. */
static void show_groups(struct walk *walk, const char *name, const void *value, size_t size)
{
	const uint8_t *bytes = value;
	char text[48];
	size_t length = 0;

	for (size_t i = 0; i < size; i += 2)
		length += (size_t)snprintf(text + length, sizeof(text) - length, "%s%02x%02x",
					   i ? ":" : "", bytes[i], bytes[i + 1]);
	offer(walk, name, text, false);
}

static void show_gid(struct walk *walk, const struct av_port *port, unsigned index)
{
	static const struct av_gid unused;
	const struct av_gid *gid = av_port_has_gid(port, index) ? &port->gids[index] : &unused;
	char name[32], interface[IF_NAMESIZE];

	snprintf(name, sizeof(name), "gids/%u", index);
	show_groups(walk, name, &gid->gid, sizeof(gid->gid));
	if (gid == &unused)
		return;
	snprintf(name, sizeof(name), "gid_attrs/types/%u", index);
	show(walk, name, gid->type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
	snprintf(name, sizeof(name), "gid_attrs/ndevs/%u", index);
	if (gid->ifindex && if_indextoname(gid->ifindex, interface))
		offer(walk, name, interface, false);
}

static void show_counters(struct walk *walk, const struct av_port *port)
{
	char text[24];

	for (enum av_counter counter = 0; counter < AV_COUNTERS; counter++) {
		snprintf(text, sizeof(text), "%" PRIu64,
			 walk->current ? av_counter_value(port->id, counter) : 0);
		offer(walk, av_counter_path(counter), text, true);
	}
}

static void show_port(struct walk *walk, const struct av_port *port)
{
	enter(walk, DEVICE "/ports/%u", port->device->name, port->number);
	show(walk, "state", "4: ACTIVE");
	show(walk, "phys_state", "5: LinkUp");
	show(walk, "link_layer", port->ethernet ? "Ethernet" : "InfiniBand");
	show(walk, "rate", "100 Gb/sec (4X EDR)");
	show(walk, "lid", "0x%x", port->lid);
	show(walk, "lid_mask_count", "0");
	show(walk, "sm_lid", "0x%x", port->ethernet ? 0 : AV_SM_LID);
	show(walk, "sm_sl", "0");
	show(walk, "cap_mask", "0x%08x",
	     IBV_PORT_CM_SUP | (port->ethernet ? IBV_PORT_IP_BASED_GIDS : 0));
	show(walk, "pkeys/0", "0x%04x", AV_DEFAULT_PKEY);
	for (unsigned i = 0; i < port->device->identity->gid_table_length; i++)
		show_gid(walk, port, i);
	show_counters(walk, port);
}

/* A port with no interface of its own serves every local address, of which loopback always exists.
 */
static void show_interface(struct walk *walk, const struct av_port *port)
{
	const char *name = port->netdev[0] ? port->netdev : "lo";

	enter(walk, DEVICE "/device/net/%s", port->device->name, name);
	show(walk, "ifindex", "%u", if_nametoindex(name));
	show(walk, "dev_id", "0x0");
	show(walk, "dev_port", "0");
}

static void show_device(struct walk *walk, struct av_device *device)
{
	const struct av_identity *identity = device->identity;
	__be64 guid = device->guid;
	char node[16];

	snprintf(node, sizeof(node), "uverbs%u", device->index);
	enter(walk, "dev/infiniband");
	offer(walk, node, NULL, false);
	enter(walk, VERBS "/%s", node);
	show(walk, "abi_version", "1");
	offer(walk, "ibdev", device->name, false);
	enter(walk, DEVICE, device->name);
	show(walk, "node_type", "1: CA");
	show(walk, "node_desc", "anyverbs software RDMA adapter");
	show_groups(walk, "node_guid", &guid, sizeof(guid));
	show_groups(walk, "sys_image_guid", &guid, sizeof(guid));
	show(walk, "fw_ver", "%s", identity->firmware);
	show(walk, "hca_type", "%s", identity->hca_type);
	show(walk, "hw_rev", "0x0");
	show(walk, "board_id", "%s", identity->board_id);
	enter(walk, DEVICE "/device", device->name);
	show(walk, "vendor", "0x%04x", identity->pci_vendor);
	show(walk, "device", "0x%04x", identity->part_id);
	show(walk, "numa_node", "-1");
	enter(walk, DEVICE "/device/infiniband_verbs/%s", device->name, node);
	offer(walk, "ibdev", device->name, false);
	av_each_port(port, device) {
		show_port(walk, port);
		show_interface(walk, port);
	}
}

int av_sysfs_each(const char *prefix,
		  void (*visit)(const struct av_sysfs_file *file, void *argument), void *argument)
{
	struct walk walk = {prefix, strstr(prefix, "counters") != NULL, visit, argument, ""};
	int error = av_topology_init();

	if (error)
		return error;
	if (walk.current)
		av_status_settle_counters();
	enter(&walk, "dev/infiniband");
	offer(&walk, "rdma_cm", NULL, false);
	enter(&walk, "sys/class/misc/rdma_cm");
	show(&walk, "abi_version", "%d", RDMA_USER_CM_ABI_VERSION);
	enter(&walk, VERBS);
	show(&walk, "abi_version", "%d", IB_USER_VERBS_ABI_VERSION);
	av_each_device(device)
		show_device(&walk, device);
	return 0;
}

static bool starts_with_directory(const char *path, const char *directory)
{
	for (; *directory; directory++) {
		if (*path++ != *directory)
			return false;
		while (*directory == '/' && *path == '/')
			path++;
	}
	return *path == '/' || !*path;
}

bool av_is_device_path(const char *path)
{
	return path && path[0] == '/' &&
	       (starts_with_directory(path, "/dev/infiniband") ||
		starts_with_directory(path, "/sys/class/infiniband") ||
		starts_with_directory(path, "/" VERBS) ||
		starts_with_directory(path, "/sys/class/misc/rdma_cm"));
}

bool av_tidy_device_path(const char *path, char *tidy, size_t size)
{
	size_t length = 0;

	for (; *path; path++) {
		if (*path == '/' && (!length || path[1] == '/' || !path[1]))
			continue;
		if (length + 1 >= size)
			return false;
		tidy[length++] = *path;
	}
	tidy[length] = '\0';
	return true;
}

struct reading {
	const char *path;
	char *buffer;
	size_t size;
	ssize_t length;
};

static void copy_text(const struct av_sysfs_file *file, void *argument)
{
	struct reading *reading = argument;

	if (file->text && !strcmp(file->path, reading->path))
		reading->length = snprintf(reading->buffer, reading->size, "%s", file->text);
}

static ssize_t read_ours(const char *path, char *buffer, size_t size)
{
	AV_SCRATCH(char, tidy, PATH_MAX);
	struct reading reading = {tidy, buffer, size, -1};

	if (av_tidy_device_path(path, tidy, PATH_MAX))
		av_sysfs_each(tidy, copy_text, &reading);
	if (reading.length < 0)
		errno = ENOENT;
	return reading.length;
}

static ssize_t read_other(const char *path, char *buffer, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return -1;
	ssize_t length = read(fd, buffer, size);

	close(fd);
	return length > 0 && buffer[length - 1] == '\n' ? length - 1 : length;
}

int av_sysfs_read(const char *directory, const char *file, char *buffer, size_t size)
{
	AV_SCRATCH(char, path, PATH_MAX);

	if (snprintf(path, PATH_MAX, "%s/%s", directory, file) >= PATH_MAX) {
		errno = ENAMETOOLONG;
		return -1;
	}
	ssize_t length = av_is_device_path(path) ? read_ours(path, buffer, size)
						 : read_other(path, buffer, size);

	if (length < 0)
		return -1;
	if ((size_t)length >= size) {
		errno = EOVERFLOW;
		return -1;
	}
	buffer[length] = '\0';
	return (int)length;
}
