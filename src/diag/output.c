/*
 * The two forms of a report. Each goes out in one write, so that those of several processes do not
 * mix. No descriptor is kept, since the program may close it.
 */
#include "diag/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "diag/site.h"
#include "diag/suppress_file.h"
#include "diag/wording.h"
#include "os/kept.h"
#include "os/scratch.h"
#include "os/settings.h"

#define PART_SIZE 1024
#define WIDEST 110

static const struct {
	const char *name, *colour;
} severities[] = {
	[AV_ERROR] = {"error", "\033[1;31m"},
	[AV_WARNING] = {"warning", "\033[1;33m"},
	[AV_NOTE] = {"note", "\033[1;36m"},
};

/* On the heap, since the caller's stack may be small. */
struct draft {
	char what[PART_SIZE], cause[3 * PART_SIZE], fix[PART_SIZE], where[PART_SIZE];
	char suppression[PART_SIZE / 4]; /* empty unless --check has made the report */
	struct av_place place;
	/* Room for all of the above with every byte escaped. */
	char output[64 * PART_SIZE];
};

static void write_all(int fd, const struct av_text *text)
{
	for (size_t done = 0; done < text->length;) {
		ssize_t written = write(fd, text->data + done, text->length - done);

		if (written <= 0 && errno != EINTR)
			return;
		done += (size_t)AV_MAX(written, 0);
	}
}

static bool append_to(const char *path, int flags, const struct av_text *text)
{
	int fd = av_open_kept(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | flags,
			      0666);

	if (fd < 0)
		return false;
	bool whole = write(fd, text->data, text->length) == (ssize_t)text->length;

	return !close(fd) && whole;
}

static void append_to_report(const struct av_text *line)
{
	static _Atomic bool complained;

	if (!append_to(av_settings()->report, O_CREAT, line) && !atomic_exchange(&complained, true))
		av_say(AV_WARNING, "cannot write the report to \"%s\": %m", av_settings()->report);
}

/* `anyverbs run --check` counts the bytes of this file. */
static void count_finding(void)
{
	const char *path = secure_getenv("ANYVERBS_FINDINGS");

	if (path)
		append_to(path, 0, &(struct av_text){.data = "!", .length = 1});
}

static void add_headline(struct av_text *text, enum av_severity severity, enum av_cause_code code,
			 const char *what)
{
	bool colour = av_wants_colour(STDERR_FILENO);

	av_text_add(text, "anyverbs: %s%s[%s]%s: ", colour ? severities[severity].colour : "",
		    severities[severity].name, av_cause_name(code), colour ? "\033[0m" : "");
	av_text_add_plain(text, what, strlen(what));
	av_text_add(text, "\n");
}

static void print(const struct av_report *report, struct draft *draft)
{
	struct av_text text = av_text_in(draft->output, sizeof(draft->output));
	const char *const fields[][2] = {
		{"cause", draft->cause}, {"fix", draft->fix}, {"at", draft->where}};
	unsigned width = av_terminal_width(STDERR_FILENO);

	width = AV_MIN(width, WIDEST);
	add_headline(&text, report->severity, report->cause->code, draft->what);
	for (size_t i = 0; !report->brief && i < AV_COUNT(fields); i++)
		if (*fields[i][1])
			av_text_add_field(&text, fields[i][0], fields[i][1], width);
	/* Never broken, since it is there to be copied. */
	if (*draft->suppression)
		av_text_add(&text, "  suppress: %s\n", draft->suppression);
	write_all(STDERR_FILENO, &text);
}

static void add_member(struct av_text *text, const char *name, const char *value)
{
	av_text_add(text, ",\"%s\":", name);
	av_text_add_json(text, value);
}

static void begin_json(struct av_text *text, enum av_severity severity, enum av_cause_code code,
		       const char *what)
{
	struct timespec now;
	AV_TEXT(program, 128);

	clock_gettime(CLOCK_REALTIME, &now);
	av_text_add(text, "{\"time\":%lld.%06ld,\"pid\":%d", (long long)now.tv_sec,
		    now.tv_nsec / 1000, getpid());
	av_text_add(&program, "%s", program_invocation_short_name);
	add_member(text, "program", program.data);
	add_member(text, "severity", severities[severity].name);
	add_member(text, "code", av_cause_name(code));
	add_member(text, "what", what);
}

