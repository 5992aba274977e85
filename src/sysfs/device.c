/* The files that Linux shows for an RDMA device and its ports, in the kernel's formats. */
#include <inttypes.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

#include "diag/counters.h"
#include "sysfs/walk.h"
#include "topology/links.h"

/* GUIDs and GIDs print as groups of four digits. */
static void show_groups(struct av_walk *walk, const char *name, const void *value, size_t size)
{
	const uint8_t *bytes = value;
	char text[48];
	size_t length = 0;

	for (size_t i = 0; i < size; i += 2)
		length += (size_t)snprintf(text + length, sizeof(text) - length, "%s%02x%02x",
					   i ? ":" : "", bytes[i], bytes[i + 1]);
	av_walk_text(walk, name, "%s", text);
}

static void show_gid(struct av_walk *walk, const struct av_port *port, unsigned index)
{
	static const struct av_gid unused;
	const struct av_gid *gid =
		av_port_has_gid(port, index) ? &av_port_gids(port)[index] : &unused;
	char name[32], interface[IF_NAMESIZE];

	snprintf(name, sizeof(name), "gids/%u", index);
	show_groups(walk, name, &gid->gid, sizeof(gid->gid));
	if (gid == &unused)
		return;
	snprintf(name, sizeof(name), "gid_attrs/types/%u", index);
	av_walk_text(walk, name, gid->type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
	snprintf(name, sizeof(name), "gid_attrs/ndevs/%u", index);
	if (gid->ifindex && av_in_cluster())
		av_walk_text(walk, name, "%s", port->netdev);
	else if (gid->ifindex && if_indextoname(gid->ifindex, interface))
		av_walk_text(walk, name, "%s", interface);
}

static void show_counters(struct av_walk *walk, const struct av_port *port)
{
	char text[24];

	for (enum av_counter counter = 0; counter < AV_COUNTERS; counter++) {
		snprintf(text, sizeof(text), "%" PRIu64,
			 walk->query->counted ? av_counter_value(port->id, counter) : 0);
		av_walk_offer(walk, av_counter_path(counter), AV_SYSFS_COUNTER, text, strlen(text));
	}
}

static void show_port(struct av_walk *walk, const struct av_port *port)
{
	av_walk_enter(walk, AV_CLASS_DIRECTORY "/ports/%u", port->device->name, port->number);
	if (!walk->wanted)
		return;

	bool up = av_port_is_up(port) && (!walk->outages || av_link_is_up(port));

	av_walk_text(walk, "state", up ? "4: ACTIVE" : "1: DOWN");
	av_walk_text(walk, "phys_state", up ? "5: LinkUp" : "3: Disabled");
	av_walk_text(walk, "link_layer", port->ethernet ? "Ethernet" : "InfiniBand");
	av_walk_text(walk, "rate", "100 Gb/sec (4X EDR)");
	av_walk_text(walk, "lid", "0x%x", port->lid);
	av_walk_text(walk, "lid_mask_count", "0");
	av_walk_text(walk, "sm_lid", "0x%x", port->ethernet ? 0 : AV_SM_LID);
	av_walk_text(walk, "sm_sl", "0");
	av_walk_text(walk, "cap_mask", "0x%08x", av_port_capabilities(port));
	av_walk_text(walk, "pkeys/0", "0x%04x", AV_DEFAULT_PKEY);
	for (unsigned i = 0; i < port->device->identity->gid_table_length; i++)
		show_gid(walk, port, i);
	show_counters(walk, port);
}

/* A port with no interface of its own serves every local address, and loopback always exists. */
static void show_interface(struct av_walk *walk, const struct av_port *port)
{
	const char *name = port->netdev[0] ? port->netdev : "lo";

	av_walk_enter(walk, AV_CLASS_DIRECTORY "/device/net/%s", port->device->name, name);
	if (!walk->wanted)
		return;
	av_walk_text(walk, "ifindex", "%u",
		     av_in_cluster() ? AV_CLUSTER_FIRST_IFINDEX + port->device->index
				     : if_nametoindex(name));
	av_walk_text(walk, "dev_id", "0x0");
	av_walk_text(walk, "dev_port", "0");
}

static void show_verbs_node(struct av_walk *walk, const struct av_device *device,
			    const struct av_pci_place *place)
{
	char node[16];

	snprintf(node, sizeof(node), "uverbs%u", device->index);
	av_walk_node(walk, node);
	av_walk_enter(walk, "sys/class/infiniband_verbs/%s", node);
	av_walk_text(walk, "abi_version", "1");
	av_walk_text(walk, "ibdev", "%s", device->name);
	av_walk_link(walk, "device", "%s", place->directory);
	av_walk_enter(walk, AV_CLASS_DIRECTORY "/device/infiniband_verbs/%s", device->name, node);
	av_walk_text(walk, "ibdev", "%s", device->name);
}

/*
 * UCX takes the directory two above a device for its PCI function. Newer versions then take all
 * ports of that function for one, and send to the QPs of port 1 at the address of port 2. So a
 * device with several ports lies a level deeper, where UCX finds what it is but not where.
 */
static void show_home(struct av_walk *walk, const struct av_device *device,
		      const struct av_pci_place *place)
{
	bool deeper = device->port_count > 1;
	char home[AV_SYSFS_PATH_BYTES], parent[32];

	snprintf(home, sizeof(home), "%s%s/infiniband/%s", place->directory,
		 deeper ? "/multiport" : "", device->name);
	if (deeper) {
		av_walk_enter(walk, "%s/multiport", place->directory);
		av_walk_link(walk, "vendor", "%s/vendor", place->directory);
		av_walk_link(walk, "device", "%s/device", place->directory);
		av_walk_enter(walk, "%s/infiniband", place->directory);
		av_walk_link(walk, device->name, "%s", home);
	}
	av_walk_enter(walk, "%s", home);
	/* Scripts take the PCI address from the text of this link. */
	snprintf(parent, sizeof(parent), "%s../../../%s", deeper ? "../" : "", place->address);
	av_walk_offer(walk, "device", AV_SYSFS_LINK, parent, strlen(parent));
	av_walk_link(walk, "subsystem", "sys/class/infiniband");
	av_walk_enter(walk, "sys/class/infiniband");
	av_walk_link(walk, device->name, "%s", home);
}

void av_show_device(struct av_walk *walk, const struct av_device *device)
{
	const struct av_identity *identity = device->identity;
	struct av_pci_place place = av_pci_place(device);
	char description[AV_DESCRIPTION_BYTES];

	show_home(walk, device, &place);
	show_verbs_node(walk, device, &place);
	av_walk_enter(walk, AV_CLASS_DIRECTORY, device->name);
	av_walk_text(walk, "node_type", "1: CA");
	av_device_description(device, description);
	av_walk_text(walk, "node_desc", "%s", description);
	show_groups(walk, "node_guid", &device->guid, sizeof(device->guid));
	show_groups(walk, "sys_image_guid", &device->guid, sizeof(device->guid));
	av_walk_text(walk, "fw_ver", "%s", identity->firmware);
	av_walk_text(walk, "hca_type", "%s", identity->hca_type);
	av_walk_text(walk, "hw_rev", "0x0");
	av_walk_text(walk, "board_id", "%s", identity->board_id);
	for (unsigned number = 1; number <= device->port_count; number++) {
		show_port(walk, av_port(device, number));
		show_interface(walk, av_port(device, number));
		av_show_management(walk, av_port(device, number));
	}
}
