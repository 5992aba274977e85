/* Writing a report to stderr and to the report file. For diag/ alone. */
#pragma once

#include "diag/report.h"

void av_output_report(const struct av_report *report);
/* That the report with this headline, made earlier, has happened count more times. */
void av_output_repeats(enum av_severity severity, enum av_cause_code code, const char *what,
		       uint64_t count);
