/* The `anyverbs` command: finds the subcommand, and answers --help and --version. */
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/say.h"
#include "programs/cli/cluster/cluster.h"
#include "programs/cli/command.h"

/* The linker gathers the AV_COMMAND entries between these. */
extern const struct av_subcommand *const __start_av_commands[], *const __stop_av_commands[];

static const struct av_subcommand *current;

static const struct av_subcommand *find_command(const char *name)
{
	for (const struct av_subcommand *const *c = __start_av_commands; c < __stop_av_commands;
	     c++)
		if (strcmp((*c)->name, name) == 0)
			return *c;
	return NULL;
}

static void print_overview(void)
{
	puts("Usage: anyverbs COMMAND [ARGUMENT]...\n\n"
	     "An RDMA adapter made of software. `anyverbs run PROGRAM` gives an unmodified\n"
	     "program an RDMA device with no card, no kernel module and no root.\n\n"
	     "Commands:");
	for (const struct av_subcommand *const *c = __start_av_commands; c < __stop_av_commands;
	     c++)
		if ((*c)->summary)
			printf("  %-9s  %s\n", (*c)->name, (*c)->summary);
	puts("\nOptions:\n"
	     "  --help     print this, or after a command, that command's help\n"
	     "  --version  print the version");
}

static int print_help(void)
{
	if (!current) {
		print_overview();
		return EXIT_SUCCESS;
	}
	printf("Usage: anyverbs %s %s\n\n", current->name,
	       current->arguments ? current->arguments : "");
	fputs(current->help ? current->help : "", stdout);
	return EXIT_SUCCESS;
}

static bool asks_for_help(const char *argument)
{
	return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

int av_usage_error(const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	av_say(AV_ERROR, "%s; see `anyverbs %s%s--help`", text, current ? current->name : "",
	       current ? " " : "");
	return AV_EXIT_USAGE;
}

int av_next_option(int argc, char **argv, const struct option *options)
{
	const char *argument = argv[optind];

	if (argument && asks_for_help(argument))
		exit(print_help());
	int found = getopt_long(argc, argv, "+:", options, NULL);
	if (found == ':')
		exit(av_usage_error("%s needs a value", argument));
	if (found == '?' && optopt && argument[1] == '-')
		exit(av_usage_error("%.*s takes no value", (int)strcspn(argument, "="), argument));
	if (found == '?')
		exit(av_usage_error("unknown option \"%s\"", argument));
	return found;
}

static int dispatch(int argc, char **argv)
{
	if (argc == 0)
		return av_usage_error("no command given");
	if (strcmp(argv[0], "--version") == 0) {
		puts("anyverbs " AV_VERSION);
		return EXIT_SUCCESS;
	}
	bool help = asks_for_help(argv[0]) || strcmp(argv[0], "help") == 0;
	if (help && argc == 1)
		return print_help();

	const char *name = argv[help ? 1 : 0];
	current = find_command(name);
	if (!current)
		return av_usage_error("unknown command \"%s\"", name);
	if (help || (argc > 1 && asks_for_help(argv[1])))
		return print_help();
	return current->main(argc, argv);
}

int main(int argc, char **argv)
{
	if (argc > 0 && strcmp(basename(argv[0]), "ssh") == 0)
		return av_ssh(argc, argv);

	int status = dispatch(argc > 0 ? argc - 1 : 0, argv + 1);

	if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_SUCCESS) {
		av_say(AV_ERROR, "cannot write the output: %m");
		return EXIT_FAILURE;
	}
	return status;
}
