/* Names of hosts and devices, and the devices of other hosts, which are described on first use. */
#include "topology/hosts.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "topology/devices.h"
#include "wire/gid.h"

#define HOST_PREFIX "host"

static struct av_device *_Atomic others[AV_MAX_HOSTS][AV_MAX_DEVICES];

struct av_name_text av_host_name(unsigned host)
{
	struct av_name_text name;

	snprintf(name.text, sizeof(name.text), HOST_PREFIX "%u", host);
	return name;
}

static int number_after(const char *prefix, const char *name)
{
	char *end;

	if (strncmp(name, prefix, strlen(prefix)) != 0)
		return -1;
	name += strlen(prefix);

	unsigned long number = strtoul(name, &end, 10);
	bool plain = isdigit((unsigned char)*name) && (*name != '0' || !name[1]);

	return plain && !*end && number <= INT16_MAX ? (int)number : -1;
}

int av_parse_host(const char *name)
{
	return number_after(HOST_PREFIX, name);
}

/* Either identity's name will do, since `anyverbs link` does not know the programs' --as. */
int av_parse_device(const char *name)
{
	int index = number_after("mlx5_", name);

	return index < 0 ? number_after("anyverbs", name) : index;
}

const struct av_device *av_host_device(unsigned host, unsigned index)
{
	if (host == av_own_host())
		return av_device(index);
	if (host >= av_host_count() || !av_device(index))
		return NULL;

	struct av_device *known = av_acquire(&others[host][index]), *fresh;

	if (known || !(fresh = calloc(1, sizeof(*fresh))))
		return known;
	av_describe_device(fresh, host, index, NULL);
	if (atomic_compare_exchange_strong(&others[host][index], &known, fresh))
		return fresh;
	free(fresh);
	return known;
}

unsigned av_port_count(void)
{
	unsigned count = 0;

	av_each_device(device)
		count += device->port_count;
	return count * av_host_count();
}

const struct av_port *av_cluster_port_at(const union ibv_gid *address)
{
	uint16_t low = (uint16_t)(address->raw[14] << 8 | address->raw[15]);

	if (!av_in_cluster())
		return NULL;
	if (av_gid_is_ipv4(address)) {
		const struct av_device *device = av_host_device(low - 1U, address->raw[13]);

		return device && av_gid_equal(&device->ports->address, address) ? device->ports
										: NULL;
	}

	/* A GUID ends in its port's id. */
	const struct av_port *port = av_port_by_id(low);

	return port && av_port_find_gid(port, address) >= 0 ? port : NULL;
}
