/* Streams of WRITEs to memory that is not mapped, which go to the target's engine in batches. */
#include <stdatomic.h>

#include "rig.h"

enum {
	DEPTH = 64,
	MESSAGE = 4096,
	ROUNDS = 40
};

static struct endpoint *connect_deeply(struct peer *peer)
{
	return connect_to(peer, .size = (size_t)DEPTH * MESSAGE, .depth = DEPTH);
}

static uint64_t word_for(uint64_t count)
{
	return count << 32 | count;
}

static void post_message(struct endpoint *e, uint64_t count, uint64_t remote)
{
	uint64_t *words = (uint64_t *)(e->buffer + count % DEPTH * MESSAGE);

	for (size_t i = 0; i < MESSAGE / sizeof(*words); i++)
		words[i] = word_for(count);
	post(e, IBV_WR_RDMA_WRITE, .local = words, .length = MESSAGE, .remote = remote);
}

/* The target takes each final word away, so one that is stored twice shows as well. */
TEST_PAIR(stream__stores_each_final_word_last_once_and_whole, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_deeply(peer);
	uint64_t remote = exchange_number(peer, (uintptr_t)e->buffer);

	for (uint64_t count = 1; count <= (uint64_t)ROUNDS * DEPTH; count++) {
		size_t offset = count % DEPTH * MESSAGE;
		uint64_t *words = (uint64_t *)(e->buffer + offset), seen;
		_Atomic uint64_t *last = (_Atomic uint64_t *)(words + MESSAGE / sizeof(*words) - 1);

		if (is_first(peer)) {
			post_message(e, count, remote + offset);
		} else {
			wait_until((seen = atomic_exchange(last, 0)));
			assert_int_equal(seen, word_for(count));
			assert_int_equal(words[0], seen);
			assert_int_equal(words[MESSAGE / sizeof(*words) - 2], seen);
		}
		for (int i = 0; count % DEPTH == 0 && is_first(peer) && i < DEPTH; i++)
			expect_completion(e->send_cq, IBV_WC_SUCCESS);
		if (count % DEPTH == 0)
			barrier(peer);
	}
}

TEST_PAIR(stream__succeeds_though_the_target_leaves_on_seeing_its_end, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_deeply(peer);
	uint64_t remote = exchange_number(peer, (uintptr_t)e->buffer);

	if (!is_first(peer)) {
		wait_until(*(_Atomic uint64_t *)(e->buffer + MESSAGE - 8) == word_for(DEPTH));
		assert_ok(ibv_dereg_mr(e->mr));
		force_state(e->qp, IBV_QPS_RESET);
		return;
	}
	for (uint64_t count = 1; count <= DEPTH; count++)
		post_message(e, count, remote);
	for (int i = 0; i < DEPTH; i++)
		expect_completion(e->send_cq, IBV_WC_SUCCESS);
}

TEST_PAIR(stream__ends_at_a_write_that_is_refused, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_deeply(peer);
	uint64_t remote = exchange_number(peer, (uintptr_t)e->buffer);

	for (uint64_t count = 1; is_first(peer) && count <= 9; count++)
		post_message(e, count, count == 5 ? remote - 8 : remote);
	for (int count = 1; is_first(peer) && count <= 9; count++)
		expect_completion(e->send_cq, count < 5    ? IBV_WC_SUCCESS
					      : count == 5 ? IBV_WC_REM_ACCESS_ERR
							   : IBV_WC_WR_FLUSH_ERR);
	barrier(peer);
	if (!is_first(peer))
		assert_int_equal(*(uint64_t *)e->buffer, word_for(4));
}
