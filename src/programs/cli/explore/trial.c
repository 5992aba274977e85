/* Starts runs through `anyverbs run`, waits for them, and clears up after them. */
#include "programs/cli/explore/trial.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "diag/chaos/log.h"
#include "os/clock.h"
#include "os/say.h"
#include "programs/cli/command.h"
#include "programs/cli/run_file.h"

#define OUTPUT_KEPT 4096
#define LOG_KEPT (64 << 20)
#define LOOK_INTERVAL (500 * AV_MILLISECOND)
#define PLAIN_PROGRESS_INTERVAL (10 * AV_SECOND)

static struct job {
	pid_t pid; /* 0 if the slot is free */
	char *chaos;
	const char *trace;
	int output;
	struct av_run_file log; /* the fabric and the timeline lie beside it */
	uint64_t started;
} jobs[AV_MOST_JOBS];

static sigset_t awaited, inherited;

static _Noreturn void give_up(void)
{
	av_trials_cancel();
	exit(AV_EXIT_USAGE);
}

void *av_must_have(void *memory)
{
	if (!memory) {
		av_say(AV_ERROR, "out of memory");
		give_up();
	}
	return memory;
}

/* A log is not a terminal, so there a line comes only now and then. */
void av_progress(const char *format, ...)
{
	static uint64_t last;
	char line[80];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	if (!last)
		last = av_now();
	if (av_terminal_width(STDERR_FILENO)) {
		fprintf(stderr, "\r%*s\r%s", (int)AV_MIN(av_terminal_width(STDERR_FILENO), 80U) - 1,
			"", line);
	} else if (*line && av_now() >= last + PLAIN_PROGRESS_INTERVAL) {
		fprintf(stderr, "anyverbs: %s\n", line);
		last = av_now();
	}
}

void av_trials_start(void)
{
	static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
	struct sigaction action;

	sigemptyset(&awaited);
	sigaddset(&awaited, SIGCHLD);
	for (size_t i = 0; i < AV_COUNT(endings); i++)
		if (!sigaction(endings[i], NULL, &action) && action.sa_handler != SIG_IGN)
			sigaddset(&awaited, endings[i]);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &awaited, &inherited);
	/* So that we can wait for all of a run, whose ports the next one may need. */
	prctl(PR_SET_CHILD_SUBREAPER, 1);
}

unsigned av_trials_running(void)
{
	unsigned count = 0;

	for (const struct job *job = jobs; job < jobs + AV_MOST_JOBS; job++)
		count += job->pid != 0;
	return count;
}

static char *path_beside_log(const struct job *job, const char *name)
{
	const char *log = job->log.path;
	char *path = NULL;

	return av_must_have(asprintf(&path, "%s.%s", log, name) < 0 ? NULL : path);
}

static _Noreturn void become_run(const struct job *job, char **command)
{
	size_t count = 0;

	while (command[count])
		count++;
	char **arguments = calloc(count + 4, sizeof(*arguments));

	setsid();
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	sigprocmask(SIG_SETMASK, &inherited, NULL);
	dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
	dup2(job->output, STDOUT_FILENO);
	dup2(job->output, STDERR_FILENO);
	setenv("ANYVERBS_FABRIC", path_beside_log(job, "fabric"), 1);
	setenv("ANYVERBS_CHAOS", job->chaos, 1);
	setenv(AV_CHAOS_LOG_VARIABLE, job->log.path, 1);
	if (job->trace)
		setenv("ANYVERBS_TRACE", path_beside_log(job, "trace"), 1);
	if (arguments) {
		memcpy(arguments, (const char *[]){"anyverbs", "run", "--"},
		       3 * sizeof(*arguments));
		memcpy(arguments + 3, command, count * sizeof(*arguments));
		execv("/proc/self/exe", arguments);
	}
	av_say(AV_ERROR, "cannot start a run: %m");
	_exit(AV_EXIT_USAGE);
}

void av_trial_launch(const struct av_trials *trials, const char *chaos, const char *trace)
{
	struct job *job = jobs;

	while (job->pid)
		job++;
	*job = (struct job){.chaos = av_must_have(strdup(chaos)),
			    .trace = trace,
			    .output = memfd_create("output", MFD_CLOEXEC),
			    .started = av_now()};
	if (!av_run_file_create(&job->log, "explore", 0))
		give_up();
	pid_t pid = job->output < 0 || fcntl(job->output, F_SETFL, O_APPEND) ? -1 : fork();

	if (!pid)
		become_run(job, trials->command);
	if (pid < 0) {
		av_say(AV_ERROR, "cannot start a run: %m");
		av_run_file_remove(&job->log);
		give_up();
	}
	job->pid = pid;
}

