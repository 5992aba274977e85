/* Decides which reports are shown: repeats fold into a count, and probes are held back. */
#include "diag/report.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "diag/held.h"
#include "diag/names.h"
#include "diag/output.h"
#include "diag/site.h"
#include "diag/suppress.h"
#include "diag/trace/reports.h"
#include "os/clock.h"
#include "os/engine.h"
#include "os/fork.h"
#include "os/lock.h"
#include "os/settings.h"

#define FOLDS 256
#define HEADLINE_SIZE 160
/* A call that is refused again with other values is another mistake, up to a point. */
#define VARIANTS 3
#define FIRST_SUMMARY AV_SECOND
#define SUMMARY_GROWTH 10
#define LONGEST_SUMMARY (600 * AV_SECOND)

AV_THREAD_LOCAL const void *av_call_site;

/* The reports with one code and site. */
struct fold {
	uint64_t key; /* 0 while unused */
	uint64_t variants[VARIANTS];
	unsigned variant_count;
	enum av_severity severity;
	enum av_cause_code code;
	uint64_t repeats; /* since the last summary */
	uint64_t interval, due;
	char what[HEADLINE_SIZE];
};

static void summarise_due(struct av_timer *timer);

/* Nothing is written, and no other lock is taken, under this one. */
static struct av_lock lock;
static _Atomic unsigned being_written;
static struct fold folds[FOLDS];
static _Atomic unsigned folds_made;
static struct av_timer summary_timer = {.expired = summarise_due};

static uint64_t mix(uint64_t hash, const void *data, size_t length)
{
	for (size_t i = 0; i < length; i++)
		hash = (hash ^ ((const unsigned char *)data)[i]) * UINT64_C(0x100000001b3);
	return hash;
}

static uint64_t key_of(const struct av_report *report)
{
	uint64_t hash = mix(report->cause->code * 4 + report->severity, &report->site,
			    sizeof(report->site));

	if (report->brief && report->cause->code == AV_CAUSE_PORT_DOWN)
		hash = mix(hash, report->what, strlen(report->what));
	/* A call's subject tells its mistakes apart; a request's only names one peer of many. */
	if (report->subject && av_outcome(report->cause).effect == AV_EFFECT_CALL)
		hash = mix(hash, report->subject, strlen(report->subject));
	return hash | 1;
}

static uint64_t variant_of(const struct av_report *report)
{
	bool is_call = av_outcome(report->cause).effect == AV_EFFECT_CALL;

	return is_call ? mix(1, report->cause->value, sizeof(report->cause->value)) : 0;
}

static struct fold *find_fold(uint64_t key)
{
	for (unsigned i = 0; i < AV_MIN(folds_made, FOLDS); i++)
		if (folds[i].key == key)
			return &folds[i];
	return NULL;
}

/* Under the lock. Returns when its summary is due, or 0 if the report is not a repeat. */
static uint64_t count_repeat(struct fold *fold, uint64_t variant)
{
	bool seen = fold && fold->variant_count == VARIANTS;

	for (unsigned i = 0; fold && i < fold->variant_count; i++)
		seen |= fold->variants[i] == variant;
	if (!seen)
		return 0;
	if (!fold->repeats++)
		fold->due = av_now() + fold->interval;
	return fold->due;
}

static void output_summary(const struct fold *fold)
{
	if (fold->repeats)
		av_output_repeats(fold->severity, fold->code, fold->what, fold->repeats);
}

static void summarise(uint64_t until)
{
	for (struct fold *fold = folds; fold < folds + FOLDS; fold++) {
		av_lock(&lock);
		struct fold copy = *fold;

		if (copy.repeats && copy.due <= until) {
			fold->repeats = 0;
			fold->interval = AV_MIN(fold->interval * SUMMARY_GROWTH, LONGEST_SUMMARY);
		}
		av_unlock(&lock);
		if (copy.due <= until)
			output_summary(&copy);
		else if (copy.repeats)
			av_timer_arm(&summary_timer, copy.due);
	}
}

static void summarise_due(struct av_timer *timer AV_UNUSED)
{
	summarise(av_now());
}

/* The failure that makes a program exit may still be on its way out of the engine. */
__attribute__((destructor)) static void finish(void)
{
	uint64_t deadline = av_load(&being_written) ? av_now() + AV_SECOND : 0;

	for (unsigned round = 0; av_load(&being_written) && av_now() < deadline;)
		av_back_off(&round);
	if (folds_made)
		summarise(AV_NEVER);
}

static void in_child(void)
{
	lock = (struct av_lock){0};
	memset(folds, 0, sizeof(folds));
	folds_made = being_written = 0;
	av_held_forget();
	summary_timer = (struct av_timer){.expired = summarise_due};
}

