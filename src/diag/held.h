/* Refusals that correct programs provoke on purpose. Each is shown only if it seems to matter. */
#pragma once

#include "diag/report.h"

/*
 * A test for a capability. It is shown if it is the last thing that the program tried before it
 * exits with a failure.
 */
void av_hold_probe(const struct av_report *report);
/* The program has gone on, or has met something else that explains its failure. */
void av_forget_probe(void);

/*
 * A try in a search, as for a free port. It is shown after a second or at exit, unless one works.
 */
void av_hold_try(const struct av_report *report);
void av_forget_tries(void);

/* In a forked child. */
void av_held_forget(void);
