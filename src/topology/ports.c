/* Builds the ports from the settings and, on Ethernet, from the host's interfaces. */
#include "topology/ports.h"

#include <endian.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "os/say.h"
#include "os/settings.h"
#include "os/util.h"
#include "wire/gid.h"

#define LINK_LOCAL_PREFIX UINT64_C(0xfe80000000000000)
/* Locally administered. Port n has this plus n. */
#define HOST_ONLY_GUID UINT64_C(0x026176fffe000000)
/* IPv6, UDP, the longest transport headers and the ICRC, as Linux counts them. */
#define ROCE_OVERHEAD 96
/* IFF_LOWER_UP, whose header clashes with net/if.h. */
#define HAS_CARRIER 0x10000

static struct av_port ports[AV_MAX_PORTS];
static unsigned port_count;
static uint64_t node_guid = HOST_ONLY_GUID;
static int init_error;

static int find_gid(const struct av_port *port, const union ibv_gid *gid)
{
	for (unsigned i = 0; i < port->gid_count; i++)
		if (av_gid_equal(&port->gids[i].gid, gid))
			return (int)i;
	return -1;
}

static void add_gid(struct av_port *port, const union ibv_gid *gid, uint32_t ifindex)
{
	enum ibv_gid_type type = port->ethernet ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB;

	if (port->gid_count < AV_MAX_GIDS && find_gid(port, gid) < 0)
		port->gids[port->gid_count++] = (struct av_gid){*gid, type, ifindex};
}

static void add_default_gid(struct av_port *port, uint64_t guid, uint32_t ifindex)
{
	union ibv_gid gid = {.global = {htobe64(LINK_LOCAL_PREFIX), htobe64(guid)}};

	add_gid(port, &gid, ifindex);
}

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

enum address_kind {
	IPV4,
	IPV6,
	LINK_LOCAL
};

static enum address_kind kind_of(const union ibv_gid *gid)
{
	if (av_gid_is_ipv4(gid))
		return IPV4;
	return av_gid_is_link_local(gid) ? LINK_LOCAL : IPV6;
}

/* From one interface, or with NULL from all, until the table holds limit GIDs. */
static void add_addresses(struct av_port *port, const struct ifaddrs *list, const char *interface,
			  enum address_kind kind, unsigned limit)
{
	union ibv_gid gid;

	for (; list && port->gid_count < limit; list = list->ifa_next)
		if (ip_address(list, &gid) && kind_of(&gid) == kind &&
		    (!interface || belongs_to(list, interface)))
			add_gid(port, &gid, if_nametoindex(list->ifa_name));
}

static void make_host_only_ports(bool ethernet)
{
	union ibv_gid loopback = av_gid_from_ipv4(&(uint32_t){htonl(INADDR_LOOPBACK)});
	uint32_t ifindex = ethernet ? AV_MAX(if_nametoindex("lo"), 1) : 0;
	struct ifaddrs *list = NULL;

	if (ethernet && getifaddrs(&list))
		list = NULL; /* a sandbox may forbid netlink; loopback still works */
	for (port_count = 0; port_count < AV_MAX_PORTS; port_count++) {
		struct av_port *port = &ports[port_count];
		uint8_t number = (uint8_t)(port_count + 1);

		*port = (struct av_port){.number = number,
					 .ethernet = ethernet,
					 .lid = ethernet ? 0 : number,
					 .mtu = IBV_MTU_4096};
		add_default_gid(port, HOST_ONLY_GUID + number, ifindex);
		if (!ethernet)
			continue;
		memcpy(port->mac, (uint8_t[]){0x02, 0x61, 0x76, 0, 0, number}, sizeof(port->mac));
		strcpy(port->netdev, "lo");
		add_gid(port, &loopback, ifindex);
		add_addresses(port, list, NULL, IPV4, AV_MAX_GIDS - 1);
		add_addresses(port, list, NULL, IPV6, AV_MAX_GIDS);
	}
	if (list)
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
	node_guid = be64toh(guid);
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
	*port = (struct av_port){.number = 1, .ethernet = true};
	snprintf(port->netdev, sizeof(port->netdev), "%s", name);
	read_identity(port, interface);
	add_addresses(port, list, name, LINK_LOCAL, 1);
	if (!port->gid_count)
		add_default_gid(port, node_guid, if_nametoindex(name));
	add_addresses(port, list, name, IPV4, AV_MAX_GIDS);
	add_addresses(port, list, name, IPV6, AV_MAX_GIDS);
	if (port->gid_count == 1) {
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

static int make_network_port(const char *name)
{
	struct ifaddrs *list;
	int error;

	if (getifaddrs(&list)) {
		error = errno;
		av_say(AV_ERROR, "--net %s: cannot list the interfaces: %s", name, strerror(error));
		return error;
	}
	error = describe_interface(&ports[0], list, name);
	freeifaddrs(list);
	port_count = !error;
	return error;
}

static void make_ports(void)
{
	const struct av_settings *settings = av_settings();

	if (settings->invalid)
		init_error = EINVAL;
	else if (settings->net)
		init_error = make_network_port(settings->net);
	else
		make_host_only_ports(settings->link == AV_LINK_ROCE);
}

int av_ports_init(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, make_ports);
	return init_error;
}

unsigned av_port_count(void)
{
	av_ports_init();
	return port_count;
}

const struct av_port *av_port(unsigned number)
{
	return number >= 1 && number <= av_port_count() ? &ports[number - 1] : NULL;
}

__be64 av_node_guid(void)
{
	av_ports_init();
	return htobe64(node_guid);
}

const struct av_port *av_port_by_lid(uint16_t lid)
{
	const struct av_port *port = av_port(lid);

	return port && port->lid == lid ? port : NULL;
}

const struct av_port *av_port_by_gid(const union ibv_gid *gid, unsigned prefer)
{
	const struct av_port *preferred = av_port(prefer);

	if (preferred && find_gid(preferred, gid) >= 0)
		return preferred;
	for (unsigned i = 0; i < av_port_count(); i++)
		if (find_gid(&ports[i], gid) >= 0)
			return &ports[i];
	return NULL;
}

/* Asks the kernel each time, since addresses come and go. */
static bool is_host_address(const union ibv_gid *gid)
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

/* Stands in for a local address that has no GID of its own. */
static unsigned nearest_gid(const struct av_port *port, const union ibv_gid *gid)
{
	for (unsigned i = 0; i < port->gid_count; i++)
		if (kind_of(&port->gids[i].gid) == kind_of(gid))
			return i;
	return 0;
}

bool av_port_by_address(const struct sockaddr *address, const struct av_port **port,
			unsigned *gid_index)
{
	const struct av_port *first = av_port(1);
	union ibv_gid gid;
	int index;

	if (!first || !av_gid_from_address(address, &gid))
		return false;
	index = find_gid(first, &gid);
	if (index < 0 && !av_gid_is_loopback(&gid) &&
	    (av_settings()->net || !is_host_address(&gid)))
		return false;
	*port = first;
	*gid_index = index < 0 ? nearest_gid(first, &gid) : (unsigned)index;
	return true;
}
