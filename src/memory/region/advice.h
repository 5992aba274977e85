/* What madvise has set on a mapping, and a new mapping in its place would lack. */
#pragma once

#include "memory/kernel.h"

enum av_advice {
	AV_DONT_FORK = 1 << 0,
	AV_WIPE_ON_FORK = 1 << 1,
	AV_DONT_DUMP = 1 << 2,
	AV_HUGE_PAGES = 1 << 3,
	AV_NO_HUGE_PAGES = 1 << 4,
};

/* What an argument of madvise sets and clears. False if it does neither. */
bool av_decode_advice(int argument, unsigned *set, unsigned *cleared);

/* These run under the registry's lock. */

void av_note_advice(struct av_range pages, unsigned advice);
/* Of the mapping that holds pages.start, which is not adopted. */
unsigned av_advice_on(struct av_range pages);
/* Whether the program has given advice about huge pages here or nearby. It asks no file. */
bool av_may_have_huge_advice(struct av_range pages);

void av_repeat_advice(struct av_range pages, unsigned advice);
