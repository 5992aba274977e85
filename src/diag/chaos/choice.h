/* The decisions of --chaos: where a liberty is taken, and for how long. Any lock may be held. */
#pragma once

#include "diag/chaos/place.h"

#define AV_CHAOS_SEQUENCES 24

/* Whether this process runs under --chaos. Only av_chaos_start changes it. */
extern bool av_chaos;

/* Reads the setting once. Returns 0, or EINVAL after saying what is wrong. */
int av_chaos_start(void);

/* One chance to take liberties: the count-th of a sequence that is the same in every run. */
struct av_chance {
	uint64_t sequence;
	uint32_t count;
	const struct av_chaos_place *place; /* or NULL */
};

/*
 * The sequences of one owner, such as a QP. Each line of the program has its own, so a line that
 * runs once is not lost among those that run a million times. Zero it, and set owner.
 */
struct av_chaos_counts {
	uint64_t owner;
	unsigned used;
	struct {
		const void *site;
		const char *name;
		uint32_t count;
	} sequences[AV_CHAOS_SEQUENCES];
};

/* name is a constant such as "READ"; site may be NULL. The caller serialises the counts. */
struct av_chance av_chaos_chance(struct av_chaos_counts *counts, const void *site,
				 const char *name);

struct av_choice {
	uint64_t hold; /* nanoseconds */
	uint64_t bits; /* random, for whatever else there is to choose */
};

/* The answer depends only on the setting, the program's name, the kind and the chance. */
bool av_chaos_takes(enum av_liberty kind, const struct av_chance *chance, struct av_choice *choice);
/* The same for what has no owner but the process: the hold, or 0 if the liberty is not taken. */
uint64_t av_chaos_hold(enum av_liberty kind, const void *site, const char *name);
/* For a liberty that no seed leaves out: whether it applies to the thing with this name. */
bool av_chaos_applies(enum av_liberty kind, const char *name);
/* Whether the setting has the kind at all. */
bool av_chaos_has(enum av_liberty kind);
/* Whether it takes some liberty every time, as a replay does. */
bool av_chaos_has_times(void);

/* Pauses the calling thread, which cannot be cancelled meanwhile. Keeps errno. */
void av_chaos_sleep(uint64_t hold);
