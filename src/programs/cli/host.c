/* `anyverbs host`: crashes or isolates a host of the cluster, and brings it back. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "os/say.h"
#include "programs/cli/cluster/control.h"
#include "programs/cli/command.h"
#include "programs/cli/outage.h"

/* As in enum av_control_kind. */
static const char *const actions[] = {"crash", "isolate", "restore", NULL};

static bool ask_init(enum av_control_kind kind, unsigned host)
{
	int fd = av_control_send((struct av_control_request){.kind = kind, .host = host}, NULL);
	int error = fd < 0 ? errno : av_control_await(fd).error;

	if (error)
		av_say(AV_ERROR, "cannot %s %s: %s", actions[kind - AV_CONTROL_CRASH],
		       av_host_name(host).text, strerror(error));
	return !error;
}

/*
 * The table must show a crash before its peers see the processes die, or they would hear goodbyes.
 */
static int change(enum av_control_kind kind, unsigned host)
{
	struct av_host_state before = av_host_state(host), state = before;

	state.crashes += kind == AV_CONTROL_CRASH && !state.crashed;
	state.crashed = kind == AV_CONTROL_CRASH || (state.crashed && kind != AV_CONTROL_RESTORE);
	state.isolated = kind == AV_CONTROL_ISOLATE;
	if (kind == AV_CONTROL_CRASH)
		av_set_host_state(host, state);
	if (!ask_init(kind, host)) {
		av_set_host_state(host, before);
		return EXIT_FAILURE;
	}
	av_set_host_state(host, state);
	return av_outage_end(host);
}

static int change_host(int argc, char **argv)
{
	static const struct option options[] = {{0}};

	av_next_option(argc, argv, options);
	if (optind == argc)
		return av_usage_error("no action given");

	int action = av_find_action(argv[optind], actions);

	if (action < 0)
		return AV_EXIT_USAGE;
	if (optind + 2 != argc)
		return av_usage_error("%s takes one host", argv[optind]);

	int host = av_find_host(argv[optind + 1]);

	if (host < 0)
		return AV_EXIT_USAGE;
	return av_outage_begin() ? change(AV_CONTROL_CRASH + action, (unsigned)host) : EXIT_FAILURE;
}

AV_COMMAND(
	host, .arguments = "ACTION HOST",
	.summary = "crash or isolate a host of the cluster, while programs run",
	.help = "Changes a host, from inside `anyverbs cluster`. Other hosts get no event: their\n"
		"requests to it time out. `anyverbs link` lists the hosts that are affected.\n"
		"\n"
		"Actions:\n"
		"  crash    kill its processes, with no goodbye over rdma_cm or TCP\n"
		"  isolate  drop all packets to and from it; it runs on, and ssh still works\n"
		"  restore  connect it again, or boot it anew after a crash\n",
	.main = change_host);
