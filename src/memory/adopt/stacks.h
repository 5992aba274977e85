/* Finds threads' stacks, which must not move: the kernel writes to them, and cannot wait. */
#pragma once

#include "memory/kernel.h"

/* Not under the lock of memory/region/registry.h, since it may allocate. */
void av_stacks_start(void);

/* Whether pages hold the calling thread's live frames or its TLS. */
bool av_holds_this_thread(struct av_range pages);

/* Each narrows *pages to their lowest run without such a part. Its end stays above their start. */
void av_avoid_this_thread(struct av_range *pages);
void av_avoid_other_threads(struct av_range mapping, struct av_range *pages);
