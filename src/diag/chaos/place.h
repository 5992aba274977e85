/* Where in a program a liberty is taken, in words that are the same in every run. */
#pragma once

#include "diag/chaos/spec.h"

struct av_chaos_place {
	const char *name;                   /* of what happens there, such as "READ" or "RTU" */
	char labels[AV_CHAOS_LABELS_BYTES]; /* the line, its callers and the name, for rules */
	char stack[512];                    /* as messages show it; empty if it is not known */
};

/*
 * Call it while the site is on the stack. name is a constant, and site may be NULL. Each place is
 * made once and never freed. NULL if memory is short. Any lock may be held.
 */
const struct av_chaos_place *av_chaos_place(const void *site, const char *name);

/* The clock of all holds. It stands still while a place is made, which takes milliseconds. */
uint64_t av_chaos_now(void);
/* A time of that clock, as a deadline for av_now's. */
uint64_t av_chaos_deadline(uint64_t time);

/* In a forked child. */
void av_chaos_places_forget(void);
