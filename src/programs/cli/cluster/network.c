/*
 * Each device has a veth pair: one end is the host's interface, and the other a port of the switch,
 * a bridge in init's network namespace. That has no other interface, so nothing leaves the cluster.
 */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/lock.h"
#include "programs/cli/cluster/cluster.h"
#include "programs/cli/cluster/netlink.h"
#include "wire/gid.h"

#include <linux/veth.h>

/* Holds RoCE's largest packet. */
#define MTU 9000
/* A bridge takes 1,023 ports, and a broadcast to more than 1,000 overflows the kernel's queue. */
#define PORTS_PER_BRIDGE 512
#define IPV6_DEFAULTS "/proc/sys/net/ipv6/conf/default/"
#define CREATE (NLM_F_CREATE | NLM_F_EXCL)
#define RUNNING_TIMEOUT (5 * AV_SECOND)

/* Interface indices. */
enum {
	LOOPBACK = 1,
	FIRST_BRIDGE = 100,
	FIRST_TRUNK = 200,
	FIRST_PORT = 1000
};

struct end {
	int index;
	char name[IF_NAMESIZE];
	const uint8_t *mac; /* NULL for any */
	int namespace_fd;   /* -1 for the switch's */
};

static int switch_fd;

static struct end switch_end(int index)
{
	struct end end = {.index = index, .namespace_fd = -1};

	snprintf(end.name, sizeof(end.name), "switch%hu", (uint16_t)index);
	return end;
}

static void begin_link(struct av_route_request *request, uint16_t type, int index)
{
	av_route_begin(request, type, &(struct ifinfomsg){.ifi_index = index},
		       sizeof(struct ifinfomsg));
}

