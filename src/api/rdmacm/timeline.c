/* Each event is marked twice, since a program may read it long after it has happened. */
#include "api/rdmacm/timeline.h"

#include <stdlib.h>

#include "diag/text.h"
#include "diag/trace/trace.h"

#define NAME(event) [AV_CM_EVENT_##event] = #event

static const char *name_of(uint32_t type)
{
	static const char *const names[] = {
		NAME(ADDR_RESOLVED),  NAME(ADDR_ERROR),      NAME(ROUTE_RESOLVED),
		NAME(ROUTE_ERROR),    NAME(CONNECT_REQUEST), NAME(CONNECT_RESPONSE),
		NAME(UNREACHABLE),    NAME(REJECTED),        NAME(ESTABLISHED),
		NAME(DISCONNECTED),   NAME(MULTICAST_JOIN),  NAME(TIMEWAIT_EXIT),
		NAME(DEVICE_REMOVAL),
	};

	return type < AV_COUNT(names) && names[type] ? names[type] : "event";
}

void av_ucm_trace_event(const struct av_ucm_object *id, const struct rdma_ucm_event_resp *event,
			bool taken)
{
	if (likely(!av_tracing))
		return;

	const struct av_trace_detail details[] = {
		{"id", .number = event->id},
		{"QP", id->id->connection.local_qp, .hexadecimal = true},
		{"status", .number = (uint64_t)abs((int)event->status)},
	};
	AV_TEXT(name, 48);

	av_text_add(&name, "%s%s", name_of(event->event), taken ? " taken" : "");
	av_trace(&(struct av_trace_event){AV_TRACE_INSTANT, AV_TRACK_CM, .own_name = name.data,
					  .details = details, .detail_count = AV_COUNT(details)});
}
