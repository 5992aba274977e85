/* The tuned copies, against memmove. */
#include <string.h>

#include "memory/access/copy.h"
#include "support/harness.h"

#define MIB ((size_t)1 << 20)

TEST(copy__of_any_length_alignment_and_overlap)
{
	uint8_t *bytes = map_pages(2 * MIB), *expected = map_pages(2 * MIB);

	for (int round = 0; round < 1000; round++) {
		size_t length = random_below(2 << random_below(19)), room = 3 * length + 128;
		size_t to = random_below(room - length), from = random_below(room - length);

		fill_pattern(bytes, room, round);
		memcpy(expected, bytes, room);
		memmove(expected + to, expected + from, length);
		av_copy(bytes + to, bytes + from, length);
		assert_ok(memcmp(bytes, expected, room));
	}
}

TEST(copy__of_a_long_message_in_pieces)
{
	size_t total = 24 * MIB;
	uint8_t *to = map_pages(total + MIB), *from = map_pages(total + MIB);

	fill_pattern(from + 8, total, 1);
	for (size_t done = 0, length; done < total; done += length) {
		length = 1 + random_below(MIB);
		length = AV_MIN(length, total - done);
		av_copy_ordered(to + 3 + done, from + 8 + done, length);
		expect_filled(to + 3 + done + length, 256, 0);
	}
	expect_filled(to, 3, 0);
	expect_pattern(to + 3, total, 1);
}
