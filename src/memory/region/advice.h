/* What madvise has set on a mapping, and a new mapping in its place would lack. */
#pragma once

#include "memory/kernel.h"

enum av_advice {
	AV_DONT_FORK = 1 << 0,
	AV_WIPE_ON_FORK = 1 << 1,
	AV_DONT_DUMP = 1 << 2,
};

/* These two run under the lock of memory/region/registry.h. */

void av_note_advice(struct av_range pages);
/* Of the mapping that holds pages.start. */
unsigned av_advice_on(struct av_range pages);

void av_repeat_advice(struct av_range pages, unsigned advice);
