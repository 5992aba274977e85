/* The target is passive, and requests take effect in the order of their QP. */
#include "verbs/common.h"

TEST_PAIR(target__asleep_serves_every_operation, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);

	post_receive(e, .local = e->buffer + 30000, .length = 30000);
	post_receive(e, .local = e->buffer + 30000, .length = 30000);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND));
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND, .length = 30000));
	each_one_sided(opcode)
		expect_success(peer, e, REQUEST(e, opcode));
}

TEST_PAIR(target__stopped_serves_mapped_memory, .env = "ANYVERBS_MEMORY=mapped")
{
	struct endpoint *e = connect_to(peer);

	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE));
	if (!is_first(peer))
		return;
	stop_peer(peer);
	each_one_sided(opcode)
		perform(e, IBV_WC_SUCCESS, opcode);
	continue_peer(peer);
}

TEST_PAIR(target__stopped_takes_writes_by_attach, .env = "ANYVERBS_MEMORY=attach")
{
	struct endpoint *e = connect_to(peer);
	const uint32_t length = 64, count = 50;

	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE));
	if (is_first(peer)) {
		fill_pattern(e->buffer, length * count, 3);
		stop_peer(peer);
		for (uint32_t at = 0; at < length * count; at += length)
			perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .local = e->buffer + at,
				.length = length, .remote = e->remote.address + at);
		continue_peer(peer);
	}
	barrier(peer);
	expect_pattern(e->buffer, length * count, 3);
}

TEST_PAIR(requester__asleep_still_delivers, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .size = 2 << 20);
	const uint32_t length = 2 << 20;

	if (is_first(peer)) {
		memset(e->buffer, 1, length);
		post(e, IBV_WR_RDMA_WRITE, .length = length, .flags = 0);
	} else {
		wait_until(load_word(e->buffer + length - 8));
		expect_filled(e->buffer, length, 1);
	}
}

TEST_PAIR(order__read_sees_the_send_before_it, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);

	post_receive(e);
	barrier(peer);
	if (is_first(peer)) {
		fill_pattern(e->buffer, 16, 1);
		post(e, IBV_WR_SEND, .length = 16, .flags = 0);
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .local = e->buffer + 64, .length = 16);
		expect_pattern(e->buffer + 64, 16, 1);
	}
}

/* The target watches a flag, and expects the message in its buffer before it has polled. */
TEST_PAIR(order__write_follows_the_send_before_it, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);

	for (uint64_t round = 1; round <= 50; round++) {
		if (is_first(peer)) {
			words_of(e)[0] = round;
			post(e, IBV_WR_SEND, .flags = 0);
			perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE,
				.remote = e->remote.address + 8192);
			continue;
		}
		post_receive(e, .length = 8);
		wait_until(load_word(e->buffer + 8192) == round);
		assert_int_equal(load_word(e->buffer), round);

		struct ibv_wc wc;
		assert_int_equal(ibv_poll_cq(e->recv_cq, 1, &wc), 1);
	}
}

TEST_PAIR(order__message_follows_the_write_before_it, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .size = 1 << 20);

	for (int round = 0; round < 20; round++) {
		if (is_first(peer)) {
			fill_pattern(e->buffer, e->setup.size, round);
			post(e, IBV_WR_RDMA_WRITE, .length = e->setup.size, .flags = 0);
			perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = 0);
		} else {
			post_receive(e, .length = 0);
			expect_completion(e->recv_cq, IBV_WC_SUCCESS);
			expect_pattern(e->buffer, e->setup.size, round);
		}
		barrier(peer);
	}
}

TEST_PAIR(order__fence_waits_for_the_read_before_it, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .size = 2 << 20);
	const uint32_t half = 1 << 20;
	struct request round_trip[] = {
		REQUEST(e, IBV_WR_RDMA_READ, .length = half, .flags = 0),
		REQUEST(e, IBV_WR_RDMA_WRITE, .length = half, .remote = e->remote.address + half,
			.flags = IBV_SEND_FENCE | IBV_SEND_SIGNALED),
	};

	fill_pattern(e->buffer, half, is_first(peer));
	barrier(peer);
	if (is_first(peer)) {
		post_chain(e, round_trip, COUNT(round_trip));
		expect_completion(e->send_cq, IBV_WC_SUCCESS);
	}
	barrier(peer);
	expect_pattern(e->buffer + (is_first(peer) ? 0 : half), half, 0);
}

/*
 * The target polls on the final word, checks the rest and clears the word. A word stored early or
 * in parts shows as a wrong byte, and one stored twice is there again after the clearing.
 */
TEST_PAIR(write__stores_its_final_word_last_and_once, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);

	for (unsigned round = 0; round < 600; round++) {
		uint32_t end = 8 * (1 + random_below(round % 2 ? 40 : 8000));
		uint32_t start = random_below(end < 64 ? end - 7 : 57), length = end - start;
		uint8_t value = 1 + round % 255;

		if (is_first(peer)) {
			memset(e->buffer, value, length);
			barrier(peer);
			perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = length,
				.remote = e->remote.address + start);
			barrier(peer);
			continue;
		}
		uint64_t word;

		memset(e->buffer, 0, end);
		barrier(peer);
		wait_until((word = load_word(e->buffer + end - 8)));
		memset(e->buffer + end - 8, 0, 8);
		expect_filled(e->buffer + start, length - 8, value);
		expect_filled(&word, 8, value);
		barrier(peer);
		assert_int_equal(load_word(e->buffer + end - 8), 0);
	}
}

/* The target never calls us, so a payload that rides in the completion ring needs its engine. */
static void spin_on_a_receive(struct peer *peer, enum ibv_qp_type type, size_t header)
{
	struct endpoint *e = connect_to(peer, .type = type);

	for (uint64_t round = 1; round <= 3; round++) {
		post_receive(e, .length = 64);
		barrier(peer);
		if (is_first(peer)) {
			words_of(e)[0] = round;
			perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = sizeof(round));
		} else {
			wait_until(load_word(e->buffer + header) == round);
		}
	}
}

TEST_PAIR(target__spinning_on_a_receive_sees_the_message, .each = EACH_MEMORY)
{
	spin_on_a_receive(peer, IBV_QPT_RC, 0);
}

TEST_PAIR(target__spinning_on_a_receive_sees_the_datagram)
{
	spin_on_a_receive(peer, IBV_QPT_UD, GRH_BYTES);
}
