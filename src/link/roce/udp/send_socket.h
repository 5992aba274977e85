/* The sockets that packets leave through: one for each GID, opened on first use. */
#pragma once

#include "os/engine.h"
#include "topology/ports.h"
#include "wire/envelope.h"

/* Set on the socket, since control data for each message costs the kernel an allocation. */
#define AV_USUAL_TRAFFIC_CLASS AV_ECN_CAPABLE

struct av_send_socket {
	struct av_watcher watcher; /* for its error queue */
	_Atomic uint64_t trusted_until;
	unsigned ifindex;
	uint16_t port;
	_Atomic bool open;
	_Atomic bool segments; /* the kernel cuts one send into packets for it */
};

/* NULL with errno if the GID is not an address that we can send from. Any lock may be held. */
struct av_send_socket *av_send_socket(const struct av_port *port, const union ibv_gid *source);
/* Closes the sockets of empty GID slots. Nobody may still be using them. */
void av_send_sockets_prune(const struct av_port *port);
void av_send_sockets_forget(void);