static void add_json_stack(struct av_text *text, const struct av_place *place)
{
	av_text_add(text, ",\"stack\":[");
	for (unsigned i = 0; i < place->count; i++) {
		const struct av_stack_frame *frame = &place->frames[i];

		av_text_add(text, "%s{\"offset\":\"0x%" PRIxPTR "\"", i ? "," : "", frame->offset);
		add_member(text, "object", frame->object);
		if (*frame->function)
			add_member(text, "function", frame->function);
		if (frame->line) {
			add_member(text, "file", frame->file);
			av_text_add(text, ",\"line\":%u", frame->line);
		}
		av_text_add(text, "}");
	}
	av_text_add(text, "]");
}

static void record(const struct av_report *report, struct draft *draft)
{
	struct av_text text = av_text_in(draft->output, sizeof(draft->output));

	begin_json(&text, report->severity, report->cause->code, draft->what);
	add_member(&text, "cause", draft->cause);
	add_member(&text, "fix", draft->fix);
	av_text_add(&text, ",\"finding\":%s,\"values\":", report->finding ? "true" : "false");
	av_text_add_values(&text, report->cause);
	add_json_stack(&text, &draft->place);
	if (*draft->suppression)
		add_member(&text, "suppress", draft->suppression);
	av_text_add(&text, "}\n");
	append_to_report(&text);
}

static void compose(const struct av_report *report, struct draft *draft)
{
	enum av_cause_code code = report->cause->code;
	const struct av_wording *wording = av_wording_of(code);
	struct av_text what = av_text_in(draft->what, sizeof(draft->what));
	struct av_text cause = av_text_in(draft->cause, sizeof(draft->cause));
	struct av_text fix = av_text_in(draft->fix, sizeof(draft->fix));
	struct av_text where = av_text_in(draft->where, sizeof(draft->where));
	struct av_text suppression = av_text_in(draft->suppression, sizeof(draft->suppression));

	av_text_add(&what, "%s", report->what);
	if (wording)
		av_text_add_wording(&cause, wording->cause, code, report->cause, report->subject);
	else
		av_text_add_values(&cause, report->cause);
	if (report->evidence && *report->evidence)
		av_text_add_line(&cause, "%s", report->evidence);
	if (report->fix)
		av_text_add(&fix, "%s", report->fix);
	else if (wording && wording->fix)
		av_text_add_wording(&fix, wording->fix, code, report->cause, report->subject);
	av_site_resolve(report->site, &draft->place);
	av_text_add_place(&where, &draft->place);
	if (report->finding || (av_settings()->check && report->severity == AV_WARNING))
		av_text_add_suppression(&suppression, code, &draft->place);
}

/* The caller may hold locks, so it must not be cancelled in open or write. */
static int forbid_cancelling(void)
{
	int before;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
	return before;
}

void av_output_report(const struct av_report *report)
{
	const struct av_settings *settings = av_settings();
	bool wanted = !settings->quiet || settings->report;
	struct draft *draft = wanted ? malloc(sizeof(*draft)) : NULL;
	int cancelling = forbid_cancelling();

	if (report->finding)
		count_finding();
	if (draft) {
		compose(report, draft);
		if (!settings->quiet)
			print(report, draft);
		if (settings->report)
			record(report, draft);
		free(draft);
	} else if (!settings->quiet) {
		av_say(report->severity, "%s", report->what);
	}
	pthread_setcancelstate(cancelling, NULL);
}

void av_output_repeats(enum av_severity severity, enum av_cause_code code, const char *what,
		       uint64_t count)
{
	int cancelling = forbid_cancelling();
	AV_TEXT(summary, PART_SIZE / 4);
	AV_SCRATCH(char, line, (size_t)2 * PART_SIZE);
	struct av_text text = av_text_in(line, (size_t)2 * PART_SIZE);

	if (!av_settings()->quiet) {
		av_text_add(&summary, "%" PRIu64 " more like this: %s", count, what);
		add_headline(&text, AV_NOTE, code, summary.data);
		write_all(STDERR_FILENO, &text);
	}
	if (av_settings()->report) {
		text.length = 0;
		begin_json(&text, severity, code, what);
		av_text_add(&text, ",\"repeats\":%" PRIu64 "}\n", count);
		append_to_report(&text);
	}
	pthread_setcancelstate(cancelling, NULL);
}
