/* What rdma_cm shows in --trace. Under av_cm_lock. */
#pragma once

#include "api/rdmacm/channel.h"

/* An event for this id is queued, or the program takes it. Does nothing without --trace. */
void av_ucm_trace_event(const struct av_ucm_object *id, const struct rdma_ucm_event_resp *event,
			bool taken);
