/* Sends the frames of an outbox in as few system calls and kernel buffers as it can. */
#pragma once

#include "link/roce/port/outlet.h"
#include "link/roce/transport/outbox.h"

/* Fills in their ICRCs. Returns 0, or the errno for which some were lost. */
int av_send_burst(struct av_outlet *outlet, struct av_envelope envelope,
		  const struct av_frame *frames, unsigned count);

/* One whole packet as it is. Returns 0 or an errno. */
int av_send_sealed(struct av_outlet *outlet, const struct av_envelope *envelope,
		   const uint8_t *bytes, size_t length);
