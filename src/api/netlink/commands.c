/* Devices, ports and counters. Each command returns 0 or an errno. */
#include "api/netlink/commands.h"

#include <errno.h>
#include <net/if.h>
#include <rdma/rdma_user_cm.h>
#include <string.h>

#include "api/netlink/resources.h"
#include "api/rdmacm/device.h"
#include "diag/counters.h"
#include "diag/watch/status_query.h"
#include "os/scratch.h"
#include "topology/links.h"

#define HARDWARE_COUNTERS "hw_counters/"
#define PHYSICALLY_DISABLED 3
#define PHYSICALLY_UP 5

static void reply_device(struct av_exchange *exchange, const struct av_device *device)
{
	av_reply_begin(exchange, device);
	av_reply_u32(exchange, RDMA_NLDEV_ATTR_PORT_INDEX, device->port_count);
	av_reply_text(exchange, RDMA_NLDEV_ATTR_FW_VERSION, device->identity->firmware);
	av_reply_u64(exchange, RDMA_NLDEV_ATTR_NODE_GUID, be64toh(device->guid));
	av_reply_u64(exchange, RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, be64toh(device->guid));
	av_reply_u8(exchange, RDMA_NLDEV_ATTR_DEV_NODE_TYPE, RDMA_NODE_IB_CA);
	av_reply_text(exchange, RDMA_NLDEV_ATTR_DEV_PROTOCOL,
		      device->ports->ethernet ? "roce" : "ib");
	av_reply_send(exchange);
}

static int get_devices(struct av_exchange *exchange)
{
	if (!exchange->dump && !exchange->device)
		return EINVAL;
	av_each_device(device)
		if (exchange->dump ? !av_device_is_removed(device) : device == exchange->device)
			reply_device(exchange, device);
	return 0;
}

