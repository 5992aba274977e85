/*
 * Which of our less usual system calls a seccomp filter would kill the process for. We know of the
 * filters that the launcher has tried, and of those that the program installs through libc. Under
 * any other filter no such call is safe.
 */
#pragma once

#include <linux/filter.h>
#include <sched.h>

#include "os/util.h"

/* Hands that knowledge on through exec. */
#define AV_SECCOMP_VARIABLE "ANYVERBS_SECCOMP"

/* The two kinds of short-lived process that share our memory. */
#define AV_TRACER_FLAGS (CLONE_VM | CLONE_FILES | CLONE_UNTRACED | CLONE_CHILD_CLEARTID)
#define AV_ASIDE_FLAGS (CLONE_VM | CLONE_FILES | CLONE_UNTRACED | CLONE_VFORK)

/* Each stands for all the calls that one mechanism makes. */
enum av_call {
	AV_CALL_CLONE = 1 << 0,
	AV_CALL_PTRACE = 1 << 1,
	AV_CALL_USERFAULTFD = 1 << 2,
	AV_CALL_CMA = 1 << 3,
	AV_CALL_MEMFD = 1 << 4,
	AV_ALL_CALLS = (1 << 5) - 1
};

/* For the calling thread. A safe call may still be refused. They read /proc, and keep errno. */
unsigned av_safe_calls(void);
bool av_call_is_safe(enum av_call call);
/* By the filters that we know of. Costs a load. */
bool av_call_is_fatal(enum av_call call);

/* Around a call that may install a filter. filter is NULL for the strict mode. */
void av_before_filter(void);
void av_after_filter(bool installed, const struct sock_fprog *filter);

/* For the launcher: tries the calls in a child if need be, and sets the variable. */
void av_try_filters(void);
