/* A short-lived process that shares our memory, and stops our other threads with ptrace. */
#pragma once

#include "memory/kernel.h"
#include "memory/region/reason.h"

/* With signals blocked. A brief tracer lets the threads go by itself after some seconds. */
enum av_reason av_tracer_start(bool brief);
void av_tracer_end(void);

/* The kernel's own threads are not stopped. They stay idle only while the caller is held too. */
bool av_tracer_found_workers(void);
bool av_found_workers_are_idle(void);

/* Yama lets a process name one tracer. This is the one to put back after ours. */
void av_note_tracer(unsigned long tracer);

/* False if a new process would be in another PID namespace than we and /proc are. */
bool av_may_clone(void);
/* glibc's clone by a name that nobody intercepts. Arguments after the fourth are as for that. */
int av_clone(int (*body)(void *), void *stack, int flags, void *argument, ...) __asm__("__clone");
void av_await_exit(int child);
