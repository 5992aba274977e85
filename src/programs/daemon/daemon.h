/* What the parts of the port daemon call in each other. */
#pragma once

#include "link/roce/udp/daemon_protocol.h"
#include "wire/cm_mad.h"

/* A client is known by its index in the SO_REUSEPORT group. The first is the port daemon's own. */
#define OWN_INDEX 0
#define MAX_CLIENTS (AV_MAX_MEMBERS + 1)

/* Offsets in a MAD of the connection manager. */
#define MAD_ATTRIBUTE 16
#define MAD_SENDER_ID 24
#define MAD_RECIPIENT_ID 28
#define MAD_SERVICE_ID 32

/* group.c: the UDP sockets, and which of them gets each block of QP numbers. */

/* Opens the client's socket, or empties it if it is open. Add clients in order. -1 with errno. */
int group_socket(unsigned index, const char *interface);
void group_close(void);
/* OWN_INDEX stands for no owner. Returns 0 or an errno. */
int group_assign(uint32_t block, unsigned index);
void group_vacate(unsigned index);
unsigned group_owner(uint32_t block);

/* routing.c: which process gets a packet that has come to the port daemon. */

void routing_enter(unsigned index, av_member_id member, int pid, int relay_fd);
/* Returns 0 or an errno. */
int routing_listen(unsigned index, const struct av_mad_service *service, bool listening);
void routing_leave(unsigned index);
void route_packet(const struct av_relayed *relayed, size_t length);
/*
 * Passes on the requests whose wait for a listener is over. Gives the next deadline, or AV_NEVER.
 */
uint64_t route_waiting_requests(uint64_t now);

/* parting.c: the last ACKs and MADs of processes that have ended. */

/* Sends the ACKs, and queues the MADs. list is an offset in the arena. */
void parting_start(int arena_fd, uint32_t list, const char interface[IF_NAMESIZE]);
/* Gives the next deadline, or AV_NEVER. */
uint64_t parting_send_due(uint64_t now);
void parting_take_drep(const union ibv_gid *source, uint32_t local_id);
bool parting_is_pending(void);

/* holds.c: the programs that may open the device later. */

/* Takes over the descriptor. */
void holds_add(int fd);
bool holds_remain(void);

/*
 * admission.c. Each takes a client's socket. token_in_use is that of the fabric that has the port.
 */
void admission_begin(int fd);
bool admission_check(int fd, uint64_t token, uint64_t token_in_use);
void admission_end(int fd);
