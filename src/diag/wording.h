/* Finding a cause's wording, and filling in its values. */
#pragma once

#include "diag/report.h"
#include "diag/text.h"

struct av_area {
	const char *title;
	const struct av_wording *wording;
};

/* Ends with a NULL title. */
extern const struct av_area av_areas[];

/* NULL if the cause has none. */
const struct av_wording *av_wording_of(enum av_cause_code code);

/*
 * Adds a sentence of a wording with its {names} replaced: by the values, or if there is no cause by
 * <names>. False if a name is not one of the code's.
 */
bool av_text_add_wording(struct av_text *text, const char *sentence, enum av_cause_code code,
			 const struct av_cause *cause, const char *subject);

/* The cause's values as a JSON object: decimal ones as numbers, the others as they print. */
void av_text_add_values(struct av_text *text, const struct av_cause *cause);
