/* Starts the workers, kills and stops them, and audits the survivors for leaks. */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "soak/board.h"
#include "soak/flaps.h"
#include "support/harness.h"

#define STEP_MS 5
#define STOP_EVERY_MS 250
#define SHORT_STOP_MS 300
#define LONG_STOP_MS 3000 /* more than a hasty session's timeout */
#define AUDIT_EVERY_S 120
#define AUDIT_TIMEOUT_STEPS (90000 / STEP_MS)
#define LOG_TAIL_BYTES 5000

struct worker {
	pid_t pid;
	uint64_t resume_ms; /* 0 unless it is stopped */
};

static struct worker workers[WORKERS];
static uint64_t started_ms, kill_count, stop_count;

/* How far a gauge may lie above its first reading: caches fill, and tables touch more pages. */
static const struct {
	const char *name;
	uint64_t slack;
} gauges[GAUGE_COUNT] = {
	[DESCRIPTORS] = {"descriptors", 8},
	[MAPPINGS] = {"mappings", 48},
	[THREADS] = {"threads", 1},
	[HEAP_KIB] = {"heap KiB", 2048},
	[PRIVATE_KIB] = {"private KiB", 65536},
	[ARENA_KIB] = {"arena KiB", 2048},
	[PAGES_KIB] = {"adopted KiB", 16384},
};

static unsigned elapsed_s(void)
{
	return (unsigned)((now_ms() - started_ms) / 1000);
}

