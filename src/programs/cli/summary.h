/* The launcher's side of --summary and --require-traffic. */
#pragma once

#include "os/summary.h"
#include "programs/cli/run_file.h"

/* Creates the file and maps it. NULL after one line on stderr, which names the option. */
const struct av_summary *av_create_summary(struct av_run_file *file, const char *option);
void av_print_summary(const struct av_summary *summary);
/* False after one line on stderr. */
bool av_require_traffic(const struct av_summary *summary);
/* Adds the counts to those of an enclosing `anyverbs run`, if it asked for any. */
void av_pass_summary_up(const struct av_summary *summary);
