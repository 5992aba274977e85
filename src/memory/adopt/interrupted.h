/* Hides a hold from the system call that it has interrupted. */
#pragma once

#include "os/util.h"

/* Not under the registry's lock. */
void av_interrupted_prepare(void);

/* Only x86-64 has the code. */
bool av_can_mend_calls(void);
/* In the tracer, for a thread that has just stopped. */
void av_mend_call(int thread);