static char *read_end(int fd, off_t most)
{
	struct stat status = {0};

	fstat(fd, &status);

	off_t length = AV_MIN(status.st_size, most);
	char *text = av_must_have(malloc((size_t)length + 1));
	ssize_t got = pread(fd, text, (size_t)length, status.st_size - length);

	text[AV_MAX(got, 0)] = '\0';
	for (ssize_t i = 0; i < got; i++)
		if (!text[i])
			text[i] = '?';
	return text;
}

/* Only the end is shown, so a command that prints without end must not fill our memory. */
static void trim_output(const struct job *job)
{
	struct stat status;

	if (!fstat(job->output, &status) && status.st_size > OUTPUT_KEPT)
		fallocate(job->output, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
			  status.st_size - OUTPUT_KEPT);
}

static bool save_trace(const struct job *job)
{
	char *path = path_beside_log(job, "trace");
	int from = open(path, O_RDONLY | O_CLOEXEC);
	int to = from < 0 ? -1 : open(job->trace, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
	ssize_t copied = to < 0 ? -1 : 1;

	while (copied > 0)
		copied = sendfile(to, from, NULL, 1 << 30);
	if (copied < 0)
		av_say(AV_WARNING, "cannot save the timeline in \"%s\": %m", job->trace);
	if (from >= 0)
		close(from);
	if (to >= 0)
		close(to);
	free(path);
	return !copied;
}

static int remove_entry(const char *path, const struct stat *status AV_UNUSED, int kind AV_UNUSED,
			struct FTW *place AV_UNUSED)
{
	remove(path);
	return 0;
}

/* Its leader has not been reaped yet, so the number of its group is still its own. */
static int stop(const struct job *job)
{
	int status = 0;

	kill(job->pid, SIGKILL);
	kill(-job->pid, SIGKILL);
	waitpid(job->pid, &status, 0);
	while (waitpid(-job->pid, NULL, 0) > 0)
		;
	return status;
}

static void clear(struct job *job)
{
	*strrchr(job->log.path, '/') = '\0';
	nftw(job->log.path, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
	close(job->log.fd);
	close(job->output);
	free(job->chaos);
	job->pid = 0;
}

void av_trials_cancel(void)
{
	for (struct job *job = jobs; job < jobs + AV_MOST_JOBS; job++)
		if (job->pid) {
			stop(job);
			clear(job);
		}
}

static struct av_trial finish(struct job *job, bool hung)
{
	struct av_trial trial = {.hung = hung, .duration = av_now() - job->started};

	trial.status = stop(job);
	trial.chaos = av_must_have(strdup(job->chaos));
	trial.output = read_end(job->output, OUTPUT_KEPT);
	trial.log = read_end(job->log.fd, LOG_KEPT);
	trial.traced = job->trace && av_trial_failed(&trial) && save_trace(job);
	clear(job);
	return trial;
}

/* Reaps the orphans that have come to us on the way. */
static struct job *ended_job(void)
{
	for (;;) {
		siginfo_t child = {0};

		if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) || !child.si_pid)
			return NULL;
		for (struct job *job = jobs; job < jobs + AV_MOST_JOBS; job++)
			if (job->pid == child.si_pid)
				return job;
		waitpid(child.si_pid, NULL, 0);
	}
}

static void sleep_for(uint64_t time)
{
	struct timespec pause = av_timespec(time);
	int number = sigtimedwait(&awaited, NULL, &pause);

	if (number < 0 || number == SIGCHLD)
		return;
	av_trials_cancel();
	av_progress("%s", "");
	raise(number);
	sigprocmask(SIG_UNBLOCK, &awaited, NULL);
	_exit(128 + number);
}

struct av_trial av_trial_await(struct av_trials *trials)
{
	struct job *job;

	trials->count++;
	while (!(job = ended_job())) {
		uint64_t now = av_now(), pause = LOOK_INTERVAL;

		for (job = jobs; job < jobs + AV_MOST_JOBS; job++) {
			if (!job->pid)
				continue;
			if (now - job->started >= trials->timeout)
				return finish(job, true);
			pause = AV_MIN(pause, trials->timeout - (now - job->started));
			trim_output(job);
		}
		sleep_for(pause);
	}
	return finish(job, false);
}

void av_trial_free(struct av_trial *trial)
{
	free(trial->chaos);
	free(trial->output);
	free(trial->log);
	*trial = (struct av_trial){0};
}
