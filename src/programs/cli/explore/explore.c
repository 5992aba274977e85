/* `anyverbs explore`: runs a test under seed after seed, and explains the first failure. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "diag/chaos/spec.h"
#include "os/clock.h"
#include "os/say.h"
#include "programs/cli/command.h"
#include "programs/cli/environment.h"
#include "programs/cli/explore/finding.h"

#define DEFAULT_RUNS 100
#define DEFAULT_TRACE "anyverbs-explore.pftrace"
#define LONGEST_TIMEOUT 86400 /* seconds */
#define FIRST_TIMEOUT (600 * AV_SECOND)
/* Without --timeout a run hangs after this, and so many times what it took without --chaos. */
#define SPARE_TIME (10 * AV_SECOND)
#define SLOWDOWN 10

struct search {
	struct av_trials trials;
	unsigned long first_seed, runs;
	const char *kinds;
	char *trace;
	int report;
	bool any_liberty;
};

static unsigned long read_count(const char *option, const char *text, unsigned long least,
				unsigned long most, unsigned long otherwise)
{
	char *end;

	if (!text)
		return otherwise;
	errno = 0;
	unsigned long count = strtoul(text, &end, 10);

	if (!isdigit((unsigned char)*text) || *end || errno || count < least || count > most)
		exit(av_usage_error("--%s must be a whole number from %lu to %lu, not \"%s\"",
				    option, least, most, text));
	return count;
}

static uint64_t read_timeout(const char *text)
{
	char *end;
	double seconds = text ? strtod(text, &end) : 0;

	if (text && (end == text || (*end && strcmp(end, "s") != 0) ||
		     !(seconds >= 0.001 && seconds <= LONGEST_TIMEOUT)))
		exit(av_usage_error("--timeout must be from 0.001 to %d seconds, not \"%s\"",
				    LONGEST_TIMEOUT, text));
	return (uint64_t)(seconds * (double)AV_SECOND);
}

/* The runs must not inherit it. NULL if it is absent. */
static char *take_variable(const char *name)
{
	const char *value = getenv(name);
	char *copy = value && *value ? av_must_have(strdup(value)) : NULL;

	unsetenv(name);
	return copy;
}

static int open_report(void)
{
	char *path = take_variable("ANYVERBS_REPORT");
	int fd = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600) : -1;

	if (path && fd < 0) {
		av_say(AV_ERROR, "--report: cannot write \"%s\": %m", path);
		exit(AV_EXIT_USAGE);
	}
	free(path);
	return fd;
}

/* The variables may come from an enclosing run, and are dropped. The options are mistakes. */
static void read_arguments(int argc, char **argv, struct search *search)
{
	static struct av_chaos_spec kinds;
	const char *runs = NULL, *jobs = NULL, *timeout = NULL, *seed = NULL;
	const struct av_flags own = {.values = {{"runs", &runs},
						{"jobs", &jobs},
						{"timeout", &timeout},
						{"seed", &seed},
						{"kinds", &search->kinds}}};

	unsetenv("ANYVERBS_FABRIC");
	unsetenv("ANYVERBS_CHAOS");
	av_read_options_and_flags(argc, argv, &own);
	if (getenv("ANYVERBS_FABRIC"))
		exit(av_usage_error("--fabric cannot be given, since each run has its own"));
	if (getenv("ANYVERBS_CHAOS"))
		exit(av_usage_error("--chaos cannot be given; use --seed and --kinds"));
	if (optind >= argc)
		exit(av_usage_error("no command given"));
	if (search->kinds && !av_chaos_read_kinds(search->kinds, &kinds))
		exit(AV_EXIT_USAGE);
	search->runs = read_count("runs", runs, 1, LONG_MAX, DEFAULT_RUNS);
	search->first_seed = read_count("seed", seed, 0, LONG_MAX, 1);
	search->trials =
		(struct av_trials){.command = argv + optind,
				   .jobs = (unsigned)read_count("jobs", jobs, 1, AV_MOST_JOBS, 1),
				   .timeout = read_timeout(timeout)};
	search->trace = take_variable("ANYVERBS_TRACE");
	search->report = open_report();
}

