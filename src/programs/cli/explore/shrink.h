/* From a seed that fails to the fewest liberties under which the command still does. */
#pragma once

#include "programs/cli/explore/trial.h"

struct av_finding {
	struct av_trial trial;      /* the smallest that failed; its value of --chaos replays it */
	unsigned failures, replays; /* how often that value failed when it was tried again */
	unsigned long seed, runs; /* the seed that found it, and how many had been tried by then */
	const char *trace;        /* the file with its timeline, or NULL */
};

/* The finding comes with its trial and its seed. */
void av_shrink(struct av_trials *trials, struct av_finding *finding);
/* Replays it with a timeline, and sets its trace if that fails too. */
void av_trace_finding(struct av_trials *trials, struct av_finding *finding, const char *path);
