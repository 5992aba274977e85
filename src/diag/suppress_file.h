/*
 * The file of --suppress. Each line is CODE, then any of function=, object= and file=, each with a
 * pattern. Users keep such files, so what is valid today stays valid and means the same.
 */
#pragma once

#include "cause/cause.h"
#include "diag/site.h"

enum av_suppress_key {
	AV_SUPPRESS_FUNCTION,
	AV_SUPPRESS_OBJECT,
	AV_SUPPRESS_FILE,
	AV_SUPPRESS_KEYS
};

struct av_suppression {
	const char *code;
	const char *patterns[AV_SUPPRESS_KEYS]; /* NULL where the line has none */
};

struct av_suppressions {
	size_t count;
	struct av_suppression *lines;
	char *text;
};

/* False after one line on stderr, which points at the mistake. */
bool av_suppressions_read(const char *path, struct av_suppressions *suppressions);
void av_suppressions_free(struct av_suppressions *suppressions);

bool av_suppression_has_code(const struct av_suppression *line, enum av_cause_code code);
/* Whether one frame of the place fits all of the line's patterns. */
bool av_suppression_has_place(const struct av_suppression *line, const struct av_place *place);

/* The line that suppresses this code at this place. */
void av_text_add_suppression(struct av_text *text, enum av_cause_code code,
			     const struct av_place *place);
