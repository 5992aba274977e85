/*
 * Finds the line at which a thread touches a buffer that the adapter still owns. A
 * hardware watchpoint of perf_event_open notes the instruction, with no signal and no debugger.
 */
#pragma once

#include <stdbool.h>

struct av_watchpoint;

/* Thread 0 is the caller. NULL if the processor or the kernel has none to give. */
struct av_watchpoint *av_watchpoint_set(int thread, const void *address, bool on_loads_too);
/* From any thread. Removes it, and returns the site of the first access, or NULL. */
const void *av_watchpoint_take(struct av_watchpoint *watchpoint);
