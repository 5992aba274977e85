/* The checker's lock, its reports, and the life of objects. */
#include <stdlib.h>

#include "diag/site.h"
#include "diag/watch/check/heap.h"
#include "diag/watch/check/state.h"
#include "diag/watch/incident.h"
#include "os/clock.h"
#include "os/engine.h"

const char *const av_check_kind_names[AV_OBJECT_KINDS] = {
	[AV_PD] = "PD",
	[AV_MR] = "memory region",
	[AV_MW] = "memory window",
	[AV_CQ] = "CQ",
	[AV_SRQ] = "SRQ",
	[AV_QP] = "QP",
	[AV_AH] = "address handle",
	[AV_CHANNEL] = "completion channel",
	[AV_XRCD] = "XRC domain",
};

static struct av_lock lock;
/* Other fork handlers may free memory while ours holds the lock. */
static AV_THREAD_LOCAL bool holds_lock;
static _Atomic size_t region_count;

/* Under av_device_lock: what the closing of contexts has swept up. */
static struct leak {
	uint64_t count;
	const void *first_site;
} leaks[AV_OBJECT_KINDS];

/* Findings that the engine is to report, by their running count. Under the lock. */
#define DEFERRED 16
#define REPORT_TIMEOUT AV_SECOND
static struct av_finding deferred[DEFERRED];
static unsigned deferred_count, taken_count;
static _Atomic unsigned reported_count;

static void report_deferred(struct av_timer *timer);
static struct av_timer report_timer = {.expired = report_deferred};

void av_check_lock(void)
{
	av_lock(&lock);
	holds_lock = true;
}

void av_check_unlock(void)
{
	holds_lock = false;
	av_unlock(&lock);
}

bool av_check_watches_heap(void)
{
	return av_load(&region_count) && !holds_lock;
}

void av_check_start(void)
{
	av_site_prepare();
	av_regions_start();
}

/* What the parent tracked is left where it is: the child must not free it in a fork handler. */
void av_check_forget(void)
{
	av_store(&region_count, 0);
	deferred_count = taken_count = 0;
	reported_count = 0;
	for (size_t kind = 0; kind < AV_OBJECT_KINDS; kind++)
		leaks[kind] = (struct leak){0};
	av_regions_forget();
	av_losses_forget();
	av_snapshots_forget();
	av_sends_forget();
	av_fetches_forget();
	av_receives_forget();
	av_sleep_forget();
	av_limits_forget();
	av_check_unlock();
}

static AV_COLD void report_finding(const struct av_finding *finding)
{
	AV_TEXT(work, 128);
	AV_TEXT(what, 192);
	AV_TEXT(other, 256);
	AV_TEXT(evidence, 320);
	struct av_report report = {
		.severity = finding->is_bug ? AV_ERROR : AV_WARNING,
		.cause = &finding->cause,
		.what = what.data,
		.subject = finding->operation,
		.evidence = evidence.data,
		.site = av_site_keep(finding->site),
		.finding = finding->is_bug,
	};

	if (av_report_folded(&report))
		return;
	av_text_add_request(&work, finding->operation, finding->wr_id, finding->queue);
	if (finding->act)
		av_text_add(&what, "%s while %s was outstanding", finding->act, work.data);
	else
		av_text_add(&what, "%s is not safe", work.data);
	if (av_text_add_site(&other, finding->other_site))
		av_text_add(&evidence, "That was posted in %s.", other.data);
	av_report(&report);
}

void av_check_conclude(const struct av_finding *finding)
{
	av_check_unlock();
	if (unlikely(finding->cause.code))
		report_finding(finding);
}

static void report_deferred(struct av_timer *timer AV_UNUSED)
{
	av_check_lock();
	while (taken_count != deferred_count) {
		struct av_finding finding = deferred[taken_count++ % DEFERRED];

		av_check_conclude(&finding);
		reported_count++;
		av_check_lock();
	}
	av_check_unlock();
}

/*
 * The program may crash next, so this waits for the report. If the caller does hold the allocator's
 * lock, the report cannot be made before we return, and the wait runs out.
 */
