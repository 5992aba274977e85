/* DEVX event channels. The events of DEVX objects go here, and never to ibv_get_async_event. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "api/mlx5/devx/command.h"
#include "os/event_queue.h"

enum event_type {
	COMPLETION = 0x00,
	CQ_ERROR = 0x04,
	PORT_CHANGE = 0x09,
	DCT_DRAINED = 0x1c,
	HIGHEST_TYPE = 0xff,
	NO_SUCH_EVENT = -1,
};

/* Byte offsets in an event queue entry. */
enum {
	EQE_TYPE = 1,
	EQE_SUBTYPE = 3,
	EQE_FAILED_CQ = 32,
	EQE_CQ_SYNDROME = 43,
	EQE_PORT = 40,
	EQE_NUMBER = 56,
	EQE_BYTES = 64,
};

struct event {
	uint64_t cookie;
	uint8_t eqe[EQE_BYTES];
	const struct av_object *object; /* not for the program */
};

struct channel {
	struct mlx5dv_devx_event_channel devx;
	struct av_list node;
	struct av_mlx5_context *context;
	struct av_event_queue *events;
	bool omit_data;
};

struct subscription {
	struct av_list node;
	struct channel *channel;
	const struct av_object *object; /* NULL for the ports */
	uint16_t type;
	uint64_t cookie;
	int counter; /* an eventfd to add to in place of queueing, or -1 */
};

/* Guards the subscriptions. Events are raised under the device's locks, so none is taken inside. */
static struct av_lock lock;

void av_devx_reset_events_lock(void)
{
	av_unlock(&lock);
}

static bool is_same(const void *waiting, const void *event)
{
	const struct event *a = waiting, *b = event;

	return a->cookie == b->cookie && a->object == b->object &&
	       a->eqe[EQE_TYPE] == b->eqe[EQE_TYPE];
}

static void deliver(struct av_mlx5_context *context, struct event *event)
{
	av_lock(&lock);
	av_list_each(node, &context->subscriptions) {
		const struct subscription *wanted = av_container(node, struct subscription, node);

		if (wanted->object != event->object || wanted->type != event->eqe[EQE_TYPE])
			continue;
		event->cookie = wanted->cookie;
		if (wanted->counter >= 0) {
			eventfd_write(wanted->counter, 1);
			continue;
		}
		/* Without data, repeats of an event that is still waiting merge with it. */
		if (wanted->channel->omit_data)
			av_event_queue_purge(wanted->channel->events, is_same, event);
		av_event_queue_push(wanted->channel->events, event);
	}
	av_unlock(&lock);
}

static void put_number(struct event *event, size_t offset, uint32_t number)
{
	memcpy(event->eqe + offset, &(__be32){htobe32(number)}, sizeof(__be32));
}

void av_devx_notify(struct av_cq *cq)
{
	struct event event = {.eqe[EQE_TYPE] = COMPLETION, .object = &cq->object};

	put_number(&event, EQE_NUMBER, cq->ibv.handle);
	deliver(av_mlx5_context(cq->ibv.context), &event);
}

static int type_of(enum ibv_event_type type)
{
	static const uint8_t types[] = {
		[IBV_EVENT_COMM_EST] = 0x02,
		[IBV_EVENT_SQ_DRAINED] = 0x03,
		[IBV_EVENT_CQ_ERR] = CQ_ERROR,
		[IBV_EVENT_QP_FATAL] = 0x05,
		[IBV_EVENT_PORT_ACTIVE] = PORT_CHANGE,
		[IBV_EVENT_PORT_ERR] = PORT_CHANGE,
		[IBV_EVENT_QP_REQ_ERR] = 0x10,
		[IBV_EVENT_QP_ACCESS_ERR] = 0x11,
		[IBV_EVENT_SRQ_ERR] = 0x12,
		[IBV_EVENT_QP_LAST_WQE_REACHED] = 0x13,
		[IBV_EVENT_SRQ_LIMIT_REACHED] = 0x14,
	};

	return type < AV_COUNT(types) && types[type] ? types[type] : NO_SUCH_EVENT;
}

bool av_devx_divert_event(struct av_context *device, struct av_object *object,
			  const struct ibv_async_event *event)
{
	const struct av_queue *queue = object ? object->provider : NULL;
	bool drained = event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED &&
		       av_qp(event->element.qp)->type == AV_QPT_DCT;
	int type = drained ? DCT_DRAINED : type_of(event->event_type);
	struct event ours = {.eqe[EQE_TYPE] = (uint8_t)type, .object = object};

	if (type == NO_SUCH_EVENT || (object && !(queue && queue->by_devx)))
		return false;
	if (!object) {
		ours.eqe[EQE_SUBTYPE] = event->event_type == IBV_EVENT_PORT_ACTIVE ? IBV_PORT_ACTIVE
										   : IBV_PORT_DOWN;
		ours.eqe[EQE_PORT] = (uint8_t)(event->element.port_num << 4);
	} else if (object->kind == AV_CQ) {
		put_number(&ours, EQE_FAILED_CQ, event->element.cq->handle);
		ours.eqe[EQE_CQ_SYNDROME] = 1; /* an overrun */
	} else {
		put_number(&ours, EQE_NUMBER,
			   object->kind == AV_QP ? event->element.qp->qp_num
						 : event->element.srq->handle);
	}
	deliver(av_mlx5_context(&device->verbs.context), &ours);
	return object;
}

