/* `anyverbs run`: becomes the program, or under --check waits for it and counts the findings. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ipc/fabric.h"
#include "link/roce/udp/launch.h"
#include "os/say.h"
#include "os/settings.h"
#include "os/user.h"
#include "os/util.h"
#include "programs/cli/command.h"
#include "programs/cli/environment.h"
#include "programs/cli/libraries.h"

/* As env(1) and the shells have them. */
#define EXIT_CANNOT_START 125
#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127

/* Names a file to which every descendant appends one byte for each finding. */
#define FINDINGS_VARIABLE "ANYVERBS_FINDINGS"

static int become(char **command)
{
	execvp(command[0], command);
	int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
	av_say(AV_ERROR, "cannot run \"%s\": %m", command[0]);
	return status;
}

/*
 * Root's programs may become other users. So the file is open to whoever knows its name, which only
 * our descendants do.
 */
static int create_findings_file(char path[PATH_MAX])
{
	const char *directories[] = {getenv("TMPDIR"), "/tmp", "/dev/shm", getenv("TMPDIR")};
	bool for_others = av_current_user().can_change;

	for (size_t i = for_others; i < AV_COUNT(directories); i++) {
		if (!directories[i] || *directories[i] != '/')
			continue;
		snprintf(path, PATH_MAX - NAME_MAX, "%s/anyverbs-findings-XXXXXX", directories[i]);
		if (!mkdtemp(path))
			continue;
		chmod(path, for_others ? 0711 : 0700);
		errno = av_random_name(path + strlen(path), NAME_MAX, "/");
		int fd = errno ? -1 : open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
		if (fd >= 0 && !fchmod(fd, 0666))
			return fd;
		break;
	}
	av_say(AV_ERROR, "--check needs a writable TMPDIR: %m");
	return -1;
}

/* What the kernel sends, as for Ctrl-C, reaches the whole process group without our help. */
static int wait_and_forward(pid_t child, const sigset_t *signals)
{
	siginfo_t signal;
	int status = 0;

	while (waitpid(child, &status, WNOHANG) == 0)
		if (sigwaitinfo(signals, &signal) > 0 && signal.si_code <= 0)
			kill(child, signal.si_signo);
	return status;
}

static int die_by(int number)
{
	sigset_t only;

	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	signal(number, SIG_DFL);
	sigemptyset(&only);
	sigaddset(&only, number);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	raise(number);
	return 128 + number;
}

/* The wait status of the command, or -1. */
static int run_child(char **command, const char *findings)
{
	sigset_t signals, inherited;
	pid_t parent = getpid();

	sigfillset(&signals);
	sigdelset(&signals, SIGTSTP);
	sigdelset(&signals, SIGTTIN);
	sigdelset(&signals, SIGTTOU);
	sigprocmask(SIG_BLOCK, &signals, &inherited);
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);

	pid_t child = fork();
	if (child < 0) {
		av_say(AV_ERROR, "cannot start \"%s\": %m", command[0]);
		return -1;
	}
	if (child > 0)
		return wait_and_forward(child, &signals);

	/* SIGKILL cannot be forwarded. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(EXIT_CANNOT_START);
	signal(SIGCHLD, on_child);
	sigprocmask(SIG_SETMASK, &inherited, NULL);
	setenv(FINDINGS_VARIABLE, findings, 1);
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

static int run_checked(char **command)
{
	char path[PATH_MAX];
	struct stat findings = {0};
	int fd = create_findings_file(path);

	if (fd < 0)
		return EXIT_CANNOT_START;
	int status = run_child(command, path);
	fstat(fd, &findings);
	close(fd);
	unlink(path);
	rmdir(dirname(path));
	pass_findings_up(findings.st_size);

	if (status < 0)
		return EXIT_CANNOT_START;
	if (findings.st_size > 0)
		av_say(AV_ERROR, "--check made %lld finding%s", (long long)findings.st_size,
		       findings.st_size == 1 ? "" : "s");
	if (WIFSIGNALED(status))
		return die_by(WTERMSIG(status));
	return WEXITSTATUS(status) ? WEXITSTATUS(status) : findings.st_size > 0;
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
	av_read_options(argc, argv);
	if (optind >= argc)
		return av_usage_error("no program given");
	if (!av_prepare_environment())
		return AV_EXIT_USAGE;
	start_port_daemon(av_settings()->net);
	/* A static program, such as gosu, drops root without passing through our library. */
	av_fabric_keep_access();
	return av_settings()->check ? run_checked(argv + optind) : become(argv + optind);
}

AV_COMMAND(
	run, .arguments = "[OPTION]... [--] PROGRAM [ARGUMENT]...",
	.summary = "run a program with an RDMA device",
	.help = "Runs PROGRAM with the device anyverbs0. Its children have the device too.\n"
		"Without options the device has two InfiniBand ports, and reaches every program\n"
		"that the same user runs in this network namespace.\n"
		"\n" AV_OPTIONS_HELP "\n"
		"The exit status is PROGRAM's. It is 1 if PROGRAM succeeded but --check found\n"
		"something in it or its children, 2 for a bad option, 126 if PROGRAM cannot be\n"
		"executed and 127 if it does not exist.\n",
	.main = run);
