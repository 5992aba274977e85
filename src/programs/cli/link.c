/* `anyverbs link`: takes a link down or a device away, and brings it back. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "programs/cli/command.h"
#include "programs/cli/outage.h"

enum action {
	DOWN,
	UP,
	REMOVE,
	RESTORE
};

static const char *const actions[] = {"down", "up", "remove", "restore", NULL};

struct target {
	unsigned host, index;
	uint8_t ports; /* a bit for each */
	bool whole;
};

/* Outside a cluster, only the environment can say what the programs were given. */
static unsigned most_devices(void)
{
	return av_cluster()->devices ?: av_settings()->devices ?: AV_MAX_DEVICES;
}

static unsigned most_ports(unsigned index)
{
	return index || av_in_cluster() || av_settings()->devices ? 1 : AV_MAX_PORTS;
}

/* Cuts up the text. False after a usage error. */
static bool read_target(char *text, struct target *target)
{
	const char *host_name = strchr(text, '/') ? strsep(&text, "/") : NULL;
	const char *name = strsep(&text, ":"), *port = text;
	int host = host_name ? av_find_host(host_name) : (int)av_own_host();
	int index = av_parse_device(name);

	if (host < 0)
		return false;
	if (index < 0 || (unsigned)index >= most_devices())
		return !av_usage_error("there is no device \"%s\"; the names go from %s to %s",
				       name, av_device_name(0).text,
				       av_device_name(most_devices() - 1).text);

	unsigned count = most_ports((unsigned)index), number = port ? (unsigned)(*port - '0') : 0;

	if (port && (!number || number > count || port[1]))
		return !av_usage_error("%s has no port \"%s\"", name, port);
	*target = (struct target){(unsigned)host, (unsigned)index,
				  (uint8_t)(port ? 1U << (number - 1) : (1U << count) - 1), !port};
	return true;
}

static struct av_link_state after(enum action action, const struct target *target,
				  struct av_link_state state)
{
	for (unsigned i = 0; action == DOWN && i < AV_MAX_PORTS; i++)
		state.downs[i] += (target->ports & ~state.down) >> i & 1;
	if (action == DOWN)
		state.down |= target->ports;
	if (action == UP || action == RESTORE)
		state.down &= target->whole ? 0 : ~target->ports;
	state.removals += action == REMOVE && !state.removed;
	if (action == REMOVE || action == RESTORE)
		state.removed = action == REMOVE;
	return state;
}

/* Returns whether it had anything to say. */
static bool print_link(unsigned host, unsigned index)
{
	struct av_link_state state = av_link_state(host, index);
	bool one_port = !index && (state.down == 2 || (state.down == 1 && most_ports(0) > 1));

	if (!state.down && !state.removed)
		return false;
	if (av_in_cluster())
		printf("%s/", av_host_name(host).text);
	printf("%s", av_device_name(index).text);
	if (one_port && !state.removed)
		printf(":%u", state.down);
	puts(state.removed ? " removed" : " down");
	return true;
}

static int print_outages(void)
{
	bool any = false;

	for (unsigned host = 0; av_link_changes() && host < av_host_count(); host++) {
		struct av_host_state state = av_host_state(host);

		if (state.crashed || state.isolated)
			printf("%s %s\n", av_host_name(host).text,
			       state.crashed ? "crashed" : "isolated");
		any |= state.crashed || state.isolated;
		for (unsigned index = 0; index < most_devices(); index++)
			any |= print_link(host, index);
	}
	if (!any)
		puts("Every link is up.");
	return EXIT_SUCCESS;
}

static int change_link(int argc, char **argv)
{
	static const struct option options[] = {
		{"fabric", required_argument, NULL, 'f'},
		{"group", required_argument, NULL, 'g'},
		{0},
	};
	struct target target = {0};

	for (int option; (option = av_next_option(argc, argv, options)) != -1;) {
		if (!*optarg)
			return av_usage_error("--%s needs a value", options[option == 'g'].name);
		setenv(option == 'f' ? "ANYVERBS_FABRIC" : "ANYVERBS_GROUP", optarg, 1);
	}
	if (optind == argc)
		return av_settings()->invalid ? AV_EXIT_USAGE : print_outages();

	int action = av_find_action(argv[optind], actions);

	if (action < 0)
		return AV_EXIT_USAGE;
	if (optind + 2 != argc)
		return av_usage_error("%s takes one device", argv[optind]);
	if (!read_target(argv[optind + 1], &target))
		return AV_EXIT_USAGE;
	if (action >= REMOVE && !target.whole)
		return av_usage_error("%s takes a whole device, and not a port", argv[optind]);
	if (!av_outage_begin())
		return EXIT_FAILURE;
	av_set_link_state(target.host, target.index,
			  after(action, &target, av_link_state(target.host, target.index)));
	return av_outage_end(target.host);
}

AV_COMMAND(link, .arguments = "[OPTION]... [ACTION [HOST/]DEVICE[:PORT]]",
	   .summary = "take a link down, or remove a device, while programs run",
	   .help = "Changes a device for every program of the fabric, now and later. Without an\n"
		   "action, lists what is down. In a cluster, HOST is this host by default.\n"
		   "\n"
		   "Actions:\n"
		   "  down     pull the cable: IBV_EVENT_PORT_ERR, and requests time out\n"
		   "  up       plug it in: IBV_EVENT_PORT_ACTIVE\n"
		   "  remove   take the device away: IBV_EVENT_DEVICE_FATAL, and\n"
		   "           RDMA_CM_EVENT_DEVICE_REMOVAL\n"
		   "  restore  bring it back with its link up; programs must open it again\n"
		   "\n"
		   "Options:\n"
		   "  --fabric DIR   change that fabric\n"
		   "  --group GROUP  change the fabric of that group\n",
	   .main = change_link);
