/* `anyverbs env`: the settings of `run` as shell exports. */
#include <stdio.h>

#include "programs/cli/command.h"
#include "programs/cli/environment.h"

/* Between single quotes, only the single quote itself means anything to a shell. */
static void print_export(const char *name, const char *value)
{
	printf("export %s='", name);
	for (; *value; value++) {
		if (*value == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*value);
	}
	puts("'");
}

static int print_exports(int argc, char **argv)
{
	av_read_options(argc, argv);
	if (optind < argc)
		return av_usage_error("unexpected argument \"%s\"", argv[optind]);
	if (!av_prepare_environment())
		return AV_EXIT_USAGE;
	av_each_variable(print_export);
	return 0;
}

AV_COMMAND(
	env, .arguments = "[OPTION]...", .summary = "print the settings of run as shell exports",
	.help = "Prints shell commands that give the device to every later program of a shell\n"
		"or a CI job: eval \"$(anyverbs env)\". Findings of --check are printed, but only\n"
		"`anyverbs run` turns them into an exit status.\n"
		"\n" AV_OPTIONS_HELP,
	.main = print_exports);
