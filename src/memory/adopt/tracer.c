/*
 * A thread stops only on its way out of the kernel, so its direct I/O has ended, and it has left
 * any futex queue. Its call is restarted afterwards, and finds the new page.
 *
 * The tracer has its parent's thread pointer, so it must not touch errno.
 */
#include "memory/adopt/tracer.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "memory/adopt/interrupted.h"
#include "memory/adopt/threads.h"
#include "os/clock.h"
#include "os/seccomp.h"

#define STOP_TIMEOUT (100 * AV_MILLISECOND)
#define STRAGGLER_TIMEOUT (10 * AV_SECOND)
#define BRIEF_HOLD (5 * AV_SECOND)

enum {
	MAX_THREADS = 16384,
	MAX_LISTINGS = 100,
	/*
	 * Of a stat file, counted from the state, and PF_IO_WORKER and PF_USER_WORKER: see proc(5).
	 */
	FLAGS_FIELD = 6,
	WORKER_FLAGS = 0x10 | 0x4000,
};

/* The kernel stores the first when the tracer ends, however it does. */
enum phase {
	ENDED,
	STARTING,
	STOPPING,
	HOLDING,
	RELEASING
};

struct thread {
	int id;
	enum {
		SEIZED,
		INTERRUPTED,
		STOPPED,
		GONE
	} state;
	int signal; /* that it was about to take */
};

static struct tracer {
	_Atomic uint32_t phase;
	enum av_reason reason;
	int id, process, caller, directory;
	bool brief, leader_is_dead, has_workers;
	unsigned count, pending, stopped;
} tracer;
static struct thread threads[MAX_THREADS];
static _Atomic unsigned long programs_tracer;

void av_note_tracer(unsigned long named)
{
	programs_tracer = named;
}

static void set_phase(enum phase from, enum phase to)
{
	uint32_t expected = from;

	if (atomic_compare_exchange_strong(&tracer.phase, &expected, to))
		av_raw_call(SYS_futex, &tracer.phase, FUTEX_WAKE, 1);
}

static void await_end_of(enum phase phase, const struct timespec *timeout)
{
	while (tracer.phase == phase &&
	       av_raw_call(SYS_futex, &tracer.phase, FUTEX_WAIT, phase, timeout) != -ETIMEDOUT)
		av_cpu_relax();
}

static struct thread *find_thread(long id)
{
	for (struct thread *thread = threads; thread < threads + tracer.count; thread++)
		if (thread->id == id && thread->state != GONE)
			return thread;
	return NULL;
}

static bool seize(int id, const char *name AV_UNUSED, void *unused AV_UNUSED)
{
	if (id == tracer.caller || find_thread(id))
		return true;
	if (tracer.count == MAX_THREADS) {
		tracer.reason = AV_REASON_THREADS_BUSY;
	} else if (av_is_kernel_worker(tracer.directory, id)) {
		tracer.has_workers = true;
	} else if (!av_raw_call(SYS_ptrace, PTRACE_SEIZE, id)) {
		threads[tracer.count++] = (struct thread){id, SEIZED, 0};
	} else {
		char state = av_thread_state(tracer.directory, id);

		if (state != 'Z' && state != 'X')
			tracer.reason = AV_REASON_NO_PTRACE;
		tracer.leader_is_dead |= id == tracer.process;
	}
	return !tracer.reason;
}

static void take_reports(void)
{
	int status = 0;

	for (long id; (id = av_raw_call(SYS_wait4, -1, &status, __WALL | WNOHANG)) > 0;) {
		struct thread *thread = find_thread(id);

		if (!thread)
			continue;
		tracer.pending -= thread->state == INTERRUPTED;
		thread->state = WIFSTOPPED(status) ? STOPPED : GONE;
		if (thread->state == GONE)
			continue;
		tracer.stopped++;
		thread->signal = status >> 16 ? 0 : WSTOPSIG(status);
		av_mend_call(thread->id);
	}
}

static bool await_report(uint64_t deadline)
{
	uint64_t child_signal = UINT64_C(1) << (SIGCHLD - 1), now = av_raw_now();
	struct timespec left = av_timespec(deadline > now ? deadline - now : 0);

	return av_raw_call(SYS_rt_sigtimedwait, &child_signal, NULL, &left, sizeof(child_signal)) !=
	       -EAGAIN;
}

static bool stop_seized(uint64_t deadline)
{
	for (struct thread *thread = threads; thread < threads + tracer.count; thread++) {
		if (thread->state != SEIZED)
			continue;
		thread->state = INTERRUPTED;
		tracer.pending++;
		av_raw_call(SYS_ptrace, PTRACE_INTERRUPT, thread->id);
	}
	do
		take_reports();
	while (tracer.pending && await_report(deadline));
	return !tracer.pending;
}

/* The directory has a link for each thread. */
static bool all_are_stopped(void)
{
	struct stat status;

	status.st_nlink = 0;
	av_raw_call(SYS_fstat, tracer.directory, &status);
	return status.st_nlink == 2 + 1 + tracer.stopped + tracer.leader_is_dead;
}

/* All are seized before any is interrupted, so that a refusal disturbs none. */
static enum av_reason stop_all(void)
{
	uint64_t deadline = av_raw_now() + STOP_TIMEOUT;

