/* The device's ports and their addresses, which all members share. Works without joining. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "wire/packet.h"

#define AV_DEVICE_NAME "anyverbs0"
#define AV_MAX_PORTS 2
#define AV_MAX_GIDS 16

struct av_gid {
	union ibv_gid gid;
	enum ibv_gid_type type;
	uint32_t ifindex; /* 0 on InfiniBand */
};

struct av_port {
	uint8_t number; /* from 1 */
	bool ethernet;
	uint16_t lid; /* 0 on Ethernet */
	enum ibv_mtu mtu;
	uint8_t mac[6];
	char netdev[16];
	unsigned gid_count;
	struct av_gid gids[AV_MAX_GIDS];
};

/* Reads the settings and the interfaces once. Returns 0, or an errno after one line on stderr. */
int av_ports_init(void);
unsigned av_port_count(void);
/* NULL if there is no such port. */
const struct av_port *av_port(unsigned number);
__be64 av_node_guid(void);

/* The port of this host that answers to an address, or NULL. prefer breaks a tie between ports. */
const struct av_port *av_port_by_lid(uint16_t lid);
const struct av_port *av_port_by_gid(const union ibv_gid *gid, unsigned prefer);

/* The port and GID index that serve a local IP address; false if none does. */
bool av_port_by_address(const struct sockaddr *address, const struct av_port **port,
			unsigned *gid_index);
