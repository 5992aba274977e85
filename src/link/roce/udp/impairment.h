/* --fault on the wire: loses, repeats, delays and damages packets on their way out. */
#pragma once

#include "diag/wire_faults.h"
#include "link/roce/rc/outbox.h"
#include "link/roce/udp/send_socket.h"

/* Stands in for av_send_burst. */
int av_send_impaired(const struct av_wire_faults *faults, struct av_send_socket *send_socket,
		     struct av_envelope envelope, const struct av_frame *frames, unsigned count);
void av_impairment_forget(void);
