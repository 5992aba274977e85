/* The GID tables of ports, and finding a port by any of its addresses. */
#include "topology/ports.h"

#include <stdio.h>
#include <sys/utsname.h>

#include "topology/hosts.h"
#include "topology/interfaces.h"
#include "wire/gid.h"

#define LINK_LOCAL_PREFIX UINT64_C(0xfe80000000000000)

bool av_port_has_gid(const struct av_port *port, unsigned index)
{
	return index < port->gid_count && !av_gid_is_zero(&av_port_gids(port)[index].gid);
}

int av_port_find_gid(const struct av_port *port, const union ibv_gid *gid)
{
	const struct av_gid *gids = av_port_gids(port);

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
		av_port_gids(port)[slot++] = (struct av_gid){*gid, IBV_GID_TYPE_ROCE_V1, ifindex};
	av_port_gids(port)[slot++] = (struct av_gid){*gid, type, ifindex};
	port->gid_count = AV_MAX(av_load(&port->gid_count), slot);
}

void av_port_add_default_gid(struct av_port *port, uint64_t guid, uint32_t ifindex)
{
	union ibv_gid gid = {.global = {htobe64(LINK_LOCAL_PREFIX), htobe64(guid)}};

	av_port_add_gid(port, &gid, ifindex);
}

const struct av_port *av_port_by_id(av_port_id id)
{
	const struct av_device *device = av_device(0);
	unsigned each = av_in_cluster() ? av_cluster()->devices : AV_MAX_DEVICES;

	/* A device with two ports is the only one. */
	if (device && device->port_count > 1)
		return av_port(device, id);
	device = av_host_device((id - 1U) / each, (id - 1U) % each);
	return device ? device->ports : NULL;
}

const struct av_port *av_port_by_lid(uint16_t lid)
{
	const struct av_port *port = av_port_by_id(lid);

	return port && port->lid == lid ? port : NULL;
}

static const struct av_port *own_port_with(const union ibv_gid *gid)
{
	av_each_device(device)
		av_each_port(port, device)
			if (av_port_find_gid(port, gid) >= 0)
				return port;
	return NULL;
}

const struct av_port *av_port_by_gid(const union ibv_gid *gid, const struct av_port *prefer)
{
	if (prefer && av_port_find_gid(prefer, gid) >= 0)
		return prefer;
	if (!av_in_cluster() || av_settings()->net)
		return own_port_with(gid);

	const struct av_port *port = av_cluster_port_at(gid);

	return port && av_port_find_gid(port, gid) >= 0 ? port : NULL;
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
		if (av_port_has_gid(port, i) &&
		    av_gid_kind(&av_port_gids(port)[i].gid) == av_gid_kind(gid))
			index = av_port_find_gid(port, &av_port_gids(port)[i].gid);
	return (unsigned)AV_MAX(index, 0);
}

const struct av_port *av_port_by_address(const union ibv_gid *address, unsigned *gid_index)
{
	const struct av_port *port = own_port_with(address);

	av_each_device(device)
		if (av_gid_equal(&device->ports->address, address))
			port = device->ports;
	if (!port && av_device(0) &&
	    (av_gid_is_loopback(address) || (!av_settings()->net && av_is_host_address(address))))
		port = av_device(0)->ports;
	*gid_index = port ? nearest_gid(port, address) : 0;
	return port;
}

struct av_name_text av_device_name(unsigned index)
{
	struct av_name_text name;

	snprintf(name.text, sizeof(name.text), "%s%u", av_identity()->name_prefix, index);
	return name;
}

void av_device_description(const struct av_device *device, char text[AV_DESCRIPTION_BYTES])
{
	struct av_name_text in_cluster = av_host_name(device->host);
	struct utsname system = {0};

	uname(&system);
	system.nodename[strcspn(system.nodename, ".")] = '\0';
	snprintf(text, AV_DESCRIPTION_BYTES, "%.47s %.15s",
		 av_in_cluster() ? in_cluster.text : system.nodename, device->name);
}

/* With one device, the number says it all. */
struct av_name_text av_port_name(av_port_id id)
{
	const struct av_port *port = av_port_by_id(id);
	struct av_name_text name;

	if (port && av_in_cluster())
		snprintf(name.text, sizeof(name.text), "%.16s/%s",
			 av_host_name(port->device->host).text, port->device->name);
	else if (port && av_device(1))
		snprintf(name.text, sizeof(name.text), "%s:%u", port->device->name, port->number);
	else
		snprintf(name.text, sizeof(name.text), "%u", id);
	return name;
}
