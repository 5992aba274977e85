/*
 * A requester reads the shared state whenever it checks a path, so a target that is stopped needs
 * to do nothing. What is left for each process is its events, and its QPs' fast paths.
 */
#include "device/outages.h"

#include <string.h>

#include "device/object.h"
#include "ipc/notice.h"
#include "topology/links.h"

/* Under av_device_lock. */
static struct av_link_state known[AV_MAX_DEVICES];
static uint32_t known_changes;

static _Atomic uint32_t started_in = UINT32_MAX; /* an av_fork_generation */
static void (*_Atomic removal_handler)(const struct av_device *device);

void av_on_device_removal(void (*handler)(const struct av_device *device))
{
	removal_handler = handler;
}

static void set_quietly(struct av_port *port, enum av_down_reason reason, bool down)
{
	if (down)
		port->down |= reason;
	else
		port->down &= ~reason;
}

static bool is_down(struct av_link_state state, const struct av_port *port)
{
	return state.down & 1 << (port->number - 1);
}

static void follow_port(struct av_port *port, struct av_link_state before, struct av_link_state now)
{
	for (uint16_t downs = before.downs[port->number - 1]; downs != now.downs[port->number - 1];
	     downs++) {
		av_port_set_down(port, AV_DOWN_BY_COMMAND, false);
		av_port_set_down(port, AV_DOWN_BY_COMMAND, true);
	}
	av_port_set_down(port, AV_DOWN_BY_COMMAND, is_down(now, port));
}

/* As in Linux, a context does not come back with its device. */
static void remove_device(struct av_device *device)
{
	av_each_port(port, device)
		set_quietly(port, AV_DOWN_REMOVED, true);
	av_list_each(node, &av_contexts) {
		struct av_context *context = av_container(node, struct av_context, node);

		if (context->device == device && !context->removed) {
			context->removed = true;
			av_raise_context_event(context, IBV_EVENT_DEVICE_FATAL, 0);
		}
	}
	av_fail_device_qps(device, AV_CAUSE_DEVICE_REMOVED);
}

/* True if the device has been removed since the last look. */
static bool follow_device(struct av_device *device)
{
	struct av_link_state before = known[device->index];
	struct av_link_state now = known[device->index] =
		av_link_state(device->host, device->index);

	av_each_port(port, device)
		follow_port(port, before, now);
	av_announce_ports(device);
	if (now.removals != before.removals)
		remove_device(device);
	av_each_port(port, device)
		set_quietly(port, AV_DOWN_REMOVED, now.removed);
	return now.removals != before.removals;
}

/* A link checks the path again after any change to a QP, even one of nothing. */
static void leave_fast_paths(void)
{
	av_list_each(node, &av_objects[AV_QP]) {
		struct av_qp *qp = av_container(node, struct av_qp, object.node);

		av_lock(&qp->lock);
		if (qp->link_state && qp->link->modified && qp->state == IBV_QPS_RTS)
			qp->link->modified(qp, IBV_QPS_RTS, 0);
		av_unlock(&qp->lock);
	}
}

void av_outages_follow(void)
{
	void (*handler)(const struct av_device *) = removal_handler;
	uint32_t removed = 0;

	pthread_mutex_lock(&av_device_lock);
	if (started_in == av_fork_generation && known_changes != av_link_changes()) {
		known_changes = av_link_changes();
		leave_fast_paths();
		av_each_device(device)
			removed |= (uint32_t)follow_device(device) << device->index;
	}
	pthread_mutex_unlock(&av_device_lock);
	av_each_device(device)
		if (handler && removed >> device->index & 1)
			handler(device);
}

/*
 * The command changes the table and then notifies the members. We became a member before reading
 * it, so either we see a change here or its notice finds us.
 */
int av_outages_start(void)
{
	int error = av_links_start();

	if (error) {
		av_say(AV_ERROR, "cannot map the fabric's table of links: %s", strerror(error));
		return error;
	}
	av_on_notice(av_outages_follow);
	pthread_mutex_lock(&av_device_lock);
	started_in = av_fork_generation;
	known_changes = av_link_changes();
	av_each_device(device) {
		known[device->index] = av_link_state(device->host, device->index);
		av_each_port(port, device) {
			set_quietly(port, AV_DOWN_BY_COMMAND, is_down(known[device->index], port));
			set_quietly(port, AV_DOWN_REMOVED, known[device->index].removed);
		}
	}
	pthread_mutex_unlock(&av_device_lock);
	return 0;
}
