/* What the parts of the port daemon call in each other. */
#pragma once

#include "link/roce/udp/daemon_protocol.h"

/* A client is known by its index in the SO_REUSEPORT group. The first is the port daemon's own. */
#define OWN_INDEX 0
#define MAX_CLIENTS (AV_MAX_MEMBERS + 1)

/* group.c: the UDP sockets, and which of them gets each block of QP numbers. */

/* Opens the client's socket, or empties it if it is open. Add clients in order. -1 with errno. */
int group_socket(unsigned client_index, const char *interface);
void group_close(void);
/* OWN_SEAT stands for no owner. Returns 0 or an errno. */
int group_assign(uint32_t block, unsigned client_index);
void group_vacate(unsigned client_index);
unsigned group_owner(uint32_t block);

/* routing.c: which process gets a packet that has come to the port daemon. */

void routing_enter(unsigned client_index, av_member_id member, int mail_fd);
/* Returns 0 or an errno. */
int routing_listen(unsigned client_index, const struct av_mad_service *service, bool listening);
void routing_leave(unsigned client_index);
void route_packet(const struct av_relayed *relayed, size_t length);
/* Passes on the requests that need wait no longer. Gives the milliseconds until the next, or -1. */
int route_waiting_requests(void);
