/* What memory costs: many regions, a huge one, and a huge message. The data is checked. */
#include <string.h>

#include "measure.h"

#define GIB ((double)(1 << 30))

static char *map_resident(size_t size)
{
	return memset(map_pages(size), 1, size);
}

/* Both processes call this, with their memory_bytes() from before. */
static double memory_growth(struct peer *peer, uint64_t before)
{
	barrier(peer);
	uint64_t growth = memory_bytes() - before;
	return (double)(int64_t)(growth + exchange_number(peer, growth));
}

static void write_number(struct endpoint *e, uint64_t number, uint64_t address, uint32_t rkey)
{
	memcpy(e->buffer, &number, sizeof(number));
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .remote = address, .rkey = rkey);
}

/* The first process registers count regions, and the second writes to the end of each. */
static void measure_regions(struct peer *peer, size_t count, size_t size, double *time,
			    double *memory)
{
	struct endpoint *e = connect_to(peer);
	uint32_t *rkeys = (uint32_t *)map_resident(count * sizeof(*rkeys));
	char *pages = is_first(peer) ? map_resident(count * size) : NULL;
	uint64_t theirs = exchange_number(peer, (uintptr_t)pages);
	size_t last_word = size - sizeof(uint64_t);
	uint64_t before = memory_bytes();
	double start = seconds();

	if (pages) {
		for (size_t i = 0; i < count; i++)
			rkeys[i] =
				register_memory(e->pd, pages + i * size, size, FULL_ACCESS)->rkey;
		tell(peer, rkeys, count * sizeof(*rkeys));
	} else {
		hear(peer, rkeys, count * sizeof(*rkeys));
		for (size_t i = 0; i < count; i++)
			write_number(e, i, theirs + i * size + last_word, rkeys[i]);
	}
	barrier(peer);
	*time = seconds() - start;
	for (uint64_t i = 0; pages && i < count; i++)
		assert_memory_equal(pages + i * size + last_word, &i, sizeof(i));
	*memory = memory_growth(peer, before);
}

/* SCALE regions of one page. */
TEST_PAIR(many_regions)
{
	double time, memory;

	measure_regions(peer, scale(), page_size(), &time, &memory);
	if (is_first(peer)) {
		print_figure("time", time / (double)scale() * 1e6);
		print_figure("memory", memory / (double)scale() / 1024);
	}
}

/* One region of SCALE resident bytes. */
TEST_PAIR(huge_region)
{
	double time, memory, gibibytes = (double)scale() / GIB;

	measure_regions(peer, 1, scale(), &time, &memory);
	if (is_first(peer)) {
		print_figure("time", time / gibibytes * 1e3);
		print_figure("memory", memory / gibibytes / (1 << 20));
	}
}

/* One WRITE of SCALE bytes, the first to its region. */
TEST_PAIR(huge_message)
{
	size_t size = scale();
	struct endpoint *e = connect_to(peer, .size = size);

	fill_pattern(e->buffer, size, is_first(peer));
	barrier(peer);
	uint64_t before = memory_bytes();
	double start = seconds();
	if (is_first(peer)) {
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = size);
		print_figure("time", (seconds() - start) / ((double)size / GIB) * 1e3);
	}
	double memory = memory_growth(peer, before);
	if (is_first(peer))
		print_figure("memory", memory / ((double)size / GIB) / (1 << 20));
	expect_pattern(e->buffer, size, 1);
}
