/* --fault on the wire: loses, repeats, delays and damages packets on their way out. */
#pragma once

#include "insight/wire_faults.h"
#include "link/roce/port/outlet.h"
#include "link/roce/transport/outbox.h"

/* Stands in for av_send_burst. */
int av_send_spoiled(const struct av_wire_faults *faults, struct av_outlet *outlet,
		    struct av_envelope envelope, const struct av_frame *frames, unsigned count);
void av_spoiler_forget(void);
