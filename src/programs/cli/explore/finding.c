/* Lays a finding out as the other explanations are, with a command that replays it. */
#include "programs/cli/explore/finding.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "cause/cause.h"
#include "os/say.h"
#include "programs/cli/environment.h"
#include "programs/cli/explore/wording.h"

#define MOST_EXPLAINED 6
#define OUTPUT_LINES 8
#define WIDEST 110
#define PART_BYTES (16 << 10)
#define LONGEST_ESCAPE 6 /* of one byte, in JSON */

struct parts {
	struct av_taken_list taken;
	struct av_text what, cause, fix, where, found;
	char *replay;
};

static struct av_text new_text(size_t size)
{
	return av_text_in(av_must_have(malloc(size)), size);
}

static void add_ending(struct av_text *text, const struct av_trial *trial)
{
	if (trial->hung) {
		av_text_add(text, "was still running after ");
		av_text_add_duration(text, trial->duration);
	} else if (WIFSIGNALED(trial->status)) {
		av_text_add(text, "was killed by SIG%s",
			    sigabbrev_np(WTERMSIG(trial->status)) ?: "RT");
	} else {
		av_text_add(text, "ended with status %d", WEXITSTATUS(trial->status));
	}
}

static void add_output(struct av_text *text, const char *output, unsigned width)
{
	char *copy = av_must_have(strdup(output)), *start = copy + strlen(copy);

	while (start > copy && start[-1] == '\n')
		*--start = '\0';
	for (unsigned lines = 0; start > copy; start--)
		if (start[-1] == '\n' && ++lines == OUTPUT_LINES)
			break;
	if (*start)
		av_text_add_field(text, "output", start, width);
	free(copy);
}

void av_tell_plain_failure(const struct av_trial *trial)
{
	struct av_text text = new_text(4 * (size_t)PART_BYTES);

	add_ending(&text, trial);
	av_say(AV_ERROR, "the command must pass without --chaos, but it %s", text.data);
	text = av_text_in(text.data, text.size);
	add_output(&text, trial->output, 0);
	fputs(text.data, stderr);
	free(text.data);
}

static bool has_control_character(const char *word)
{
	for (const unsigned char *at = (const unsigned char *)word; *at; at++)
		if (*at < ' ' || *at == 0x7f || (*at == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0))
			return true;
	return false;
}

/* Control characters must not reach the terminal, so a word with one is written as $'...'. */
static void put_word(FILE *stream, const char *word)
{
	static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
				    "0123456789._+:-@%,=/";
	bool escaping = has_control_character(word);

	if (*word && *word != '=' && !word[strspn(word, plain)]) {
		fprintf(stream, " %s", word);
		return;
	}
	fputs(escaping ? " $'" : " '", stream);
	for (const unsigned char *at = (const unsigned char *)word; *at; at++)
		if (escaping && !strchr(plain, *at))
			fprintf(stream, "\\%03o", *at);
		else if (*at == '\'')
			fputs("'\\''", stream);
		else
			fputc(*at, stream);
	fputc('\'', stream);
}

static void put_option(const char *option, const char *value, void *stream)
{
	fprintf(stream, " --%s", option);
	if (value)
		put_word(stream, value);
}

static char *replay_command(char **command, const char *chaos)
{
	char *text = NULL;
	size_t size;
	FILE *stream = av_must_have(open_memstream(&text, &size));

	fputs("anyverbs run", stream);
	av_each_option(put_option, stream);
	put_option("chaos", chaos, stream);
	fputs(" --", stream);
	for (; *command; command++)
		put_word(stream, *command);
	fclose(stream);
	return av_must_have(text);
}

static void add_once(struct av_text *text, const char *line)
{
	if (!strstr(text->data, line))
		av_text_add_line(text, "%s", line);
}

static void add_stack(struct av_text *where, const char *labels, const char *stack)
{
	if (*stack)
		av_text_add_line(where, "%s: %s", av_operation_in(labels), stack);
}

static void explain(struct parts *parts, const struct av_taken *taken)
{
	AV_TEXT(cure, 512);

	av_text_add(&parts->what, taken == parts->taken.items ? " only when " : ", and ");
	av_text_add_liberty(&parts->what, taken);
	add_once(&parts->cause, av_liberty_reason(taken));
	av_text_add_cure(&cure, taken);
	add_once(&parts->fix, cure.data);
	add_stack(&parts->where, taken->labels, taken->stack);
	add_stack(&parts->where, taken->other_labels, taken->other_stack);
}

