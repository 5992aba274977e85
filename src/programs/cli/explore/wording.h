/* A liberty in plain words. */
#pragma once

#include "programs/cli/explore/taken.h"

/* What happened, as a clause to follow "when". */
void av_text_add_liberty(struct av_text *text, const struct av_taken *taken);
/* Why an adapter may do that, and what the program must do. Each is one or more sentences. */
const char *av_liberty_reason(const struct av_taken *taken);
void av_text_add_cure(struct av_text *text, const struct av_taken *taken);
/* The last of the labels, such as "READ". */
const char *av_operation_in(const char *labels);
