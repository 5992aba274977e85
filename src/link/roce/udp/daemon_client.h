/* This process's share of UDP port 4791, which it has from the port daemon. */
#pragma once

#include "link/roce/udp/daemon_protocol.h"

/* Both run with no lock of this layer held. */
struct av_daemon_client_ops {
	/* Close the socket that was given before, and receive from this one, unless it is -1. */
	void (*use_socket)(int fd);
	/* On the engine thread: a packet that came through the port daemon. */
	void (*relayed)(struct av_envelope *envelope, const uint8_t *bytes, size_t length);
};

/*
 * Returns 0, or an errno after one line on stderr. If the port daemon dies, we join the next one.
 */
int av_daemon_client_start(const struct av_daemon_client_ops *ops);
void av_daemon_client_forget(void);

/* What should come to us. Each is in effect on return. Returns 0 or an errno. */
int av_daemon_client_want_block(uint32_t block, bool wanted);
int av_daemon_client_want_service(const struct av_mad_service *service, bool wanted);
bool av_daemon_client_has_block(uint32_t block);

/* Passes on a packet from our socket that is another process's. */
void av_daemon_client_pass_on(const struct av_envelope *envelope, const uint8_t *bytes,
			      size_t length);