	for (int listing = 0; listing < MAX_LISTINGS; listing++) {
		unsigned before = tracer.count;

		if (!av_each_number_in(tracer.directory, seize, NULL))
			return AV_REASON_NO_PTRACE;
		if (tracer.reason || tracer.count == before)
			return tracer.reason;
		if (!stop_seized(deadline))
			break;
		if (all_are_stopped())
			return AV_NO_REASON;
	}
	return AV_REASON_THREADS_BUSY;
}

static void detach_stopped(void)
{
	for (struct thread *thread = threads; thread < threads + tracer.count; thread++) {
		if (thread->state != STOPPED)
			continue;
		thread->state = GONE;
		av_raw_call(SYS_ptrace, PTRACE_DETACH, thread->id, 0, thread->signal);
	}
}

/* One that we have woken, and that still waits for a CPU, would see EINTR if we left now. */
static bool has_runnable_straggler(void)
{
	for (const struct thread *thread = threads; thread < threads + tracer.count; thread++) {
		char state = 'X';

		if (thread->state == INTERRUPTED)
			state = av_thread_state(tracer.directory, thread->id);
		if (state == 'R' || state == 't')
			return true;
	}
	return false;
}

static void give_up(void)
{
	uint64_t deadline = av_raw_now() + STRAGGLER_TIMEOUT;

	for (;;) {
		take_reports();
		detach_stopped();
		if (!has_runnable_straggler() || av_raw_now() > deadline)
			return;
		await_report(av_raw_now() + STOP_TIMEOUT);
	}
}

static int trace(void *unused AV_UNUSED)
{
	static const uint64_t default_action[4];
	const struct timespec briefly = av_timespec(BRIEF_HOLD);

	/* An exit or an exec would otherwise wait for us to let go of the dead threads. */
	av_raw_call(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
	if (av_raw_call(SYS_getppid) != tracer.process)
		return 0;
	av_restore_signals(UINT64_MAX);
	av_raw_call(SYS_rt_sigaction, SIGCHLD, default_action, NULL, sizeof(uint64_t));
	await_end_of(STARTING, NULL);
	tracer.reason = stop_all();
	if (tracer.reason) {
		give_up();
		return 0;
	}
	set_phase(STOPPING, HOLDING);
	await_end_of(HOLDING, tracer.brief ? &briefly : NULL);
	detach_stopped();
	return 0;
}

static bool stat_namespace(const char *path, int flags, struct stat *status)
{
	return !av_raw_call(SYS_newfstatat, AT_FDCWD, path, status, flags);
}

bool av_may_clone(void)
{
	static const char for_children[] = "/proc/thread-self/ns/pid_for_children";
	char link[32];
	long length = av_raw_call(SYS_readlinkat, AT_FDCWD, "/proc/self", link, sizeof(link) - 1);
	const char *digits = link;
	struct stat ours, theirs;

	link[AV_MAX(length, 0)] = '\0';
	if ((long)av_parse_number(&digits, 10) != av_raw_call(SYS_getpid))
		return false;
	/* The link leads nowhere while the new namespace is empty. */
	if (!stat_namespace(for_children, 0, &theirs))
		return !stat_namespace(for_children, AT_SYMLINK_NOFOLLOW, &theirs);
	return stat_namespace("/proc/thread-self/ns/pid", 0, &ours) && ours.st_ino == theirs.st_ino;
}

void av_await_exit(int child)
{
	av_raw_call(SYS_wait4, child, NULL, __WALL);
}

/* Without Yama the call fails, and is not needed. */
static void name_tracer(unsigned long id)
{
	if (programs_tracer != PR_SET_PTRACER_ANY)
		av_raw_call(SYS_prctl, PR_SET_PTRACER, id);
}

enum av_reason av_tracer_start(bool brief)
{
	static _Alignas(16) char stack[32 << 10];

	if (!av_can_mend_calls() || !av_may_clone())
		return AV_REASON_NO_PTRACE;
	tracer = (struct tracer){
		.phase = STARTING,
		.process = (int)av_raw_call(SYS_getpid),
		.caller = (int)av_raw_call(SYS_gettid),
		.directory = (int)av_raw_call(SYS_openat, AT_FDCWD, "/proc/self/task",
					      O_RDONLY | O_DIRECTORY | O_CLOEXEC),
		.brief = brief,
	};
	tracer.id = av_clone(trace, stack + sizeof(stack), AV_TRACER_FLAGS, NULL, NULL, NULL,
			     &tracer.phase);
	if (tracer.id > 0) {
		name_tracer((unsigned long)tracer.id);
		set_phase(STARTING, STOPPING);
		await_end_of(STOPPING, NULL);
	}
	if (tracer.phase != HOLDING || brief) { /* a forked child must not inherit it */
		av_raw_call(SYS_close, tracer.directory);
		tracer.directory = -1;
	}
	if (tracer.phase == HOLDING)
		return AV_NO_REASON;
	if (tracer.id > 0)
		av_tracer_end();
	return tracer.reason ? tracer.reason : AV_REASON_NO_PTRACE;
}

void av_tracer_end(void)
{
	set_phase(HOLDING, RELEASING);
	av_await_exit(tracer.id);
	av_raw_call(SYS_close, tracer.directory);
	name_tracer(programs_tracer);
}

bool av_tracer_found_workers(void)
{
	return tracer.has_workers;
}

bool av_found_workers_are_idle(void)
{
	return av_workers_are_idle(tracer.directory);
}
