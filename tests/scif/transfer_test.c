/* Transfers, fences and signals, at once and under --fault delay. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common.h"
#include "memory/probe.h"

#define SIGNAL_PEER (SCIF_FENCE_INIT_SELF | SCIF_SIGNAL_REMOTE)

/* A signal needs only 4-byte alignment, so it is read in halves. */
static uint64_t word_at(const void *place)
{
	const uint32_t *halves = place;
	uint32_t copy[2] = {0, __atomic_load_n(&halves[1], __ATOMIC_ACQUIRE)};
	uint64_t word;

	copy[0] = __atomic_load_n(&halves[0], __ATOMIC_ACQUIRE);
	memcpy(&word, copy, sizeof(word));
	return word;
}

/* Windows of a few pages each, adjacent in offset and in the opposite order in memory. */
#define PART (5 * PAGE)
#define PARTS 8

static uint8_t *at_offset(uint8_t *memory, size_t offset)
{
	return memory + (PARTS - 1 - offset / PART) * PART + offset % PART;
}

TEST_PAIR(transfers__random_ranges_across_windows, .each = EACH_MEMORY)
{
	size_t total = PARTS * PART;
	scif_epd_t epd = connect_pair(peer);
	uint8_t *memory = map_pages(total), *plain = map_pages(total);
	uint8_t *local = map_pages(total), *remote = map_pages(total);

	fill_pattern(local, total, 1);
	fill_pattern(remote, total, 2);
	for (size_t at = 0; at < total; at += PART) {
		memcpy(at_offset(memory, at), (is_first(peer) ? local : remote) + at, PART);
		assert_int_equal(
			register_at(epd, at_offset(memory, at), PART, (off_t)at, READ_WRITE), at);
	}
	barrier(peer);
	for (int round = 0; round < 300; round++) {
		size_t length = 1 + random_below(random_below(2) ? 100 : total);
		size_t here = random_below(total - length + 1),
		       there = random_below(total - length + 1);
		int flags = (int)random_below(16), kind = (int)random_below(4);

		if (kind == 3)
			fill_pattern(plain, length, (uint64_t)round);
		if (is_first(peer) && kind < 2)
			assert_ok((kind ? scif_writeto : scif_readfrom)(epd, (off_t)here, length,
									(off_t)there, flags));
		else if (is_first(peer))
			assert_ok((kind == 3 ? scif_vwriteto : scif_vreadfrom)(
				epd, plain, length, (off_t)there, flags));
		if (kind == 0)
			memcpy(local + here, remote + there, length);
		else if (kind != 2)
			memcpy(remote + there, kind == 1 ? local + here : plain, length);
		else if (is_first(peer))
			assert_memory_equal(plain, remote + there, length);
	}
	barrier(peer);
	for (size_t at = 0; at < total; at += PART)
		assert_memory_equal(at_offset(memory, at), (is_first(peer) ? local : remote) + at,
				    PART);
}

TEST_PAIR(transfers__bad_arguments)
{
	struct windows w = open_windows(peer, PAGE, READ_WRITE);
	off_t source = 0, sink = (off_t)(2 * PAGE);
	char *page = map_pages(PAGE);

	assert_int_equal(register_at(w.epd, map_pages(PAGE), PAGE, source, SCIF_PROT_READ), source);
	assert_int_equal(register_at(w.epd, map_pages(PAGE), PAGE, sink, SCIF_PROT_WRITE), sink);
	barrier(peer);
	assert_ok(scif_writeto(w.epd, source, 1, sink, 0));
	assert_ok(scif_readfrom(w.epd, sink, 1, source, SCIF_RMA_SYNC | 0x100));
	assert_explained(scif_writeto(w.epd, w.mine, 1, source, 0), EACCES, "scif-not-writable");
	assert_explained(scif_writeto(w.epd, sink, 1, w.theirs, 0), EACCES, "scif-not-readable");
	assert_fails(scif_readfrom(w.epd, source, 1, w.theirs, 0), EACCES);
	assert_fails(scif_readfrom(w.epd, w.mine, 1, sink, 0), EACCES);
	assert_fails(scif_vwriteto(w.epd, page, 1, source, 0), EACCES);
	assert_fails(scif_vreadfrom(w.epd, page, 1, sink, 0), EACCES);

	assert_explained(scif_writeto(w.epd, w.mine, 2, w.theirs + (off_t)PAGE - 1, 0), ENXIO,
			 "scif-past-window");
	assert_fails(scif_readfrom(w.epd, w.mine + (off_t)PAGE, 1, w.theirs, 0), ENXIO);
	assert_fails(scif_vwriteto(w.epd, page, 1, -1, 0), ENXIO);
	assert_fails(scif_vreadfrom(w.epd, page, SIZE_MAX, w.theirs, 0), ENXIO);
	assert_fails(scif_writeto(w.epd, w.mine, 0, w.theirs, 0), EINVAL);
	assert_fails(scif_writeto(w.epd, w.mine, 1, w.theirs, 0x100), EINVAL);

	assert_ok(mprotect(page, PAGE, PROT_READ));
	assert_fails(scif_vreadfrom(w.epd, page, 1, w.theirs, 0), EFAULT);
	assert_fails(scif_vwriteto(w.epd, NULL, 1, w.theirs, 0), EFAULT);
	barrier(peer);
	/* No refused call has left a hold behind. */
	assert_ok(scif_unregister(w.epd, 0, 3 * PAGE));
	assert_int_equal(register_at(w.epd, w.memory, PAGE, source, READ_WRITE), source);
	assert_int_equal(register_at(w.epd, w.memory, PAGE, sink, READ_WRITE), sink);
}

