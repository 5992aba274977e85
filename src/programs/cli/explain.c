/* `anyverbs explain`: what a code, a completion status or an adapter's hex dump means. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "diag/mlx5/dump.h"
#include "diag/names.h"
#include "diag/statuses.h"
#include "diag/wording.h"
#include "programs/cli/command.h"
#include "programs/cli/error_page.h"

#define LONGEST_INPUT (16 << 20)
#define WIDTH 100
#define FARTHEST_GUESS 3

static void print_field(const char *label, const char *body)
{
	unsigned width = av_terminal_width(STDOUT_FILENO);
	AV_TEXT(text, 4096);

	av_text_add_field(&text, label, body, width ? AV_MIN(width, WIDTH) : WIDTH);
	fputs(text.data, stdout);
}

static void print_sentence(const char *label, const char *sentence, enum av_cause_code code)
{
	AV_TEXT(text, 2048);

	if (!sentence)
		return;
	av_text_add_wording(&text, sentence, code, NULL, NULL);
	print_field(label, text.data);
}

static void explain_code(const struct av_wording *wording)
{
	AV_TEXT(symptom, 256);

	printf("%s: %s\n", av_cause_name(wording->code), wording->summary);
	av_text_add_symptom(&symptom, wording->code);
	if (symptom.length)
		print_field("shows", symptom.data);
	print_sentence("cause", wording->cause, wording->code);
	print_sentence("fix", wording->fix, wording->code);
}

static bool gives_status(enum av_cause_code code, enum ibv_wc_status status)
{
	struct av_outcome outcome = av_outcome(&(struct av_cause){.code = code});

	if (!status || code == AV_CAUSE_INJECTED_STATUS || outcome.effect == AV_EFFECT_CALL ||
	    outcome.effect >= AV_EFFECT_EVENT)
		return false;
	return outcome.status == status ||
	       (outcome.effect == AV_EFFECT_NAK && outcome.receive_status == status);
}

static void print_summary(const struct av_wording *wording)
{
	printf("  %-26s %s\n", av_cause_name(wording->code), wording->summary);
}

static void explain_status(enum ibv_wc_status status)
{
	const struct av_status_meaning *meaning = av_status_meaning(status);
	unsigned causes = 0;

	printf("%s (%d), \"%s\"\n", av_name(AV_NAMES_STATUS, status), status, meaning->text);
	print_field("means", meaning->meaning);
	for (const struct av_area *area = av_areas; area->title; area++) {
		for (const struct av_wording *wording = area->wording; wording->code; wording++) {
			if (!gives_status(wording->code, status))
				continue;
			if (!causes++)
				puts("\nIts causes:");
			print_summary(wording);
		}
	}
	if (causes)
		puts("\n`anyverbs explain CODE` says more of each. Under `anyverbs run`, the program's\n"
		     "failure comes with the one that applies.");
}

static void list_codes(void)
{
	for (const struct av_area *area = av_areas; area->title; area++) {
		if (area->wording->code)
			printf("%s%s\n", area == av_areas ? "" : "\n", area->title);
		for (const struct av_wording *wording = area->wording; wording->code; wording++)
			print_summary(wording);
	}
}

/* Also finds the status in a line that a program printed. The longest text wins. */
static bool find_status(const char *query, uint64_t *status)
{
	const struct av_status_meaning *meaning;
	size_t longest = 0;

	if (av_name_parse(AV_NAMES_STATUS, query, status))
		return true;
	for (unsigned i = 1; (meaning = av_status_meaning(i)); i++) {
		if (strlen(meaning->text) > longest &&
		    (strcasestr(query, meaning->text) ||
		     strcasestr(query, av_name(AV_NAMES_STATUS, i)))) {
			longest = strlen(meaning->text);
			*status = i;
		}
	}
	return longest;
}

