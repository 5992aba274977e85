/* A node is a number that processes choose. What a dead process left in the tables is void. */
#include "scif/ports.h"

#include <stdio.h>
#include <string.h>

#include "os/descriptor.h"
#include "os/scratch.h"
#include "os/settings.h"
#include "scif/endpoint.h"
#include "scif/errors.h"

#define PORTS 65536U
#define NODES 65536U
#define PERMANENT_NODES 2U

struct port_table {
	_Atomic uint32_t next;
	_Atomic av_member_id owners[PORTS];
};

/* For each place in the fabric, its member above that member's node. */
static _Atomic uint64_t *residents;
static struct port_table *own_ports;
static uint32_t users[PORTS];

uint16_t own_node(void)
{
	return (uint16_t)av_settings()->node;
}

static struct port_table *map_ports(uint16_t node)
{
	char name[32];

	snprintf(name, sizeof(name), "scif-ports-%u", node);
	return av_fabric_map_table(name, sizeof(struct port_table));
}

int start_ports(void)
{
	av_member_id self = av_fabric_self();

	if (!residents)
		residents = av_fabric_map_table("scif-nodes", AV_MAX_MEMBERS * sizeof(*residents));
	if (residents && !own_ports)
		own_ports = map_ports(own_node());
	if (!own_ports)
		return errno;
	residents[self % AV_MAX_MEMBERS] = (uint64_t)self << 32 | own_node();
	return 0;
}

void forget_ports(void)
{
	if (own_ports)
		memset(users, 0, sizeof(users));
	residents = NULL;
	own_ports = NULL;
}

struct node_set {
	uint8_t bits[NODES / 8];
};

static bool has_node(const struct node_set *set, uint32_t node)
{
	return node < PERMANENT_NODES || set->bits[node / 8] & 1U << node % 8;
}

static void find_online(struct node_set *set)
{
	memset(set, 0, sizeof(*set));
	for (size_t place = 0; place < AV_MAX_MEMBERS; place++) {
		uint64_t resident = residents[place];
		uint16_t node = (uint16_t)resident;

		if (!has_node(set, node) && av_fabric_alive((av_member_id)(resident >> 32)))
			set->bits[node / 8] |= 1U << node % 8;
	}
}

bool node_is_online(uint16_t node)
{
	AV_SCRATCH(struct node_set, online, 1);

	if (node < PERMANENT_NODES || node == own_node())
		return true;
	find_online(online);
	return has_node(online, node);
}

/* Returns 0, or the living member that has the port. */
static av_member_id try_claim(uint16_t port)
{
	av_member_id owner = own_ports->owners[port];

	do
		if (owner && (owner == av_fabric_self() || av_fabric_alive(owner)))
			return owner;
	while (!atomic_compare_exchange_strong(&own_ports->owners[port], &owner, av_fabric_self()));
	users[port] = 1;
	return 0;
}

static int claim_any(const char *call, uint16_t *port)
{
	uint32_t span = PORTS - SCIF_PORT_RSVD;
	uint32_t start = own_ports->next++ % span;

	for (uint32_t step = 0; step < span; step++) {
		*port = (uint16_t)(SCIF_PORT_RSVD + (start + step) % span);
		if (!try_claim(*port))
			return 0;
	}
	*port = 0;
	return refuse(call, SCIF_NO_PORT, own_node());
}

int claim_port(const char *call, uint16_t *port)
{
	char name[16] = "";
	int pid = 0;

	if (!*port)
		return claim_any(call, port);
	if (*port < SCIF_ADMIN_PORT_END && geteuid())
		return refuse(call, SCIF_ADMIN_PORT, *port);

	av_member_id owner = try_claim(*port);

	if (!owner)
		return 0;
	av_fabric_describe(owner, &pid, name);
	return refuse_argument(call, name, SCIF_PORT_TAKEN, own_node(), *port, (uint64_t)pid);
}

void share_port(uint16_t port)
{
	users[port]++;
}

void release_port(uint16_t port)
{
	if (port && !--users[port])
		own_ports->owners[port] = 0;
}

av_member_id port_owner(uint16_t node, uint16_t port)
{
	if (node == own_node())
		return own_ports->owners[port];

	struct port_table *table = map_ports(node);
	av_member_id owner = table ? table->owners[port] : 0;

	av_unmap_shared(table, sizeof(*table));
	return owner;
}

int scif_get_nodeIDs(uint16_t *nodes, int len, uint16_t *self)
{
	av_note_call_site();

	AV_SCRATCH(struct node_set, online, 1);
	int error = start_library(__func__), count = 0;

	if (error)
		return result_of(error);
	find_online(online);
	for (uint32_t node = 0; node < NODES; node++)
		count += has_node(online, node);
	len = AV_MIN(len, count);
	if ((len > 0 && check_buffer(__func__, nodes, (size_t)len * sizeof(*nodes), true)) ||
	    check_buffer(__func__, self, sizeof(*self), true))
		return result_of(EFAULT);
	for (int node = 0, stored = 0; stored < len; node++)
		if (has_node(online, (uint32_t)node))
			nodes[stored++] = (uint16_t)node;
	*self = own_node();
	return count;
}
