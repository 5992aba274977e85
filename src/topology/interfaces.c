/* Reads the addresses, the MAC and the MTU of the host's network interfaces. */
#include "topology/interfaces.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "os/say.h"
#include "wire/gid.h"

/* IPv6, UDP, the longest transport headers and the ICRC, as Linux counts them. */
#define ROCE_OVERHEAD 96
/* IFF_LOWER_UP, whose header clashes with net/if.h. */
#define HAS_CARRIER 0x10000

/* An IPv4 address may carry a label, as in "eth0:1". */
static bool belongs_to(const struct ifaddrs *entry, const char *interface)
{
	size_t length = strcspn(entry->ifa_name, ":");

	return !strncmp(entry->ifa_name, interface, length) && !interface[length];
}

static bool ip_address(const struct ifaddrs *entry, union ibv_gid *gid)
{
	return entry->ifa_addr && av_gid_from_address(entry->ifa_addr, gid);
}

/* From one interface, or with NULL from all, until the table holds limit GIDs. */
static void add_addresses(struct av_port *port, const struct ifaddrs *list, const char *interface,
			  enum av_gid_kind kind, unsigned limit)
{
	union ibv_gid gid;

	for (; list && port->gid_count < limit; list = list->ifa_next)
		if (ip_address(list, &gid) && av_gid_kind(&gid) == kind &&
		    (!interface || belongs_to(list, interface)))
			av_port_add_gid(port, &gid, if_nametoindex(list->ifa_name));
}

void av_port_add_host_addresses(struct av_port *port)
{
	struct ifaddrs *list;

	/* A sandbox may forbid netlink. Loopback still works then. */
	if (getifaddrs(&list))
		return;
	add_addresses(port, list, NULL, AV_GID_IPV4, port->device->identity->gid_table_length - 2);
	add_addresses(port, list, NULL, AV_GID_IPV6, AV_MAX_GIDS);
	freeifaddrs(list);
}

static const struct ifaddrs *find_interface(const struct ifaddrs *list, const char *name)
{
	for (; list; list = list->ifa_next)
		if (!strcmp(list->ifa_name, name))
			return list;
	return NULL;
}

static int refuse_missing(const struct ifaddrs *list, const char *name)
{
	char names[256] = "";
	size_t used = 0;

	for (const struct ifaddrs *entry = list; entry && used < sizeof(names);
	     entry = entry->ifa_next)
		if (find_interface(list, entry->ifa_name) == entry)
			used += (size_t)snprintf(names + used, sizeof(names) - used, "%s%s",
						 used ? ", " : "", entry->ifa_name);
	av_say(AV_ERROR, "--net %s: there is no such network interface. This host has: %s", name,
	       names);
	return ENODEV;
}

static int read_mtu(struct av_port *port)
{
	struct ifreq request = {0};
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int error;

	memcpy(request.ifr_name, port->netdev, sizeof(request.ifr_name));
	error = fd < 0 || ioctl(fd, SIOCGIFMTU, &request) ? errno : 0;
	if (fd >= 0)
		close(fd);
	if (error) {
		av_say(AV_ERROR, "--net %s: cannot read the interface's MTU: %s", port->netdev,
		       strerror(error));
		return error;
	}
	for (port->mtu = IBV_MTU_4096; port->mtu >= IBV_MTU_256; port->mtu--)
		if ((128 << port->mtu) + ROCE_OVERHEAD <= request.ifr_mtu)
			return 0;
	av_say(AV_ERROR, "--net %s: the interface's MTU is %d, and RoCE needs at least %d",
	       port->netdev, request.ifr_mtu, 256 + ROCE_OVERHEAD);
	return EMSGSIZE;
}

/* The modified EUI-64 of the interface's MAC address, if it has one. */
static void read_identity(struct av_port *port, const struct ifaddrs *interface)
{
	const struct sockaddr_ll *link = (const struct sockaddr_ll *)interface->ifa_addr;
	uint8_t *mac = port->mac;
	uint64_t guid;

	if (!link || link->sll_family != AF_PACKET || link->sll_halen != sizeof(port->mac))
		return;
	memcpy(mac, link->sll_addr, sizeof(port->mac));
	memcpy(&guid, (uint8_t[]){mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]},
	       sizeof(guid));
	port->device->guid = guid;
}

static int describe_interface(struct av_port *port, const struct ifaddrs *list, const char *name)
{
	const struct ifaddrs *interface = find_interface(list, name);

	if (!interface)
		return refuse_missing(list, name);
	if (!(interface->ifa_flags & IFF_UP)) {
		av_say(AV_ERROR, "--net %s: the interface is down. Try: ip link set %s up", name,
		       name);
		return ENETDOWN;
	}
	snprintf(port->netdev, sizeof(port->netdev), "%s", name);
	read_identity(port, interface);
	add_addresses(port, list, name, AV_GID_LINK_LOCAL, 1);
	if (!port->gid_count)
		av_port_add_default_gid(port, be64toh(port->device->guid), if_nametoindex(name));
	add_addresses(port, list, name, AV_GID_IPV4, AV_MAX_GIDS);
	add_addresses(port, list, name, AV_GID_IPV6, AV_MAX_GIDS);
	if (av_gid_is_link_local(&port->gids[port->gid_count - 1].gid)) {
		av_say(AV_ERROR,
		       "--net %s: the interface has no IP address (a link-local one is not enough). "
		       "Try: ip address add ADDRESS/PREFIX dev %s",
		       name, name);
		return EADDRNOTAVAIL;
	}
	if (!(interface->ifa_flags & HAS_CARRIER))
		av_say(AV_WARNING, "--net %s: the interface has no carrier, so no packet can leave",
		       name);
	return read_mtu(port);
}

int av_port_read_interface(struct av_port *port, const char *name)
{
	struct ifaddrs *list;
	int error;

	if (getifaddrs(&list)) {
		error = errno;
		av_say(AV_ERROR, "--net %s: cannot list the interfaces: %s", name, strerror(error));
		return error;
	}
	error = describe_interface(port, list, name);
	freeifaddrs(list);
	return error;
}

/* Asks the kernel each time, since addresses come and go. */
bool av_is_host_address(const union ibv_gid *gid)
{
	struct ifaddrs *list;
	union ibv_gid candidate;
	bool found = false;

	if (getifaddrs(&list))
		return false;
	for (const struct ifaddrs *entry = list; entry && !found; entry = entry->ifa_next)
		found = ip_address(entry, &candidate) && av_gid_equal(&candidate, gid);
	freeifaddrs(list);
	return found;
}
