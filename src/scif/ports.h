/* Nodes and their ports, in tables of the fabric. All under endpoints_lock. */
#pragma once

#include "ipc/fabric.h"

/* Brings this process's node online. Returns 0 or an errno. */
int start_ports(void);
/* In a forked child. */
void forget_ports(void);

uint16_t own_node(void);
bool node_is_online(uint16_t node);

/* Picks one if *port is 0. Returns 0 or an errno. */
int claim_port(const char *call, uint16_t *port);
/* An accepted endpoint shares its listener's port. Releasing port 0 does nothing. */
void share_port(uint16_t port);
void release_port(uint16_t port);
/* The last member to have claimed the port, which may have died since; else 0. */
av_member_id port_owner(uint16_t node, uint16_t port);
