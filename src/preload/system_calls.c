/* syscall and prctl, by which a program may fork, install a seccomp filter or name its tracer. */
#include <dlfcn.h>
#include <errno.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <stdarg.h>
#include <sys/prctl.h>

#include "memory/adopt/tracer.h"
#include "memory/maps.h"
#include "os/seccomp.h"
#include "preload/forks.h"

/* Sanitizers and allocators make these calls before instrumented code or dlsym can run. */
#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))
#define EXPORTED __attribute__((visibility("default"))) EARLY

enum {
	NUMBER,
	WORDS = 7
};

static long (*next_syscall)(long number, ...);
static int (*next_prctl)(int option, ...);

__attribute__((constructor)) static void find_next(void)
{
	next_syscall = dlsym(RTLD_NEXT, "syscall");
	next_prctl = dlsym(RTLD_NEXT, "prctl");
}

EARLY static long pass_on(const long *words)
{
	if (next_syscall)
		return next_syscall(words[0], words[1], words[2], words[3], words[4], words[5],
				    words[6]);

	long result =
		av_raw_call(words[0], words[1], words[2], words[3], words[4], words[5], words[6]);

	if (av_raw_failed(result))
		errno = (int)-result;
	return av_raw_failed(result) ? -1 : result;
}

EARLY static long pass_prctl_on(const long *words)
{
	return next_prctl ? next_prctl((int)words[1], words[2], words[3], words[4], words[5])
			  : pass_on(words);
}

static long install_filter(long (*call)(const long *words), const long *words, bool strict)
{
	av_before_filter();

	long result = call(words);
	bool listens = words[NUMBER] == SYS_seccomp && words[2] & SECCOMP_FILTER_FLAG_NEW_LISTENER;

	av_after_filter(!result || (result > 0 && listens),
			strict ? NULL : av_pointer((uint64_t)words[3]));
	return result;
}

EARLY static long control(long (*call)(const long *words), const long *words)
{
	if ((int)words[1] == PR_SET_SECCOMP)
		return install_filter(call, words, words[2] == SECCOMP_MODE_STRICT);

	long result = call(words);

	if ((int)words[1] == PR_SET_PTRACER && !result)
		av_note_tracer((int)words[2] == -1 ? PR_SET_PTRACER_ANY : (unsigned long)words[2]);
	return result;
}

/* A child on another stack cannot return through us. */
static long clone_3(const long *words)
{
	const struct clone_args *options = av_pointer((uint64_t)words[1]);

	if (!options || !av_can_touch(av_range_at(options, CLONE_ARGS_SIZE_VER0), false) ||
	    options->stack)
		return pass_on(words);
	return av_fork_by(pass_on, words, options->flags);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
EXPORTED long syscall(long number, ...)
{
	long words[WORDS] = {number};
	va_list list;

	va_start(list, number);
	for (int i = 1; i < WORDS; i++)
		words[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_prctl)
		return control(pass_on, words);
	if (number == SYS_seccomp && (unsigned)words[1] <= SECCOMP_SET_MODE_FILTER)
		return install_filter(pass_on, words,
				      (unsigned)words[1] == SECCOMP_SET_MODE_STRICT);
#ifdef SYS_fork
	if (number == SYS_fork)
		return av_fork_by(pass_on, words, 0);
#endif
	if (number == SYS_clone && !words[2])
		return av_fork_by(pass_on, words, (uint64_t)words[1]);
	return number == SYS_clone3 ? clone_3(words) : pass_on(words);
}

EXPORTED int prctl(int option, ...)
{
	long words[WORDS] = {SYS_prctl, option};
	va_list list;

	va_start(list, option);
	for (int i = 2; i < WORDS - 1; i++)
		words[i] = va_arg(list, long);
	va_end(list);
	return (int)control(pass_prctl_on, words);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