static void compose(struct parts *parts, const struct av_finding *finding)
{
	size_t count = parts->taken.count;

	av_text_add(&parts->what, "the command %s", finding->trial.hung ? "hangs" : "fails");
	for (size_t i = 0; i < AV_MIN(count, (size_t)MOST_EXPLAINED); i++)
		explain(parts, &parts->taken.items[i]);
	if (count > MOST_EXPLAINED)
		av_text_add(&parts->what, ", with %zu more that the replay names",
			    count - MOST_EXPLAINED);
	if (!count) {
		av_text_add(&parts->what,
			    " now and then, even though the device keeps perfect order");
		av_text_add(&parts->cause,
			    "The race is not one of an adapter's. It may lie between "
			    "threads, or between runs that share a port or a file.");
		av_text_add(&parts->fix, "look at the output; with --jobs, try --jobs 1.");
	}
	av_text_add(&parts->found, "with seed %lu, after %lu run%s. The replay ", finding->seed,
		    finding->runs, av_plural(finding->runs));
	add_ending(&parts->found, &finding->trial);
	av_text_add(&parts->found, ", and failed %u time%s in %u.", finding->failures,
		    av_plural(finding->failures), finding->replays);
}

static void print(const struct parts *parts, const struct av_finding *finding)
{
	struct av_text text = new_text(32 * (size_t)PART_BYTES);
	unsigned width = AV_MIN(av_terminal_width(STDOUT_FILENO), (unsigned)WIDEST);
	bool colour = av_wants_colour(STDOUT_FILENO);

	av_text_add(&text, "anyverbs: %serror[%s]%s: %s\n", colour ? "\033[1;31m" : "",
		    av_cause_name(AV_CAUSE_RACE), colour ? "\033[0m" : "", parts->what.data);
	av_text_add_field(&text, "cause", parts->cause.data, width);
	av_text_add_field(&text, "fix", parts->fix.data, width);
	if (parts->where.length)
		av_text_add_field(&text, "at", parts->where.data, width);
	add_output(&text, finding->trial.output, 0);
	av_text_add_field(&text, "found", parts->found.data, width);
	if (finding->trace)
		av_text_add_field(&text, "trace", finding->trace, 0);
	printf("%sTo replay it:\n  %s\n", text.data, parts->replay);
	free(text.data);
}

static void add_member(struct av_text *text, const char *name, const char *value)
{
	av_text_add(text, ",\"%s\":", name);
	av_text_add_json(text, value);
}

static void add_liberties(struct av_text *text, const struct av_taken_list *list)
{
	av_text_add(text, ",\"liberties\":[");
	for (const struct av_taken *taken = list->items; taken < list->items + list->count;
	     taken++) {
		av_text_add(text, "%s{\"class\":\"%c\"", taken == list->items ? "" : ",",
			    av_liberties[taken->kind].class);
		add_member(text, "kind", av_liberties[taken->kind].name);
		add_member(text, "operation", av_operation_in(taken->labels));
		add_member(text, "at", taken->stack);
		if (*taken->other_labels) {
			add_member(text, "passed_by", av_operation_in(taken->other_labels));
			add_member(text, "passed_by_at", taken->other_stack);
		}
		av_text_add(text, "}");
	}
	av_text_add(text, "]");
}

static void record(const struct parts *parts, const struct av_finding *finding, const char *program,
		   int report)
{
	const struct av_trial *trial = &finding->trial;
	struct av_text text =
		new_text(LONGEST_ESCAPE *
			 (8 * (size_t)PART_BYTES + strlen(trial->log) + 3 * strlen(parts->replay)));
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	av_text_add(&text, "{\"time\":%lld.%06ld,\"pid\":%d", (long long)now.tv_sec,
		    now.tv_nsec / 1000, getpid());
	add_member(&text, "program", basename(program));
	add_member(&text, "severity", "error");
	add_member(&text, "code", av_cause_name(AV_CAUSE_RACE));
	add_member(&text, "what", parts->what.data);
	add_member(&text, "cause", parts->cause.data);
	add_member(&text, "fix", parts->fix.data);
	av_text_add(&text, ",\"finding\":true,\"stack\":[]");
	av_text_add(&text, ",\"values\":{\"seed\":%lu,\"failures\":%u,\"replays\":%u}",
		    finding->seed, finding->failures, finding->replays);
	add_liberties(&text, &parts->taken);
	add_member(&text, "chaos", trial->chaos);
	add_member(&text, "replay", parts->replay);
	add_member(&text, "output", trial->output);
	if (finding->trace)
		add_member(&text, "trace", finding->trace);
	av_text_add(&text, "}\n");
	if (write(report, text.data, text.length) != (ssize_t)text.length)
		av_say(AV_WARNING, "cannot write the report: %m");
	free(text.data);
}

void av_tell_finding(const struct av_trials *trials, const struct av_finding *finding, int report)
{
	struct parts parts = {.taken = av_taken_read(finding->trial.log),
			      .replay = replay_command(trials->command, finding->trial.chaos)};
	struct av_text *texts[] = {&parts.what, &parts.cause, &parts.fix, &parts.where,
				   &parts.found};

	for (size_t i = 0; i < AV_COUNT(texts); i++)
		*texts[i] = new_text(PART_BYTES);
	compose(&parts, finding);
	print(&parts, finding);
	if (report >= 0)
		record(&parts, finding, trials->command[0], report);
	for (size_t i = 0; i < AV_COUNT(texts); i++)
		free(texts[i]->data);
	free(parts.replay);
	av_taken_free(&parts.taken);
}
