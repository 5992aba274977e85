/*
 * Finds the line at which a thread of this process stores to a word while an atomic on that word is
 * split. `explore` joins that line to the atomic's, which another process has logged.
 */
#pragma once

#include <stdbool.h>

/* Whether this run is one of `explore`'s last, which are worth the cost. */
bool av_contender_is_sought(void);
/* Watches for a while, unless it does so already or has found a line. */
void av_contender_watch(const void *word);
/* In a forked child. */
void av_contender_forget(void);
