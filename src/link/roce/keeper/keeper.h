/* What the parts of the keeper call in each other. */
#pragma once

#include "link/roce/keeper/protocol.h"

/* A seat is an index in the SO_REUSEPORT group. The first is the keeper's own. */
#define OWN_SEAT 0
#define MAX_SEATS (AV_MAX_MEMBERS + 1)

/* group.c: the UDP sockets, and which of them gets each block of QP numbers. */

/* Opens the seat's socket, or empties it if it is open. Take seats in order. -1 with errno. */
int group_socket(unsigned seat, const char *interface);
void group_close(void);
/* OWN_SEAT stands for no owner. Returns 0 or an errno. */
int group_assign(uint32_t block, unsigned seat);
void group_vacate(unsigned seat);
unsigned group_owner(uint32_t block);

/* routing.c: which process gets a packet that has come to the keeper. */

void routing_enter(unsigned seat, av_member_id member, int mail_fd);
/* Returns 0 or an errno. */
int routing_listen(unsigned seat, const struct av_mad_service *service, bool listening);
void routing_leave(unsigned seat);
void route_packet(const struct av_relayed *relayed, size_t length);
/* Passes on the requests that need wait no longer. Gives the milliseconds until the next, or -1. */
int route_waiting_requests(void);
