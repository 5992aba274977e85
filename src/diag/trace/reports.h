/* Explanations in --trace. */
#pragma once

#include "diag/report.h"

/* Does nothing without --trace. */
void av_trace_report(const struct av_report *report);
