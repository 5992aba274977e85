/* What ports take from the host's network interfaces. */
#pragma once

#include "topology/ports.h"

void av_port_add_gid(struct av_port *port, const union ibv_gid *gid, uint32_t ifindex);
void av_port_add_default_gid(struct av_port *port, uint64_t guid, uint32_t ifindex);

/* Makes the port stand for an interface. Returns 0, or an errno after one line on stderr. */
int av_port_read_interface(struct av_port *port, const char *name);
/* Adds the addresses of all interfaces. */
void av_port_add_host_addresses(struct av_port *port);

/* These keep such a port up to date. One thread at a time may call them. */
bool av_port_has_carrier(const struct av_port *port);
bool av_flags_show_carrier(unsigned interface_flags);
void av_port_update_mtu(struct av_port *port);
/* Each is true if it has changed the GID table. */
bool av_port_drop_lost_gids(struct av_port *port);
bool av_port_add_new_gids(struct av_port *port);

bool av_is_host_address(const union ibv_gid *gid);
