/*
 * The thread that stands in for interrupts. It acknowledges an event only after its handler has
 * returned, so destroying an object waits for a handler that is running, as in the kernel. It runs
 * the program's code, and therefore is not one of the device's own threads.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

#include "api/kverbs/objects.h"
#include "os/descriptor.h"
#include "os/thread.h"

struct subscription {
	struct av_list node;
	struct ib_event_handler *handler;
};

static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static struct av_channel *channel;

/* Held while the subscribers run. */
static pthread_mutex_t subscriptions_lock = PTHREAD_MUTEX_INITIALIZER;
static struct av_list subscriptions = AV_LIST_INIT(subscriptions);

static void call_subscribers(struct ib_event *event)
{
	pthread_mutex_lock(&subscriptions_lock);
	av_list_each(node, &subscriptions) {
		struct ib_event_handler *handler =
			av_container(node, struct subscription, node)->handler;

		handler->handler(handler, event);
	}
	pthread_mutex_unlock(&subscriptions_lock);
}

static void dispatch(struct ib_device *device, const struct ibv_async_event *raised)
{
	struct ib_event event = {.device = device, .event = (enum ib_event_type)raised->event_type};

	switch (event.event) {
	case IB_EVENT_CQ_ERR:
		event.element.cq = av_cq(raised->element.cq)->object.provider;
		if (event.element.cq->event_handler)
			event.element.cq->event_handler(&event, event.element.cq->cq_context);
		break;
	case IB_EVENT_SRQ_ERR:
	case IB_EVENT_SRQ_LIMIT_REACHED:
		event.element.srq = av_srq(raised->element.srq)->object.provider;
		if (event.element.srq->event_handler)
			event.element.srq->event_handler(&event, event.element.srq->srq_context);
		break;
	case IB_EVENT_QP_FATAL ... IB_EVENT_PATH_MIG_ERR:
	case IB_EVENT_QP_LAST_WQE_REACHED:
		event.element.qp = av_qp(raised->element.qp)->object.provider;
		if (event.element.qp->event_handler)
			event.element.qp->event_handler(&event, event.element.qp->qp_context);
		break;
	default:
		event.element.port_num = (u8)raised->element.port_num;
		call_subscribers(&event);
	}
}

static void run_handlers(void *argument)
{
	struct ib_device *device = argument;
	struct av_context *context = context_of(device);
	struct pollfd sources[] = {{channel->ibv.fd, POLLIN, 0},
				   {context->verbs.context.async_fd, POLLIN, 0}};
	struct ibv_async_event event;
	struct av_cq *cq;

	do {
		if (sources[0].revents && av_descriptor_is_ours(channel->fd, AV_FD_EVENTS) &&
		    !av_channel_get_event(channel, &cq)) {
			struct ib_cq *kernel = cq->object.provider;

			if (kernel->comp_handler)
				kernel->comp_handler(kernel, kernel->cq_context);
			av_cq_ack_events(cq, 1);
		}
		if (!av_async_event_get(context, &event)) {
			dispatch(device, &event);
			av_async_event_ack(&event);
		}
		poll(sources, AV_COUNT(sources), -1);
	} while (!((sources[0].revents | sources[1].revents) & POLLNVAL));
}

static int start_thread(struct ib_device *device)
{
	/* A destructor may purge the event that poll has just announced. */
	fcntl(channel->ibv.fd, F_SETFL, O_NONBLOCK);
	fcntl(context_of(device)->verbs.context.async_fd, F_SETFL, O_NONBLOCK);
	return av_start_callback_thread("anyverbs-irq", run_handlers, device);
}

static void in_child(void)
{
	pthread_mutex_init(&starting, NULL);
	pthread_mutex_init(&subscriptions_lock, NULL);
	channel = NULL;
}

struct av_channel *start_handlers(struct ib_device *device)
{
	static const struct av_fork_handlers handlers = {.child = in_child};

	av_on_fork(AV_FORK_KVERBS, &handlers);
	pthread_mutex_lock(&starting);
	if (!channel && (channel = av_channel_create(context_of(device)))) {
		int error = start_thread(device);

		if (error) {
			av_channel_destroy(channel);
			channel = NULL;
			errno = error;
		}
	}

	struct av_channel *started = channel;

	pthread_mutex_unlock(&starting);
	return started;
}

int ib_register_event_handler(struct ib_event_handler *handler)
{
	if (enter(handler) || enter(handler->device, handler->handler))
		return -EINVAL;

	struct subscription *subscription = calloc(1, sizeof(*subscription));

	if (!subscription || !start_handlers(handler->device))
		return (int)PTR_ERR(abandon(subscription));
	subscription->handler = handler;
	pthread_mutex_lock(&subscriptions_lock);
	av_list_append(&subscriptions, &subscription->node);
	pthread_mutex_unlock(&subscriptions_lock);
	return 0;
}

int ib_unregister_event_handler(struct ib_event_handler *handler)
{
	pthread_mutex_lock(&subscriptions_lock);
	av_list_each(node, &subscriptions) {
		struct subscription *subscription = av_container(node, struct subscription, node);

		if (subscription->handler == handler) {
			av_list_remove(node);
			free(subscription);
		}
	}
	pthread_mutex_unlock(&subscriptions_lock);
	return 0;
}