static void reply_port(struct av_exchange *exchange, const struct av_port *port)
{
	bool up = av_port_is_up(port) && av_link_is_up(port);

	av_reply_begin(exchange, port->device);
	av_reply_u32(exchange, RDMA_NLDEV_ATTR_PORT_INDEX, port->number);
	if (port->ethernet) {
		av_reply_u32(exchange, RDMA_NLDEV_ATTR_NDEV_INDEX, if_nametoindex(port->netdev));
		av_reply_text(exchange, RDMA_NLDEV_ATTR_NDEV_NAME, port->netdev);
	} else {
		av_reply_u64(exchange, RDMA_NLDEV_ATTR_CAP_FLAGS, av_port_capabilities(port));
		av_reply_u64(exchange, RDMA_NLDEV_ATTR_SUBNET_PREFIX,
			     be64toh(av_port_gids(port)->gid.global.subnet_prefix));
		av_reply_u32(exchange, RDMA_NLDEV_ATTR_LID, port->lid);
		av_reply_u32(exchange, RDMA_NLDEV_ATTR_SM_LID, AV_SM_LID);
		av_reply_u8(exchange, RDMA_NLDEV_ATTR_LMC, 0);
	}
	av_reply_u8(exchange, RDMA_NLDEV_ATTR_PORT_STATE, up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
	av_reply_u8(exchange, RDMA_NLDEV_ATTR_PORT_PHYS_STATE,
		    up ? PHYSICALLY_UP : PHYSICALLY_DISABLED);
	av_reply_send(exchange);
}

static int get_ports(struct av_exchange *exchange)
{
	if (!exchange->device || (!exchange->dump && !exchange->port))
		return EINVAL;
	for (unsigned number = 1; number <= exchange->device->port_count; number++)
		if (exchange->dump || number == exchange->port->number)
			reply_port(exchange, av_port(exchange->device, number));
	return 0;
}

/* Every network namespace sees the devices, and a child of fork gets a copy of registered pages. */
static int get_system(struct av_exchange *exchange)
{
	av_reply_begin(exchange, NULL);
	av_reply_u8(exchange, RDMA_NLDEV_SYS_ATTR_NETNS_MODE, 1);
	av_reply_u8(exchange, RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, 1);
	av_reply_send(exchange);
	return 0;
}

static int get_character_device(struct av_exchange *exchange)
{
	const char *type =
		av_netlink_find(exchange, RDMA_NLDEV_ATTR_CHARDEV_TYPE, sizeof("rdma_cm"));

	if (!type || memcmp(type, "rdma_cm", sizeof("rdma_cm")) != 0)
		return EOPNOTSUPP;
	av_reply_begin(exchange, NULL);
	av_reply_u64(exchange, RDMA_NLDEV_ATTR_CHARDEV, AV_RDMACM_NUMBER);
	av_reply_u64(exchange, RDMA_NLDEV_ATTR_CHARDEV_ABI, RDMA_USER_CM_ABI_VERSION);
	av_reply_text(exchange, RDMA_NLDEV_ATTR_CHARDEV_NAME, type);
	av_reply_send(exchange);
	return 0;
}

static void reply_counters(struct av_exchange *exchange, bool with_values)
{
	size_t table = av_reply_nest(exchange, RDMA_NLDEV_ATTR_STAT_HWCOUNTERS);

	if (with_values)
		av_status_settle_counters();
	for (enum av_counter counter = 0; counter < AV_COUNTERS; counter++) {
		const char *path = av_counter_path(counter);

		if (strncmp(path, HARDWARE_COUNTERS, strlen(HARDWARE_COUNTERS)) != 0)
			continue;

		size_t entry = av_reply_nest(exchange, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY);

		av_reply_text(exchange, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME,
			      path + strlen(HARDWARE_COUNTERS));
		if (with_values)
			av_reply_u64(exchange, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE,
				     av_counter_value(exchange->port->id, counter));
		else
			av_reply_u32(exchange, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_INDEX, counter);
		av_reply_end_nest(exchange, entry);
	}
	av_reply_end_nest(exchange, table);
}

/* Only ports have counters, so a dump of those that are bound to QPs or regions is empty. */
static int get_statistics(struct av_exchange *exchange, bool with_values)
{
	uint32_t resource;

	if (exchange->dump)
		return 0;
	if (!exchange->port)
		return EINVAL;
	av_reply_begin(exchange, exchange->device);
	av_reply_u32(exchange, RDMA_NLDEV_ATTR_PORT_INDEX, exchange->port->number);
	if (av_netlink_find_u32(exchange, RDMA_NLDEV_ATTR_STAT_RES, &resource))
		av_reply_u32(exchange, RDMA_NLDEV_ATTR_STAT_MODE, RDMA_COUNTER_MODE_NONE);
	else
		reply_counters(exchange, with_values);
	av_reply_send(exchange);
	return 0;
}

static int find_subject(struct av_exchange *exchange)
{
	uint32_t index, number;

	if (!av_netlink_find_u32(exchange, RDMA_NLDEV_ATTR_DEV_INDEX, &index))
		return 0;
	av_each_device(device)
		if ((uint32_t)av_device_kernel_index(device) == index &&
		    !av_device_is_removed(device))
			exchange->device = device;
	if (!exchange->device)
		return EINVAL;
	if (!av_netlink_find_u32(exchange, RDMA_NLDEV_ATTR_PORT_INDEX, &number))
		return 0;
	exchange->port = av_port(exchange->device, number);
	return exchange->port ? 0 : EINVAL;
}

static int run_command(struct av_exchange *exchange, unsigned command)
{
	switch (command) {
	case RDMA_NLDEV_CMD_GET:
		return get_devices(exchange);
	case RDMA_NLDEV_CMD_PORT_GET:
		return get_ports(exchange);
	case RDMA_NLDEV_CMD_SYS_GET:
		return get_system(exchange);
	case RDMA_NLDEV_CMD_GET_CHARDEV:
		return get_character_device(exchange);
	case RDMA_NLDEV_CMD_STAT_GET:
		return get_statistics(exchange, true);
	case RDMA_NLDEV_CMD_STAT_GET_STATUS:
		return get_statistics(exchange, false);
	case RDMA_NLDEV_CMD_RES_GET:
		return av_netlink_count_resources(exchange);
	default:
		return av_netlink_list_resources(exchange, command);
	}
}

void av_netlink_run(struct av_file *file, uint32_t port_id, const struct nlmsghdr *request)
{
	AV_SCRATCH(struct av_exchange, exchange, 1);
	unsigned type = request->nlmsg_type;
	bool is_command = request->nlmsg_flags & NLM_F_REQUEST && type >= NLMSG_MIN_TYPE;
	int error = 0;

	memset(exchange, 0, offsetof(struct av_exchange, reply));
	exchange->file = file;
	exchange->port_id = port_id;
	exchange->request = request;
	exchange->dump = is_command && (request->nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP;
	if (is_command && RDMA_NL_GET_CLIENT(type) != RDMA_NL_NLDEV)
		error = EINVAL;
	else if (is_command)
		error = find_subject(exchange) ?: run_command(exchange, RDMA_NL_GET_OP(type));
	av_reply_finish(exchange, error);
}
