/* Each entry is one atomic word, so a writer that dies leaves a state that makes sense. */
#include "topology/links.h"

#include <errno.h>
#include <sys/file.h>

#include "ipc/fabric.h"
#include "os/descriptor.h"
#include "os/fork.h"

#define TABLE_NAME "kept-links"

struct table {
	_Atomic uint32_t changes;
	_Atomic struct av_host_state hosts[AV_MAX_HOSTS];
	_Atomic struct av_link_state links[AV_MAX_HOSTS][AV_MAX_DEVICES];
};

static struct table *_Atomic table;
static _Atomic uint32_t table_generation;

/* A forked child does not inherit the mapping. */
static struct table *own_table(void)
{
	return av_acquire(&table_generation) == av_fork_generation ? av_acquire(&table) : NULL;
}

int av_links_start(void)
{
	if (own_table())
		return 0;

	struct table *mapped = av_fabric_map_table(TABLE_NAME, sizeof(*mapped));

	if (!mapped)
		return errno;
	av_release(&table, mapped);
	av_release(&table_generation, av_fork_generation);
	return 0;
}

struct av_link_state av_link_state(unsigned host, unsigned index)
{
	struct table *mapped = own_table();
	struct av_link_state state;

	if (mapped)
		return mapped->links[host][index];
	av_fabric_read_table(TABLE_NAME, offsetof(struct table, links[host][index]), &state,
			     sizeof(state));
	return state;
}

struct av_host_state av_host_state(unsigned host)
{
	struct table *mapped = own_table();
	struct av_host_state state;

	if (mapped)
		return mapped->hosts[host];
	av_fabric_read_table(TABLE_NAME, offsetof(struct table, hosts[host]), &state,
			     sizeof(state));
	return state;
}

uint32_t av_link_changes(void)
{
	struct table *mapped = own_table();
	uint32_t changes;

	if (mapped)
		return mapped->changes;
	av_fabric_read_table(TABLE_NAME, offsetof(struct table, changes), &changes,
			     sizeof(changes));
	return changes;
}

int av_links_lock(void)
{
	int fd = av_fabric_open_table(TABLE_NAME);

	if (fd < 0 || !flock(fd, LOCK_EX))
		return fd;
	av_close(fd);
	return -1;
}

void av_set_link_state(unsigned host, unsigned index, struct av_link_state state)
{
	table->links[host][index] = state;
	table->changes++;
}

void av_set_host_state(unsigned host, struct av_host_state state)
{
	table->hosts[host] = state;
	table->changes++;
}

static bool check_link(const struct av_port *port, struct av_cause *cause)
{
	unsigned host = port->device->host;
	struct av_link_state state = av_link_state(host, port->device->index);

	if (av_host_state(host).crashed)
		return av_refuse(cause, HOST_CRASHED, host);
	if (state.removed)
		return av_refuse(cause, LINK_REMOVED, port->id);
	return !(state.down & 1 << (port->number - 1)) || av_refuse(cause, LINK_DOWN, port->id);
}

static bool check_isolation(const struct av_port *port, struct av_cause *cause)
{
	unsigned host = port->device->host;

	return !av_host_state(host).isolated || av_refuse(cause, HOST_ISOLATED, host);
}

bool av_path_check(const struct av_port *from, const struct av_port *to, struct av_cause *cause)
{
	if (likely(!av_link_changes()))
		return true;
	if ((from && !check_link(from, cause)) || (to && !check_link(to, cause)))
		return false;
	return !from || !to || from->device->host == to->device->host ||
	       (check_isolation(from, cause) && check_isolation(to, cause));
}

bool av_link_is_up(const struct av_port *port)
{
	return av_path_is_open(port, NULL);
}

bool av_device_is_removed(const struct av_device *device)
{
	return av_link_state(device->host, device->index).removed;
}

int av_device_kernel_index(const struct av_device *device)
{
	unsigned removals = av_link_state(device->host, device->index).removals;

	return (int)(removals * AV_MAX_DEVICES + device->index);
}