struct mlx5dv_devx_event_channel *
mlx5dv_devx_create_event_channel(struct ibv_context *context,
				 enum mlx5dv_devx_create_event_channel_flags flags)
{
	struct av_mlx5_context *ours =
		av_enter(context) ? av_mlx5_require(__func__, context) : NULL;

	if (!ours || !av_only_flags(__func__, "flags", flags,
				    MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA))
		return NULL;
	struct channel *channel = calloc(1, sizeof(*channel));

	if (channel)
		channel->events = av_event_queue_create(sizeof(struct event));
	if (!channel || !channel->events) {
		free(channel);
		return NULL;
	}
	channel->devx.fd = av_event_queue_fd(channel->events);
	channel->context = ours;
	channel->omit_data = flags;
	pthread_mutex_lock(&av_mlx5_lock);
	av_list_append(&ours->channels, &channel->node);
	pthread_mutex_unlock(&av_mlx5_lock);
	return &channel->devx;
}

static bool concerns(const void *event, const void *object)
{
	return ((const struct event *)event)->object == object;
}

/* Drops those of a channel, or else those to an object. */
static void drop_subscriptions(struct av_mlx5_context *context, const struct channel *channel,
			       const struct av_object *object)
{
	av_lock(&lock);
	av_list_each(node, &context->subscriptions) {
		struct subscription *subscription = av_container(node, struct subscription, node);

		if (channel ? subscription->channel != channel : subscription->object != object)
			continue;
		if (!channel)
			av_event_queue_purge(subscription->channel->events, concerns, object);
		if (subscription->counter >= 0)
			close(subscription->counter);
		av_list_remove(node);
		free(subscription);
	}
	av_unlock(&lock);
}

void av_devx_unsubscribe(struct av_mlx5_context *context, const struct av_object *object)
{
	drop_subscriptions(context, NULL, object);
}

void mlx5dv_devx_destroy_event_channel(struct mlx5dv_devx_event_channel *event_channel)
{
	struct channel *channel = (struct channel *)event_channel;

	if (!av_enter(event_channel))
		return;
	drop_subscriptions(channel->context, channel, NULL);
	pthread_mutex_lock(&av_mlx5_lock);
	av_list_remove(&channel->node);
	pthread_mutex_unlock(&av_mlx5_lock);
	av_event_queue_destroy(channel->events);
	free(channel);
}

void av_devx_free_channels(struct av_mlx5_context *context)
{
	av_list_each(node, &context->channels)
		mlx5dv_devx_destroy_event_channel(&av_container(node, struct channel, node)->devx);
}

static int subscribe(const char *call, const struct subscription *wanted)
{
	if (wanted->type > HIGHEST_TYPE)
		return av_fail_call(call, "the event's number", OVER_LIMIT, wanted->type,
				    HIGHEST_TYPE);
	struct subscription *subscription = malloc(sizeof(*subscription));

	if (!subscription)
		return ENOMEM;
	*subscription = *wanted;
	av_lock(&lock);
	av_list_append(&wanted->channel->context->subscriptions, &subscription->node);
	av_unlock(&lock);
	return 0;
}

/* events_sz is in bytes. */
int mlx5dv_devx_subscribe_devx_event(struct mlx5dv_devx_event_channel *event_channel,
				     struct mlx5dv_devx_obj *obj, uint16_t events_sz,
				     uint16_t events_num[], uint64_t cookie)
{
	struct subscription wanted = {
		.channel = (struct channel *)event_channel,
		.object = obj ? obj->object : NULL,
		.cookie = cookie,
		.counter = -1,
	};
	int error = 0;

	if (!av_enter(event_channel, events_num))
		return EINVAL;
	if (!events_sz || events_sz % sizeof(*events_num))
		return av_fail_call(__func__, "events_sz", BAD_ARGUMENT, events_sz);
	for (size_t i = 0; i < events_sz / sizeof(*events_num) && !error; i++) {
		wanted.type = events_num[i];
		error = subscribe(__func__, &wanted);
	}
	return error;
}

int mlx5dv_devx_subscribe_devx_event_fd(struct mlx5dv_devx_event_channel *event_channel, int fd,
					struct mlx5dv_devx_obj *obj, uint16_t event_num)
{
	if (!av_enter(event_channel))
		return EINVAL;
	struct subscription wanted = {
		.channel = (struct channel *)event_channel,
		.object = obj ? obj->object : NULL,
		.type = event_num,
		.counter = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1),
	};

	if (wanted.counter < 0)
		return av_fail_call(__func__, "fd", BAD_ARGUMENT, (uint64_t)fd);
	int error = subscribe(__func__, &wanted);

	if (error)
		close(wanted.counter);
	return error;
}

ssize_t mlx5dv_devx_get_event(struct mlx5dv_devx_event_channel *event_channel,
			      struct mlx5dv_devx_async_event_hdr *event_data, size_t event_resp_len)
{
	const struct channel *channel = (struct channel *)event_channel;
	struct event event;

	if (!av_enter(event_channel, event_data))
		return -EINVAL;
	size_t size = channel->omit_data ? sizeof(event.cookie) : offsetof(struct event, object);

	if (event_resp_len < size)
		return -av_fail_call(__func__, "event_resp_len", BAD_ARGUMENT, event_resp_len);
	if (av_event_queue_pop(channel->events, &event, NULL))
		return -errno;
	memcpy(event_data, &event, size);
	return (ssize_t)size;
}
