/* Reads the addresses, the MAC and the MTU of the host's network interfaces. */
#include "topology/interfaces.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "os/descriptor.h"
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

static bool is_listed(const struct ifaddrs *list, const char *interface, const union ibv_gid *gid)
{
	union ibv_gid listed;

	for (; list; list = list->ifa_next)
		if (ip_address(list, &listed) && av_gid_equal(&listed, gid) &&
		    (!interface || belongs_to(list, interface)))
			return true;
	return false;
}

/* From one interface, or with NULL from all, until the slot before limit is taken. */
static void add_addresses(struct av_port *port, const struct ifaddrs *list, const char *interface,
			  enum av_gid_kind kind, unsigned limit)
{
	union ibv_gid gid;

	for (; list && (limit == AV_MAX_GIDS || !av_port_has_gid(port, limit - 1));
	     list = list->ifa_next)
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

/* -1 with errno if the interface does not say. */
static int mtu_of(const char *interface)
{
	struct ifreq request = {0};
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool known;

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
	known = fd >= 0 && !ioctl(fd, SIOCGIFMTU, &request);
	av_close(fd);
	return known ? request.ifr_mtu : -1;
}

/* False if even the smallest packets do not fit. */
static bool fit_mtu(struct av_port *port, int interface_mtu)
{
	for (enum ibv_mtu mtu = IBV_MTU_4096; mtu >= IBV_MTU_256; mtu--) {
		if ((128 << mtu) + ROCE_OVERHEAD <= interface_mtu) {
			port->mtu = mtu;
			return true;
		}
	}
	return false;
}

static int read_mtu(struct av_port *port)
{
	int mtu = mtu_of(port->netdev), error = errno;

	if (mtu < 0) {
		av_say(AV_ERROR, "--net %s: cannot read the interface's MTU: %s", port->netdev,
		       strerror(error));
		return error;
	}
	if (fit_mtu(port, mtu))
		return 0;
	av_say(AV_ERROR, "--net %s: the interface's MTU is %d, and RoCE needs at least %d",
	       port->netdev, mtu, 256 + ROCE_OVERHEAD);
	return EMSGSIZE;
}

bool av_flags_show_carrier(unsigned interface_flags)
{
	return interface_flags & IFF_UP && interface_flags & HAS_CARRIER;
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

static void add_interface_addresses(struct av_port *port, const struct ifaddrs *list,
				    const char *name)
{
	add_addresses(port, list, name, AV_GID_LINK_LOCAL, 1);
	if (!av_port_has_gid(port, 0))
		av_port_add_default_gid(port, be64toh(port->device->guid), if_nametoindex(name));
	add_addresses(port, list, name, AV_GID_IPV4, AV_MAX_GIDS);
	add_addresses(port, list, name, AV_GID_IPV6, AV_MAX_GIDS);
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
	add_interface_addresses(port, list, name);
	if (av_gid_is_link_local(&av_port_gids(port)[port->gid_count - 1].gid)) {
		av_say(AV_ERROR,
		       "--net %s: the interface has no IP address (a link-local one is not enough). "
		       "Try: ip address add ADDRESS/PREFIX dev %s",
		       name, name);
		return EADDRNOTAVAIL;
	}
	if (!av_flags_show_carrier(interface->ifa_flags)) {
		port->down |= AV_DOWN_NO_CARRIER;
		av_say(AV_WARNING, "--net %s: the interface has no carrier, so the port is down",
		       name);
	}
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

/* The port stays with its interface if that is renamed. The name is empty once it has gone. */
static struct av_name_text current_name(const struct av_port *port)
{
	struct av_name_text name;

	if (!if_indextoname(av_port_gids(port)[0].ifindex, name.text))
		name.text[0] = '\0';
	return name;
}

bool av_port_has_carrier(const struct av_port *port)
{
	struct ifaddrs *list;

	if (getifaddrs(&list))
		return !(port->down & AV_DOWN_NO_CARRIER);
	const struct ifaddrs *interface = find_interface(list, current_name(port).text);
	bool carrier = interface && av_flags_show_carrier(interface->ifa_flags);

	freeifaddrs(list);
	return carrier;
}

void av_port_update_mtu(struct av_port *port)
{
	fit_mtu(port, mtu_of(current_name(port).text));
}

static bool has_link_local_address(const struct ifaddrs *list, const char *interface)
{
	union ibv_gid gid;

	for (; list; list = list->ifa_next)
		if (belongs_to(list, interface) && ip_address(list, &gid) &&
		    av_gid_is_link_local(&gid))
			return true;
	return false;
}

/* An adapter always has its default GID, so a link-local one goes only for another. */
static void drop_lost_addresses(struct av_port *port, const struct ifaddrs *list, const char *name)
{
	for (struct av_gid *slot = av_port_gids(port); slot < av_port_gids(port) + port->gid_count;
	     slot++)
		if (!is_listed(list, name, &slot->gid) &&
		    (!av_gid_is_link_local(&slot->gid) || has_link_local_address(list, name)))
			slot->gid = (union ibv_gid){0};
}

static bool publish_gids(struct av_port *port, const struct av_port *draft)
{
	static struct table {
		struct table *older; /* a reader may still be looking at any of them */
		struct av_gid gids[AV_MAX_GIDS];
	} * newest;
	bool same = true;

	for (unsigned i = 0; i < draft->gid_count; i++)
		same &= av_gid_equal(&av_port_gids(port)[i].gid, &av_port_gids(draft)[i].gid);
	struct table *table = same ? NULL : malloc(sizeof(*table));

	if (!table)
		return false;
	memcpy(table->gids, av_port_gids(draft), sizeof(table->gids));
	table->older = newest;
	newest = table;
	port->gid_table = table->gids;
	port->gid_count = draft->gid_count;
	return true;
}

static bool change_gids(struct av_port *port,
			void (*change)(struct av_port *, const struct ifaddrs *, const char *))
{
	struct av_port draft = {
		.device = port->device, .ethernet = true, .gid_count = av_load(&port->gid_count)};
	struct ifaddrs *list;

	if (getifaddrs(&list))
		return false;
	draft.gid_table = memcpy(draft.first_gids, av_port_gids(port), sizeof(draft.first_gids));
	change(&draft, list, current_name(port).text);
	freeifaddrs(list);
	return publish_gids(port, &draft);
}

bool av_port_drop_lost_gids(struct av_port *port)
{
	return change_gids(port, drop_lost_addresses);
}

bool av_port_add_new_gids(struct av_port *port)
{
	return change_gids(port, add_interface_addresses);
}

/* Asks the kernel each time, since addresses come and go. */
bool av_is_host_address(const union ibv_gid *gid)
{
	struct ifaddrs *list;
	bool found;

	if (getifaddrs(&list))
		return false;
	found = is_listed(list, NULL, gid);
	freeifaddrs(list);
	return found;
}
