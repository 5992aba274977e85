/* Reads the lines of diag/chaos/log.c. */
#include "programs/cli/explore/taken.h"

#include <stdlib.h>
#include <string.h>

#include "programs/cli/explore/trial.h"

static bool are_labels(const char *text)
{
	static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
				      "0123456789._+:-@%";

	return !*text || (*text == '@' && strlen(text) < AV_CHAOS_LABELS_BYTES &&
			  !text[strspn(text, allowed)]);
}

static bool parse(char *line, struct av_taken *taken)
{
	const char *fields[AV_CHAOS_FIELDS];

	for (unsigned i = 0; i < AV_CHAOS_FIELDS; i++)
		if (!(fields[i] = strsep(&line, "\t")))
			return false;
	unsigned long fact = strtoul(fields[AV_FIELD_FACT], NULL, 10);

	*taken = (struct av_taken){
		.kind = av_liberty_called(fields[AV_FIELD_KIND], strlen(fields[AV_FIELD_KIND])),
		.fact = fact < AV_CHAOS_FACTS ? (enum av_chaos_fact)fact : AV_FACT_TAKEN,
		.labels = fields[AV_FIELD_LABELS],
		.stack = fields[AV_FIELD_STACK],
		.other_labels = fields[AV_FIELD_OTHER_LABELS],
		.other_stack = fields[AV_FIELD_OTHER_STACK],
	};
	return taken->kind && *taken->labels && are_labels(taken->labels) &&
	       are_labels(taken->other_labels);
}

static void add(struct av_taken_list *list, const struct av_taken *taken)
{
	size_t at = 0;

	for (; at < list->count && list->items[at].kind <= taken->kind; at++) {
		struct av_taken *known = &list->items[at];

		if (known->kind != taken->kind || strcmp(known->labels, taken->labels) != 0)
			continue;
		if (taken->fact > known->fact ||
		    (taken->fact == known->fact && !*known->other_labels))
			*known = *taken;
		return;
	}
	list->items = av_must_have(reallocarray(list->items, list->count + 1, sizeof(*taken)));
	memmove(&list->items[at + 1], &list->items[at], (list->count++ - at) * sizeof(*taken));
	list->items[at] = *taken;
}

/* The target does not know whose atomic it met, so only a single one can be meant. */
static void attach_store(struct av_taken_list *list, const struct av_taken *store)
{
	struct av_taken *atomic = NULL;

	for (size_t i = 0; i < list->count; i++) {
		if (list->items[i].kind != AV_SPLIT_ATOMIC)
			continue;
		if (atomic)
			return;
		atomic = &list->items[i];
	}
	if (!atomic)
		return;
	atomic->fact = store->fact;
	atomic->other_labels = store->other_labels;
	atomic->other_stack = store->other_stack;
}

struct av_taken_list av_taken_read(const char *log)
{
	struct av_taken_list list = {.text = av_must_have(strdup(log))};
	struct av_taken taken, store = {0};

	for (char *rest = list.text, *line; (line = strsep(&rest, "\n"));) {
		if (!parse(line, &taken))
			continue;
		if (taken.fact == AV_FACT_WORD_STORED)
			store = taken;
		else
			add(&list, &taken);
	}
	if (store.kind)
		attach_store(&list, &store);
	return list;
}

void av_taken_free(struct av_taken_list *list)
{
	free(list->items);
	free(list->text);
}
