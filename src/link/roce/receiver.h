/* Takes packets from our UDP socket: on a thread that polls a CQ, or else on the engine. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Fits av_daemon_client_ops.use_socket. */
void av_receiver_use(int fd);
void av_receiver_forget(void);

/* These fit av_link. */
void av_receiver_poll(void);
void av_receiver_arming(void);

/* With none of the device's locks held: takes what is waiting. */
void av_receiver_drain(void);
/* Whether a thread is acting on packets just now. Only a hint. */
bool av_receiver_is_busy(void);

/* About how many packets with this much payload the socket can hold. */
uint32_t av_receiver_capacity(uint32_t mtu);
