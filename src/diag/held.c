/* Reports that wait to see what the program does next. */
#include "diag/held.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "diag/output.h"
#include "diag/site.h"
#include "diag/suppress.h"
#include "os/clock.h"
#include "os/engine.h"
#include "os/lock.h"

#define SOON AV_SECOND

struct held {
	_Atomic bool present;
	struct av_cause cause;
	const void *site;
	uint64_t time;
	char what[160], subject[160], evidence[256];
};

static void show_try(struct av_timer *timer);

/* Nothing is written, and no other lock is taken, under this one. */
static struct av_lock lock;
static struct held last_probe, last_try;
static struct av_timer try_timer = {.expired = show_try};

static bool take(struct held *held, struct held *copy)
{
	av_lock(&lock);
	bool present = atomic_exchange(&held->present, false);

	if (present)
		*copy = *held;
	av_unlock(&lock);
	return present;
}

static struct av_report report_of(const struct held *held)
{
	return (struct av_report){.severity = AV_NOTE,
				  .cause = &held->cause,
				  .what = held->what,
				  .subject = *held->subject ? held->subject : NULL,
				  .evidence = held->evidence,
				  .site = held->site};
}

static void show_try(struct av_timer *timer)
{
	struct held try;

	av_lock(&lock);
	uint64_t due = last_try.time + SOON;

	av_unlock(&lock);
	if (timer && av_now() < due) {
		av_timer_arm(timer, due);
	} else if (take(&last_try, &try)) {
		struct av_report report = report_of(&try);

		av_report(&report);
	}
}

/* A library tries whatever it knows of, and falls back. Its caller fails for other reasons. */
static void at_exit(int status, void *argument AV_UNUSED)
{
	struct held probe;

	if (av_load(&last_try.present))
		show_try(NULL);
	if (!status || !take(&last_probe, &probe) || av_now() - probe.time >= SOON ||
	    av_site_is_in_middleware(probe.site))
		return;

	struct av_report report = report_of(&probe);

	report.evidence =
		"The program failed right after this. If the call only tested for a feature, the reason lies elsewhere.";
	if (!av_suppressed(&report))
		av_output_report(&report);
}

static void watch_exit(void)
{
	on_exit(at_exit, NULL);
}

static void hold(struct held *held, const struct av_report *report)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	av_report_start();
	pthread_once(&once, watch_exit);
	av_lock(&lock);
	held->cause = *report->cause;
	held->site = report->site;
	held->time = av_now();
	snprintf(held->what, sizeof(held->what), "%s", report->what);
	snprintf(held->subject, sizeof(held->subject), "%s",
		 report->subject ? report->subject : "");
	snprintf(held->evidence, sizeof(held->evidence), "%s",
		 report->evidence ? report->evidence : "");
	av_store(&held->present, true);
	av_unlock(&lock);
}

void av_hold_probe(const struct av_report *report)
{
	hold(&last_probe, report);
}

void av_forget_probe(void)
{
	if (av_load(&last_probe.present))
		av_store(&last_probe.present, false);
}

void av_hold_try(const struct av_report *report)
{
	hold(&last_try, report);
	av_timer_arm(&try_timer, av_now() + SOON);
}

void av_forget_tries(void)
{
	av_store(&last_try.present, false);
}

void av_held_forget(void)
{
	lock = (struct av_lock){0};
	av_forget_probe();
	av_forget_tries();
	try_timer = (struct av_timer){.expired = show_try};
}
