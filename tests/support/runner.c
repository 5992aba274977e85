/* main(): hands the cases to cmocka, and runs each in a process of its own. */
#include <fnmatch.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/launch.h"

#define MAX_RUNS 2048
#define DEFAULT_SECONDS 120

/* One variant of one case. */
struct run {
	struct test_case test;
	char name[160], env[512];
};

static struct run runs[MAX_RUNS];
static unsigned run_count;

static void add_run(struct test_case test, const char *memory, bool roce)
{
	if (run_count == MAX_RUNS)
		fail_with("more than %d cases", MAX_RUNS);

	struct run *run = &runs[run_count++];
	run->test = test;
	snprintf(run->name, sizeof(run->name), "%s%s%s%s", test.name, memory ? "/" : "",
		 memory ? memory : "", roce ? "/roce" : "");
	snprintf(run->env, sizeof(run->env), "%s %s%s %s", test.env ? test.env : "",
		 memory ? "ANYVERBS_MEMORY=" : "", memory ? memory : "",
		 roce ? "ANYVERBS_LINK=roce" : "");
}

void register_case(struct test_case test)
{
	static const char *const ways[] = {"mapped", "attach", "copy"};
	bool each_memory = test.each & EACH_MEMORY;

	for (int way = 0; way < (each_memory ? 3 : 1); way++)
		for (int roce = 0; roce < (test.each & EACH_LINK ? 2 : 1); roce++)
			add_run(test, each_memory ? ways[way] : NULL, roce);
}

/* Returns the exit status, or 128 plus a signal. Nothing of the case outlives this. */
static int await_case(const struct peer *process, unsigned seconds)
{
	uint64_t deadline = now_ms() + seconds * 1000ULL;
	siginfo_t info = {0};
	int status;

	while (!info.si_pid && now_ms() < deadline) {
		if (is_readable(process->socket, 100))
			usleep(200);
		waitid(P_PID, process->pid, &info, WEXITED | WNOHANG | WNOWAIT);
	}
	if (!info.si_pid)
		fprintf(stderr, "the case still ran after %u s\n", seconds);
	kill(-process->pid, SIGKILL);
	waitpid(process->pid, &status, 0);
	close(process->socket);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* Returns whether a sanitizer spoke, which the status of a killed process would not show. */
static bool review_logs(bool print)
{
	char pattern[PATH_MAX];
	bool sanitizer_spoke = false;
	glob_t logs = {0};

	snprintf(pattern, sizeof(pattern), "%s/stderr.*", scratch_directory());
	glob(pattern, 0, NULL, &logs);
	for (size_t i = 0; i < logs.gl_pathc; i++) {
		char *text = read_text(logs.gl_pathv[i]);
		bool spoke = strstr(text, "Sanitizer: ") || strstr(text, "runtime error: ");

		if (*text && (print || spoke))
			fprintf(stderr, "--- process %s\n%s\n", strrchr(logs.gl_pathv[i], '.') + 1,
				text);
		sanitizer_spoke |= spoke;
		free(text);
	}
	globfree(&logs);
	return sanitizer_spoke;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)status, (void)kind, (void)place;
	remove(path);
	return 0;
}

static void run_case(void **state)
{
	const struct run *run = *state;
	const char *temporary = getenv("TMPDIR");
	char scratch[256], fabric[sizeof(scratch) + 8];

	snprintf(scratch, sizeof(scratch), "%s/case-XXXXXX", temporary ? temporary : "/tmp");
	assert_non_null(mkdtemp(scratch));
	snprintf(fabric, sizeof(fabric), "%s/fabric", scratch);
	setenv(SCRATCH_VARIABLE, scratch, 1);
	setenv("ANYVERBS_FABRIC", fabric, 1);

	unsigned flags = LAUNCH_CASE | (run->test.pair ? LAUNCH_WITH_SECOND : 0);
	int status = await_case(launch(run->test.body, flags, run->env),
				run->test.seconds ? run->test.seconds : DEFAULT_SECONDS);
	bool sanitizer_spoke = review_logs(status || getenv("TEST_VERBOSE"));

	nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
	assert_false(sanitizer_spoke);
	if (status == SKIPPED_STATUS)
		skip();
	if (status)
		fail_msg("%s ended with status %d", run->name, status);
}

/* A case runs if it matches a glob, or none is given, and matches no glob that starts with '!'. */
static bool is_selected(const char *name, char **globs)
{
	bool wanted = false, any = false;

	for (; *globs; globs++) {
		if (**globs == '!' && fnmatch(*globs + 1, name, 0) == 0)
			return false;
		any |= **globs != '!';
		wanted |= fnmatch(*globs, name, 0) == 0;
	}
	return wanted || !any;
}

/*
 * TSan would sleep for a second in each process that exits with a thread running, and would end a
 * forked child that starts its own engine.
 */
const char *__tsan_default_options(void)
{
	return "atexit_sleep_ms=0 die_after_fork=0";
}

int main(int argc, char **argv)
{
	static struct CMUnitTest tests[MAX_RUNS];
	size_t count = 0;

	run_if_launched(argc, argv);
	bool pairs_only = argv[1] && strcmp(argv[1], "--pairs") == 0;

	for (unsigned i = 0; i < run_count; i++)
		if (is_selected(runs[i].name, argv + 1 + pairs_only) &&
		    (runs[i].test.pair || !pairs_only))
			tests[count++] = (struct CMUnitTest){.name = runs[i].name,
							     .test_func = run_case,
							     .initial_state = &runs[i]};
	if (!count) {
		fprintf(stderr, "%s: no case matches\n", argv[0]);
		return 2;
	}
	return _cmocka_run_group_tests(argv[0], tests, count, NULL, NULL) ? 1 : 0;
}
