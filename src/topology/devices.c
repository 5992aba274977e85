/* Builds this host's devices from --devices, from the interfaces of --net, or from the cluster. */
#include "topology/devices.h"

#include <errno.h>
#include <net/if.h>
#include <pthread.h>
#include <stdio.h>

#include "os/say.h"
#include "topology/hosts.h"
#include "topology/interfaces.h"
#include "wire/gid.h"

/* Locally administered. A port's GUID is this plus its id. */
#define FIRST_GUID UINT64_C(0x026176fffe000000)
#define BLANKS " \t\r\n"

struct interface_list {
	unsigned count;
	char names[AV_MAX_DEVICES][2 * IF_NAMESIZE];
};

static struct av_device devices[AV_MAX_DEVICES];
static unsigned device_count;
static int init_error;

static void add_simulated_addresses(struct av_port *port, uint32_t ipv4, uint32_t ifindex)
{
	port->lid = port->ethernet ? 0 : port->id;
	port->mtu = IBV_MTU_4096;
	port->address = av_gid_from_ipv4(&(uint32_t){htonl(ipv4)});
	memcpy(port->mac, (uint8_t[]){2, 0x61, 0x76, 0, port->id >> 8, (uint8_t)port->id}, 6);
	av_port_add_default_gid(port, FIRST_GUID + port->id, port->ethernet ? ifindex : 0);
	if (port->ethernet)
		av_port_add_gid(port, &port->address, ifindex);
}

/* A port that stays on this machine. The first device also serves the machine's own addresses. */
static void simulate_port(struct av_port *port)
{
	add_simulated_addresses(port, INADDR_LOOPBACK + port->device->index,
				AV_MAX(if_nametoindex("lo"), 1));
	if (!port->ethernet)
		return;
	strcpy(port->netdev, "lo");
	if (!port->device->index)
		av_port_add_host_addresses(port);
}

/* `anyverbs cluster` makes each interface to match. */
static void describe_cluster_port(struct av_port *port)
{
	unsigned index = port->device->index;

	add_simulated_addresses(port, av_cluster_address(port->device->host, index),
				AV_CLUSTER_FIRST_IFINDEX + index);
	snprintf(port->netdev, sizeof(port->netdev), AV_CLUSTER_INTERFACE, index);
}

int av_describe_device(struct av_device *device, unsigned host, unsigned index,
		       const char *interface)
{
	bool one_port = av_settings()->devices || interface || av_in_cluster();
	unsigned earlier = host * av_cluster()->devices + index;

	device->host = host;
	device->index = index;
	device->identity = av_identity();
	device->port_count = one_port ? 1 : AV_MAX_PORTS;
	device->guid = htobe64(FIRST_GUID + (one_port ? earlier + 1 : 0));
	snprintf(device->name, sizeof(device->name), "%.15s", av_device_name(index).text);
	av_each_port(port, device) {
		port->device = device;
		port->gid_table = port->first_gids;
		port->number = (uint8_t)(port - device->ports + 1);
		port->id = (av_port_id)(earlier + port->number);
		port->ethernet = av_settings()->link == AV_LINK_ROCE;
		if (av_in_cluster())
			describe_cluster_port(port);
		else if (!interface)
			simulate_port(port);
	}
	return interface && !av_in_cluster() ? av_port_read_interface(device->ports, interface) : 0;
}

static const char *add_interface(struct interface_list *list, const char *item, size_t length)
{
	size_t blanks = AV_MIN(strspn(item, BLANKS), length);

	for (item += blanks, length -= blanks; length && strchr(BLANKS, item[length - 1]);)
		length--;
	if (!length)
		return "a name is missing from the list";
	if (list->count == AV_MAX_DEVICES)
		return "there may be at most 16 interfaces";

	char *name = list->names[list->count];

	snprintf(name, sizeof(*list->names), "%.*s", (int)AV_MIN(length, sizeof(*list->names) - 1),
		 item);
	for (unsigned i = 0; i < list->count; i++)
		if (!strcmp(list->names[i], name))
			return "an interface is named twice";
	list->count++;
	return NULL;
}

static bool is_the_clusters(const struct interface_list *list)
{
	char name[IF_NAMESIZE];

	for (unsigned i = 0; i < list->count; i++) {
		snprintf(name, sizeof(name), AV_CLUSTER_INTERFACE, i);
		if (strcmp(list->names[i], name) != 0)
			return false;
	}
	return list->count == av_cluster()->devices;
}

static bool read_interfaces(const char *text, struct interface_list *list)
{
	const char *mistake = NULL;

	for (const char *item = text; item && !mistake;) {
		size_t length = strcspn(item, ",");

		mistake = add_interface(list, item, length);
		item = item[length] ? item + length + 1 : NULL;
	}
	if (!mistake && av_in_cluster() && !is_the_clusters(list))
		mistake = "a cluster has its own interfaces; start it with --wire";
	if (mistake)
		av_say(AV_ERROR, "--net %s: %s", text, mistake);
	return !mistake;
}

/* 0 after one line on stderr. */
static unsigned count_devices(struct interface_list *list)
{
	const struct av_settings *settings = av_settings();

	if (settings->invalid || (settings->net && !read_interfaces(settings->net, list)))
		return 0;

	unsigned fixed = av_in_cluster() ? av_cluster()->devices : list->count;

	if (!fixed || !settings->devices || settings->devices == fixed)
		return fixed ?: AV_MAX(settings->devices, 1);
	av_say(AV_ERROR, "--devices (ANYVERBS_DEVICES) is %u, but %s %u", settings->devices,
	       av_in_cluster() ? "each host of this cluster has" : "--net names", fixed);
	return 0;
}

static void make_devices(void)
{
	struct interface_list list = {0};
	unsigned count = count_devices(&list);

	init_error = count ? 0 : EINVAL;
	for (unsigned i = 0; !init_error && i < count; i++)
		init_error = av_describe_device(&devices[i], av_own_host(), i,
						list.count ? list.names[i] : NULL);
	device_count = init_error ? 0 : count;
}

int av_topology_init(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, make_devices);
	return init_error;
}

struct av_device *av_device(unsigned index)
{
	return !av_topology_init() && index < device_count ? &devices[index] : NULL;
}
