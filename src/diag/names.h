/* The names of verbs constants, for messages and for reading what a user types. */
#pragma once

#include "diag/text.h"

enum av_name_set {
	AV_NAMES_ACCESS,
	AV_NAMES_STATE,
	AV_NAMES_MASK,
	AV_NAMES_OPCODE,
	AV_NAMES_QPTYPE,
	AV_NAMES_MTU,
	AV_NAMES_STATUS,
	AV_NAMES_EVENT,
	AV_NAMES_ERRNO,
	AV_NAME_SETS
};

/* "?" if the value has no name. */
const char *av_name(enum av_name_set set, uint64_t value);
/* The same, but a number if it has none, and flags joined by "|". */
void av_text_add_name(struct av_text *text, enum av_name_set set, uint64_t value);

/* Takes a name in either case, with or without its prefix such as IBV_WC_, or its number. */
bool av_name_parse(enum av_name_set set, const char *word, uint64_t *value);

/* The set that a suffix in causes/ stands for, such as "access"; AV_NAME_SETS if there is none. */
enum av_name_set av_name_set_called(const char *suffix);

/* How many letters must be changed, added or dropped to make one word of the other. */
unsigned av_word_distance(const char *a, const char *b);
