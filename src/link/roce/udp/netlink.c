/* Only the fixed headers of rtnetlink's messages are read; getifaddrs gives the rest. */
#include "link/roce/udp/netlink.h"

#include <errno.h>
#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "topology/interfaces.h"

#define MESSAGES_PER_CALL 64

/* The start of a message. Each comes in a datagram of its own, whose rest the kernel discards. */
struct message {
	struct nlmsghdr header;
	union {
		struct ifinfomsg link;
		struct ifaddrmsg address;
		struct ndmsg neighbour;
		struct nlmsgerr error;
	};
};

static int open_socket(void)
{
	return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
}

static bool receive(int fd, struct message *message)
{
	*message = (struct message){0};
	return syscall(SYS_recvfrom, fd, message, sizeof(*message), 0, NULL, NULL) >= 0;
}

int av_netlink_subscribe(void)
{
	struct sockaddr_nl groups = {AF_NETLINK, .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR |
							      RTMGRP_IPV6_IFADDR};
	int fd = av_descriptor_claim(open_socket(), AV_FD_SOCKET);

	if (fd < 0 || !bind(fd, (struct sockaddr *)&groups, sizeof(groups)))
		return fd;
	av_close(fd);
	return -1;
}

static struct av_port *port_on(unsigned ifindex)
{
	av_each_device(device)
		if (av_port_gids(device->ports)[0].ifindex == ifindex)
			return device->ports;
	return NULL;
}

bool av_netlink_take(int fd, void (*set_carrier)(struct av_port *port, bool carrier))
{
	struct message message;
	bool concerned = false;

	for (unsigned i = 0; i < MESSAGES_PER_CALL; i++) {
		/* ENOBUFS says that messages were lost. */
		if (!receive(fd, &message))
			return concerned || errno == ENOBUFS;
		uint16_t type = message.header.nlmsg_type;
		struct av_port *port = port_on(type == RTM_NEWADDR || type == RTM_DELADDR
						       ? message.address.ifa_index
						       : (unsigned)message.link.ifi_index);

		if (port && type == RTM_NEWLINK)
			set_carrier(port, av_flags_show_carrier(message.link.ifi_flags));
		concerned |= port != NULL;
	}
	return concerned;
}

bool av_is_no_neighbour(const union ibv_gid *address, unsigned ifindex)
{
	struct {
		struct nlmsghdr header;
		struct ndmsg neighbour;
		struct rtattr attribute;
		uint8_t address[sizeof(*address)];
	} request = {{sizeof(request), RTM_GETNEIGH, .nlmsg_flags = NLM_F_REQUEST},
		     {.ndm_family = AF_INET6, .ndm_ifindex = (int)ifindex},
		     .attribute = {RTA_LENGTH(sizeof(*address)), NDA_DST}};
	struct message reply;
	int fd = open_socket();

	memcpy(request.address, address, sizeof(*address));
	/* The kernel answers before the call returns. */
	bool answered = fd >= 0 &&
			syscall(SYS_sendto, fd, &request, sizeof(request), 0, NULL, 0) > 0 &&
			receive(fd, &reply);

	av_close(fd);
	if (!answered)
		return false;
	if (reply.header.nlmsg_type == NLMSG_ERROR)
		return reply.error.error == -ENOENT;
	return reply.neighbour.ndm_state & (NUD_INCOMPLETE | NUD_FAILED);
}
