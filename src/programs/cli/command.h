/* The subcommands of `anyverbs`. Each defines itself, in a file of its own, with AV_COMMAND. */
#pragma once

#include <getopt.h>

/* The exit status for a command line that makes no sense. */
#define AV_EXIT_USAGE 2

/* --help, the manual pages and bash completion all come from these texts. */
struct av_subcommand {
	const char *name;
	const char *arguments; /* as in "[OPTION]... PORT" */
	const char *summary;   /* one line in lower case, without a stop; NULL hides the command */
	/*
	 * Paragraphs of 80 columns. An option is a line " --name VALUE", two spaces and its text.
	 */
	const char *help;
	/* argv[0] is the name. Returns the exit status. A leading --help never gets here. */
	int (*main)(int argc, char **argv);
};

#define AV_COMMAND(identifier, ...)                                                    \
	static const struct av_subcommand identifier##_command = {.name = #identifier, \
								  __VA_ARGS__};        \
	static const struct av_subcommand *const identifier##_entry                    \
		__attribute__((used, section("av_commands"))) = &identifier##_command

/* Prints one line that ends by pointing to the command's --help, and returns AV_EXIT_USAGE. */
int av_usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/*
 * getopt_long for long options that come before the operands. Returns an option's val, or -1 when
 * optind has reached the operands. Answers --help and refuses unknown options by exiting.
 */
int av_next_option(int argc, char **argv, const struct option *options);
