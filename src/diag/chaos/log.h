/*
 * What a process tells `anyverbs explore`: each kind of liberty that it took at each place, and
 * what it saw meanwhile. A line goes out before the liberty has its effect, since that may be a
 * crash.
 */
#pragma once

#include "diag/chaos/place.h"

#define AV_CHAOS_LOG_VARIABLE "ANYVERBS_CHAOS_LOG"

/* The fields of a line, between tabs. A fact is a number; the other place may be empty. */
enum av_chaos_field {
	AV_FIELD_KIND,
	AV_FIELD_FACT,
	AV_FIELD_LABELS,
	AV_FIELD_STACK,
	AV_FIELD_OTHER_LABELS,
	AV_FIELD_OTHER_STACK,
	AV_CHAOS_FIELDS
};

extern bool av_chaos_logging;

void av_chaos_log_start(void);
/* Repeats cost a look-up. Does nothing without a place. Keeps errno. Any lock may be held. */
void av_chaos_log(enum av_liberty kind, enum av_chaos_fact fact, const struct av_chaos_place *place,
		  const struct av_chaos_place *other);
/* In a forked child. */
void av_chaos_log_forget(void);

/* Appends the text in one write, so that the lines of several processes do not mix. */
void av_chaos_append(const char *path, const struct av_text *text);
