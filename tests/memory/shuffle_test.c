/* Seeded sequences of registration, transfers and changes to mappings, against a plain copy. */
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"
#include "rig.h"

enum {
	PAGES = 48,
	REGIONS = 6,
	STEPS = 1000
};

/* Regions that held a page together share its old contents. */
struct region {
	struct ibv_mr *mr;
	uint8_t *old_pages[PAGES];
};

static struct rig rig;
static struct region regions[REGIONS];
static uint8_t *memory, *model, *scratch;
static size_t total;

struct span {
	size_t start, length;
};

static struct span some_of(size_t start, size_t length, size_t unit)
{
	size_t first = random_below(length / unit);

	return (struct span){start + first * unit,
			     (1 + random_below(length / unit - first)) * unit};
}

static void toggle(struct region *region)
{
	struct span span = some_of(0, total, random_below(2) ? page_size() : 1);
	struct ibv_mr *old = region->mr;

	*region = (struct region){.mr = old ? NULL : share(rig, memory + span.start, span.length)};
	if (old)
		assert_ok(ibv_dereg_mr(old));
}

static void transfer(const struct region *region, bool reading)
{
	struct span span = some_of((uint8_t *)region->mr->addr - memory, region->mr->length, 1);
	uint64_t seed = random_number();
	const uint8_t *fetched = NULL;

	if (reading)
		fetched = remote_read(rig, region->mr, memory + span.start, span.length);
	else
		remote_write(rig, region->mr, .at = memory + span.start, .length = span.length,
			     .seed = seed);
	fill_pattern(scratch, span.length, seed);
	for (size_t done = 0, run; done < span.length; done += run) {
		size_t at = span.start + done;
		uint8_t *old_page = region->old_pages[at / page_size()];
		uint8_t *expected = old_page ? old_page + at % page_size() : model + at;

		run = page_size() - at % page_size();
		run = run < span.length - done ? run : span.length - done;
		if (reading)
			assert_ok(memcmp(fetched + done, expected, run));
		else
			memcpy(expected, scratch + done, run);
	}
}

static void note_fresh_pages(struct span span)
{
	uint8_t *old = memcpy(map_pages(span.length), model + span.start, span.length);

	memset(model + span.start, 0, span.length);
	for (size_t done = 0; done < span.length; done += page_size()) {
		for (struct region *region = regions; region < regions + REGIONS; region++) {
			uint8_t **page = &region->old_pages[(span.start + done) / page_size()];

			*page = *page ? *page : old + done;
		}
	}
}

static void replace(struct span span)
{
	assert_ptr_equal(mmap(memory + span.start, span.length, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 memory + span.start);
	note_fresh_pages(span);
}

static void fork_and_compare(void)
{
	pid_t child = fork();
	int status;

	if (!child) {
		status = memcmp(memory, model, total) != 0;
		memset(memory, 0xee, total);
		_exit(status);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void step(void)
{
	struct region *region = &regions[random_below(REGIONS)];
	struct span pages =
		some_of(random_below(PAGES - 8) * page_size(), 8 * page_size(), page_size());
	uint64_t choice = random_below(100);

	if (choice < 20 || !region->mr) {
		toggle(region);
	} else if (choice < 75) {
		transfer(region, choice % 2);
	} else if (choice < 88) {
		fill_pattern(memory + pages.start, pages.length, choice);
		fill_pattern(model + pages.start, pages.length, choice);
	} else if (choice < 93) {
		replace(pages);
	} else if (choice < 98) {
		assert_ok(madvise(memory + pages.start, pages.length, MADV_DONTNEED));
		note_fresh_pages(pages);
	} else {
		fork_and_compare();
	}
}

static void shuffle(void)
{
	rig = start_rig(NULL);
	total = PAGES * page_size();
	memory = map_pages(total);
	model = map_pages(total);
	scratch = map_pages(total);
	for (int i = 0; i < STEPS; i++) {
		step();
		if (memcmp(memory, model, total) != 0)
			fail_with("the memory is wrong after step %d", i);
	}
	for (int i = 0; i < REGIONS; i++)
		if (regions[i].mr)
			toggle(&regions[i]);
	wait_until(!adopted_bytes(memory, total));
	assert_ok(memcmp(memory, model, total));
}

static void *sleep_for_ever(void *unused)
{
	pause();
	return unused;
}

static void shuffle_beside_a_thread(void)
{
	pthread_t thread;

	assert_ok(pthread_create(&thread, NULL, sleep_for_ever, NULL));
	pthread_detach(thread);
	seed_random(1);
	shuffle();
}

TEST(shuffle__alone, .each = EACH_MEMORY)
{
	shuffle();
}

TEST(shuffle__beside_a_thread)
{
	shuffle_beside_a_thread();
}

TEST(shuffle__beside_a_thread_on_an_old_kernel_without_attach)
{
	imitate_old_kernel();
	refuse_attach();
	shuffle_beside_a_thread();
}
