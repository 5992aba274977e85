/* The kernel's notifications wake the engine, which reads the interface again and raises events. */
#include "link/roce/monitor.h"

#include <errno.h>
#include <sys/epoll.h>

#include "device/device.h"
#include "link/roce/udp/netlink.h"
#include "link/roce/udp/send_socket.h"
#include "link/roce/udp/sender.h"
#include "os/descriptor.h"
#include "os/say.h"
#include "topology/interfaces.h"

static struct av_watcher notifications = {.fd = -1};

static void set_carrier(struct av_port *port, bool carrier)
{
	if (carrier == !!(port->down & AV_DOWN_NO_CARRIER))
		av_port_set_down(port, AV_DOWN_NO_CARRIER, !carrier);
}

/* True if the GID table has changed. */
static bool read_interface(struct av_port *port)
{
	bool dropped = av_port_drop_lost_gids(port);

	/* An emptied slot may get another address next, so its socket must be closed first. */
	if (dropped) {
		av_senders_wait();
		av_send_sockets_prune(port);
	}
	bool added = av_port_add_new_gids(port);

	av_port_update_mtu(port);
	set_carrier(port, av_port_has_carrier(port));
	return dropped || added;
}

static void take_notifications(struct av_watcher *watcher, uint32_t events AV_UNUSED)
{
	if (!av_descriptor_is_ours(watcher->fd, AV_FD_SOCKET) ||
	    !av_netlink_take(watcher->fd, set_carrier))
		return;
	av_each_device(device) {
		if (!read_interface(device->ports))
			continue;
		pthread_mutex_lock(&av_device_lock);
		av_raise_device_event(device, IBV_EVENT_GID_CHANGE, device->ports->number);
		pthread_mutex_unlock(&av_device_lock);
	}
}

int av_monitor_start(void)
{
	int error;

	/* The device may be started again after a later step has failed. */
	if (notifications.fd >= 0)
		return 0;
	notifications = (struct av_watcher){av_netlink_subscribe(), take_notifications};
	error = notifications.fd < 0 ? errno : 0;
	if (!error) {
		/* An interface may have changed since this process or its parent read it. */
		av_each_device(device)
			read_interface(device->ports);
		error = av_engine_watch(&notifications, EPOLLIN);
	}
	if (error) {
		av_monitor_forget();
		av_say(AV_ERROR, "--net %s: cannot watch the interface: %s", av_settings()->net,
		       strerror(error));
	}
	return error;
}

void av_monitor_forget(void)
{
	av_descriptor_drop(&notifications.fd, AV_FD_SOCKET);
}
