#include <string.h>
#include <sys/stat.h>

#include "ipc/arena.h"
#include "ipc/connection.h"
#include "post.h"

static size_t arena_bytes_in_use(void)
{
	struct stat status;

	assert_ok(fstat(av_own_arena_fd, &status));
	return (size_t)status.st_blocks * 512;
}

TEST(arena_alloc__random_sizes_are_zeroed_aligned_and_apart)
{
	static struct {
		char *memory;
		size_t size;
	} blocks[251];

	join_fabric();
	for (int step = 0; step < 20000; step++) {
		size_t i = random_below(AV_COUNT(blocks));

		expect_filled(blocks[i].memory, blocks[i].size, (uint8_t)(i + 1));
		av_arena_free(blocks[i].memory, blocks[i].size);
		blocks[i].size = random_below(UINT64_C(2) << random_below(18));
		blocks[i].memory = av_arena_alloc(blocks[i].size);
		assert_non_null(
			av_arena_at(av_arena, av_arena_offset(blocks[i].memory), blocks[i].size));
		expect_filled(blocks[i].memory, blocks[i].size, 0);
		memset(blocks[i].memory, (int)i + 1, blocks[i].size);
	}
}

TEST(arena_free__gives_memory_back)
{
	static char *small[100000];
	const size_t large = 16 << 20;

	join_fabric();

	char *block = memset(av_arena_alloc(large), 1, large);

	for (size_t i = 0; i < AV_COUNT(small); i++)
		small[i] = memset(av_arena_alloc(192), 1, 192);
	assert_in_range(arena_bytes_in_use(), large + 192 * AV_COUNT(small),
			large + 200 * AV_COUNT(small));
	av_arena_free(block, large);
	for (size_t i = 0; i < AV_COUNT(small); i++)
		av_arena_free(small[i], 192);
	assert_in_range(arena_bytes_in_use(), 0, 128 << 10);
}

TEST(arena_alloc__when_full)
{
	join_fabric();
	assert_null(av_arena_alloc(SIZE_MAX));

	void *most = av_arena_alloc(AV_ARENA_SIZE / 4 * 3);

	assert_non_null(most);
	assert_null(av_arena_alloc(AV_ARENA_SIZE / 2));
	av_arena_free(most, AV_ARENA_SIZE / 4 * 3);
	assert_non_null(av_arena_alloc(AV_ARENA_SIZE / 2));
}
