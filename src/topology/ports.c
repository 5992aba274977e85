/* Builds the devices from the settings, and finds a port by any of its addresses. */
#include "topology/ports.h"

#include <errno.h>
#include <net/if.h>
#include <pthread.h>
#include <stdio.h>

#include "topology/interfaces.h"
#include "wire/gid.h"

#define LINK_LOCAL_PREFIX UINT64_C(0xfe80000000000000)
/* Locally administered. A port's GUID is this plus its id. */
#define FIRST_GUID UINT64_C(0x026176fffe000000)

static struct av_device devices[AV_MAX_DEVICES];
static unsigned device_count;
static int init_error;

bool av_port_has_gid(const struct av_port *port, unsigned index)
{
	return index < port->gid_count && !av_gid_is_zero(&port->gids[index].gid);
}

int av_port_find_gid(const struct av_port *port, const union ibv_gid *gid)
{
	const struct av_gid *gids = port->gids;

	for (unsigned i = 0; i < port->gid_count; i++)
		if (av_gid_equal(&gids[i].gid, gid) && gids[i].type != IBV_GID_TYPE_ROCE_V1)
			return av_gid_is_zero(gid) ? -1 : (int)i;
	return -1;
}

/* As in Linux, a new address takes the first empty slot. */
void av_port_add_gid(struct av_port *port, const union ibv_gid *gid, uint32_t ifindex)
{
	const struct av_identity *identity = port->device->identity;
	enum ibv_gid_type type = port->ethernet ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB;
	unsigned slot = 0;

	while (av_port_has_gid(port, slot))
		slot++;
	if (slot == identity->gid_table_length || av_port_find_gid(port, gid) >= 0)
		return;
	if (port->ethernet && identity->roce_v1)
		port->gids[slot++] = (struct av_gid){*gid, IBV_GID_TYPE_ROCE_V1, ifindex};
	port->gids[slot++] = (struct av_gid){*gid, type, ifindex};
	port->gid_count = AV_MAX(av_load(&port->gid_count), slot);
}

void av_port_add_default_gid(struct av_port *port, uint64_t guid, uint32_t ifindex)
{
	union ibv_gid gid = {.global = {htobe64(LINK_LOCAL_PREFIX), htobe64(guid)}};

	av_port_add_gid(port, &gid, ifindex);
}

/* A port that stays on this machine. The first device also serves the machine's own addresses. */
static void simulate_port(struct av_port *port)
{
	uint32_t ifindex = port->ethernet ? AV_MAX(if_nametoindex("lo"), 1) : 0;

	port->lid = port->ethernet ? 0 : port->id;
	port->mtu = IBV_MTU_4096;
	port->address = av_gid_from_ipv4(&(uint32_t){htonl(INADDR_LOOPBACK + port->device->index)});
	av_port_add_default_gid(port, FIRST_GUID + port->id, ifindex);
	if (!port->ethernet)
		return;
	memcpy(port->mac, (uint8_t[]){2, 0x61, 0x76, 0, port->id >> 8, (uint8_t)port->id}, 6);
	strcpy(port->netdev, "lo");
	av_port_add_gid(port, &port->address, ifindex);
	if (!port->device->index)
		av_port_add_host_addresses(port);
}

static int make_device(struct av_device *device, unsigned index, const char *interface)
{
	const struct av_settings *settings = av_settings();
	bool one_port = settings->devices || interface;

	device->index = index;
	device->identity = av_identity();
	device->port_count = one_port ? 1 : AV_MAX_PORTS;
	device->guid = htobe64(FIRST_GUID + (one_port ? index + 1 : 0));
	snprintf(device->name, sizeof(device->name), "%.15s", av_device_name(index).text);
	av_each_port(port, device) {
		port->device = device;
		port->gids = port->first_gids;
		port->number = (uint8_t)(port - device->ports + 1);
		port->id = (av_port_id)(index + port->number);
		port->ethernet = settings->link == AV_LINK_ROCE;
		if (!interface)
			simulate_port(port);
	}
	return interface ? av_port_read_interface(device->ports, interface) : 0;
}

static void make_devices(void)
{
	const struct av_settings *settings = av_settings();
	unsigned count = settings->net ? 1 : AV_MAX(settings->devices, 1);

	init_error = settings->invalid ? EINVAL : 0;
	for (unsigned i = 0; !init_error && i < count; i++)
		init_error = make_device(&devices[i], i, settings->net);
	device_count = init_error ? 0 : count;
}

int av_topology_init(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, make_devices);
	return init_error;
}

struct av_device *av_device(unsigned index)
{
	return !av_topology_init() && index < device_count ? &devices[index] : NULL;
}

const struct av_port *av_port_by_id(av_port_id id)
{
	/* A device with two ports is the only one. */
	if (av_device(0) && devices[0].port_count > 1)
		return av_port(devices, id);
	return av_device(id - 1U) ? devices[id - 1].ports : NULL;
}

const struct av_port *av_port_by_lid(uint16_t lid)
{
	const struct av_port *port = av_port_by_id(lid);

	return port && port->lid == lid ? port : NULL;
}

const struct av_port *av_port_by_gid(const union ibv_gid *gid, const struct av_port *prefer)
{
	if (prefer && av_port_find_gid(prefer, gid) >= 0)
		return prefer;
	av_each_device(device)
		av_each_port(port, device)
			if (av_port_find_gid(port, gid) >= 0)
				return port;
	return NULL;
}

bool av_ports_share_address(const struct av_port *port, av_port_id other)
{
	return port->ethernet && av_port_by_id(other) &&
	       av_port_by_id(other)->device == port->device;
}

/* An address that has no GID of its own takes the first of its kind. */
static unsigned nearest_gid(const struct av_port *port, const union ibv_gid *gid)
{
	int index = av_port_find_gid(port, gid);

	for (unsigned i = 0; index < 0 && i < port->gid_count; i++)
		if (av_port_has_gid(port, i) && av_gid_kind(&port->gids[i].gid) == av_gid_kind(gid))
			index = av_port_find_gid(port, &port->gids[i].gid);
	return (unsigned)AV_MAX(index, 0);
}

const struct av_port *av_port_by_address(const union ibv_gid *address, unsigned *gid_index)
{
	const struct av_port *port = av_port_by_gid(address, NULL);

	av_each_device(device)
		if (av_gid_equal(&device->ports->address, address))
			port = device->ports;
	if (!port && device_count &&
	    (av_gid_is_loopback(address) || (!av_settings()->net && av_is_host_address(address))))
		port = devices->ports;
	*gid_index = port ? nearest_gid(port, address) : 0;
	return port;
}

struct av_name_text av_device_name(unsigned index)
{
	struct av_name_text name;

	snprintf(name.text, sizeof(name.text), "%s%u", av_identity()->name_prefix, index);
	return name;
}

/* With one device, the number says it all. */
struct av_name_text av_port_name(av_port_id id)
{
	const struct av_port *port = av_port_by_id(id);
	struct av_name_text name;

	if (port && device_count > 1)
		snprintf(name.text, sizeof(name.text), "%s:%u", port->device->name, port->number);
	else
		snprintf(name.text, sizeof(name.text), "%u", id);
	return name;
}
