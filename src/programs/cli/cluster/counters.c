/*
 * A program that reads sysfs through libc gets exact counters. This serves the rest, such as Go's.
 */
#include "diag/counters.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "diag/watch/status_query.h"
#include "ipc/fabric.h"
#include "os/clock.h"
#include "programs/cli/cluster/cluster.h"
#include "sysfs/tree.h"
#include "topology/links.h"

#define PERIOD AV_SECOND
/* Where many processes make a round slow, the pause is this many times as long. */
#define SLOW_ROUND_FACTOR 20

/* Counters only rise, so their sum changes when any does. */
static uint64_t sum_of(const struct av_port *port)
{
	uint64_t sum = 0;

	for (enum av_counter counter = 0; counter < AV_COUNTERS; counter++)
		sum += av_counter_value(port->id, counter);
	return sum;
}

static void refresh(const struct av_port *port, uint64_t *written)
{
	uint64_t sum = sum_of(port);
	char root[64], prefix[64];

	if (sum == *written)
		return;
	*written = sum;
	snprintf(root, sizeof(root), AV_CLUSTER_HOST_TREE, port->device->host);
	snprintf(prefix, sizeof(prefix), "sys/class/infiniband/%s/", port->device->name);
	av_tree_refresh_counters(root, port->device->host, prefix);
}

void av_follow_counters(void)
{
	static uint64_t written[AV_MAX_HOSTS * AV_MAX_DEVICES];
	struct timespec pause = av_timespec(PERIOD);

	prctl(PR_SET_NAME, "anyverbs-sysfs");
	closefrom(STDERR_FILENO + 1);
	while (!nanosleep(&pause, NULL) && !av_fabric_join() && !av_links_start()) {
		uint64_t start = av_now();

		av_status_settle_counters();
		for (unsigned id = 1; id <= av_port_count(); id++)
			refresh(av_port_by_id((av_port_id)id), &written[id - 1]);

		uint64_t longer = SLOW_ROUND_FACTOR * (av_now() - start);

		pause = av_timespec(AV_MAX(longer, PERIOD));
	}
	_exit(EXIT_FAILURE);
}