static bool passes_without_chaos(struct av_trials *trials)
{
	uint64_t given = trials->timeout;

	av_progress("running without --chaos");
	trials->timeout = given ? given : FIRST_TIMEOUT;
	av_trial_launch(trials, "", NULL);

	struct av_trial trial = av_trial_await(trials);
	bool passed = !av_trial_failed(&trial);

	trials->timeout = given ? given : SPARE_TIME + SLOWDOWN * trial.duration;
	av_progress("%s", "");
	if (!passed)
		av_tell_plain_failure(&trial);
	av_trial_free(&trial);
	return passed;
}

static void launch_seed(const struct search *search, unsigned long seed)
{
	char *chaos = NULL;
	int length = search->kinds ? asprintf(&chaos, "%lu,%s", seed, search->kinds)
				   : asprintf(&chaos, "%lu", seed);

	av_trial_launch(&search->trials, av_must_have(length < 0 ? NULL : chaos), NULL);
	free(chaos);
}

static bool find_failure(struct search *search, struct av_finding *finding)
{
	for (unsigned long launched = 0; finding->runs < search->runs;) {
		while (launched < search->runs && av_trials_running() < search->trials.jobs)
			launch_seed(search, search->first_seed + launched++);
		av_progress("%lu of %lu seeds passed", finding->runs, search->runs);
		finding->trial = av_trial_await(&search->trials);
		finding->runs++;
		search->any_liberty |= *finding->trial.log != '\0';
		if (av_trial_failed(&finding->trial)) {
			finding->seed = strtoul(finding->trial.chaos, NULL, 10);
			av_trials_cancel();
			return true;
		}
		av_trial_free(&finding->trial);
	}
	return false;
}

static int search_and_tell(struct search *search)
{
	struct av_finding finding = {0};

	if (!passes_without_chaos(&search->trials))
		return AV_EXIT_USAGE;
	if (!find_failure(search, &finding)) {
		av_progress("%s", "");
		if (!search->any_liberty)
			av_say(AV_WARNING, "no run gave the device anything to reorder; does the "
					   "command use RDMA?");
		printf("anyverbs: the command passed under seeds %lu to %lu\n", search->first_seed,
		       search->first_seed + search->runs - 1);
		return EXIT_SUCCESS;
	}
	av_shrink(&search->trials, &finding);
	av_trace_finding(&search->trials, &finding, search->trace ? search->trace : DEFAULT_TRACE);
	av_progress("%s", "");
	av_tell_finding(&search->trials, &finding, search->report);
	av_trial_free(&finding.trial);
	return EXIT_FAILURE;
}

static int explore(int argc, char **argv)
{
	struct search search = {0};

	read_arguments(argc, argv, &search);
	av_trials_start();

	int status = search_and_tell(&search);

	free(search.trace);
	return status;
}

AV_COMMAND(
	explore, .arguments = "[OPTION]... [--] COMMAND [ARGUMENT]...",
	.summary = "find the races that only hardware shows",
	.help = "Runs COMMAND, a test that passes, under --chaos with seed after seed until it\n"
		"fails or hangs. Then it takes liberties away until the fewest remain, and prints\n"
		"what they are, the cure, and a command that replays the failure. Each run has a\n"
		"fabric of its own, so COMMAND must start both sides.\n"
		"\n"
		"Options:\n"
		"  --runs N       how many seeds to try; default 100\n"
		"  --seed N       the first of them; default 1\n"
		"  --jobs N       runs at a time, if they share no TCP port or file; default 1\n"
		"  --timeout S    seconds until a run counts as hung; by default 10, and ten\n"
		"                 times what the command takes without --chaos\n"
		"  --kinds LIST   what follows the seed in --chaos, such as all or -deadlines\n"
		"  --report FILE  append the finding to FILE as a line of JSON\n"
		"  --trace FILE   where to save the timeline of the failure; default\n"
		"                 " DEFAULT_TRACE "\n"
		"\n"
		"The other options of `anyverbs env` apply to each run, except --fabric.\n"
		"\n"
		"The default kinds are what a ConnectX does: late-start, early-gather,\n"
		"late-sample, torn-read, partial-write, split-atomic, late-completion, resend,\n"
		"short-poll, late-cm, slow-cm-call, deadlines, late-dma, relaxed and any-receive.\n"
		"With all, what the specification allows is added: unordered-write,\n"
		"unordered-read, torn-line, early-completion, late-receive, strict-arming,\n"
		"early-disconnect, lost-ack, lost-datagram and unordered-datagram.\n"
		"\n"
		"The exit status is 0 if nothing was found, 1 for a failure, and 2 for a bad\n"
		"option or a command that fails without --chaos.\n",
	.main = explore);
