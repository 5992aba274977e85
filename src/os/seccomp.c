/* Keeps count of the filters that we know of, and of the calls that they kill for. */
#include "os/seccomp.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/raw_call.h"
#include "os/scratch.h"
#include "os/seccomp_filter.h"

/* The number of filters, and then their fatal calls. The width is fixed, for changes in place. */
#define FORMAT "%04x:%02x"

enum {
	VALUE_LENGTH = 7,
	STATUS_BYTES = 16 << 10
};

/* With the first argument, which filters often test. A second of -1 makes each call fail. */
static const struct {
	unsigned calls;
	int number;
	long argument;
} uses[] = {
	{AV_ALL_CALLS, SYS_openat, AT_FDCWD},
	{AV_CALL_CLONE, SYS_clone, AV_ASIDE_FLAGS},
	{AV_CALL_CLONE | AV_CALL_PTRACE, SYS_wait4, 1},
	{AV_CALL_PTRACE, SYS_clone, AV_TRACER_FLAGS},
	{AV_CALL_PTRACE, SYS_ptrace, PTRACE_SEIZE},
	{AV_CALL_PTRACE, SYS_ptrace, PTRACE_INTERRUPT},
	{AV_CALL_PTRACE, SYS_ptrace, PTRACE_DETACH},
#if defined(__x86_64__)
	{AV_CALL_PTRACE, SYS_ptrace, PTRACE_GETREGS},
	{AV_CALL_PTRACE, SYS_ptrace, PTRACE_SETREGS},
#endif
	{AV_CALL_PTRACE, SYS_prctl, PR_SET_PDEATHSIG},
	{AV_CALL_PTRACE, SYS_prctl, PR_SET_PTRACER},
	{AV_CALL_PTRACE, SYS_rt_sigtimedwait, 0},
	{AV_CALL_PTRACE, SYS_getppid, 0},
	{AV_CALL_PTRACE, SYS_clock_gettime, 1},
	{AV_CALL_USERFAULTFD, SYS_userfaultfd, O_CLOEXEC | 1},
	{AV_CALL_CMA, SYS_process_vm_readv, 0},
	{AV_CALL_CMA, SYS_process_vm_writev, 0},
	{AV_CALL_MEMFD, SYS_memfd_create, 0},
	{AV_CALL_MEMFD, SYS_ftruncate, -1},
};

static _Atomic unsigned known_filters, fatal_calls, installing;

__attribute__((constructor)) static void read_variable(void)
{
	const char *value = getenv(AV_SECCOMP_VARIABLE);
	char *rest;

	if (!value || strlen(value) != VALUE_LENGTH)
		return;
	known_filters += (unsigned)strtoul(value, &rest, 16);
	fatal_calls |= *rest == ':' ? (unsigned)strtoul(rest + 1, NULL, 16) : AV_ALL_CALLS;
}

/* Before Linux 5.9 the kernel tells only whether there is any. */
static unsigned count_filters(void)
{
	AV_SCRATCH(char, status, STATUS_BYTES);
	long fd =
		av_raw_call(SYS_openat, AT_FDCWD, "/proc/thread-self/status", O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return av_raw_call(SYS_prctl, PR_GET_SECCOMP) > 0;

	long length = av_raw_call(SYS_read, fd, status, STATUS_BYTES - 1);

	av_raw_call(SYS_close, fd);
	status[AV_MAX(length, 0)] = '\0';

	const char *field = strstr(status, "\nSeccomp_filters:");

	if (field)
		return (unsigned)strtoul(strchr(field, ':') + 1, NULL, 10);
	return length == STATUS_BYTES - 1 || strstr(status, "\nSeccomp:\t2");
}

bool av_call_is_fatal(enum av_call call)
{
	return av_acquire(&installing) || av_load(&fatal_calls) & call;
}

unsigned av_safe_calls(void)
{
	if (installing || fatal_calls == AV_ALL_CALLS || count_filters() > known_filters)
		return 0;
	return AV_ALL_CALLS & ~fatal_calls;
}

bool av_call_is_safe(enum av_call call)
{
	return !av_call_is_fatal(call) && av_safe_calls() & call;
}

void av_before_filter(void)
{
	installing++;
}

static void write_value(char value[VALUE_LENGTH + 1])
{
	snprintf(value, VALUE_LENGTH + 1, FORMAT, known_filters & 0xffff, fatal_calls & 0xff);
}

void av_after_filter(bool installed, const struct sock_fprog *filter)
{
	char *value = getenv(AV_SECCOMP_VARIABLE);

	if (installed) {
		for (size_t i = 0; i < AV_COUNT(uses); i++)
			if (!filter || av_filter_kills(filter, uses[i].number, uses[i].argument))
				fatal_calls |= uses[i].calls;
		known_filters++;
		if (value && strlen(value) == VALUE_LENGTH)
			write_value(value);
	}
	installing--;
}

static int do_nothing(void *unused AV_UNUSED)
{
	return 0;
}

static void make_calls(unsigned calls)
{
	static _Alignas(16) char stack[16 << 10];
	static pid_t cleared;

	for (size_t i = 0; i < AV_COUNT(uses); i++) {
		if (!(uses[i].calls & calls))
			continue;
		if (uses[i].number != SYS_clone) {
			av_raw_call(uses[i].number, uses[i].argument, -1);
			continue;
		}

		int child = clone(do_nothing, stack + sizeof(stack), (int)uses[i].argument, NULL,
				  NULL, NULL, &cleared);

		if (child > 0)
			waitpid(child, NULL, __WALL);
	}
}

/* The child has no exit signal, so an ignored SIGCHLD cannot take its status away. */
static bool survives(unsigned calls)
{
	long child = av_raw_call(SYS_clone, 0);
	int status = 1;

	if (!child) {
		prctl(PR_SET_DUMPABLE, 0);
		make_calls(calls);
		av_raw_call(SYS_exit_group, 0);
	}
	return child > 0 && waitpid((pid_t)child, &status, __WALL) == child && !status;
}

void av_try_filters(void)
{
	unsigned filters = count_filters();
	char value[VALUE_LENGTH + 1];

	if (filters != known_filters) {
		bool harmless = !filters || survives(AV_ALL_CALLS);

		fatal_calls = 0;
		for (unsigned call = 1; !harmless && call < AV_ALL_CALLS; call *= 2)
			fatal_calls |= survives(call) ? 0 : call;
		known_filters = filters;
	}
	write_value(value);
	setenv(AV_SECCOMP_VARIABLE, value, 1);
}
