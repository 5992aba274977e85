/*
 * Each device is function 0 on a bus of its own, behind a root port of its own: NCCL folds the
 * devices of one bus into one card. All are in a PCI domain that real machines leave unused.
 */
#include <linux/pci_regs.h>
#include <stdio.h>
#include <string.h>

#include "os/scratch.h"
#include "sysfs/numa.h"
#include "sysfs/paths.h"
#include "sysfs/walk.h"
#include "topology/hosts.h"

#define ROOT_BUS(device) ((device)->index * 0x10)
#define ROOT_DIRECTORY "sys/devices/pci" AV_PCI_DOMAIN "%02x"
#define BRIDGE_ADDRESS AV_PCI_DOMAIN "%02x:01.0"
#define NO_RESOURCE "0x0000000000000000 0x0000000000000000 0x0000000000000000"

enum {
	CLASS_ETHERNET = 0x020000,
	CLASS_INFINIBAND = 0x020700,
	CLASS_BRIDGE = 0x060400,
	/* The root port that QEMU emulates. */
	BRIDGE_VENDOR = 0x1b36,
	BRIDGE_DEVICE = 0x000c,
	/* A ConnectX-5's link: PCIe 3.0, with 16 lanes. */
	LINK_GENERATION = 3,
	LINK_WIDTH = 16,
	EXPRESS_CAPABILITY = 0x40,
	EXPRESS_VERSION = 2,
};

struct function {
	const char *address, *directory;
	uint16_t vendor, device;
	uint32_t class;
	unsigned bus;
	const char *driver; /* or NULL */
};

struct av_pci_place av_pci_place(const struct av_device *device)
{
	uint8_t bus = ROOT_BUS(device);
	struct av_pci_place place;
	char address[sizeof(place.address)];

	snprintf(address, sizeof(address), AV_PCI_DOMAIN "%02x:00.0", bus + 1);
	memcpy(place.address, address, sizeof(address));
	snprintf(place.directory, sizeof(place.directory), ROOT_DIRECTORY "/" BRIDGE_ADDRESS "/%s",
		 bus, bus, address);
	return place;
}

static void put(uint8_t *config, unsigned offset, uint32_t value, unsigned size)
{
	for (unsigned i = 0; i < size; i++)
		config[offset + i] = (uint8_t)(value >> 8 * i);
}

/* hwloc and lspci find a bridge's buses, and each link's speed, here. */
static void show_config(struct av_walk *walk, const struct function *function)
{
	const uint32_t link = LINK_GENERATION | LINK_WIDTH << PCI_EXP_LNKSTA_NLW_SHIFT;
	bool bridge = function->class == CLASS_BRIDGE;
	uint8_t config[PCI_CFG_SPACE_SIZE] = {0}, *express = config + EXPRESS_CAPABILITY;

	put(config, PCI_VENDOR_ID, function->vendor | (uint32_t)function->device << 16, 4);
	put(config, PCI_COMMAND, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER, 2);
	put(config, PCI_STATUS, PCI_STATUS_CAP_LIST, 2);
	put(config, PCI_CLASS_PROG, function->class, 3);
	put(config, PCI_CAPABILITY_LIST, EXPRESS_CAPABILITY, 1);
	if (bridge) {
		put(config, PCI_HEADER_TYPE, PCI_HEADER_TYPE_BRIDGE, 1);
		put(config, PCI_PRIMARY_BUS, function->bus, 1);
		put(config, PCI_SECONDARY_BUS, function->bus + 1, 1);
		put(config, PCI_SUBORDINATE_BUS, function->bus + 1, 1);
	} else {
		put(config, PCI_SUBSYSTEM_VENDOR_ID, function->vendor, 2);
	}
	put(express, PCI_CAP_LIST_ID, PCI_CAP_ID_EXP, 1);
	put(express, PCI_EXP_FLAGS,
	    EXPRESS_VERSION | (bridge ? PCI_EXP_TYPE_ROOT_PORT : PCI_EXP_TYPE_ENDPOINT) << 4, 2);
	put(express, PCI_EXP_LNKCAP, link, 4);
	put(express, PCI_EXP_LNKSTA, link, 2);
	av_walk_offer(walk, "config", AV_SYSFS_BYTES, config, sizeof(config));
}

static void show_cpus(struct av_walk *walk, const char *mask, const char *list,
		      const struct av_locality *locality)
{
	av_walk_offer(walk, mask, AV_SYSFS_TEXT, locality->mask, strlen(locality->mask));
	av_walk_offer(walk, list, AV_SYSFS_TEXT, locality->list, strlen(locality->list));
}

