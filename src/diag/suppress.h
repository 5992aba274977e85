/* --suppress: reports that the user has chosen not to see. */
#pragma once

#include "diag/report.h"

/* Reads the file, if there is one. Returns 0, or an errno after one line on stderr. */
int av_suppress_start(void);

/* Reads only the report's code and site. Any lock may be held. */
bool av_suppressed(const struct av_report *report);
