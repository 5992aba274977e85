/*
 * `anyverbs run`: becomes the program, or waits for it and reports on what it and its children did.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ipc/fabric.h"
#include "link/roce/udp/launch.h"
#include "os/say.h"
#include "os/settings.h"
#include "programs/cli/child.h"
#include "programs/cli/command.h"
#include "programs/cli/environment.h"
#include "programs/cli/libraries.h"
#include "programs/cli/summary.h"

/* As env(1) and the shells have them. */
#define EXIT_CANNOT_START 125
#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127

/* Names a file to which every descendant appends one byte for each finding. */
#define FINDINGS_VARIABLE "ANYVERBS_FINDINGS"

/* Each file is absent unless an option needs it. */
struct supervision {
	bool print_summary, require_traffic;
	struct av_run_file findings, counts;
	const struct av_summary *summary; /* the counts, mapped */
};

static int become(char **command)
{
	execvp(command[0], command);
	int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
	av_say(AV_ERROR, "cannot run \"%s\": %m", command[0]);
	return status;
}

/* The wait status of the command, or -1. */
static int run_child(char **command, const struct supervision *supervision)
{
	sigset_t signals, inherited;
	pid_t parent = getpid();

	av_block_forwarded_signals(&signals, &inherited);
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);

	pid_t child = fork();
	if (child < 0) {
		av_say(AV_ERROR, "cannot start \"%s\": %m", command[0]);
		return -1;
	}
	if (child > 0)
		return av_wait_and_forward(child, &signals);

	/* SIGKILL cannot be forwarded. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(EXIT_CANNOT_START);
	signal(SIGCHLD, on_child);
	sigprocmask(SIG_SETMASK, &inherited, NULL);
	if (*supervision->findings.path)
		setenv(FINDINGS_VARIABLE, supervision->findings.path, 1);
	if (supervision->summary)
		setenv(AV_SUMMARY_VARIABLE, supervision->counts.path, 1);
	_exit(become(command));
}

/* An enclosing `run --check` must fail too, whatever the programs in between do with our status. */
static void pass_findings_up(off_t count)
{
	const char *outer = getenv(FINDINGS_VARIABLE);
	int fd = outer ? open(outer, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;

	if (fd < 0)
		return;
	while (count > 0 && write(fd, "", 1) == 1)
		count--;
	close(fd);
}

static bool create_files(struct supervision *supervision)
{
	const char *option = supervision->print_summary ? "--summary" : "--require-traffic";

	if (av_settings()->check && !av_run_file_create(&supervision->findings, "--check", 0))
		return false;
	if (!supervision->print_summary && !supervision->require_traffic)
		return true;
	supervision->summary = av_create_summary(&supervision->counts, option);
	return supervision->summary;
}

/* False if there were any. */
static bool report_findings(const struct av_run_file *file)
{
	struct stat findings = {0};

	if (!*file->path || fstat(file->fd, &findings) || !findings.st_size)
		return true;
	pass_findings_up(findings.st_size);
	av_say(AV_ERROR, "--check made %lld finding%s", (long long)findings.st_size,
	       findings.st_size == 1 ? "" : "s");
	return false;
}

/* False if the run fails although the program may have succeeded. */
static bool report(const struct supervision *supervision)
{
	bool clean = report_findings(&supervision->findings);

	if (supervision->summary)
		av_pass_summary_up(supervision->summary);
	if (supervision->require_traffic && !av_require_traffic(supervision->summary))
		clean = false;
	if (supervision->print_summary)
		av_print_summary(supervision->summary);
	return clean;
}

static int supervise(char **command, struct supervision *supervision)
{
	int status = create_files(supervision) ? run_child(command, supervision) : -1;
	bool clean = status >= 0 && report(supervision);

	av_run_file_remove(&supervision->findings);
	av_run_file_remove(&supervision->counts);
	if (status < 0)
		return EXIT_CANNOT_START;
	if (WIFSIGNALED(status))
		return av_die_by(WTERMSIG(status));
	return WEXITSTATUS(status) ? WEXITSTATUS(status) : !clean;
}

/* The command may be a static program that puts the real one under a seccomp filter. */
static void start_port_daemon(const char *interface)
{
	char directory[PATH_MAX];

	if (interface && av_find_libraries(directory))
		av_daemon_hold(interface, directory);
}

static int run(int argc, char **argv)
{
	struct supervision supervision = {0};
	const struct av_flags flags = {
		.flags = {{"summary", &supervision.print_summary},
			  {"require-traffic", &supervision.require_traffic}}};

	av_read_options_and_flags(argc, argv, &flags);
	if (optind >= argc)
		return av_usage_error("no program given");
	if (!av_prepare_environment())
		return AV_EXIT_USAGE;
	start_port_daemon(av_settings()->net);
	/* A static program, such as gosu, drops root without passing through our library. */
	av_fabric_keep_access();
	if (av_settings()->check || supervision.print_summary || supervision.require_traffic)
		return supervise(argv + optind, &supervision);
	return become(argv + optind);
}

AV_COMMAND(
	run, .arguments = "[OPTION]... [--] PROGRAM [ARGUMENT]...",
	.summary = "run a program with an RDMA device",
	.help = "Runs PROGRAM with the device anyverbs0. Its children have the device too.\n"
		"Without options the device has two InfiniBand ports, and reaches every program\n"
		"that the same user runs in this network namespace.\n"
		"\n" AV_OPTIONS_HELP "\n"
		"Options of run alone, without variables:\n"
		"  --summary               print a closing line on what PROGRAM and its children\n"
		"                          did with the device\n"
		"  --require-traffic       fail if they moved nothing through it\n"
		"\n"
		"The exit status is PROGRAM's. It is 1 if PROGRAM succeeded but --check found\n"
		"something or --require-traffic nothing, 2 for a bad option, 126 if PROGRAM\n"
		"cannot be executed and 127 if it does not exist.\n",
	.main = run);
