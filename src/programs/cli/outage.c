#include "programs/cli/outage.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "diag/counters.h"
#include "ipc/fabric.h"
#include "ipc/notice.h"
#include "os/clock.h"
#include "os/say.h"
#include "programs/cli/command.h"
#include "sysfs/tree.h"

/* A process that takes longer is stopped, and will see the change when it goes on. */
#define NOTICE_TIMEOUT AV_SECOND

bool av_outage_begin(void)
{
	if (av_settings()->invalid || av_fabric_join())
		return false;
	errno = av_links_start();
	if (!errno && av_links_lock() >= 0)
		return true;
	av_say(AV_ERROR, "cannot change the fabric's table of links: %m");
	return false;
}

int av_outage_end(unsigned host)
{
	char root[64];
	int error = 0;

	/* A program that reads sysfs on an event must find the new state there. */
	if (av_in_cluster()) {
		snprintf(root, sizeof(root), AV_CLUSTER_HOST_TREE, host);
		umask(022);
		av_counters_start();
		error = av_tree_update(root, host);
	}
	av_notify_members(NOTICE_TIMEOUT);
	if (error)
		av_say(AV_ERROR, "cannot update the host's sysfs files: %s", strerror(error));
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

int av_find_host(const char *name)
{
	int host = av_parse_host(name);

	if (!av_in_cluster())
		av_usage_error("there are hosts only inside `anyverbs cluster`");
	else if (host < 0 || (unsigned)host >= av_host_count())
		av_usage_error("there is no host \"%s\"; this cluster has host0 to host%u", name,
			       av_host_count() - 1);
	else
		return host;
	return -1;
}

int av_find_action(const char *word, const char *const *actions)
{
	for (int i = 0; actions[i]; i++)
		if (!strcmp(word, actions[i]))
			return i;
	av_usage_error("unknown action \"%s\"", word);
	return -1;
}
