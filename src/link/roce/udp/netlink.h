/* What the link asks the kernel through rtnetlink. None of it needs a privilege. */
#pragma once

#include "topology/ports.h"

/* A socket that hears of every change to a link or an address, or -1 with errno. */
int av_netlink_subscribe(void);
/*
 * Reads what has come, and passes on each state of a port's carrier, so that a brief loss is not
 * missed. True if anything may have concerned a port's interface.
 */
bool av_netlink_take(int fd, void (*set_carrier)(struct av_port *port, bool carrier));

/* Whether no host on the link has answered for this IPv6 address. False if the kernel won't say. */
bool av_is_no_neighbour(const union ibv_gid *address, unsigned ifindex);