TEST_PAIR(fences__bad_arguments)
{
	scif_epd_t epd = connect_pair(peer);
	uint8_t *memory = map_pages(3 * PAGE);
	const int both = SCIF_FENCE_INIT_SELF | SCIF_FENCE_INIT_PEER;
	int mark;

	for (size_t i = 0; i < 3; i++)
		assert_true(register_at(epd, memory + i * PAGE, PAGE, (off_t)(i * PAGE),
					i < 2 ? READ_WRITE : SCIF_PROT_READ) >= 0);
	barrier(peer);
	assert_explained(scif_fence_mark(epd, 0, &mark), EINVAL, "scif-fence-flags");
	assert_fails(scif_fence_mark(epd, both, &mark), EINVAL);
	assert_fails(scif_fence_mark(epd, SCIF_FENCE_RAS_SELF, &mark), EINVAL);
	assert_fails(scif_fence_signal(epd, 0, 1, 0, 1, SCIF_FENCE_INIT_SELF), EINVAL);
	assert_fails(scif_fence_signal(epd, 0, 1, 0, 1, SCIF_SIGNAL_LOCAL), EINVAL);
	assert_fails(scif_fence_signal(epd, 0, 1, 0, 1, both | SCIF_SIGNAL_LOCAL), EINVAL);
	assert_fails(scif_fence_signal(epd, 0, 1, 0, 1, SIGNAL_PEER | SCIF_FENCE_RAS_PEER), EINVAL);
	assert_fails(scif_fence_signal(epd, 0, 1, 2, 1, SIGNAL_PEER), EINVAL);
	assert_fails(scif_fence_signal(epd, 2, 1, 0, 1, SIGNAL_PEER | SCIF_SIGNAL_LOCAL), EINVAL);
	assert_explained(scif_fence_signal(epd, 0, 1, (off_t)PAGE - 4, 1, SIGNAL_PEER), ENXIO,
			 "scif-signal-spans");
	assert_fails(scif_fence_signal(epd, 0, 1, (off_t)(3 * PAGE), 1, SIGNAL_PEER), ENXIO);
	assert_fails(scif_fence_signal(epd, 0, 1, (off_t)(2 * PAGE), 1, SIGNAL_PEER), EACCES);
	barrier(peer);
	expect_filled(memory, 3 * PAGE, 0);
	barrier(peer);
	assert_ok(scif_fence_signal(epd, -1, 1, 4, UINT64_MAX - 1, SIGNAL_PEER));
	assert_ok(scif_fence_signal(epd, 16, 5, -1, 1, SCIF_FENCE_INIT_PEER | SCIF_SIGNAL_LOCAL));
	barrier(peer);
	assert_int_equal(word_at(memory + 4), UINT64_MAX - 1);
	assert_int_equal(word_at(memory + 16), 5);
	assert_int_equal(memory[12], 0);
}

static void write_blocks_to_a_spinning_receiver(struct peer *peer)
{
	size_t size = 4 << 20, block = 100000;
	struct windows w = open_windows(peer, size + PAGE, READ_WRITE);
	uint8_t *data = malloc(size);

	if (is_first(peer)) {
		wait_until(word_at(w.memory + size) == 0xff);
		expect_pattern(w.memory, size, 3);
	} else {
		fill_pattern(data, size, 3);
		for (size_t at = 0; at < size; at += block)
			assert_ok(scif_vwriteto(w.epd, data + at,
						size - at < block ? size - at : block,
						w.theirs + (off_t)at, 0));
		assert_ok(
			scif_fence_signal(w.epd, 0, 0, w.theirs + (off_t)size, 0xff, SIGNAL_PEER));
		fence(w.epd, SCIF_FENCE_INIT_SELF);
	}
	free(data);
}

