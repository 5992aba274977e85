/* Finds threads' stacks and TLS, which stay where they are: a forked child starts out on them. */
#pragma once

#include "memory/maps.h"

#define AV_THREAD_PARTS 3

/* Not under the registry's lock, since it may allocate. */
void av_stacks_prepare(void);

/* The pages of the calling thread's live frames, its errno and its descriptor. */
void av_this_thread(struct av_range parts[AV_THREAD_PARTS]);
bool av_holds_this_thread(struct av_range pages);

/*
 * Shortens *pages to a first run that is all of that kind, or all not, and says which. Given the
 * mapping that holds them, it looks for every thread's whole stack too.
 */
bool av_starts_on_stack(struct av_range *pages, const struct av_mapping *mapping);
