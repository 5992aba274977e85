/* SCIF's transfers under --chaos. */
#include <string.h>

#include "scif/common.h"

#define HELD .env = "ANYVERBS_CHAOS=1,late-dma=600ms"

static uint8_t load_byte(const uint8_t *byte)
{
	return __atomic_load_n(byte, __ATOMIC_ACQUIRE);
}

/* In the receiver: the byte at the other end, once the one at this offset has come. */
static uint8_t other_end_after(struct peer *peer, size_t offset, int flags)
{
	struct windows w = open_windows(peer, PAGE, READ_WRITE);
	uint8_t seen = 0;

	if (is_first(peer)) {
		memset(w.memory, 1, PAGE);
		assert_ok(scif_writeto(w.epd, w.mine, PAGE, w.theirs, flags));
		fence(w.epd, SCIF_FENCE_INIT_SELF);
	} else {
		wait_until(load_byte(w.memory + offset));
		seen = load_byte(w.memory + PAGE - 1 - offset);
	}
	barrier(peer);
	expect_filled(w.memory, PAGE, 1);
	return seen;
}

TEST_PAIR(late_dma__brings_the_end_first, HELD)
{
	assert_int_equal(other_end_after(peer, PAGE - 1, 0), 0);
}

TEST_PAIR(late_dma__brings_the_end_of_an_ordered_transfer_last, HELD)
{
	assert_int_equal(other_end_after(peer, PAGE - 1, SCIF_RMA_ORDERED), !is_first(peer));
}

TEST_PAIR(late_dma__spares_a_synchronous_transfer, HELD)
{
	struct windows w = open_windows(peer, PAGE, READ_WRITE);

	if (is_first(peer))
		assert_ok(scif_vwriteto(w.epd, "sync", 5, w.theirs, SCIF_RMA_SYNC));
	barrier(peer);
	assert_string_equal((char *)w.memory, is_first(peer) ? "" : "sync");
}
