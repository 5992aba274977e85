/* The switches and their cables, all worked out from the number of adapter ports. */
#include "subnet/nodes.h"

#include <stdio.h>

#include "topology/links.h"

/* A switch has at most 254 ports, and a leaf's last one leads to the spine. */
#define PORTS_PER_LEAF 253
#define UPLINK 254

_Static_assert(AV_SM_LID > AV_MAX_HOSTS * AV_MAX_DEVICES, "switches follow the adapters");

/* 0 while one switch is enough. */
static unsigned leaf_count(void)
{
	unsigned ports = av_port_count();

	return ports > PORTS_PER_LEAF ? (ports + PORTS_PER_LEAF - 1) / PORTS_PER_LEAF : 0;
}

static struct av_node_port on_switch(unsigned index, unsigned number)
{
	return (struct av_node_port){.switch_index = index, .number = number};
}

static struct av_node_port socket_of(av_port_id id)
{
	return on_switch((id - 1U) / PORTS_PER_LEAF + (leaf_count() > 0),
			 (id - 1U) % PORTS_PER_LEAF + 1);
}

struct av_node_port av_node_of(const struct av_port *port)
{
	return (struct av_node_port){.device = port->device, .number = port->number};
}

uint16_t av_highest_lid(void)
{
	return (uint16_t)(AV_SM_LID + leaf_count());
}

uint16_t av_next_lid(uint16_t lid)
{
	return lid == av_highest_lid() ? 0 : lid == av_port_count() ? AV_SM_LID : lid + 1;
}

bool av_node_at_lid(uint16_t lid, struct av_node_port *at)
{
	const struct av_port *port = av_port_by_lid(lid);

	*at = port ? av_node_of(port) : on_switch(lid - AV_SM_LID, 0);
	return port || (lid >= AV_SM_LID && lid <= av_highest_lid());
}

unsigned av_node_port_count(struct av_node_port at)
{
	if (at.device)
		return at.device->port_count;
	return at.switch_index ? UPLINK : leaf_count() ?: av_port_count();
}

uint16_t av_node_lid(struct av_node_port at)
{
	return at.device ? av_port(at.device, at.number)->lid
			 : (uint16_t)(AV_SM_LID + at.switch_index);
}

/* Like an adapter's, a switch's GUID ends in its LID. */
uint64_t av_node_guid(struct av_node_port at)
{
	if (at.device)
		return be64toh(at.device->guid);
	return (be64toh(av_device(0)->guid) & ~(uint64_t)UINT16_MAX) | av_node_lid(at);
}

uint64_t av_node_port_guid(struct av_node_port at)
{
	return at.device ? be64toh(av_port_gids(av_port(at.device, at.number))
					   ->gid.global.interface_id)
			 : av_node_guid(at);
}

void av_node_description(struct av_node_port at, char text[AV_DESCRIPTION_BYTES])
{
	if (at.device)
		av_device_description(at.device, text);
	else
		(void)snprintf(text, AV_DESCRIPTION_BYTES, "anyverbs switch%u", at.switch_index);
}

const struct av_port *av_node_adapter(struct av_node_port at)
{
	if (at.device)
		return av_port(at.device, at.number);

	bool has_spine = leaf_count();

	if (!at.number || at.number > PORTS_PER_LEAF || (has_spine && !at.switch_index))
		return NULL;
	return av_port_by_id(
		(av_port_id)((at.switch_index - has_spine) * PORTS_PER_LEAF + at.number));
}

bool av_node_neighbour(struct av_node_port at, struct av_node_port *other)
{
	const struct av_port *adapter = av_node_adapter(at);

	if (adapter)
		*other = at.device ? socket_of(adapter->id) : av_node_of(adapter);
	else if (at.switch_index && at.number == UPLINK)
		*other = on_switch(0, at.switch_index);
	else if (!at.device && !at.switch_index && at.number && at.number <= leaf_count())
		*other = on_switch(at.number, UPLINK);
	else
		return false;
	return true;
}

unsigned av_switch_route(unsigned switch_index, uint16_t lid)
{
	struct av_node_port end;

	if (!av_node_at_lid(lid, &end))
		return AV_NO_ROUTE;
	if (end.device)
		end = socket_of(lid);
	if (end.switch_index == switch_index)
		return end.number;
	return switch_index ? UPLINK : end.switch_index;
}

bool av_node_port_is_up(struct av_node_port at)
{
	const struct av_port *adapter = av_node_adapter(at);
	struct av_node_port other;

	if (adapter)
		return av_port_is_up(adapter) && av_link_is_up(adapter);
	return !at.number || av_node_neighbour(at, &other);
}

static bool reaches_switches(struct av_node_port at)
{
	return !at.device || (av_node_port_is_up(at) && !av_host_state(at.device->host).isolated);
}

bool av_nodes_connected(struct av_node_port from, struct av_node_port to)
{
	if (from.device && to.device && from.device->host == to.device->host)
		return av_node_port_is_up(from) && av_node_port_is_up(to);
	return reaches_switches(from) && reaches_switches(to);
}
