/* The devices and ports of the fabric, with their addresses and state. Works without joining. */
#pragma once

#include <infiniband/verbs.h>

#include "os/util.h"
#include "topology/identity.h"

#define AV_MAX_PORTS 2 /* of one device */
#define AV_MAX_GIDS 32
#define AV_DEFAULT_PKEY 0xffff
#define AV_SM_LID 0x1001 /* of the first switch, above every adapter's */
#define AV_DESCRIPTION_BYTES 64

/* Names a port in every process of the fabric. It counts from 1, and on InfiniBand is the LID. */
typedef uint16_t av_port_id;

struct av_gid {
	union ibv_gid gid;
	enum ibv_gid_type type;
	uint32_t ifindex; /* 0 on InfiniBand */
};

enum av_down_reason {
	AV_DOWN_BY_FAULT = 1 << 0,
	AV_DOWN_NO_CARRIER = 1 << 1,
	AV_DOWN_BY_COMMAND = 1 << 2, /* these two follow topology/links.h */
	AV_DOWN_REMOVED = 1 << 3,
};

struct av_port {
	struct av_device *device;
	av_port_id id;
	uint8_t number; /* within its device, from 1 */
	bool ethernet;
	uint16_t lid;         /* 0 on Ethernet */
	_Atomic uint8_t down; /* enum av_down_reason; av_port_set_down changes it */
	_Atomic enum ibv_mtu mtu;
	uint8_t mac[6];
	char netdev[16];
	union ibv_gid address; /* the IP address by which rdma_cm picks this port */
	/*
	 * Under --net the table follows the interface. Readers take no lock: a table in use is
	 * never changed or freed, only replaced. An empty slot holds a zero GID.
	 */
	_Atomic unsigned gid_count;
	struct av_gid *_Atomic gid_table;
	struct av_gid first_gids[AV_MAX_GIDS];
};

struct av_device {
	char name[16];
	unsigned host, index, port_count;
	__be64 guid;
	const struct av_identity *identity;
	const struct av_link *local_link, *network_link; /* the second is NULL without --net */
	_Atomic bool failed;                             /* by --fault, in this process */
	struct av_port ports[AV_MAX_PORTS];
};

/* Reads the settings and the interfaces once. Returns 0, or an errno after one line on stderr. */
int av_topology_init(void);
/* NULL past this host's last device. */
struct av_device *av_device(unsigned index);

struct av_name_text {
	char text[40];
};

/* For messages. They also name what only another process has. */
struct av_name_text av_device_name(unsigned index);
struct av_name_text av_port_name(av_port_id id);
/* The node description: the names of the host and the device, as rdma-ndd sets it. */
void av_device_description(const struct av_device *device, char text[AV_DESCRIPTION_BYTES]);

/* NULL if there is no such port. */
static inline const struct av_port *av_port(const struct av_device *device, unsigned number)
{
	return number - 1 < device->port_count ? &device->ports[number - 1] : NULL;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define av_each_device(d) for (struct av_device *d = av_device(0); d; d = av_device(d->index + 1))
#define av_each_port(p, d) \
	for (struct av_port *p = (d)->ports; p < (d)->ports + (d)->port_count; p++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Use this to subscript the table: gcc 12 compiles `&port->gid_table[i]` to a plain load. */
static inline struct av_gid *av_port_gids(const struct av_port *port)
{
	return atomic_load_explicit(&port->gid_table, memory_order_acquire);
}

static inline bool av_port_is_up(const struct av_port *port)
{
	return !av_load(&port->down);
}

/* Counts the ports of a host from 0. A device with two ports is the only one. */
static inline unsigned av_port_on_host(const struct av_port *port)
{
	return port->device->index + port->number - 1;
}

static inline uint32_t av_port_capabilities(const struct av_port *port)
{
	return IBV_PORT_CM_SUP |
	       (port->ethernet ? IBV_PORT_IP_BASED_GIDS : IBV_PORT_EXTENDED_SPEEDS_SUP);
}

bool av_port_has_gid(const struct av_port *port, unsigned index);
/* The index of a GID in the port's table, or -1. Of two entries it gives the RoCE v2 one. */
int av_port_find_gid(const struct av_port *port, const union ibv_gid *gid);

/* The port of any host that answers to an address, or NULL. */
const struct av_port *av_port_by_id(av_port_id id);
const struct av_port *av_port_by_lid(uint16_t lid);
/* Only one that the local link reaches. prefer, unless NULL, breaks a tie between ports. */
const struct av_port *av_port_by_gid(const union ibv_gid *gid, const struct av_port *prefer);
/* Whether both are Ethernet ports of one device, which have the same IP addresses. */
bool av_ports_share_address(const struct av_port *port, av_port_id other);
/* This host's port and GID index that serve an IP address, or NULL. */
const struct av_port *av_port_by_address(const union ibv_gid *address, unsigned *gid_index);
