/* Turns options into ANYVERBS_* variables, and refuses bad ones before any program starts. */
#include "programs/cli/environment.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "diag/chaos/spec.h"
#include "diag/fault_spec.h"
#include "diag/suppress_file.h"
#include "diag/trace/file.h"
#include "ipc/fabric.h"
#include "link/roce/allow.h"
#include "os/kept.h"
#include "os/say.h"
#include "os/seccomp.h"
#include "os/settings.h"
#include "os/util.h"
#include "programs/cli/command.h"
#include "programs/cli/libraries.h"
#include "topology/ports.h"

enum kind {
	WORD,
	PATH,
	FLAG
};

static const struct {
	const char *option, *variable;
	enum kind kind;
} table[] = {
	{"link", "ANYVERBS_LINK", WORD},     {"net", "ANYVERBS_NET", WORD},
	{"allow", "ANYVERBS_ALLOW", WORD},   {"fabric", "ANYVERBS_FABRIC", PATH},
	{"memory", "ANYVERBS_MEMORY", WORD}, {"as", "ANYVERBS_AS", WORD},
	{"node", "ANYVERBS_NODE", WORD},     {"check", "ANYVERBS_CHECK", FLAG},
	{"fault", "ANYVERBS_FAULT", WORD},   {"pcap", "ANYVERBS_PCAP", PATH},
	{"report", "ANYVERBS_REPORT", PATH}, {"quiet", "ANYVERBS_QUIET", FLAG},
	{"group", "ANYVERBS_GROUP", WORD},   {"devices", "ANYVERBS_DEVICES", WORD},
	{"trace", "ANYVERBS_TRACE", PATH},   {"suppress", "ANYVERBS_SUPPRESS", PATH},
	{"chaos", "ANYVERBS_CHAOS", WORD},
};

void av_read_options(int argc, char **argv)
{
	av_read_options_and_flags(argc, argv, &(struct av_flags){0});
}

void av_read_options_and_flags(int argc, char **argv, const struct av_flags *own)
{
	const size_t first_value = AV_COUNT(table) + AV_COUNT(own->flags);
	struct option options[AV_COUNT(table) + AV_COUNT(own->flags) + AV_COUNT(own->values) + 1] =
		{0};
	size_t count = AV_COUNT(table);
	int found;

	for (size_t i = 0; i < AV_COUNT(table); i++) {
		int has_value = table[i].kind == FLAG ? no_argument : required_argument;

		options[i] = (struct option){table[i].option, has_value, NULL, (int)i};
	}
	for (size_t i = 0; i < AV_COUNT(own->flags) && own->flags[i].option; i++)
		options[count++] = (struct option){own->flags[i].option, no_argument, NULL,
						   (int)(AV_COUNT(table) + i)};
	for (size_t i = 0; i < AV_COUNT(own->values) && own->values[i].option; i++)
		options[count++] = (struct option){own->values[i].option, required_argument, NULL,
						   (int)(first_value + i)};
	while ((found = av_next_option(argc, argv, options)) >= 0) {
		if (found >= (int)first_value) {
			*own->values[found - first_value].value = optarg;
			continue;
		}
		if (found >= (int)AV_COUNT(table)) {
			*own->flags[found - AV_COUNT(table)].given = true;
			continue;
		}
		const char *value = table[found].kind == FLAG ? "1" : optarg;

		/* `--fabric "$unset"` must not quietly mean the fabric that all runs share. */
		if (!*value)
			exit(av_usage_error("--%s needs a value", table[found].option));
		setenv(table[found].variable, value, 1);
	}
}

/* The program, or a later step of the job, may change its directory. */
static bool make_absolute(const char *variable)
{
	const char *path = getenv(variable);
	char *absolute;

	if (!path || !*path || *path == '/')
		return true;
	char *directory = getcwd(NULL, 0);
	bool done = directory && asprintf(&absolute, "%s/%s", directory, path) >= 0;
	if (done) {
		setenv(variable, absolute, 1);
		free(absolute);
	} else {
		av_say(AV_ERROR, "cannot resolve the relative path \"%s\": %m", path);
	}
	free(directory);
	return done;
}

static bool check_output(const char *option, const char *path)
{
	if (!path)
		return true;
	int fd = av_open_kept(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	if (fd < 0) {
		av_say(AV_ERROR, "%s: cannot write \"%s\": %m", option, path);
		return false;
	}
	close(fd);
	return true;
}

/* The check makes the directory, so a default one that is absent is left for its first user. */
static bool check_fabric(const struct av_settings *settings)
{
	bool is_default = !settings->fabric && settings->group == AV_NO_GROUP;

	return (is_default && access(av_fabric_directory(), F_OK) != 0) || av_fabric_prepare() == 0;
}

static bool check_suppressions(const char *path)
{
	struct av_suppressions suppressions = {0};
	bool valid = !path || av_suppressions_read(path, &suppressions);

	av_suppressions_free(&suppressions);
	return valid;
}

static bool check_settings(const struct av_settings *settings)
{
	static struct av_chaos_spec chaos;
	struct av_allow_list allowed;
	struct av_fault_spec faults;

	if (settings->invalid)
		return false;
	if (settings->allow && !settings->net) {
		av_say(AV_ERROR, "--allow means nothing without --net");
		return false;
	}
	if (settings->allow && av_allow_parse(settings->allow, &allowed) != 0)
		return false;
	if (settings->fault && !av_fault_read(settings->fault, &faults))
		return false;
	if (settings->chaos && !av_chaos_read(settings->chaos, &chaos))
		return false;
	if (!check_fabric(settings) || (settings->net && av_topology_init() != 0))
		return false;
	if (!check_suppressions(settings->suppress) ||
	    (settings->trace && !av_trace_file_check(settings->trace)))
		return false;
	return check_output("--pcap", settings->pcap) && check_output("--report", settings->report);
}

static void pass_on_access(const struct av_settings *settings)
{
	char text[64];

	if (av_fabric_credential(text, sizeof(text)))
		setenv(AV_KEY_VARIABLE, text, 1);
	snprintf(text, sizeof(text), "%u", settings->group);
	if (settings->group != AV_NO_GROUP)
		setenv("ANYVERBS_GROUP", text, 1);
}

bool av_prepare_environment(void)
{
	for (size_t i = 0; i < AV_COUNT(table); i++)
		if (table[i].kind == PATH && !make_absolute(table[i].variable))
			return false;
	if (!check_settings(av_settings()))
		return false;
	pass_on_access(av_settings());
	av_try_filters();
	return av_preload_libraries();
}

void av_each_variable(void (*visit)(const char *name, const char *value))
{
	for (size_t i = 0; i < AV_COUNT(table); i++) {
		const char *value = getenv(table[i].variable);

		if (value && *value)
			visit(table[i].variable, value);
	}
	if (getenv(AV_KEY_VARIABLE))
		visit(AV_KEY_VARIABLE, getenv(AV_KEY_VARIABLE));
	visit(AV_SECCOMP_VARIABLE, getenv(AV_SECCOMP_VARIABLE));
	visit("LD_PRELOAD", getenv("LD_PRELOAD"));
}

void av_each_option(void (*visit)(const char *option, const char *value, void *argument),
		    void *argument)
{
	for (size_t i = 0; i < AV_COUNT(table); i++) {
		const char *value = getenv(table[i].variable);

		if (value && *value && table[i].kind != FLAG)
			visit(table[i].option, value, argument);
		else if (value && *value && strchr("1ty", *value))
			visit(table[i].option, NULL, argument);
	}
}
