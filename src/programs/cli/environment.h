/* The options that `run` and `env` share, and the environment that they stand for. */
#pragma once

#include <stdbool.h>

#define AV_OPTIONS_HELP                                                                    \
	"Options:\n"                                                                       \
	"  --devices N             N devices with one port each; up to 16\n"               \
	"  --link infiniband|roce  the link layer of the ports; both stay on this host\n"  \
	"  --net IFACE             one RoCEv2 port on IFACE, which reaches other hosts;\n" \
	"                          a list with commas gives a device for each\n"           \
	"  --allow LIST            with --net, accept packets only from these addresses\n" \
	"                          or prefixes, separated by commas\n"                     \
	"  --fabric DIR            a separate fabric, for parallel runs or for sharing\n"  \
	"                          between containers\n"                                   \
	"  --group GROUP           share the fabric with the users of this group\n"        \
	"  --memory auto|mapped|attach|copy  the best way to a peer's memory to use\n"     \
	"  --as anyverbs|mlx5      the identity of the device; mlx5 is a ConnectX\n"       \
	"  --node N                the SCIF node of the program; default 0\n"              \
	"  --check                 report misuse that hardware lets pass\n"                \
	"  --suppress FILE         hide the findings and messages that FILE lists\n"       \
	"  --chaos SEED[,KINDS]    reorder and delay as an adapter may, to show races\n"   \
	"  --fault SPEC            inject faults\n"                                        \
	"  --pcap FILE             record traffic in FILE\n"                               \
	"  --trace FILE            record a timeline in FILE, for Perfetto\n"              \
	"  --report FILE           append each explanation to FILE as a line of JSON\n"    \
	"  --quiet                 print no explanations\n"                                \
	"\n"                                                                               \
	"Each option has a variable, such as ANYVERBS_LINK=roce or ANYVERBS_CHECK=1.\n"    \
	"The option wins.\n"

/* Moves the options into this process's environment, and leaves optind at the first operand. */
void av_read_options(int argc, char **argv);

/* Options of one command, which have no variable because its programs must not inherit them. */
struct av_flags {
	struct {
		const char *option;
		bool *given;
	} flags[4];
	struct {
		const char *option;
		const char **value;
	} values[6];
};

void av_read_options_and_flags(int argc, char **argv, const struct av_flags *own);

/* Checks the settings and adds our libraries to LD_PRELOAD. False after one line on stderr. */
bool av_prepare_environment(void);

/* Visits each variable that a program needs in order to have the device as prepared. */
void av_each_variable(void (*visit)(const char *name, const char *value));
/* Visits each option that is set, with NULL as the value of a flag. */
void av_each_option(void (*visit)(const char *option, const char *value, void *argument),
		    void *argument);
