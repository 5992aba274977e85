/* Tells the user, and --report, what `explore` has found. */
#pragma once

#include "programs/cli/explore/shrink.h"

/* The finding goes to stdout. report is a descriptor, or -1. */
void av_tell_finding(const struct av_trials *trials, const struct av_finding *finding, int report);
/* On stderr: how a run without --chaos ended, and the end of its output. */
void av_tell_plain_failure(const struct av_trial *trial);
