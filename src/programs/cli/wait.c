/* `anyverbs wait`: returns once an rdma_cm server listens. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cm/port_table.h"
#include "os/clock.h"
#include "os/say.h"
#include "os/settings.h"
#include "programs/cli/command.h"

#define DEFAULT_SECONDS 30
#define LONGEST_SECONDS 1e9
#define FIRST_PAUSE_US 500
#define LONGEST_PAUSE_US 20000

struct sighting {
	bool listening;
	av_member_id binder; /* holds the port without listening */
};

static void note_port(const struct av_cm_port *port, void *argument)
{
	struct sighting *sighting = argument;

	if (port->listening)
		sighting->listening = true;
	else
		sighting->binder = port->member;
}

static int give_up(uint16_t port, double seconds, av_member_id binder)
{
	char name[16];
	int pid;

	if (binder && av_fabric_describe(binder, &pid, name))
		av_say(AV_ERROR,
		       "nothing listens on rdma_cm port %u after %g s: pid %d (\"%s\") has bound it, "
		       "but has not called rdma_listen",
		       port, seconds, pid, name);
	else
		av_say(AV_ERROR,
		       "nothing listens on rdma_cm port %u after %g s. The server must run under "
		       "`anyverbs run`, as this user and in the fabric %s",
		       port, seconds, av_fabric_directory());
	return EXIT_FAILURE;
}

static int await_listener(uint16_t port, double seconds)
{
	uint64_t deadline = av_now() + (uint64_t)(seconds * AV_SECOND);

	if (av_settings()->invalid || av_fabric_join())
		return AV_EXIT_USAGE;
	for (unsigned pause = FIRST_PAUSE_US;; pause = AV_MIN(2 * pause, LONGEST_PAUSE_US)) {
		struct sighting sighting = {0};
		int error = av_cm_each_port(port, note_port, &sighting);

		if (error) {
			av_say(AV_ERROR, "cannot read the fabric's ports: %s", strerror(error));
			return AV_EXIT_USAGE;
		}
		if (sighting.listening)
			return EXIT_SUCCESS;
		if (av_now() >= deadline)
			return give_up(port, seconds, sighting.binder);
		usleep(pause);
	}
}

static bool parse_port(const char *text, uint16_t *port)
{
	size_t digits = strspn(text, "0123456789");
	unsigned long number = strtoul(text, NULL, 10);

	*port = (uint16_t)number;
	return !text[digits] && number >= 1 && number <= UINT16_MAX;
}

static bool parse_seconds(const char *text, double *seconds)
{
	char *end;

	*seconds = strtod(text, &end);
	return end != text && !*end && *seconds >= 0 && *seconds <= LONGEST_SECONDS;
}

static int wait_for_port(int argc, char **argv)
{
	static const struct option options[] = {
		{"timeout", required_argument, NULL, 't'},
		{"fabric", required_argument, NULL, 'f'},
		{"group", required_argument, NULL, 'g'},
		{0},
	};
	double seconds = DEFAULT_SECONDS;
	uint16_t port = 0;

	while (optind < argc) {
		int option = av_next_option(argc, argv, options);

		if (option == 't' && !parse_seconds(optarg, &seconds))
			return av_usage_error("--timeout takes seconds, not \"%s\"", optarg);
		if (option == 'f' || option == 'g')
			setenv(option == 'f' ? "ANYVERBS_FABRIC" : "ANYVERBS_GROUP", optarg, 1);
		if (option != -1 || optind == argc)
			continue;
		const char *operand = argv[optind++];

		if (port)
			return av_usage_error("unexpected argument \"%s\"", operand);
		if (!parse_port(operand, &port))
			return av_usage_error("a port is from 1 to 65535, not \"%s\"", operand);
	}
	return port ? await_listener(port, seconds) : av_usage_error("no port given");
}

AV_COMMAND(
	wait, .arguments = "PORT [OPTION]...", .summary = "wait until an rdma_cm server listens",
	.help = "Returns once a program of this fabric listens on the rdma_cm port PORT, on any\n"
		"address and in any port space. Such listeners are invisible to ss and netstat.\n"
		"\n"
		"Options:\n"
		"  --timeout SECONDS  give up after this long; default 30, and 0 looks once\n"
		"  --fabric DIR       the server's fabric, if it has one of its own\n"
		"  --group GROUP      the group with which the server shares it\n"
		"\n"
		"The exit status is 0 if something listens, 1 after the timeout, and 2 for a bad\n"
		"argument or fabric.\n",
	.main = wait_for_port);
