/* Taking buffers, and the quarantine. */
#include "soak/buffers.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "support/harness.h"

#define PLACES 32
#define POISON 0xdb
#define MAX_SKEW 64

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer held[PLACES];
static unsigned oldest;

struct buffer take_buffer(size_t size, bool whole_pages)
{
	if (whole_pages)
		return (struct buffer){map_pages(size), size, NULL};
	uint8_t *block = malloc(size + MAX_SKEW);

	assert_non_null(block);
	return (struct buffer){block + random_below(MAX_SKEW), size, block};
}

static void replace_oldest(struct buffer buffer)
{
	pthread_mutex_lock(&lock);
	struct buffer leaving = held[oldest];

	held[oldest] = buffer;
	oldest = (oldest + 1) % PLACES;
	pthread_mutex_unlock(&lock);
	if (!leaving.bytes)
		return;
	expect_filled(leaving.bytes, leaving.size, POISON);
	if (leaving.block)
		free(leaving.block);
	else
		assert_ok(munmap(leaving.bytes, leaving.size));
}

void quarantine(struct buffer buffer)
{
	memset(buffer.bytes, POISON, buffer.size);
	replace_oldest(buffer);
}

void empty_quarantine(void)
{
	for (int i = 0; i < PLACES; i++)
		replace_oldest((struct buffer){0});
}