static void show_names(struct av_walk *walk, const struct function *function)
{
	static const char resources[] =
		NO_RESOURCE "\n" NO_RESOURCE "\n" NO_RESOURCE "\n" NO_RESOURCE "\n" NO_RESOURCE
			    "\n" NO_RESOURCE "\n" NO_RESOURCE;
	const char *driver = function->driver;
	char alias[64];

	snprintf(alias, sizeof(alias), "pci:v%08Xd%08Xsv%08Xsd00000000bc%02Xsc%02Xi00",
		 function->vendor, function->device, function->vendor, function->class >> 16 & 0xff,
		 function->class >> 8 & 0xff);
	av_walk_text(walk, "vendor", "0x%04x", function->vendor);
	av_walk_text(walk, "device", "0x%04x", function->device);
	av_walk_text(walk, "subsystem_vendor", "0x%04x", function->vendor);
	av_walk_text(walk, "subsystem_device", "0x0000");
	av_walk_text(walk, "class", "0x%06x", function->class);
	av_walk_text(walk, "revision", "0x00");
	av_walk_text(walk, "irq", "0");
	av_walk_text(walk, "modalias", "%s", alias);
	av_walk_text(walk, "uevent",
		     "%s%s%sPCI_CLASS=%X\nPCI_ID=%04X:%04X\nPCI_SLOT_NAME=%s\nMODALIAS=%s",
		     driver ? "DRIVER=" : "", driver ?: "", driver ? "\n" : "", function->class,
		     function->vendor, function->device, function->address, alias);
	av_walk_offer(walk, "resource", AV_SYSFS_TEXT, resources, strlen(resources));
}

static void show_function(struct av_walk *walk, const struct function *function,
			  const struct av_locality *locality)
{
	av_walk_enter(walk, "%s", function->directory);
	show_names(walk, function);
	show_config(walk, function);
	av_walk_text(walk, "numa_node", "%d", locality->node);
	show_cpus(walk, "local_cpus", "local_cpulist", locality);
	av_walk_text(walk, "max_link_speed", "8.0 GT/s PCIe");
	av_walk_text(walk, "current_link_speed", "8.0 GT/s PCIe");
	av_walk_text(walk, "max_link_width", "%d", LINK_WIDTH);
	av_walk_text(walk, "current_link_width", "%d", LINK_WIDTH);
	av_walk_link(walk, "subsystem", "sys/bus/pci");
	if (function->driver) {
		av_walk_link(walk, "driver", "sys/bus/pci/drivers/%s", function->driver);
		av_walk_enter(walk, "sys/bus/pci/drivers/%s", function->driver);
		av_walk_link(walk, function->address, "%s", function->directory);
	}
	av_walk_enter(walk, "sys/bus/pci/devices");
	av_walk_link(walk, function->address, "%s", function->directory);
}

static void show_bus(struct av_walk *walk, const char *parent, unsigned bus,
		     const struct av_locality *locality)
{
	char name[16];

	snprintf(name, sizeof(name), AV_PCI_DOMAIN "%02x", bus);
	av_walk_enter(walk, "%s/pci_bus/%s", parent, name);
	show_cpus(walk, "cpuaffinity", "cpulistaffinity", locality);
	av_walk_enter(walk, "sys/class/pci_bus");
	av_walk_link(walk, name, "%s/pci_bus/%s", parent, name);
}

/* Finding the locality reads files, which most queries do not need. */
static bool is_wanted(struct av_walk *walk)
{
	static const char *const places[] = {"sys/devices", "sys/bus", "sys/class/pci_bus"};

	for (size_t i = 0; i < AV_COUNT(places); i++) {
		av_walk_enter(walk, "%s", places[i]);
		if (walk->wanted)
			return true;
	}
	return false;
}

void av_show_pci(struct av_walk *walk, const struct av_device *device, bool removed)
{
	if (!is_wanted(walk))
		return;

	const struct av_identity *identity = device->identity;
	const char *driver = av_settings()->as_mlx5 ? AV_MLX5_DRIVER : AV_NEUTRAL_DRIVER;
	struct av_pci_place place = av_pci_place(device);
	uint8_t bus = ROOT_BUS(device);
	char root[32], address[16], bridge[64];
	AV_SCRATCH(struct av_locality, locality, 1);

	av_locate_device(device->index, av_port_count() / av_host_count(), locality);
	snprintf(root, sizeof(root), ROOT_DIRECTORY, bus);
	snprintf(address, sizeof(address), BRIDGE_ADDRESS, bus);
	snprintf(bridge, sizeof(bridge), "%s/%s", root, address);
	show_bus(walk, root, bus, locality);
	show_function(walk,
		      &(struct function){address, bridge, BRIDGE_VENDOR, BRIDGE_DEVICE,
					 CLASS_BRIDGE, bus, NULL},
		      locality);
	show_bus(walk, bridge, bus + 1U, locality);
	show_function(
		walk,
		&(struct function){place.address, place.directory, identity->pci_vendor,
				   (uint16_t)identity->part_id,
				   device->ports->ethernet ? CLASS_ETHERNET : CLASS_INFINIBAND,
				   bus + 1U, removed ? NULL : driver},
		locality);
}
