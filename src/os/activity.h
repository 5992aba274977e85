/* What the scheduler has done with a process's threads. */
#pragma once

#include "os/util.h"

/* Times are in nanoseconds since each thread began. */
struct av_activity {
	uint64_t delayed;     /* all threads, on a run queue; a wait shows only once it has ended */
	uint64_t ran;         /* the runnable threads, on a CPU; it lags by up to one tick */
	uint32_t runnable_id; /* differs between sets of runnable threads */
	uint16_t threads, runnable;
	bool stopped; /* by a signal or a debugger */
	bool in_call; /* for the caller to set: it is inside a slow call of ours */
};

/* Adds each thread of the process but the calling one. False if /proc does not show them. */
bool av_activity_add(struct av_activity *activity, int pid);