static void start(unsigned n)
{
	char program[PATH_MAX] = "", command[256];
	int ready[2];

	assert_true(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
	snprintf(
		command, sizeof(command),
		"exec $ON_%c anyverbs run --net eth0,eth1 --memory %s%s -- \"$0\" --worker %u --life %u >log.%u 2>&1",
		'A' + host_of(n), memory_of(n), is_mlx5(n) ? " --as mlx5" : "", n,
		board->stations[n].life, n);
	assert_ok(pipe2(ready, O_CLOEXEC));
	workers[n] = (struct worker){.pid = fork()};
	if (workers[n].pid < 0)
		fail_with("cannot fork: %m");
	if (workers[n].pid) {
		/* A child that is stopped before its prctl would outlive us. */
		close(ready[1]);
		assert_ok(read(ready[0], command, 1));
		close(ready[0]);
		return;
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	execl("/bin/sh", "sh", "-c", command, program, NULL);
	_exit(127);
}

static char *log_of(unsigned n)
{
	char path[32];

	snprintf(path, sizeof(path), "log.%u", n);
	return read_text(path);
}

static _Noreturn void give_up(unsigned n, const char *why)
{
	char *log = log_of(n);
	size_t length = strlen(log);

	printf("%s\nsoak: FAILED after %u s: worker %u (--memory %s%s) %s\n",
	       log + (length > LOG_TAIL_BYTES ? length - LOG_TAIL_BYTES : 0), elapsed_s(), n,
	       memory_of(n), is_mlx5(n) ? " --as mlx5" : "", why);
	exit(1);
}

static void check_end(unsigned n, int status, bool killed)
{
	char why[64], *log = log_of(n);
	/* A kill may catch a worker that is still describing its failure. */
	bool failed = strstr(log, "FAILED: ") || strstr(log, "error: Failure!");

	free(log);
	if (killed && !failed && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
		return;
	snprintf(why, sizeof(why), WIFSIGNALED(status) ? "died of signal %d" : "exited with %d",
		 WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
	give_up(n, why);
}

static void end(unsigned n)
{
	int status;

	board->stations[n].life++;
	kill(workers[n].pid, SIGKILL);
	waitpid(workers[n].pid, &status, 0);
	check_end(n, status, true);
	workers[n] = (struct worker){0};
}

/* One step of time: sees to the workers that have ended, or have been stopped long enough. */
static void step(void)
{
	sleep_ms(STEP_MS);
	for (unsigned n = 0; n < WORKERS; n++) {
		int status;

		if (workers[n].pid && waitpid(workers[n].pid, &status, WNOHANG) > 0)
			check_end(n, status, false);
		if (workers[n].resume_ms && now_ms() >= workers[n].resume_ms) {
			kill(workers[n].pid, SIGCONT);
			workers[n].resume_ms = 0;
		}
	}
}

static void stop_one(void)
{
	unsigned n = random_below(WORKERS);
	uint64_t length = random_below(20) ? 1 + random_below(SHORT_STOP_MS) : LONG_STOP_MS;

	if (workers[n].resume_ms)
		return;
	kill(workers[n].pid, SIGSTOP);
	workers[n].resume_ms = now_ms() + length;
	stop_count++;
}

static void kill_one(void)
{
	unsigned n = SURVIVORS + random_below(WORKERS - SURVIVORS);

	end(n);
	start(n);
	kill_count++;
}

static uint64_t growth(unsigned n, enum gauge gauge)
{
	static uint64_t first[SURVIVORS][GAUGE_COUNT];
	uint64_t now = board->stations[n].gauges[gauge];

	if (board->audit == 1)
		first[n][gauge] = now;
	return now > first[n][gauge] ? now - first[n][gauge] : 0;
}

/* With all their peers dead and their sessions over, the survivors must hold what they did before.
 */
static void audit(void)
{
	while (is_flapping())
		step();
	board->idle_survivors = 0;
	board->audit++;
	for (unsigned n = SURVIVORS; n < WORKERS; n++)
		end(n);
	for (unsigned n = 0, steps = 0; n < SURVIVORS;
	     n += board->stations[n].audited == board->audit) {
		if (steps++ > AUDIT_TIMEOUT_STEPS)
			give_up(n, "hangs");
		step();
	}
	printf("%7u %6" PRIu64, elapsed_s(), kill_count);
	for (enum gauge gauge = 0; gauge < GAUGE_COUNT; gauge++) {
		uint64_t sum = 0;

		for (unsigned n = 0; n < SURVIVORS; n++)
			sum += board->stations[n].gauges[gauge];
		printf("  %*" PRIu64, (int)strlen(gauges[gauge].name), sum);
	}
	putchar('\n');
	for (enum gauge gauge = 0; gauge < GAUGE_COUNT; gauge++)
		for (unsigned n = 0; n < SURVIVORS; n++) {
			char why[96];

			snprintf(why, sizeof(why), "has leaked %" PRIu64 " %s", growth(n, gauge),
				 gauges[gauge].name);
			if (growth(n, gauge) > gauges[gauge].slack)
				give_up(n, why);
		}
	board->audit++;
}

/* Kills are spread evenly, so that their number does not depend on the machine. */
static void run_period(uint64_t length_ms, uint64_t kills)
{
	uint64_t begin = now_ms(), next_stop = begin, killed = 0;

	for (unsigned n = 0; n < WORKERS; n++)
		if (!workers[n].pid)
			start(n);
	while (now_ms() < begin + length_ms || killed < kills) {
		step();
		if (killed < kills && now_ms() >= begin + length_ms * (killed + 1) / (kills + 1)) {
			kill_one();
			killed++;
		}
		flap_now_and_then();
		if (now_ms() >= next_stop) {
			stop_one();
			next_stop = now_ms() + random_below(2 * STOP_EVERY_MS);
		}
	}
}

static bool report(void)
{
	static const char *const names[] = {
#define X(name, text) text,
		EACH_COUNTER(X)
#undef X
	};
	bool complete = true;

	for (enum add_count what = 0; what < COUNTER_COUNT; what++) {
		printf("%12" PRIu64 "  %s\n", board->counters[what], names[what]);
		complete &= board->counters[what] > 0;
	}
	printf("%12" PRIu64 "  timeouts in hasty sessions\n", board->hasty_timeouts);
	printf("%12" PRIu64 "  timeouts while an end was starved of the CPU\n",
	       board->starved_timeouts);
	printf("soak: %s after %u s, %" PRIu64 " kills and %" PRIu64 " stops\n",
	       complete ? "passed" : "FAILED, as some kind of work never ran,", elapsed_s(),
	       kill_count, stop_count);
	return complete;
}

int supervise(unsigned seconds, unsigned kills, uint64_t seed)
{
	uint64_t periods = seconds / AUDIT_EVERY_S < 3 ? 3 : seconds / AUDIT_EVERY_S;
	char text[24];

	snprintf(text, sizeof(text), "%" PRIu64, seed);
	setenv("TEST_SEED", text, 1);
	/* Cached stacks follow the peak number of threads, and would look like a leak. */
	setenv("GLIBC_TUNABLES", "glibc.pthread.stack_cache_size=0", 1);
	started_ms = now_ms();
	printf("What the %d survivors hold together, at each audit:\nseconds  kills", SURVIVORS);
	for (enum gauge gauge = 0; gauge < GAUGE_COUNT; gauge++)
		printf("  %s", gauges[gauge].name);
	putchar('\n');
	for (uint64_t period = 1; period <= periods; period++) {
		uint64_t length_ms = seconds * 1000ULL / periods;
		uint64_t due_ms = started_ms + period * length_ms, now = now_ms();

		/* The last audit's time comes out of this period, up to half of it. */
		run_period(due_ms > now + length_ms / 2 ? due_ms - now : length_ms / 2,
			   kills * period / periods - kill_count);
		audit();
	}
	for (unsigned n = 0; n < SURVIVORS; n++)
		end(n);
	return report() ? 0 : 1;
}
