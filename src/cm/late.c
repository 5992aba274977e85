/* --chaos late-cm: messages that arrive late. Those of one connection stay in order. */
#include <stdlib.h>

#include "cm/internal.h"
#include "diag/chaos/choice.h"
#include "os/engine.h"

struct late_message {
	struct av_list node;
	uint64_t due;
	struct av_cm_transport from;
	struct av_cm_message message;
};

static void expired(struct av_timer *timer);

static struct av_list messages = AV_LIST_INIT(messages);
static struct av_timer late_timer = {.expired = expired};

static const char *name_of(enum av_cm_kind kind)
{
	static const char *const names[] = {"REQ",  "MRA",  "REJ",      "REP",     "RTU",
					    "DREQ", "DREP", "SIDR_REQ", "SIDR_REP"};

	return names[kind - AV_CM_REQ];
}

static void deliver(struct late_message *late)
{
	av_list_remove(&late->node);
	av_cm_receive(&late->from, &late->message);
	if (late->from.peer)
		av_peer_put(late->from.peer);
	free(late);
}

static void expired(struct av_timer *timer)
{
	uint64_t now = av_chaos_now();

	pthread_mutex_lock(&av_cm_lock);
	av_list_each(node, &messages) {
		struct late_message *late = av_container(node, struct late_message, node);

		if (late->due <= now)
			deliver(late);
		else
			av_timer_arm(timer, av_chaos_deadline(late->due));
	}
	pthread_mutex_unlock(&av_cm_lock);
}

/* 0 if it need not wait. */
static uint64_t due_time(const struct av_cm_transport *from, const struct av_cm_message *message)
{
	uint64_t hold = av_chaos_hold(AV_LATE_CM, NULL, name_of(message->kind));
	uint64_t due = hold ? av_chaos_now() + hold : 0;

	av_list_each(node, &messages) {
		const struct late_message *earlier = av_container(node, struct late_message, node);

		if (earlier->message.sender_id == message->sender_id &&
		    av_cm_same_remote(&earlier->from, from))
			due = AV_MAX(due, earlier->due);
	}
	return due;
}

void av_cm_arrive(const struct av_cm_transport *from, const struct av_cm_message *message)
{
	uint64_t due = av_chaos ? due_time(from, message) : 0;
	struct late_message *late = due ? malloc(sizeof(*late)) : NULL;

	if (!late) {
		av_cm_receive(from, message);
		return;
	}
	*late = (struct late_message){.due = due, .from = *from, .message = *message};
	if (from->peer)
		av_peer_hold(from->peer);
	av_list_append(&messages, &late->node);
	av_timer_arm(&late_timer, av_chaos_deadline(due));
}

void av_cm_deliver_late(const struct av_peer *peer)
{
	av_list_each(node, &messages)
		if (av_container(node, struct late_message, node)->from.peer == peer)
			deliver(av_container(node, struct late_message, node));
}

void av_cm_forget_late(void)
{
	av_list_init(&messages);
	late_timer = (struct av_timer){.expired = expired};
}
