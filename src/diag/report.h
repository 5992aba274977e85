/* Explanations: one message on stderr, and one line in the report file, for each cause. */
#pragma once

#include "cause/cause.h"
#include "os/say.h"

/*
 * The wording of one cause. In all three, {name} stands for a value of the cause and {subject} for
 * the report's subject. Each file in wording/ defines one area's table, which ends with
 * AV_NO_CAUSE. {gid} prints the two values gid_high and gid_low, in host order, as an address.
 */
struct av_wording {
	enum av_cause_code code;
	const char *summary; /* a few words without values, for `anyverbs explain` and the docs */
	const char *cause;
	const char *fix;
};

struct av_report {
	enum av_severity severity;
	const struct av_cause *cause;
	const char *what;     /* the headline, such as "scif_bind failed with EINVAL" */
	const char *subject;  /* or NULL */
	const char *evidence; /* further sentences under the cause, or NULL */
	const void *site;     /* a return address in the program, or NULL */
	const char *fix;      /* in place of the wording's, when the evidence says more; or NULL */
	bool brief;           /* the headline says it all, so stderr gets only that */
	bool finding;         /* a bug that --check found: `anyverbs run` will fail */
};

/* Folds repeats, and honours --quiet and --report. Keeps errno. Any lock may be held. */
void av_report(const struct av_report *report);

/*
 * Counts the report and returns true if it repeats one that was printed, so that the caller can
 * save itself the headline, the evidence and av_report.
 */
bool av_report_folded(const struct av_report *report);

/*
 * Reports a refused call, with the site of the calling thread, unless it looks like a probe for a
 * capability (see held.h). Sets errno to the cause's, and returns it.
 */
int av_report_call(const char *call, const char *subject, const struct av_cause *cause);
/* The same, with the cause, subject, evidence and fix of a report. */
int av_report_refusal(const char *call, struct av_report report);

/* For held.c: installs the fork handler of reports. */
void av_report_start(void);

/* Where the program called us from. Each API sets it on entry. */
extern AV_THREAD_LOCAL const void *av_call_site;
#define av_note_call_site() (av_call_site = __builtin_return_address(0))

#define av_fail_call(call, subject, name, ...) \
	av_report_call(call, subject, &(struct av_cause){AV_CAUSE_##name, {__VA_ARGS__}})