TEST_PAIR(vwriteto__blocks_and_a_signal_reach_a_spinning_receiver, .each = EACH_MEMORY)
{
	write_blocks_to_a_spinning_receiver(peer);
}

TEST_PAIR(delay__blocks_and_a_signal_reach_a_spinning_receiver, .each = EACH_MEMORY, .env = DELAYED)
{
	write_blocks_to_a_spinning_receiver(peer);
}

TEST_PAIR(transfers__reach_a_stopped_peer)
{
	struct windows w = open_windows(peer, PAGE, READ_WRITE);

	if (is_first(peer)) {
		stop_peer(peer);
		assert_ok(scif_vwriteto(w.epd, "hello", 6, w.theirs, SCIF_RMA_SYNC));
		continue_peer(peer);
	}
	barrier(peer);
	assert_string_equal((char *)w.memory, is_first(peer) ? "" : "hello");
}

/* Memory that is already shared is not adopted, so the peer reaches it by attach. */
static struct windows open_unshared_windows(struct peer *peer)
{
	struct windows w = {.epd = connect_pair(peer),
			    .memory = mmap(NULL, PAGE, PROT_READ | PROT_WRITE,
					   MAP_SHARED | MAP_ANONYMOUS, -1, 0)};

	assert_int_equal(register_at(w.epd, w.memory, PAGE, 0, READ_WRITE), 0);
	barrier(peer);
	return w;
}

static void signal_peer(const struct windows *w, uint64_t value)
{
	assert_ok(scif_fence_signal(w->epd, 0, 0, 0, value,
				    SCIF_FENCE_INIT_SELF | SCIF_SIGNAL_REMOTE));
}

TEST_PAIR(signal__is_stored_whole_in_a_window_that_is_not_mapped)
{
	const uint64_t each_byte = UINT64_MAX / 255;
	struct windows w = open_unshared_windows(peer);
	const unsigned count = 20000;
	uint64_t word = 0, calls = attach_calls();

	for (unsigned i = 0; is_first(peer) && i <= count; i++)
		signal_peer(&w, i < count ? (1 + i % 254) * each_byte : UINT64_MAX);
	/* The kernel tears a word only on some CPUs. It stores one when the engine is starved. */
	assert_in_range(attach_calls() - calls, 0, count / 100);
	while (!is_first(peer) && word != UINT64_MAX) {
		word = __atomic_load_n((uint64_t *)w.memory, __ATOMIC_ACQUIRE);
		assert_int_equal(word, word % 256 * each_byte);
	}
	barrier(peer);
}

TEST_PAIR(signal__reaches_such_a_window_of_a_stopped_peer, .env = "ANYVERBS_MEMORY=attach")
{
	struct windows w = open_unshared_windows(peer);

	if (is_first(peer)) {
		stop_peer(peer);
		signal_peer(&w, 42);
		continue_peer(peer);
	}
	barrier(peer);
	assert_int_equal(word_at(w.memory), is_first(peer) ? 0 : 42);
}

#define LARGE (1 << 20)

static void *write_until_reset(void *argument)
{
	struct windows *w = argument;

	memset(w->memory, 1, LARGE);
	while (!scif_writeto(w->epd, w->mine, LARGE, w->theirs, 0))
		continue;
	assert_int_equal(errno, ECONNRESET);
	return NULL;
}

TEST_PAIR(transfers__end_when_the_peer_dies_under_them, .each = EACH_MEMORY)
{
	struct windows w = open_windows(peer, LARGE, READ_WRITE);

	if (!is_first(peer))
		wait_until(word_at(w.memory));
	kill_second_during(peer, write_until_reset, &w);
}

TEST_PAIR(close__no_write_lands_afterwards, .each = EACH_MEMORY)
{
	struct windows w = open_windows(peer, LARGE, READ_WRITE);

	if (is_first(peer)) {
		write_until_reset(&w);
		barrier(peer);
		return;
	}
	wait_until(word_at(w.memory));
	assert_ok(scif_close(w.epd));
	memset(w.memory, 0, LARGE);
	barrier(peer);
	expect_filled(w.memory, LARGE, 0);
}

