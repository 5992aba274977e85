/*
 * One thread does all late work. It cannot be the engine, since a copy may wait for the peer's
 * engine. A link's jobs stay listed in the order of their calls until they are done, so the first
 * one tells how far all have finished.
 */
#include "scif/late.h"

#include <stdlib.h>

#include "diag/site.h"
#include "memory/maps.h"
#include "os/clock.h"
#include "os/lock.h"
#include "scif/errors.h"

/* The peer rings its bell for the program's threads only, so we look again after this long. */
#define LOOK_AGAIN (200 * AV_MICROSECOND)
#define TIMEOUT_AT_CLOSE (2 * AV_SECOND)

enum {
	PARTS = 2,
	MAX_JOBS = 4096, /* beyond this a caller waits, as it would for a full DMA ring */
};

struct job {
	struct av_list in_link, in_all;
	struct link *link;
	uint32_t count;
	const void *site;

	bool is_signal;
	struct signal signal;
	uint32_t mark;

	struct transfer transfer;
	struct part {
		uint64_t from, to, due;
	} parts[PARTS]; /* in the order of their times */
	unsigned parts_done;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct av_list jobs = AV_LIST_INIT(jobs);
static unsigned job_count;
static bool has_thread;

int store_signal(struct link *link, struct signal *signal)
{
	int error = 0;

	for (size_t i = 0; i < AV_COUNT(signal->stores); i++) {
		struct transfer *store = &signal->stores[i];

		store->memory = (char *)&signal->values[i];
		if (store->remote.count && !error)
			error = copy_part(link, store, 0, sizeof(signal->values[i]));
		release_transfer(store);
	}
	return error;
}

static bool is_first(const struct job *job)
{
	return job->link->late.next == &job->in_link;
}

static uint64_t due_time(const struct job *job, uint64_t now)
{
	if (link_is_broken(job->link))
		return 0;
	if (!job->is_signal)
		return job->link->hurried ? 0 : job->parts[job->parts_done].due;
	if (job->signal.after == job->link->mine)
		return is_first(job) ? 0 : AV_NEVER;
	return has_finished(job->signal.after, job->mark) ? 0 : now + LOOK_AGAIN;
}

static void copy_next_part(struct job *job)
{
	const struct transfer *transfer = &job->transfer;
	struct part part = job->parts[job->parts_done];
	uint64_t memory = (uintptr_t)transfer->memory;

	if (memory && part.from < part.to &&
	    !av_can_touch((struct av_range){memory + part.from, memory + part.to},
			  transfer->direction == FROM_PEER)) {
		struct av_cause cause = {AV_CAUSE_SCIF_FREED, {memory, transfer->remote.length}};

		av_report(&(struct av_report){AV_ERROR, &cause, "a SCIF transfer was dropped",
					      .site = job->site});
		return;
	}
	copy_part(job->link, transfer, part.from, part.to);
}

static void retire(struct job *job)
{
	struct link *link = job->link;

	release_transfer(&job->transfer);
	av_list_remove(&job->in_all);
	av_list_remove(&job->in_link);
	job_count--;
	link->mine->finished =
		av_list_empty(&link->late)
			? link->mine->started
			: av_container(link->late.next, struct job, in_link)->count - 1;
	ring_bell(link->mine);
	ring_bell(link->theirs);
	pthread_cond_broadcast(&changed);
	link_put(link);
	free(job);
}

static void sleep_until(uint64_t time)
{
	struct timespec until = av_timespec(time);

	if (time == AV_NEVER)
		pthread_cond_wait(&changed, &lock);
	else
		pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &until);
}

static void work(void *unused AV_UNUSED)
{
	pthread_mutex_lock(&lock);
	for (;;) {
		uint64_t now = av_now(), earliest = AV_NEVER;
		struct job *next = NULL;

		av_list_each(node, &jobs) {
			struct job *job = av_container(node, struct job, in_all);
			uint64_t due = due_time(job, now);

			if (due < earliest) {
				earliest = due;
				next = job;
			}
		}
		if (earliest > now) {
			sleep_until(earliest);
			continue;
		}
		pthread_mutex_unlock(&lock);
		if (next->is_signal)
			store_signal(next->link, &next->signal);
		else
			copy_next_part(next);
		pthread_mutex_lock(&lock);
		if (next->is_signal || ++next->parts_done == PARTS)
			retire(next);
	}
}

static bool submit(struct link *link, const struct job *model)
{
	struct job *job = malloc(sizeof(*job));
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&lock);
	if (!has_thread)
		has_thread = !av_start_own_thread("anyverbs-scif", work, NULL);

	bool accepted = job && has_thread;

	while (accepted && job_count >= MAX_JOBS)
		sleep_until(AV_NEVER);
	if (accepted) {
		*job = *model;
		job->link = link;
		job->site = av_site_keep(av_call_site);
		job->count = ++link->mine->started;
		link_hold(link);
		av_list_append(&link->late, &job->in_link);
		av_list_append(&jobs, &job->in_all);
		job_count++;
		pthread_cond_broadcast(&changed);
	} else {
		free(job);
	}
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancel_state, NULL);
	return accepted;
}

/* Without SCIF_RMA_ORDERED the end arrives first, which is what catches a program that polls it. */
bool transfer_late(struct link *link, const struct transfer *transfer, uint64_t delay, uint64_t gap)
{
	uint64_t length = transfer->remote.length, middle = length / 2;
	struct part head = {0, middle, 0}, tail = {middle, length, 0};
	struct job job = {
		.transfer = *transfer,
		.parts = {transfer->ordered ? head : tail, transfer->ordered ? tail : head}};

	job.parts[0].due = av_now() + delay;
	job.parts[1].due = job.parts[0].due + gap;
	return submit(link, &job);
}

bool signal_late(struct link *link, const struct signal *signal)
{
	/* Read before our own count rises, so that two signals never wait for each other. */
	return submit(link, &(struct job){.is_signal = true,
					  .signal = *signal,
					  .mark = signal->after->started});
}

static void hurry(struct link *link)
{
	link->hurried = true;
	pthread_cond_broadcast(&changed);
}

void complete_late_work(struct link *link)
{
	uint64_t deadline = av_now() + TIMEOUT_AT_CLOSE;
	uint32_t theirs = link->theirs->started;
	unsigned round = 0;

	pthread_mutex_lock(&lock);
	hurry(link);
	pthread_mutex_unlock(&lock);
	while ((has_late_work(link->mine) || !has_finished(link->theirs, theirs)) &&
	       !link_is_broken(link) && av_now() < deadline)
		av_back_off(&round);
}

/* An exit, like a close, lets running transfers finish. */
__attribute__((destructor)) static void complete_at_exit(void)
{
	uint64_t deadline = av_now() + TIMEOUT_AT_CLOSE;

	pthread_mutex_lock(&lock);
	av_list_each(node, &jobs)
		hurry(av_container(node, struct job, in_all)->link);
	while (job_count && av_now() < deadline)
		sleep_until(deadline);
	pthread_mutex_unlock(&lock);
}

void forget_late_work(void)
{
	pthread_mutex_init(&lock, NULL);
	pthread_cond_init(&changed, NULL);
	av_list_init(&jobs);
	job_count = 0;
	has_thread = false;
}
