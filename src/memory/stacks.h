/* Finds threads' stacks, which must not move: the kernel writes to them, and cannot wait. */
#pragma once

#include "memory/maps.h"

/* Whether pages, which lie in the mapping, hold the calling thread's live frames or its TLS. */
bool av_holds_this_thread(struct av_range pages);
/* Whether they may be part of another thread's stack or TLS. */
bool av_holds_other_thread(const struct av_mapping *mapping, struct av_range pages);
