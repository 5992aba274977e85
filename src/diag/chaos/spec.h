/*
 * The value of --chaos: SEED, then words after commas. A word is `default`, `all`, `none`, -KIND or
 * KIND[@LABEL]...[=TIME]. Replay commands are kept for years, so no meaning may change.
 */
#pragma once

#include "diag/chaos/liberty.h"
#include "diag/text.h"

#define AV_CHAOS_MAX_RULES 256
#define AV_CHAOS_LABELS_BYTES 320

/* A liberty that is confined to some places, or that is taken every time. */
struct av_chaos_rule {
	enum av_liberty kind;
	uint64_t hold;                      /* 0 leaves each decision to the seed */
	char labels[AV_CHAOS_LABELS_BYTES]; /* as "@client.c:41@READ"; a place needs them all */
};

struct av_chaos_spec {
	uint64_t seed;
	uint32_t kinds; /* a bit for each that the seed may take anywhere */
	uint32_t named; /* those that no seed leaves out altogether */
	unsigned rule_count;
	struct av_chaos_rule rules[AV_CHAOS_MAX_RULES];
};

/* False after a message that points at the mistake. */
bool av_chaos_read(const char *text, struct av_chaos_spec *spec);
/* The same for the words without a seed, as `explore --kinds` takes them. */
bool av_chaos_read_kinds(const char *text, struct av_chaos_spec *spec);

/* Adds "@" and the label, with %XX for each byte that a shell or this syntax would act on. */
void av_chaos_add_label(struct av_text *text, const char *label);
/* Whether each of the wanted labels is among the others. */
bool av_chaos_labels_match(const char *wanted, const char *labels);
