/* Finishes a system call that a hold has cut short, in the thread that made it. */
#pragma once

#include "os/util.h"

struct av_system_call {
	long number, arguments[6], result;
};

/* Set around libc's timed waits. Without it a timeout counts from the first interruption. */
struct av_timed_wait {
	uint64_t began;
	long timeout; /* the argument, to recognise the call by */
};

extern AV_THREAD_LOCAL struct av_timed_wait av_timed_wait;

/* These two go by the registers alone. The first may say so in vain. */
bool av_needs_finishing(const struct av_system_call *call);
bool av_has_timeout(const struct av_system_call *call);

/* Addresses in finish.c. Two bytes before each "signalled" is the way on without a signal. */
extern const char av_finish_signalled[] __attribute__((visibility("hidden")));
extern const char av_step_returned[] __attribute__((visibility("hidden")));
extern const char av_step_signalled[] __attribute__((visibility("hidden")));
