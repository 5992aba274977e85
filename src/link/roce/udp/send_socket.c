/* Sending sockets. They stay unconnected: see av_udp_bind_source. */
#include "link/roce/udp/send_socket.h"

#include <errno.h>
#include <linux/filter.h>
#include <netinet/udp.h>
#include <sys/epoll.h>

#include "link/roce/udp/complaints.h"
#include "link/roce/udp/udp.h"
#include "os/descriptor.h"
#include "os/lock.h"

/* The kernel cuts this down to net.core.wmem_max. */
#define WANTED_BUFFER (4 << 20)
/* A full buffer paces a sender that has no window, but must not hold it for long. */
#define LONGEST_WAIT_US 2000

static struct av_lock lock;
static struct av_send_socket send_sockets[AV_MAX_DEVICES * AV_MAX_GIDS];

static void set_options(int fd, bool ipv4)
{
	static struct sock_filter receive_nothing = BPF_STMT(BPF_RET | BPF_K, 0);
	int level = ipv4 ? IPPROTO_IP : IPPROTO_IPV6;

	setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER,
		   &(struct sock_fprog){.len = 1, &receive_nothing}, sizeof(struct sock_fprog));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){0, LONGEST_WAIT_US},
		   sizeof(struct timeval));
	av_set_option(fd, SOL_SOCKET, SO_SNDBUF, WANTED_BUFFER);
	av_set_option(fd, level, ipv4 ? IP_RECVERR : IPV6_RECVERR, 1);
	av_set_option(fd, level, ipv4 ? IP_TOS : IPV6_TCLASS, AV_USUAL_TRAFFIC_CLASS);
	/* The local link serves this host's members of a group. */
	av_set_option(fd, level, ipv4 ? IP_MULTICAST_LOOP : IPV6_MULTICAST_LOOP, 0);
}

static void take_errors(struct av_watcher *watcher, uint32_t events AV_UNUSED)
{
	if (av_descriptor_is_ours(watcher->fd, AV_FD_SOCKET))
		av_complaints_collect(watcher->fd);
}

static int open_send_socket(struct av_send_socket *send_socket, const char *interface,
			    const struct av_gid *gid)
{
	bool ipv4 = av_gid_is_ipv4(&gid->gid);
	int fd = av_descriptor_move_high(av_descriptor_claim(
		socket(ipv4 ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0), AV_FD_SOCKET));
	int error;

	if (fd < 0)
		return errno;
	set_options(fd, ipv4);
	send_socket->watcher = (struct av_watcher){fd, take_errors};
	send_socket->ifindex = gid->ifindex;
	error = av_udp_bind_source(fd, &gid->gid, interface, gid->ifindex, &send_socket->port);
	if (!error)
		error = av_engine_watch(&send_socket->watcher, EPOLLERR);
	if (error) {
		av_close(fd);
		return error;
	}
	av_store(&send_socket->segments, !av_set_option(fd, IPPROTO_UDP, UDP_SEGMENT, 0));
	av_release(&send_socket->open, true);
	return 0;
}

static struct av_send_socket *socket_of(const struct av_port *port, unsigned gid_index)
{
	return &send_sockets[port->device->index * AV_MAX_GIDS + gid_index];
}

struct av_send_socket *av_send_socket(const struct av_port *port, const union ibv_gid *source)
{
	int gid_index = av_port_find_gid(port, source), error = 0;

	if (unlikely(gid_index < 0)) {
		errno = EADDRNOTAVAIL;
		return NULL;
	}
	struct av_send_socket *send_socket = socket_of(port, (unsigned)gid_index);

	if (likely(av_acquire(&send_socket->open)))
		return send_socket;
	av_lock(&lock);
	if (!av_load(&send_socket->open))
		error = open_send_socket(send_socket, port->netdev, &av_port_gids(port)[gid_index]);
	av_unlock(&lock);
	errno = error;
	return error ? NULL : send_socket;
}

void av_send_sockets_prune(const struct av_port *port)
{
	for (unsigned i = 0; i < port->gid_count; i++) {
		struct av_send_socket *send_socket = socket_of(port, i);

		if (av_port_has_gid(port, i) || !atomic_exchange(&send_socket->open, false))
			continue;
		av_engine_unwatch(&send_socket->watcher);
		av_descriptor_drop(&send_socket->watcher.fd, AV_FD_SOCKET);
	}
}

void av_send_sockets_forget(void)
{
	for (unsigned i = 0; i < AV_COUNT(send_sockets); i++)
		if (atomic_exchange(&send_sockets[i].open, false))
			av_descriptor_drop(&send_sockets[i].watcher.fd, AV_FD_SOCKET);
	lock = (struct av_lock){0};
}