TEST_PAIR(delay__shows_a_missing_fence, .env = "ANYVERBS_FAULT=delay=30s")
{
	struct windows w = open_windows(peer, PAGE, READ_WRITE);
	char source[] = "first";

	if (!is_first(peer)) {
		barrier(peer);
		assert_memory_equal(w.memory, "\0\0\0\0\0\0\0\0sync\0\0\0\0cpu", 20);
		assert_int_equal(word_at(w.memory + 64), 0);
		barrier(peer);
		barrier(peer);
		assert_string_equal((char *)w.memory, "later");
		assert_int_equal(word_at(w.memory + 64), 1);
		return;
	}
	assert_ok(scif_vwriteto(w.epd, source, sizeof(source), w.theirs, 0));
	assert_ok(scif_fence_signal(w.epd, 0, 0, w.theirs + 64, 1, SIGNAL_PEER));
	assert_ok(scif_vwriteto(w.epd, "sync", 4, w.theirs + 8, SCIF_RMA_SYNC));
	assert_ok(scif_vwriteto(w.epd, "cpu", 3, w.theirs + 16, SCIF_RMA_USECPU));
	barrier(peer);
	barrier(peer);
	memcpy(source, "later", sizeof(source));
	assert_ok(scif_close(w.epd));
	barrier(peer);
}

TEST_PAIR(delay__transfers_overtake_each_other, .env = DELAYED)
{
	struct windows w = open_windows(peer, PAGE, READ_WRITE);
	uint8_t numbers[64];
	bool overtaken = false;

	/* Pairs of writes to one byte: in order, the second of each would remain. */
	for (size_t i = 0; i < sizeof(numbers); i++) {
		numbers[i] = 1 + i % 2;
		assert_ok(scif_vwriteto(w.epd, &numbers[i], 1, w.theirs + (off_t)i / 2, 0));
	}
	barrier(peer);
	fence(w.epd, SCIF_FENCE_INIT_PEER);
	for (size_t i = 0; i < sizeof(numbers) / 2; i++) {
		assert_in_range(w.memory[i], 1, 2);
		overtaken |= w.memory[i] == 1;
	}
	assert_true(overtaken);
	fence(w.epd, SCIF_FENCE_INIT_SELF);
}

TEST_PAIR(delay__only_ordered_puts_the_end_last, .env = "ANYVERBS_FAULT=delay=200ms")
{
	struct windows w = open_windows(peer, 2 * PAGE, READ_WRITE);

	if (is_first(peer)) {
		memset(w.memory, 1, PAGE);
		assert_ok(scif_writeto(w.epd, w.mine, PAGE, w.theirs, 0));
		assert_ok(scif_writeto(w.epd, w.mine, PAGE, w.theirs + (off_t)PAGE,
				       SCIF_RMA_ORDERED));
		return;
	}
	wait_until(word_at(w.memory + PAGE - 8));
	assert_int_equal(word_at(w.memory), 0);
	wait_until(word_at(w.memory + 2 * PAGE - 8));
	expect_filled(w.memory + PAGE, PAGE, 1);
}

TEST_PAIR(delay__a_signal_waits_for_the_peers_transfers, .env = DELAYED)
{
	struct windows w = open_windows(peer, PAGE, READ_WRITE);

	assert_ok(scif_vwriteto(w.epd, "hello", 6, w.theirs, 0));
	barrier(peer);
	assert_ok(scif_fence_signal(w.epd, w.mine + 64, 1, 0, 0,
				    SCIF_FENCE_INIT_PEER | SCIF_SIGNAL_LOCAL));
	wait_until(word_at(w.memory + 64));
	assert_string_equal((char *)w.memory, "hello");
}

TEST_PAIR(delay__a_transfer_holds_its_window_and_an_exit_completes_it,
	  .env = "ANYVERBS_FAULT=delay=30s")
{
	struct windows w = open_windows(peer, PAGE, READ_WRITE);

	if (!is_first(peer)) {
		assert_ok(scif_vwriteto(w.epd, "hello", 6, w.theirs, 0));
		barrier(peer);
		barrier(peer);
		exit(0);
	}
	barrier(peer);
	assert_ok(scif_unregister(w.epd, w.mine, PAGE));
	assert_fails(register_at(w.epd, w.memory, PAGE, w.mine, READ_WRITE), EADDRINUSE);
	barrier(peer);
	join(peer);
	assert_string_equal((char *)w.memory, "hello");
}

TEST_PAIR(delay__a_buffer_freed_too_early_is_explained, .env = "ANYVERBS_FAULT=delay=30s")
{
	struct windows w = open_windows(peer, PAGE, READ_WRITE);
	char *buffer = map_pages(PAGE);

	if (!is_first(peer))
		return;
	assert_ok(scif_vwriteto(w.epd, buffer, PAGE, w.theirs, 0));
	assert_ok(mprotect(buffer, PAGE, PROT_NONE));
	assert_ok(scif_close(w.epd));
	expect_stderr(NULL, "[scif-freed]");
}
