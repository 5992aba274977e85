/* Seeded numbers, byte patterns and pages. */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/harness.h"

#define GOLDEN_RATIO 0x9e3779b97f4a7c15ULL

static __thread uint64_t random_state;
static __thread bool seeded;

/* The finaliser of SplitMix64. */
static uint64_t mix(uint64_t x)
{
	x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
	x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
	return x ^ (x >> 31);
}

void seed_random(uint64_t seed)
{
	const char *base = getenv("TEST_SEED");

	random_state = mix(base ? strtoull(base, NULL, 0) : 1) ^ mix(seed + GOLDEN_RATIO);
	seeded = true;
}

uint64_t random_number(void)
{
	if (!seeded)
		seed_random(0);
	random_state += GOLDEN_RATIO;
	return mix(random_state);
}

uint64_t random_below(uint64_t limit)
{
	return random_number() % limit;
}

void fill_pattern(void *bytes, size_t length, uint64_t seed)
{
	uint64_t word = mix(seed + GOLDEN_RATIO);
	size_t done = 0;

	for (; done + sizeof(word) <= length; done += sizeof(word), word += GOLDEN_RATIO)
		memcpy((char *)bytes + done, &word, sizeof(word));
	memcpy((char *)bytes + done, &word, length - done);
}

static void expect_bytes(const uint8_t *actual, uint8_t *expected, size_t length)
{
	if (memcmp(actual, expected, length) != 0)
		for (size_t i = 0; i < length; i++)
			if (actual[i] != expected[i])
				fail_with("byte %zu of %zu is 0x%02x, not 0x%02x", i, length,
					  actual[i], expected[i]);
	free(expected);
}

void expect_pattern(const void *bytes, size_t length, uint64_t seed)
{
	uint8_t *expected = malloc(length + 1);

	fill_pattern(expected, length, seed);
	expect_bytes(bytes, expected, length);
}

void expect_filled(const void *bytes, size_t length, uint8_t value)
{
	expect_bytes(bytes, memset(malloc(length + 1), value, length), length);
}

void *map_pages(size_t length)
{
	void *pages =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		fail_with("cannot map %zu bytes: %m", length);
	return pages;
}

size_t page_size(void)
{
	return sysconf(_SC_PAGESIZE);
}

unsigned count_entries(const char *directory)
{
	DIR *stream = opendir(directory);
	unsigned count = 0;

	if (!stream)
		fail_with("cannot list %s: %m", directory);
	for (const struct dirent *entry; (entry = readdir(stream));)
		count += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
	closedir(stream);
	return count;
}

size_t resident_bytes(void)
{
	char *sizes = read_text("/proc/self/statm");
	size_t pages = strtoul(sizes + strcspn(sizes, " "), NULL, 10);

	free(sizes);
	return pages * page_size();
}

unsigned count_mappings(void)
{
	char *mappings = read_text("/proc/self/maps");
	unsigned lines = 0;

	for (const char *c = mappings; *c; c++)
		lines += *c == '\n';
	free(mappings);
	return lines;
}
