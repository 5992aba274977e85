/*
 * A socket may join only a few groups, and ours outlives us in the port daemon. So each group has
 * an unbound socket that only holds the membership; Linux then gives its packets to all on the
 * port.
 */
#include "link/roce/udp/groups.h"

#include <errno.h>

#include "device/device.h"
#include "link/roce/udp/udp.h"
#include "os/descriptor.h"

static struct group {
	const struct av_port *port;
	union ibv_gid gid;
	unsigned members;
	int fd;
} groups[AV_MAX_MULTICAST_GROUPS];
static unsigned group_count;

static int join(const struct av_port *port, const union ibv_gid *gid)
{
	struct group_req request = {.gr_interface = av_port_gids(port)[0].ifindex};
	union av_address address;
	socklen_t length = av_address_of(gid, 0, request.gr_interface, &address);
	int fd = av_descriptor_claim(socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0),
				     AV_FD_SOCKET);

	memcpy(&request.gr_group, &address, length);
	if (fd < 0 || setsockopt(fd, av_gid_is_ipv4(gid) ? IPPROTO_IP : IPPROTO_IPV6,
				 MCAST_JOIN_GROUP, &request, sizeof(request))) {
		av_close(fd);
		return errno;
	}
	groups[group_count++] = (struct group){port, *gid, 1, fd};
	return 0;
}

static void leave(struct group *group)
{
	av_descriptor_drop(&group->fd, AV_FD_SOCKET);
	*group = groups[--group_count];
}

int av_group_change(const struct av_port *port, const union ibv_gid *gid, bool member)
{
	for (struct group *group = groups; group < groups + group_count; group++) {
		if (group->port != port || !av_gid_equal(&group->gid, gid))
			continue;
		group->members += member ? 1 : -1;
		if (!group->members)
			leave(group);
		return 0;
	}
	if (!member)
		return 0;
	return group_count < AV_MAX_MULTICAST_GROUPS ? join(port, gid) : ENOMEM;
}

void av_groups_forget(void)
{
	while (group_count)
		leave(groups);
}
