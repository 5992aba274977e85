/* The table of causes, for reading. */
#pragma once

#include "cause/cause.h"
#include "diag/text.h"

/* What a program sees of a cause: its errno, its statuses or its event. Nothing for advice. */
void av_text_add_symptom(struct av_text *text, enum av_cause_code code);

/* docs/errors.md, on stdout. */
void av_print_error_page(void);
