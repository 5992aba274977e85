/*
 * Acknowledgements stay inside librdmacm, so we cannot count them. But its wait is on a condition
 * variable within the id, and /proc shows the address on which a thread sleeps.
 */
#include "api/rdmacm/stuck.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "api/rdmacm/device.h"
#include "cm/cm.h"
#include "diag/report.h"
#include "os/clock.h"
#include "os/engine.h"

#define TIMEOUT (2 * AV_SECOND)
/* No version of librdmacm has a larger id. */
#define ID_BYTES 1024

/* The latest of each thread. */
static struct wait {
	const char *call;
	uint64_t uid, deadline;
	uint32_t events;
	pid_t thread;
} waits[32];
static struct av_timer timer;

static bool read_file_at(const char *path, void *buffer, size_t size, uint64_t offset)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;
	bool done = pread(fd, buffer, size, (off_t)offset) > 0;

	close(fd);
	return done;
}

static bool sleeps_within_id(const struct wait *wait)
{
	char path[64], text[64] = "", *rest;

	snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", wait->thread);
	return read_file_at(path, text, sizeof(text) - 1, 0) &&
	       strtol(text, &rest, 10) == SYS_futex &&
	       strtoull(rest, NULL, 16) - wait->uid < ID_BYTES;
}

/* The memory may have been reused. A struct rdma_cm_id's second member leads to its descriptor. */
static bool is_still_an_id(uint64_t uid)
{
	static const char memory[] = "/proc/self/mem";
	uintptr_t channel;
	struct stat status;
	int fd;

	return read_file_at(memory, &channel, sizeof(channel), uid + sizeof(void *)) &&
	       read_file_at(memory, &fd, sizeof(fd), channel) && !syscall(SYS_fstat, fd, &status) &&
	       status.st_mode == AV_RDMACM_MODE;
}

static void check(const struct wait *wait)
{
	char what[64];

	if (!sleeps_within_id(wait) || !is_still_an_id(wait->uid))
		return;
	snprintf(what, sizeof(what), "%s is blocked in thread %d", wait->call, wait->thread);
	av_report(&(struct av_report){
		.severity = AV_WARNING,
		.cause = &(struct av_cause){AV_CAUSE_CM_UNACKNOWLEDGED, {wait->uid, wait->events}},
		.what = what});
}

static void on_timer(AV_UNUSED struct av_timer *expired)
{
	pthread_mutex_lock(&av_cm_lock);
	for (struct wait *wait = waits; wait < waits + AV_COUNT(waits); wait++) {
		if (wait->thread && av_now() < wait->deadline) {
			av_timer_arm(&timer, wait->deadline);
		} else if (wait->thread) {
			check(wait);
			wait->thread = 0;
		}
	}
	pthread_mutex_unlock(&av_cm_lock);
}

void av_ucm_watch_wait(const char *call, uint64_t uid, uint32_t events)
{
	pid_t thread = gettid();
	struct wait *wait = &waits[(unsigned)thread % AV_COUNT(waits)];

	if (!events)
		return;
	*wait = (struct wait){call, uid, av_now() + TIMEOUT, events, thread};
	if (!timer.expired)
		timer.expired = on_timer;
	av_timer_arm(&timer, wait->deadline);
}

void av_ucm_forget_waits(void)
{
	memset(waits, 0, sizeof(waits));
	timer = (struct av_timer){0};
}
