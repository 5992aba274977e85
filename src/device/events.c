/* Asynchronous events, and the wait for their acknowledgement. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "device/hooks.h"
#include "device/object.h"
#include "os/clock.h"
#include "os/event_queue.h"

struct queued_event {
	struct ibv_async_event event;
	struct av_object *object; /* NULL for a port or the device */
};

struct av_event_queue *av_async_queue_create(void)
{
	return av_event_queue_create(sizeof(struct queued_event));
}

static void queue(struct av_context *context, const struct queued_event *queued)
{
	av_watch_event(queued->object, &queued->event);
	if (!context->divert_event ||
	    !context->divert_event(context, queued->object, &queued->event))
		av_event_queue_push(context->events, queued);
}

void av_raise_event(struct av_object *object, enum ibv_event_type type)
{
	struct queued_event queued = {.event.event_type = type, .object = object};

	if (object->kind == AV_CQ)
		queued.event.element.cq = &av_container(object, struct av_cq, object)->ibv;
	else if (object->kind == AV_SRQ)
		queued.event.element.srq = &av_container(object, struct av_srq, object)->ibv;
	else
		queued.event.element.qp = &av_container(object, struct av_qp, object)->ibv;
	queue(object->context, &queued);
}

void av_raise_context_event(struct av_context *context, enum ibv_event_type type, unsigned port)
{
	queue(context,
	      &(struct queued_event){.event = {.element.port_num = (int)port, .event_type = type}});
}

void av_raise_device_event(const struct av_device *device, enum ibv_event_type type, unsigned port)
{
	av_list_each(node, &av_contexts) {
		struct av_context *context = av_container(node, struct av_context, node);

		if (context->device == device && !context->removed)
			av_raise_context_event(context, type, port);
	}
}

static void count_taken(void *event)
{
	struct av_object *object = ((struct queued_event *)event)->object;

	if (object)
		atomic_fetch_add(&object->unacknowledged, 1);
}

int av_async_event_get(struct av_context *context, struct ibv_async_event *event)
{
	struct queued_event queued;

	if (av_event_queue_pop(context->events, &queued, count_taken))
		return -1;
	*event = queued.event;
	return 0;
}

static struct av_object *event_object(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		return &av_cq(event->element.cq)->object;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return &av_srq(event->element.srq)->object;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_PATH_MIG:
	case IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return &av_qp(event->element.qp)->object;
	default:
		return NULL;
	}
}

static _Atomic unsigned waiting_destroyers;

void av_acknowledge(_Atomic unsigned *outstanding, unsigned count)
{
	unsigned before = atomic_load(outstanding);

	/* Acknowledging too many must not turn into a wait for four billion. */
	while (!atomic_compare_exchange_weak(outstanding, &before, before - AV_MIN(before, count)))
		;
	if (atomic_load(&waiting_destroyers))
		syscall(SYS_futex, outstanding, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

void av_async_event_ack(const struct ibv_async_event *event)
{
	struct av_object *object = event_object(event);

	if (object)
		av_acknowledge(&object->unacknowledged, 1);
}

static void report_wait(const char *call, unsigned events)
{
	char what[96];

	snprintf(what, sizeof(what), "%s is blocked", call);
	av_report(&(struct av_report){
		.severity = AV_WARNING,
		.cause = &(struct av_cause){AV_CAUSE_UNACKNOWLEDGED, {events}},
		.what = what,
		.subject = call,
		.site = av_call_site,
	});
}

void av_await_acknowledgements(const char *call, _Atomic unsigned *outstanding)
{
	const struct timespec second = av_timespec(AV_SECOND);
	bool reported = false;
	unsigned events;

	atomic_fetch_add(&waiting_destroyers, 1);
	while ((events = atomic_load(outstanding))) {
		if (syscall(SYS_futex, outstanding, FUTEX_WAIT_PRIVATE, events, &second, NULL, 0) &&
		    errno == ETIMEDOUT && !reported) {
			report_wait(call, events);
			reported = true;
		}
	}
	atomic_fetch_sub(&waiting_destroyers, 1);
}

static bool concerns(const void *event, const void *object)
{
	return ((const struct queued_event *)event)->object == object;
}

void av_object_await_events(const char *call, struct av_object *object)
{
	av_event_queue_purge(object->context->events, concerns, object);
	av_await_acknowledgements(call, &object->unacknowledged);
}
