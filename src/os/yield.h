/* A thread that keeps polling an empty CQ gives its CPU to threads that have work. */
#pragma once

#include "os/util.h"

#define AV_YIELD_TABLE_BYTES (1024 * AV_CACHE_LINE)

/*
 * Takes a zeroed table that all processes share, and a number that is unique to this process. Call
 * it again after fork. Without it pollers do not notice each other.
 */
void av_yield_start(void *table, uint32_t process);

/* This thread's, in a row. A poll that finds something sets it to 0. */
extern AV_THREAD_LOCAL unsigned av_empty_polls;
/* With no lock held. */
void av_yield_after_empty_poll(void);
/* The thread has armed a CQ or taken an event, so its next few empty polls are no spinning. */
void av_yield_about_to_sleep(void);
