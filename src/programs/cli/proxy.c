/* `anyverbs proxy`: starts the program of src/proxy, with the device. */
#include <anyverbs_proxy.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/say.h"
#include "programs/cli/command.h"
#include "programs/cli/environment.h"
#include "programs/cli/libraries.h"

#define TEXT(number) #number
#define AS_TEXT(constant) TEXT(constant)

static int proxy(int argc, char **argv)
{
	char directory[PATH_MAX], program[PATH_MAX + NAME_MAX], *end;

	av_read_options(argc, argv);
	if (argc - optind > 1)
		return av_usage_error("unexpected argument \"%s\"", argv[optind + 1]);

	const char *port = optind < argc ? argv[optind] : AS_TEXT(AVP_PORT);
	unsigned long number = strtoul(port, &end, 10);

	if (!isdigit((unsigned char)*port) || *end || !number || number > UINT16_MAX)
		return av_usage_error("\"%s\" is not a port from 1 to 65535", port);
	if (!av_prepare_environment() || !av_find_libraries(directory))
		return AV_EXIT_USAGE;
	snprintf(program, sizeof(program), "%s/anyverbs-proxy", directory);
	execl(program, "anyverbs-proxy", port, NULL);
	av_say(AV_ERROR, "cannot run %s: %m", program);
	return EXIT_FAILURE;
}

AV_COMMAND(
	proxy, .arguments = "[OPTION]... [PORT]",
	.summary = "do RDMA for programs that have only SCIF",
	.help = "Listens on a SCIF port, by default " AS_TEXT(
		AVP_PORT) ", and makes RDMA connections for the\n"
			  "programs that use libanyverbs-proxy. It prints one line when it is ready, and\n"
			  "runs until it is killed. A client in another network namespace needs the same\n"
			  "--fabric as the proxy.\n"
			  "\n" AV_OPTIONS_HELP,
	.main = proxy);
