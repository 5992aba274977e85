/* The table of causes, for reading. */
#include "programs/cli/error_page.h"

#include <stdio.h>
#include <string.h>

#include "diag/names.h"
#include "diag/statuses.h"
#include "diag/wording.h"

static void add_status(struct av_text *text, const char *before, enum ibv_wc_status status)
{
	av_text_add(text, "%s%s (%d)", before, av_name(AV_NAMES_STATUS, status), status);
}

void av_text_add_symptom(struct av_text *text, enum av_cause_code code)
{
	struct av_outcome outcome = av_outcome(&(struct av_cause){.code = code});

	if (code == AV_CAUSE_INJECTED_STATUS || code == AV_CAUSE_INJECTED_ERRNO ||
	    outcome.effect == AV_EFFECT_NONE)
		return;
	if (outcome.effect == AV_EFFECT_CALL) {
		av_text_add_name(text, AV_NAMES_ERRNO, (uint64_t)outcome.error);
	} else if (outcome.effect == AV_EFFECT_EVENT) {
		av_text_add_name(text, AV_NAMES_EVENT, (uint64_t)outcome.event);
	} else {
		add_status(text, "", outcome.status);
		if (outcome.effect == AV_EFFECT_NAK && outcome.event == AV_NO_EVENT)
			add_status(text, "; the receive gets ", outcome.receive_status);
		else if (outcome.effect == AV_EFFECT_NAK)
			av_text_add(text, "; the target gets %s",
				    av_name(AV_NAMES_EVENT, (uint64_t)outcome.event));
	}
}

static void print_cell(const char *text)
{
	putchar(' ');
	for (; *text; text++) {
		if (strchr("|<*", *text))
			putchar('\\');
		putchar(*text == '\n' ? ' ' : *text);
	}
	fputs(" |", stdout);
}

static void print_row(const struct av_wording *wording)
{
	AV_TEXT(symptom, 256);
	AV_TEXT(fix, 2048);

	av_text_add_symptom(&symptom, wording->code);
	av_text_add_wording(&fix, wording->fix ? wording->fix : "", wording->code, NULL, NULL);
	printf("| `%s` |", av_cause_name(wording->code));
	print_cell(wording->summary);
	print_cell(symptom.data);
	print_cell(fix.data);
	putchar('\n');
}

void av_print_error_page(void)
{
	const struct av_status_meaning *meaning;

	puts("# Error codes\n\n"
	     "Each message carries one of these codes, as in `anyverbs: error[rkey-range]`. The codes are\n"
	     "stable. [debugging.md](debugging.md) says how to read a message, and `anyverbs explain CODE`\n"
	     "prints one entry. `anyverbs explain --markdown` writes this page.\n\n"
	     "A status is that of an RC request. UC and UD drop what the target refuses, and succeed.");
	for (const struct av_area *area = av_areas; area->title; area++) {
		if (area->wording->code)
			printf("\n## %s\n\n| Code | Cause | The program sees | Fix |\n|---|---|---|---|\n",
			       area->title);
		for (const struct av_wording *wording = area->wording; wording->code; wording++)
			print_row(wording);
	}
	puts("\n## Completion statuses\n\n| Number | Name | Meaning |\n|---|---|---|");
	for (unsigned status = 0; (meaning = av_status_meaning(status)); status++)
		printf("| %u | `%s` | %s |\n", status, av_name(AV_NAMES_STATUS, status),
		       meaning->meaning);
}
