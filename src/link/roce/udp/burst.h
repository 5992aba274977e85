/* Sends the frames of an outbox in as few system calls and kernel buffers as it can. */
#pragma once

#include "link/roce/rc/outbox.h"
#include "link/roce/udp/send_socket.h"

/* Fills in their ICRCs. Returns 0, or the errno for which some were lost. */
int av_send_burst(struct av_send_socket *send_socket, struct av_envelope envelope,
		  const struct av_frame *frames, unsigned count);

/* One whole packet as it is. Returns 0 or an errno. */
int av_send_sealed(struct av_send_socket *send_socket, const struct av_envelope *envelope,
		   const uint8_t *bytes, size_t length);
