/*
 * Finds the line at which the calling thread touches a buffer that the adapter still owns. A
 * hardware watchpoint of perf_event_open notes the instruction, with no signal and no debugger.
 */
#pragma once

#include <stdbool.h>

struct av_watchpoint;

/* On the word at that address. NULL if the processor or the kernel has none to give. */
struct av_watchpoint *av_watchpoint_set(const void *address, bool on_loads_too);
/* From any thread. Removes it, and returns the site of the first access, or NULL. */
const void *av_watchpoint_take(struct av_watchpoint *watchpoint);