/* Also finds the code in a headline: error[code]. */
static const struct av_wording *find_code(const char *query)
{
	for (enum av_cause_code code = 1; code < AV_CAUSE_COUNT; code++) {
		AV_TEXT(bracketed, 64);

		av_text_add(&bracketed, "[%s]", av_cause_name(code));
		if (!strcasecmp(query, av_cause_name(code)) || strstr(query, bracketed.data))
			return av_wording_of(code);
	}
	return NULL;
}

static int refuse(const char *query)
{
	const char *nearest = NULL;
	unsigned least = FARTHEST_GUESS + 1;
	AV_TEXT(word, 61);

	av_text_add(&word, "%s", query);
	for (unsigned i = 1;
	     word.length > FARTHEST_GUESS && i <= AV_CAUSE_COUNT + IBV_WC_GENERAL_ERR; i++) {
		const char *name = i < AV_CAUSE_COUNT
					   ? av_cause_name(i)
					   : av_name(AV_NAMES_STATUS, i - AV_CAUSE_COUNT);

		if (av_word_distance(word.data, name) < least) {
			least = av_word_distance(word.data, name);
			nearest = name;
		}
	}
	if (nearest)
		av_say(AV_ERROR, "\"%s\" is no code or status; did you mean \"%s\"?", word.data,
		       nearest);
	else
		av_say(AV_ERROR,
		       "\"%s\" is no code, status or hex dump; `anyverbs explain` lists the codes",
		       word.data);
	return EXIT_FAILURE;
}

static int answer(const char *query)
{
	const struct av_wording *wording = find_code(query);
	enum ibv_wc_status dumped;
	uint64_t status;

	if (wording) {
		explain_code(wording);
	} else if (av_mlx5_explain_dump(query, stdout, &dumped)) {
		if (dumped && av_status_meaning(dumped)) {
			putchar('\n');
			explain_status(dumped);
		}
	} else if (find_status(query, &status)) {
		explain_status((enum ibv_wc_status)status);
	} else {
		return refuse(query);
	}
	return EXIT_SUCCESS;
}

static bool read_input(struct av_text *query)
{
	query->length = fread(query->data, 1, query->size, stdin);
	if (query->length == query->size || ferror(stdin))
		return false;
	for (size_t i = 0; i < query->length; i++)
		if (!query->data[i])
			query->data[i] = ' ';
	while (query->length && strchr(" \r\n", query->data[query->length - 1]))
		query->length--;
	query->data[query->length] = '\0';
	return true;
}

static int explain(int argc, char **argv)
{
	static const struct option options[] = {{"markdown", no_argument, NULL, 'm'}, {0}};
	static char buffer[LONGEST_INPUT];
	struct av_text query = av_text_in(buffer, sizeof(buffer));

	if (av_next_option(argc, argv, options) == 'm') {
		if (optind < argc)
			return av_usage_error("--markdown takes no code");
		av_print_error_page();
		return EXIT_SUCCESS;
	}
	if (optind == argc) {
		list_codes();
		return EXIT_SUCCESS;
	}
	for (int i = optind; i < argc; i++)
		av_text_add(&query, "%s%s", i > optind ? " " : "", argv[i]);
	if (!strcmp(query.data, "-") && !read_input(&query))
		return av_usage_error("the input cannot be read, or is longer than 16 MiB");
	return answer(query.data);
}

AV_COMMAND(
	explain, .arguments = "[CODE | STATUS | DUMP | -]",
	.summary = "explain an error code or a completion status",
	.help = "Explains the CODE of one of our messages, such as rkey-range. A STATUS may come\n"
		"from any adapter, as a number (12), a name (IBV_WC_RETRY_EXC_ERR) or the line\n"
		"that a program printed. A DUMP is an mlx5 CQE or WQE in hex, from a log. With -,\n"
		"it is read from stdin. With no argument, lists every code.\n"
		"\n"
		"Options:\n"
		"  --markdown  print the reference page of all codes\n"
		"\n"
		"The exit status is 1 if the argument is not known.\n",
	.main = explain);
