/* Threads that poll on the same CPU take turns, so that none spins away the others' time. */
#pragma once

#include "os/util.h"

#define AV_YIELD_TABLE_BYTES (1024 * AV_CACHE_LINE)

/*
 * Takes a zeroed table that all processes share, and a number that is unique to this process. Call
 * it again after fork. Without it nobody yields.
 */
void av_yield_start(void *table, uint32_t process);
/* Call after a poll that found nothing, with no lock held. */
void av_yield_if_crowded(void);
/* The thread has armed a CQ or taken an event, so its next few empty polls are no spinning. */
void av_yield_about_to_sleep(void);
