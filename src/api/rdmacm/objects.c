/* Ids and groups by handle, and the events that wait for them. */
#include <stdlib.h>
#include <string.h>

#include "api/rdmacm/channel.h"
#include "api/rdmacm/timeline.h"
#include "api/rdmacm/translate.h"
#include "diag/report.h"

struct event {
	struct rdma_ucm_event_resp response;
	struct av_ucm_object *id, *group, *request;
	struct av_list in_channel, in_id;
};

static struct entry {
	struct av_ucm_object *object;
	uint32_t next_free;
} * entries;
static uint32_t capacity, first_free;

void av_ucm_forget_objects(void)
{
	entries = NULL;
	capacity = first_free = 0;
}

static bool grow_entries(void)
{
	uint32_t larger = capacity ? 2 * capacity : 64;
	struct entry *grown = reallocarray(entries, larger, sizeof(*entries));

	if (!grown)
		return false;
	for (entries = grown; capacity < larger; capacity++)
		entries[capacity] = (struct entry){NULL, capacity + 1};
	return true;
}

struct av_ucm_object *av_ucm_object_create(struct av_ucm_channel *channel,
					   struct av_ucm_object *joiner, uint64_t uid)
{
	if (first_free == capacity && !grow_entries())
		return NULL;
	struct av_ucm_object *object = malloc(sizeof(*object));

	if (!object)
		return NULL;
	*object = (struct av_ucm_object){
		.handle = first_free, .uid = uid, .joiner = joiner, .channel = channel};
	entries[first_free].object = object;
	first_free = entries[first_free].next_free;
	av_list_init(&object->events);
	av_list_init(&object->groups);
	av_list_append(joiner ? &joiner->groups : &channel->objects, &object->node);
	return object;
}

struct av_ucm_object *av_ucm_object_find(uint32_t handle)
{
	return handle < capacity ? entries[handle].object : NULL;
}

uint32_t av_ucm_handle_limit(void)
{
	return capacity;
}

static void free_event(struct event *event)
{
	av_list_remove(&event->in_channel);
	av_list_remove(&event->in_id);
	free(event);
}

static void free_object(struct av_ucm_object *object)
{
	if (object->id)
		av_cm_destroy(object->id);
	entries[object->handle] = (struct entry){NULL, first_free};
	first_free = object->handle;
	av_list_remove(&object->node);
	free(object);
}

void av_ucm_object_destroy(struct av_ucm_object *object)
{
	struct av_ucm_object *id = object->joiner ? object->joiner : object;

	av_list_each(node, &id->events) {
		struct event *event = av_container(node, struct event, in_id);

		if (object != id && event->group != object)
			continue;
		if (event->request)
			free_object(event->request);
		free_event(event);
	}
	av_list_each(node, &object->groups)
		free_object(av_container(node, struct av_ucm_object, node));
	free_object(object);
}

static void move_node(struct av_list *node, struct av_list *head)
{
	av_list_remove(node);
	av_list_append(head, node);
}

void av_ucm_object_move(struct av_ucm_object *object, struct av_ucm_channel *channel)
{
	object->channel = channel;
	move_node(&object->node, &channel->objects);
	av_list_each(node, &object->groups)
		av_container(node, struct av_ucm_object, node)->channel = channel;
	av_list_each(node, &object->events) {
		move_node(&av_container(node, struct event, in_id)->in_channel, &channel->events);
		av_ucm_channel_signal(channel);
	}
}

/* The caller fills in what happened. Nobody reads it before av_cm_lock is dropped. */
static struct event *add_event(struct av_ucm_object *object, struct av_ucm_object *request)
{
	struct av_ucm_object *id = object->joiner ? object->joiner : object;
	struct event *event = calloc(1, sizeof(*event));

	if (!event)
		return NULL;
	event->id = id;
	event->group = object->joiner ? object : NULL;
	event->request = request;
	event->response.uid = object->uid;
	event->response.id = request ? request->handle : object->handle;
	av_list_append(&id->events, &event->in_id);
	av_list_append(&id->channel->events, &event->in_channel);
	av_ucm_channel_signal(id->channel);
	return event;
}

bool av_ucm_queue_event(struct av_ucm_object *object, const struct av_cm_event *what,
			struct av_ucm_object *request)
{
	struct event *event = add_event(object, request);

	if (!event)
		return false;
	av_ucm_export_event(what, event->id->id->qp_type == IBV_QPT_UD, &event->response);
	av_ucm_trace_event(event->id, &event->response, false);
	return true;
}

bool av_ucm_queue_own_event(struct av_ucm_object *id, uint32_t type, uint32_t status,
			    uint64_t argument)
{
	struct event *event = add_event(id, NULL);

	if (!event)
		return false;
	event->response.event = type;
	event->response.status = status;
	memcpy(&event->response.param, &argument, sizeof(argument));
	return true;
}

bool av_ucm_take_event(struct av_ucm_channel *channel, struct rdma_ucm_event_resp *response)
{
	if (av_list_empty(&channel->events))
		return false;
	struct event *event = av_container(channel->events.next, struct event, in_channel);

	*response = event->response;
	av_ucm_trace_event(event->id, response, true);
	event->id->events_reported++;
	if (event->group)
		event->group->events_reported++;
	if (event->request) {
		event->id->unread_requests--;
		event->request->channel = channel;
		move_node(&event->request->node, &channel->objects);
	}
	free_event(event);
	return true;
}

/* Until it accepts, the program has no name for a new id. Its accept fails instead. */
static void on_event(struct av_cm_id *id, const struct av_cm_event *event)
{
	struct av_ucm_object *object = id->owner;

	if (object->uid)
		av_ucm_queue_event(object, event, NULL);
}

void av_ucm_device_removed(const struct av_device *device)
{
	pthread_mutex_lock(&av_cm_lock);
	for (uint32_t handle = 0; handle < capacity; handle++) {
		struct av_ucm_object *object = entries[handle].object;
		struct av_cm_id *id = object ? object->id : NULL;

		if (!id || !id->path.port || id->path.port->device != device)
			continue;
		on_event(id, &(struct av_cm_event){.type = AV_CM_EVENT_DEVICE_REMOVAL});
		object->id = av_cm_remove(id);
	}
	pthread_mutex_unlock(&av_cm_lock);
}

static void explain_backlog(const struct av_ucm_object *listener)
{
	struct av_cm_address_text address = av_cm_address_text(&listener->id->source.address);

	av_report(&(struct av_report){
		.severity = AV_NOTE,
		.cause = &(struct av_cause){AV_CAUSE_CM_BACKLOG, {listener->backlog}},
		.what = "A connection request has to wait",
		.subject = address.text});
}

/* An unread request belongs to its event alone: no channel has it, so no command can name it. */
static bool on_request(struct av_cm_id *listening_id, struct av_cm_id *id,
		       const struct av_cm_event *event)
{
	static struct av_list unread = AV_LIST_INIT(unread);
	struct av_ucm_object *listener = listening_id->owner;

	if (listener->unread_requests >= listener->backlog) {
		explain_backlog(listener);
		return false;
	}
	struct av_ucm_object *request = av_ucm_object_create(listener->channel, NULL, 0);

	if (!request)
		return false;
	request->channel = NULL;
	move_node(&request->node, &unread);
	if (!av_ucm_queue_event(listener, event, request)) {
		free_object(request);
		return false;
	}
	listener->unread_requests++;
	request->id = id;
	id->owner = request;
	return true;
}

const struct av_cm_client av_ucm_client = {on_event, on_request};
