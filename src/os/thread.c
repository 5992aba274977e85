/* Starting and counting our threads, and ending the process when only they are left. */
#include "os/thread.h"

#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/fork.h"
#include "os/tasks.h"
#include "os/util.h"

/* Small, because mlockall makes all of it resident. */
#define STACK_BYTES (512 << 10)
#define SLICE (100 * AV_MICROSECOND)
#define LONGEST_NAP (100 * AV_MILLISECOND)
/* glibc allocates for the value of a key beyond these. */
#define KEYS_IN_PLACE 32

/* The low half counts our threads, late at their start and early at their end. The high half counts
 * the changes. */
static _Atomic uint64_t census;
#define STARTED ((UINT64_C(1) << 32) + 1)
#define ENDED ((UINT64_C(1) << 32) - 1)

static size_t stack_bytes = STACK_BYTES;
static pthread_key_t main_key;
static _Atomic bool main_may_be_gone, watching;
static sigset_t main_mask;

struct thread_start {
	char name[16];
	void (*body)(void *argument);
	void *argument;
};

/* Since Linux 6.12 a short slice lets a waking thread preempt one that spins. Before, it is
 * ignored. */
static void ask_for_short_slice(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} attributes = {0};

	if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) ||
	    attributes.policy != SCHED_OTHER)
		return;
	attributes.runtime = SLICE;
	syscall(SYS_sched_setattr, 0, &attributes, 0);
}

static void *run_own_thread(void *argument)
{
	struct thread_start start = *(struct thread_start *)argument;

	free(argument);
	prctl(PR_SET_NAME, start.name);
	ask_for_short_slice();
	start.body(start.argument);
	census += ENDED;
	return NULL;
}

static int create_thread(struct thread_start *start, size_t stack, bool on_any_cpu)
{
	pthread_attr_t attributes;
	pthread_t thread;
	cpu_set_t cpus;
	sigset_t all, saved;

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	if (stack)
		pthread_attr_setstacksize(&attributes, stack);
	memset(&cpus, 0xff, sizeof(cpus));
	if (on_any_cpu)
		pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);

	int error = pthread_create(&thread, &attributes, run_own_thread, start);

	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	pthread_attr_destroy(&attributes);
	return error;
}

static int start_thread(const char *name, size_t stack, void (*body)(void *), void *argument)
{
	struct thread_start *start = calloc(1, sizeof(*start));

	if (!start)
		return ENOMEM;
	memcpy(start->name, name, strnlen(name, sizeof(start->name) - 1));
	start->body = body;
	start->argument = argument;

	int error = create_thread(start, stack, true);

	if (error) /* a sandbox may forbid setting the affinity */
		error = create_thread(start, stack, false);
	if (error == EINVAL) /* a tunable may have reserved more thread-local storage */
		error = create_thread(start, 0, false);
	if (error)
		free(start);
	else
		census += STARTED;
	return error;
}

static unsigned count_in(uint64_t state)
{
	return (unsigned)AV_MAX((int32_t)state, 0);
}

unsigned av_own_threads(void)
{
	return count_in(census);
}

/*
 * glibc calls exit when its last thread ends, and counts ours. No event tells us that the program's
 * last one has gone, so once main has ended, this thread looks. If the census is the same before
 * and after, each thread that it counts was among those that the kernel counted.
 */
static void exit_after_last_thread(void *unused AV_UNUSED)
{
	struct av_tasks tasks = {0};

	for (uint64_t nap = AV_MILLISECOND;; nap = AV_MIN(2 * nap, LONGEST_NAP)) {
		struct timespec pause = av_timespec(nap);

		nanosleep(&pause, NULL);

		uint64_t before = census;
		int threads = av_tasks_count(&tasks);
		bool last =
			threads > 0 && (unsigned)threads == count_in(before) && census == before;

		/* Without /proc we cannot tell, but the process must still answer to signals. */
		if (last || threads == -ENOENT)
			pthread_sigmask(SIG_SETMASK, &main_mask, NULL);
		if (last)
			exit(0);
	}
}

/* Called after each change of either condition, so the later of two at once sees both. */
static void watch_if_needed(void)
{
	if (main_may_be_gone && census && !atomic_exchange(&watching, true) &&
	    start_thread("anyverbs-exit", 0, exit_after_last_thread, NULL))
		watching = false;
}

int av_start_own_thread(const char *name, void (*body)(void *argument), void *argument)
{
	int error = start_thread(name, stack_bytes, body, argument);

	watch_if_needed();
	return error;
}

int av_start_callback_thread(const char *name, void (*body)(void *argument), void *argument)
{
	int error = start_thread(name, 0, body, argument);

	watch_if_needed();
	return error;
}

/* The destructor of main's key, which pthread_exit and cancellation run, but exit does not. */
static void main_ends(void *unused AV_UNUSED)
{
	pthread_sigmask(SIG_SETMASK, NULL, &main_mask);
	main_may_be_gone = true;
	watch_if_needed();
}

static void in_child(void)
{
	census = 0;
	watching = false;
	main_may_be_gone = main_key >= KEYS_IN_PLACE || pthread_setspecific(main_key, &main_key);
}

/* glibc takes each thread's static thread-local storage out of its stack. */
static int add_storage(struct dl_phdr_info *object, size_t size AV_UNUSED, void *unused AV_UNUSED)
{
	for (unsigned i = 0; i < object->dlpi_phnum; i++)
		if (object->dlpi_phdr[i].p_type == PT_TLS)
			stack_bytes += object->dlpi_phdr[i].p_memsz + object->dlpi_phdr[i].p_align;
	return 0;
}

__attribute__((constructor)) static void prepare_threads(void)
{
	static const struct av_fork_handlers handlers = {.child = in_child};
	bool has_key = !pthread_key_create(&main_key, main_ends);

	if (!has_key)
		main_key = KEYS_IN_PLACE;
	/* If another thread has loaded us with dlopen, nothing will tell us of main's end. */
	main_may_be_gone =
		!has_key || gettid() != getpid() || pthread_setspecific(main_key, &main_key);
	dl_iterate_phdr(add_storage, NULL);
	av_on_fork(AV_FORK_THREADS, &handlers);
}
