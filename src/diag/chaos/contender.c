/* A watchpoint for each thread, and a timer that looks at them. */
#include "diag/chaos/contender.h"

#include <dirent.h>
#include <stdlib.h>

#include "diag/chaos/choice.h"
#include "diag/chaos/log.h"
#include "diag/chaos/watchpoint.h"
#include "os/clock.h"
#include "os/engine.h"
#include "os/lock.h"

#define MOST_THREADS 64
/* Longer than any hold that a seed chooses. */
#define WATCH_TIME (30 * AV_MILLISECOND)

static void time_is_up(struct av_timer *timer);

static struct contender {
	struct av_lock lock;
	bool found;
	unsigned count;
	struct av_watchpoint *watchpoints[MOST_THREADS];
	struct av_timer timer;
} contender = {.timer.expired = time_is_up};

bool av_contender_is_sought(void)
{
	return av_chaos_logging && av_chaos_has_times();
}

static void watch_threads(const void *word)
{
	DIR *threads = opendir("/proc/self/task");

	if (!threads)
		return;
	for (const struct dirent *entry;
	     contender.count < MOST_THREADS && (entry = readdir(threads));) {
		int thread = (int)strtol(entry->d_name, NULL, 10);

		if (thread)
			contender.watchpoints[contender.count++] =
				av_watchpoint_set(thread, word, false);
	}
	closedir(threads);
	av_timer_arm(&contender.timer, av_now() + WATCH_TIME);
}

void av_contender_watch(const void *word)
{
	if (!av_contender_is_sought())
		return;
	av_lock(&contender.lock);
	if (!contender.count && !contender.found)
		watch_threads(word);
	av_unlock(&contender.lock);
}

/* Also at exit, since a program that has lost a store may end at once. */
__attribute__((destructor)) static void log_store(void)
{
	if (!av_chaos_logging)
		return;
	av_lock(&contender.lock);
	while (contender.count) {
		const void *site = av_watchpoint_take(contender.watchpoints[--contender.count]);

		if (site && !contender.found)
			av_chaos_log(AV_SPLIT_ATOMIC, AV_FACT_WORD_STORED,
				     av_chaos_place(NULL, "store"), av_chaos_place(site, "access"));
		contender.found |= site != NULL;
	}
	av_unlock(&contender.lock);
}

static void time_is_up(struct av_timer *timer AV_UNUSED)
{
	log_store();
}

void av_contender_forget(void)
{
	contender = (struct contender){.timer.expired = time_is_up};
}
