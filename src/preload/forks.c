/* The calls that make a process and run no fork handlers. The child still needs its own pages. */
#include "preload/forks.h"

#include <errno.h>
#include <sched.h>
#include <stdarg.h>

#include "memory/adopt/hold.h"
#include "memory/region/fork.h"
#include "preload/interpose.h"

/* What the child uses of its stack before it has its pages. */
#define FIRST_FRAMES (16 << 10)

struct start {
	struct av_raw_fork fork;
	int (*body)(void *argument);
	void *argument;
};

static bool shares_memory(uint64_t flags)
{
	if ((flags & (CLONE_VM | CLONE_THREAD | CLONE_VFORK)) == CLONE_VM)
		av_note_sharer();
	return flags & CLONE_VM;
}

long av_fork_by(long (*call)(const long *arguments), const long *arguments, uint64_t flags)
{
	struct av_raw_fork fork;

	if (shares_memory(flags))
		return call(arguments);

	long child = av_begin_raw_fork(&fork, (struct av_range){0, 0}, flags & CLONE_VFORK)
			     ? call(arguments)
			     : -1;

	if (child)
		av_end_raw_fork(&fork, child > 0);
	else
		av_enter_child(&fork);
	return child;
}

static long fork_in_libc(const long *function)
{
	return ((pid_t(*)(void))av_pointer((uint64_t)*function))();
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
AV_INTERPOSE(pid_t, _Fork, void)
{
	long function = (long)AV_NEXT(_Fork);

	return (pid_t)av_fork_by(fork_in_libc, &function, 0);
}

static int start_child(void *argument)
{
	const struct start *start = argument;

	av_enter_child(&start->fork);
	return start->body(start->argument);
}

AV_INTERPOSE(int, clone, int (*body)(void *), char *stack, int flags, void *argument, ...)
{
	struct start start = {.body = body, .argument = argument};
	va_list list;

	va_start(list, argument);

	void *parent_id = va_arg(list, void *), *tls = va_arg(list, void *);
	void *child_id = va_arg(list, void *);

	va_end(list);
	if (!body || !stack || shares_memory((unsigned)flags))
		return AV_NEXT(clone)(body, stack, flags, argument, parent_id, tls, child_id);

	__typeof__(&shim_clone) next = AV_NEXT(clone);
	int child = av_begin_raw_fork(&start.fork, av_range_at(stack - FIRST_FRAMES, FIRST_FRAMES),
				      flags & CLONE_VFORK)
			    ? next(start_child, stack, flags, &start, parent_id, tls, child_id)
			    : -1;

	av_end_raw_fork(&start.fork, child > 0);
	return child;
}