/* master is the bridge, 0 for none, or -1 to leave it as it is. */
static void set_up(int fd, int index, int master)
{
	struct ifinfomsg link = {.ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
	struct av_route_request request;

	av_route_begin(&request, RTM_SETLINK, &link, sizeof(link));
	if (master >= 0)
		av_route_put_number(&request, IFLA_MASTER, (uint32_t)master);
	av_must(!av_route_call(fd, &request, 0), "bring an interface up");
}

static void put_end(struct av_route_request *request, const struct end *end)
{
	av_route_put_text(request, IFLA_IFNAME, end->name);
	av_route_put_number(request, IFLA_MTU, MTU);
	/* By default there is a queue for each CPU, which costs memory and time. */
	av_route_put_number(request, IFLA_NUM_TX_QUEUES, 1);
	av_route_put_number(request, IFLA_NUM_RX_QUEUES, 1);
	if (end->mac)
		av_route_put(request, IFLA_ADDRESS, end->mac, 6);
	if (end->namespace_fd >= 0)
		av_route_put_number(request, IFLA_NET_NS_FD, (uint32_t)end->namespace_fd);
}

/* A veth pair, or without a peer a bridge. */
static void add_link(struct end end, const struct end *peer)
{
	struct av_route_request request;

	begin_link(&request, RTM_NEWLINK, end.index);
	put_end(&request, &end);

	struct rtattr *info = av_route_put(&request, IFLA_LINKINFO, NULL, 0);

	av_route_put_text(&request, IFLA_INFO_KIND, peer ? "veth" : "bridge");

	struct rtattr *data = av_route_put(&request, IFLA_INFO_DATA, NULL, 0);

	if (peer) {
		struct rtattr *other = av_route_put(&request, VETH_INFO_PEER,
						    &(struct ifinfomsg){.ifi_index = peer->index},
						    sizeof(struct ifinfomsg));

		put_end(&request, peer);
		av_route_end_nest(&request, other);
	} else {
		av_route_put(&request, IFLA_BR_MCAST_SNOOPING, &(uint8_t){0}, 1);
	}
	av_route_end_nest(&request, data);
	av_route_end_nest(&request, info);
	av_must(!av_route_call(switch_fd, &request, CREATE),
		"make an interface with the kernel's %s module", peer ? "veth" : "bridge");
}

/* The kernel starts a link's queue, and a bridge's port, a moment after the carrier comes. */
static void await_running(int fd, const char *name)
{
	uint64_t deadline = av_now() + RUNNING_TIMEOUT;
	struct ifreq request = {0};
	unsigned round = 0;

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	while (!ioctl(fd, SIOCGIFFLAGS, &request) && !(request.ifr_flags & IFF_RUNNING) &&
	       av_now() < deadline)
		av_back_off(&round);
}

/* With IPv6, each new interface would send several multicasts to all the others. */
static void disable_ipv6(void)
{
	av_write_text(IPV6_DEFAULTS "disable_ipv6", "1");
}

/* On the wire, GID 0 needs its link-local address. We add that ourselves, with little noise. */
static void quieten_ipv6(void)
{
	av_write_text(IPV6_DEFAULTS "addr_gen_mode", "1");
	av_write_text(IPV6_DEFAULTS "router_solicitations", "0");
	av_write_text(IPV6_DEFAULTS "accept_dad", "0");
}

void av_network_start(void)
{
	switch_fd = av_route_open();
	av_must(switch_fd >= 0, "open a netlink socket");
	disable_ipv6();
	for (int i = 0; (unsigned)i * PORTS_PER_BRIDGE < av_port_count(); i++) {
		struct end near = switch_end(FIRST_TRUNK + 2 * i), far = switch_end(near.index + 1);

		add_link(switch_end(FIRST_BRIDGE + i), NULL);
		set_up(switch_fd, FIRST_BRIDGE + i, -1);
		if (!i)
			continue;
		add_link(near, &far);
		set_up(switch_fd, near.index, FIRST_BRIDGE);
		set_up(switch_fd, far.index, FIRST_BRIDGE + i);
	}
}

/* With AF_BRIDGE it is an entry of the switch, which then never has to flood. */
static void add_neighbour(int fd, uint8_t family, int index, const struct av_port *port)
{
	bool bridge = family == AF_BRIDGE;
	struct ndmsg neighbour = {.ndm_family = family,
				  .ndm_ifindex = index,
				  .ndm_state = bridge ? NUD_NOARP : NUD_PERMANENT,
				  .ndm_flags = bridge ? NTF_MASTER : 0};
	struct av_route_request request;

	av_route_begin(&request, RTM_NEWNEIGH, &neighbour, sizeof(neighbour));
	av_route_put(&request, NDA_LLADDR, port->mac, sizeof(port->mac));
	if (!bridge)
		av_route_put(&request, NDA_DST, port->address.raw + AV_GID_IPV4_OFFSET, 4);
	av_must(!av_route_call(fd, &request, NLM_F_CREATE | NLM_F_REPLACE), "add a neighbour");
}

void av_network_connect(unsigned host, bool connected)
{
	av_each_device_of(device, host)
	{
		const struct av_port *port = device->ports;
		int index = FIRST_PORT + port->id;

		set_up(switch_fd, index,
		       connected ? FIRST_BRIDGE + (port->id - 1) / PORTS_PER_BRIDGE : 0);
		if (connected)
			add_neighbour(switch_fd, AF_BRIDGE, index, port);
	}
}

static void add_address(int fd, int index, const struct av_port *port)
{
	struct ifaddrmsg head = {.ifa_family = AF_INET,
				 .ifa_prefixlen = AV_CLUSTER_PREFIX_LENGTH,
				 .ifa_index = (uint32_t)index};
	const uint8_t *address = port->address.raw + AV_GID_IPV4_OFFSET;
	struct av_route_request request;

	av_route_begin(&request, RTM_NEWADDR, &head, sizeof(head));
	av_route_put(&request, IFA_LOCAL, address, 4);
	av_route_put(&request, IFA_BROADCAST, (uint8_t[]){address[0], address[1], 255, 255}, 4);
	av_must(!av_route_call(fd, &request, CREATE), "give an interface its address");
}

/* A kernel without IPv6 refuses it, and the IPv4 GIDs still work. */
static void add_link_local_address(int fd, int index, const struct av_port *port)
{
	struct ifaddrmsg head = {AF_INET6, 64, IFA_F_NODAD, RT_SCOPE_LINK, (uint32_t)index};
	struct av_route_request request;

	av_route_begin(&request, RTM_NEWADDR, &head, sizeof(head));
	av_route_put(&request, IFA_LOCAL, &av_port_gids(port)[0].gid,
		     sizeof(av_port_gids(port)[0].gid));
	av_route_call(fd, &request, CREATE);
}

/* It leads nowhere, but programs look up a distant address to learn their own. */
static void add_default_route(int fd)
{
	struct rtmsg route = {.rtm_family = AF_INET,
			      .rtm_table = RT_TABLE_MAIN,
			      .rtm_protocol = RTPROT_BOOT,
			      .rtm_scope = RT_SCOPE_LINK,
			      .rtm_type = RTN_UNICAST};
	struct av_route_request request;

	av_route_begin(&request, RTM_NEWROUTE, &route, sizeof(route));
	av_route_put_number(&request, RTA_OIF, AV_CLUSTER_FIRST_IFINDEX);
	av_must(!av_route_call(fd, &request, CREATE), "add a route");
}

static void add_interface(int fd, const struct av_device *device, int namespace_fd)
{
	const struct av_port *port = device->ports;
	struct end own = {AV_CLUSTER_FIRST_IFINDEX + (int)device->index, "", port->mac,
			  namespace_fd};
	struct av_route_request leftover;

	/* The sockets of a crashed host can keep its old interface alive. */
	begin_link(&leftover, RTM_DELLINK, FIRST_PORT + port->id);
	av_route_call(switch_fd, &leftover, 0);
	memcpy(own.name, port->netdev, sizeof(own.name));
	add_link(switch_end(FIRST_PORT + port->id), &own);
	add_address(fd, own.index, port);
	set_up(fd, own.index, -1);
	if (av_settings()->net)
		add_link_local_address(fd, own.index, port);
	/*
	 * The whole machine has room for only 1,024 entries that ARP has learnt, so the subnets
	 * that carry traffic get permanent ones.
	 */
	for (unsigned host = 0; host < av_host_count() && (!device->index || av_settings()->net);
	     host++)
		if (host != device->host)
			add_neighbour(fd, AF_INET, own.index,
				      av_host_device(host, device->index)->ports);
}

/*
 * All subnets share the switch, so an interface must answer for its own address alone, to anyone.
 */
static void set_sysctls(void)
{
	if (av_settings()->net)
		quieten_ipv6();
	else
		disable_ipv6();
	av_write_text("/proc/sys/net/ipv4/conf/all/arp_ignore", "1");
	av_write_text("/proc/sys/net/ipv4/conf/all/rp_filter", "0");
	av_write_text("/proc/sys/net/ipv4/conf/default/rp_filter", "0");
	av_write_text("/proc/sys/net/ipv4/ping_group_range", "%u %u", getegid(), getegid());
}

void av_network_add_host(unsigned host, int namespace_fd)
{
	int fd = av_route_open();

	av_must(fd >= 0, "open a netlink socket");
	set_sysctls();
	set_up(fd, LOOPBACK, -1);
	av_each_device_of(device, host) add_interface(fd, device, namespace_fd);
	add_default_route(fd);
	av_network_connect(host, true);
	av_each_device_of(device, host)
	{
		await_running(fd, device->ports->netdev);
		await_running(switch_fd, switch_end(FIRST_PORT + device->ports->id).name);
	}
	close(fd);
}