static void install_handlers(void)
{
	static const struct av_fork_handlers handlers = {.child = in_child};

	av_on_fork(AV_FORK_INSIGHT, &handlers);
}

void av_report_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, install_handlers);
}

/* Whether the report is a repeat. If not, and it is about to be shown, it begins a fold. */
static bool fold_in(const struct av_report *report, bool showing)
{
	uint64_t key = key_of(report), variant = variant_of(report);
	struct fold evicted = {0};

	av_lock(&lock);
	struct fold *fold = find_fold(key);
	uint64_t due = count_repeat(fold, variant);

	if (!due && showing) {
		if (!fold) {
			fold = &folds[folds_made++ % FOLDS];
			evicted = *fold;
			*fold = (struct fold){.key = key,
					      .severity = report->severity,
					      .code = report->cause->code,
					      .interval = FIRST_SUMMARY};
			snprintf(fold->what, sizeof(fold->what), "%s", report->what);
		}
		fold->variants[fold->variant_count++] = variant;
	}
	av_unlock(&lock);
	output_summary(&evicted);
	if (due)
		av_timer_arm(&summary_timer, due);
	return due;
}

bool av_report_folded(const struct av_report *report)
{
	return av_suppressed(report) || fold_in(report, false);
}

void av_report(const struct av_report *report)
{
	int saved_errno = errno;

	av_report_start();
	if (!av_suppressed(report) && !fold_in(report, true)) {
		being_written++;
		av_trace_report(report);
		av_output_report(report);
		being_written--;
		av_forget_probe();
	}
	errno = saved_errno;
}

/* Libraries learn what a device can do by trying: each feature, each size, each table index. */
static bool is_probe(const char *call, const char *subject, const struct av_cause *cause)
{
	if (cause->code == AV_CAUSE_INJECTED_ERRNO)
		return false;
	if (av_outcome(cause).error == EOPNOTSUPP)
		return true;
	if (cause->code == AV_CAUSE_NO_SUCH_GID || cause->code == AV_CAUSE_NO_SUCH_PORT)
		return strstr(call, "query");
	if (cause->code == AV_CAUSE_SEND_WQE_SIZE)
		return true;
	return cause->code == AV_CAUSE_OVER_LIMIT && subject && strstr(subject, "max_inline_data");
}

/* Libraries post until the queue is full, and tell their caller to try again. */
static bool is_back_pressure(const struct av_report *report)
{
	enum av_cause_code code = report->cause->code;

	return (code == AV_CAUSE_RQ_FULL || code == AV_CAUSE_SQ_FULL) &&
	       report->severity == AV_WARNING && !av_settings()->check &&
	       av_site_is_in_library(report->site);
}

/* To ask whether the device is another vendor's is no mistake, and no is an answer. */
static bool is_vendor_query(const char *call, const struct av_cause *cause)
{
	return cause->code == AV_CAUSE_UNSUPPORTED && strstr(call, "dv_query_device");
}

/*
 * Working programs meet some refusals: a full queue tells them to poll, and a careless teardown
 * only leaves objects to the kernel. A send queue that no poll can free is another matter.
 */
static enum av_severity severity_of_call(const char *call, const struct av_cause *cause)
{
	switch (cause->code) {
	case AV_CAUSE_NULL_ARGUMENT:
		return strstr(call, "_de") ? AV_WARNING : AV_ERROR; /* destroy, dealloc, dereg */
	case AV_CAUSE_INJECTED_ERRNO:
	case AV_CAUSE_DEVICE_FATAL:
	case AV_CAUSE_DEVICE_REMOVED:
		return AV_NOTE;
	case AV_CAUSE_SQ_FULL:
		return cause->value[1] >= cause->value[0] ? AV_ERROR : AV_WARNING;
	case AV_CAUSE_RQ_FULL:
	case AV_CAUSE_IN_USE:
		return AV_WARNING;
	default:
		return AV_ERROR;
	}
}

int av_report_refusal(const char *call, struct av_report report)
{
	const struct av_cause *cause = report.cause;
	int error = av_outcome(cause).error;
	AV_TEXT(what, HEADLINE_SIZE);

	report.severity = severity_of_call(call, cause);
	report.what = what.data;
	report.site = av_site_keep(av_call_site);
	av_text_add(&what, "%s %s with ", call,
		    report.severity == AV_WARNING ? "was refused" : "failed");
	av_text_add_name(&what, AV_NAMES_ERRNO, (uint64_t)error);
	if (is_vendor_query(call, cause) || is_back_pressure(&report))
		av_forget_probe();
	else if (is_probe(call, report.subject, cause))
		av_hold_probe(&report);
	else
		av_report(&report);
	errno = error;
	return error;
}

int av_report_call(const char *call, const char *subject, const struct av_cause *cause)
{
	return av_report_refusal(call, (struct av_report){.cause = cause, .subject = subject});
}
