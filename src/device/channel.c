/* Completion channels. */
#include <errno.h>
#include <stdlib.h>

#include "device/hooks.h"
#include "device/object.h"
#include "os/event_queue.h"

struct av_channel *av_channel_create(struct av_context *context)
{
	static const char call[] = "ibv_create_comp_channel";

	if (av_begin_call(call, context))
		return NULL;
	struct av_channel *channel =
		av_object_allocate(call, AV_CHANNEL, sizeof(*channel), AV_MAX_CQS);

	if (!channel)
		return NULL;
	channel->events = av_event_queue_create(sizeof(struct av_cq *));
	if (!channel->events) {
		free(channel);
		return NULL;
	}
	channel->ibv.context = &context->verbs.context;
	channel->ibv.fd = av_event_queue_fd(channel->events);
	pthread_mutex_lock(&av_device_lock);
	av_object_add(&channel->object, AV_CHANNEL, context);
	pthread_mutex_unlock(&av_device_lock);
	return channel;
}

int av_channel_destroy(struct av_channel *channel)
{
	if (av_inherited(&channel->object))
		return 0;
	pthread_mutex_lock(&av_device_lock);
	int error = av_object_check_unused("ibv_destroy_comp_channel", &channel->object);

	if (!error)
		av_object_remove(&channel->object);
	pthread_mutex_unlock(&av_device_lock);
	if (!error) {
		av_event_queue_destroy(channel->events);
		free(channel);
	}
	return error;
}

void av_channel_notify(struct av_cq *cq)
{
	if (cq->ibv.channel && !atomic_exchange(&cq->event_waiting, true))
		av_event_queue_push(av_channel(cq->ibv.channel)->events, &cq);
}

static void count_taken(void *event)
{
	struct av_cq *cq = *(struct av_cq **)event;

	atomic_fetch_add(&cq->unacknowledged, 1);
	atomic_store(&cq->event_waiting, false);
}

int av_channel_get_event(struct av_channel *channel, struct av_cq **cq)
{
	if (av_check_own("ibv_get_cq_event", &channel->object))
		return -1;
	if (av_load(&av_watching))
		av_watch_sleeping(channel);
	int result = av_event_queue_pop(channel->events, cq, count_taken);

	if (av_load(&av_watching))
		av_watch_woke(channel);
	return result;
}

void av_cq_ack_events(struct av_cq *cq, unsigned count)
{
	av_acknowledge(&cq->unacknowledged, count);
}

static bool is_for(const void *event, const void *cq)
{
	return *(struct av_cq *const *)event == cq;
}

void av_channel_forget(struct av_cq *cq)
{
	struct av_channel *channel = av_channel(cq->ibv.channel);

	if (!channel)
		return;
	av_event_queue_purge(channel->events, is_for, cq);
	av_await_acknowledgements("ibv_destroy_cq", &cq->unacknowledged);
	pthread_mutex_lock(&av_device_lock);
	channel->ibv.refcnt = (int)--channel->object.users;
	pthread_mutex_unlock(&av_device_lock);
}