void av_check_conclude_elsewhere(const struct av_finding *finding)
{
	bool queued = finding->cause.code && deferred_count - taken_count < DEFERRED;

	if (queued) {
		deferred[deferred_count % DEFERRED] = *finding;
		deferred[deferred_count++ % DEFERRED].site = av_site_of_program();
	}

	unsigned ours = deferred_count, round = 0;

	av_check_unlock();
	if (!queued)
		return;
	av_timer_arm(&report_timer, av_now());
	for (uint64_t deadline = av_now() + REPORT_TIMEOUT;
	     (int)(reported_count - ours) < 0 && !av_on_engine_thread() && av_now() < deadline;)
		av_back_off(&round);
}

void av_check_advise(const struct av_cause *cause, const char *what, const char *subject,
		     const void *site)
{
	av_report(&(struct av_report){.severity = AV_WARNING,
				      .cause = cause,
				      .what = what,
				      .subject = subject,
				      .site = site});
}

void av_finding_of_withdrawal(struct av_finding *finding, const struct av_withdrawal *withdrawal,
			      uint64_t address, uint64_t length)
{
	if (withdrawal->key)
		av_refuse(&finding->cause, REGION_BUSY, withdrawal->key, address, length);
	else
		av_refuse(&finding->cause, MEMORY_BUSY, withdrawal->start,
			  withdrawal->end - withdrawal->start, address, length);
	finding->is_bug = true;
	finding->act = withdrawal->act;
	finding->site = withdrawal->site;
}

static void add_srq(struct av_srq *srq)
{
	/* The completions of an XRC SRQ do not say which SRQ they came from. */
	struct av_receives *receives = srq->xrcd ? NULL : calloc(1, sizeof(*receives));

	if (receives) {
		av_list_init(&receives->posted);
		receives->queue = srq->ibv.handle;
	}
	srq->object.watch = receives;
}

void av_check_created(struct av_object *object)
{
	av_limits_check(object);
	if (object->kind == AV_MR) {
		av_regions_add(av_container(object, struct av_mr, object));
		region_count++;
	} else if (object->kind == AV_SRQ) {
		add_srq(av_container(object, struct av_srq, object));
	} else if (object->kind == AV_CQ) {
		object->watch = calloc(1, sizeof(struct av_checked_cq));
	} else if (object->kind == AV_QP) {
		av_queues_add_qp(av_container(object, struct av_qp, object));
	}
}

static void note_leak(const struct av_object *object)
{
	if (!leaks[object->kind].count++)
		leaks[object->kind].first_site = object->site;
}

void av_check_destroying(struct av_object *object, bool leaked)
{
	if (leaked)
		note_leak(object);
	av_limits_release(object);
	if (object->kind == AV_CHANNEL)
		av_check_sleeping(av_container(object, struct av_channel, object), false);
	if (object->kind == AV_MR) {
		av_regions_remove(av_container(object, struct av_mr, object), leaked);
		region_count--;
	} else if (object->kind == AV_QP) {
		av_queues_remove_qp(av_container(object, struct av_qp, object));
	} else if (object->kind == AV_SRQ || object->kind == AV_CQ) {
		av_check_lock();
		if (object->kind == AV_SRQ && object->watch)
			av_receives_drop(object->watch);

		void *watch = object->watch;

		object->watch = NULL;
		av_check_unlock();
		free(watch);
	}
}

static void report_leaks(void)
{
	const void *site = NULL;
	uint64_t total = 0;
	AV_TEXT(list, 256);

	for (size_t kind = 0; kind < AV_OBJECT_KINDS; kind++) {
		av_list_each(node, &av_objects[kind])
			note_leak(av_container(node, struct av_object, node));
		uint64_t count = leaks[kind].count;

		if (count)
			av_text_add(&list, "%s%lu %s%s", total ? ", " : "", (unsigned long)count,
				    av_check_kind_names[kind], av_plural(count));
		if (!site && kind != AV_PD)
			site = leaks[kind].first_site;
		total += count;
	}
	/* librdmacm keeps a PD for as long as the process lives. */
	if (total > leaks[AV_PD].count || total > 1)
		av_check_advise(&(struct av_cause){AV_CAUSE_LEAK, {total}},
				"the program left objects behind", list.data,
				site ? site : leaks[AV_PD].first_site);
}

void av_check_exiting(void)
{
	struct av_finding finding;

	av_losses_report();
	do {
		finding = (struct av_finding){0};
		av_check_lock();
		av_sends_end_live_copies(&finding);
		av_check_conclude(&finding);
	} while (finding.cause.code);
	report_leaks();
}
