/* What ports take from the host's network interfaces. Private to topology/. */
#pragma once

#include "topology/ports.h"

void av_port_add_gid(struct av_port *port, const union ibv_gid *gid, uint32_t ifindex);
void av_port_add_default_gid(struct av_port *port, uint64_t guid, uint32_t ifindex);

/* Makes the port stand for an interface. Returns 0, or an errno after one line on stderr. */
int av_port_read_interface(struct av_port *port, const char *name);
/* Adds the addresses of all interfaces. */
void av_port_add_host_addresses(struct av_port *port);
bool av_is_host_address(const union ibv_gid *gid);
