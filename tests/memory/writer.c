/* The writing thread. */
#include "writer.h"

#include <sched.h>

static void *count(void *argument)
{
	struct writer *writer = argument;

	for (uint64_t lap = 0; !writer->stopping; writer->laps = ++lap) {
		for (size_t at = 0; at < writer->length; at += page_size()) {
			volatile uint64_t *word = (uint64_t *)(writer->pages + at);

			if (*word != lap)
				fail_with("a write to byte %zu was lost", at);
			*word = lap + 1;
		}
		if (lap % 16 == 0)
			sched_yield();
	}
	return NULL;
}

void start_writer(struct writer *writer, void *pages, size_t length)
{
	*writer = (struct writer){.pages = pages, .length = length};
	assert_ok(pthread_create(&writer->thread, NULL, count, writer));
}

void await_lap(struct writer *writer)
{
	uint64_t laps = writer->laps;

	wait_until(writer->laps > laps + 1);
}

void stop_writer(struct writer *writer)
{
	await_lap(writer);
	writer->stopping = true;
	assert_ok(pthread_join(writer->thread, NULL));
}
