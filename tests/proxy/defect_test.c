/* One test for each of the ten ways in which the proxy of DAPL 2.1 places data wrongly. */
#include <string.h>

#include "common.h"

/* Verbs numbers its opcodes, and they are not bits: 5, 6 and 9 share some with SEND and WRITE. */
TEST(defect_1__opcodes_are_not_bits)
{
	const uint32_t foreign[] = {4, 5, 6, 9};
	struct side sender = open_side(start_proxy(AVP_PORT, NULL), AVP_PORT);

	memset(sender.memory, 1, 8);
	for (uint16_t i = 0; i < 4; i++) {
		struct side receiver = connect_here(&sender, RDMA_PORT + i);
		struct avp_request request = request_for(&sender, AVP_SEND_WITH_IMM, 0, 8);

		post_recv(&receiver, 1, 100, 8);
		post_recv(&receiver, 2, 200, 8);
		request.imm_data = 77;
		send_and_expect(&sender, request, AVP_SUCCESS);
		assert_int_equal(expect(&receiver, AVP_RECEIVED, AVP_SUCCESS).imm_data, 77);
		expect_filled(receiver.memory + 100, 8, 1);
		send_and_expect(&sender, request_for(&sender, foreign[i], 0, 8), AVP_LOC_QP_OP_ERR);
		expect(&sender, AVP_DISCONNECTED, AVP_SUCCESS);
		expect(&receiver, AVP_RECEIVED, AVP_WR_FLUSH_ERR);
		expect_filled(receiver.memory, 8, 0);
		expect_filled(receiver.memory + 200, 8, 0);
		avp_close(receiver.client);
	}
	avp_close(sender.client);
	kill_peer(sender.proxy);
}

PROXY_PAIR(defect_2__each_sge_gets_its_own_part, NULL)
{
	const uint32_t lengths[] = {100, 200000, 1, 70000}, total = 270101;

	if (is_first(peer)) {
		fill_pattern(side->memory, total, 1);
		send_and_expect(side, request_for(side, AVP_SEND, 0, total), AVP_SUCCESS);
		return;
	}

	struct avp_request receive = {.sge_count = 4};
	uint8_t *expected = map_pages(total);

	for (uint32_t i = 0; i < 4; i++)
		receive.sges[i] = sge_at(side, (3 - i) * MIB, lengths[i]);
	assert_ok(avp_post_recv(side->client, side->connection, &receive));
	assert_int_equal(expect(side, AVP_RECEIVED, AVP_SUCCESS).length, total);
	fill_pattern(expected, total, 1);
	for (uint32_t i = 0; i < 4; expected += lengths[i++]) {
		assert_memory_equal(side->memory + (3 - i) * MIB, expected, lengths[i]);
		expect_filled(side->memory + (3 - i) * MIB + lengths[i], 64, 0);
	}
}

PROXY_PAIR(defect_3__a_write_behind_a_send_leaves_its_length_alone, NULL)
{
	if (is_first(peer)) {
		post_send(side, request_for(side, AVP_SEND, 0, 100));
		post_send(side, request_for(side, AVP_WRITE, MIB, 5000));
		post_send(side, request_for(side, AVP_WRITE_WITH_IMM, MIB, 300000));
		expect_silence(side);
	}
	barrier(peer);
	if (is_first(peer))
		return;
	post_recv(side, 1, 0, MIB);
	post_recv(side, 2, 0, 0);
	assert_int_equal(expect(side, AVP_RECEIVED, AVP_SUCCESS).length, 100);
	assert_int_equal(expect(side, AVP_RECEIVED, AVP_SUCCESS).length, 300000);
}

/* More than staging holds on both sides, so the stall reaches back to the sender's memory. */
PROXY_PAIR(defect_4__repeated_stalls_strand_nothing, NULL)
{
	if (is_first(peer)) {
		for (uint32_t i = 0; i < 12; i++) {
			fill_pattern(side->memory + i * MIB, MIB, i);
			post_send(side, request_for(side, AVP_SEND, i * MIB, MIB));
		}
		barrier(peer);
		for (uint32_t i = 0; i < 12; i++)
			expect(side, AVP_SENT, AVP_SUCCESS);
		return;
	}
	barrier(peer);
	for (uint32_t i = 0; i < 12; i++) {
		if (i < 3)
			expect_silence(side);
		post_recv(side, i, 0, MIB);
		assert_int_equal(expect(side, AVP_RECEIVED, AVP_SUCCESS).id, i);
		expect_pattern(side->memory, MIB, i);
	}
}

PROXY_PAIR(defect_5__posting_a_receive_ends_the_stall, NULL)
{
	if (is_first(peer)) {
		post_send(side, request_for(side, AVP_SEND, 0, 8));
		expect_silence(side);
		barrier(peer);
		expect(side, AVP_SENT, AVP_SUCCESS);
	} else {
		barrier(peer);
		post_recv(side, 1, 0, 8);
		expect(side, AVP_RECEIVED, AVP_SUCCESS);
	}
}

static void expect_access_error(struct side *sender, struct side *receiver, struct avp_request bad)
{
	post_recv(receiver, 1, 0, 8);
	post_send(sender, request_for(sender, AVP_WRITE, 0, 8));
	post_send(sender, bad);
	post_send(sender, request_for(sender, AVP_WRITE, 8, 8));
	expect(sender, AVP_SENT, AVP_SUCCESS);
	expect(sender, AVP_SENT, AVP_REM_ACCESS_ERR);

	/* The third may have been posted after the end. */
	struct avp_completion rest[2];

	for (int i = 0; i < 2; i++)
		assert_int_equal(avp_poll(sender->client, &rest[i], 1, TIMEOUT_MS), 1);
	assert_int_equal(rest[rest[0].kind == AVP_DISCONNECTED].status, AVP_WR_FLUSH_ERR);
	expect(receiver, AVP_RECEIVED, AVP_WR_FLUSH_ERR);
	expect_filled(receiver->memory + 8, REGION_BYTES - 8, 0);
	assert_ok(avp_disconnect(sender->client, sender->connection));
	avp_close(receiver->client);
}

TEST(defect_6__a_refused_write_completes_with_its_error)
{
	struct side sender = open_side(start_proxy(AVP_PORT, NULL), AVP_PORT);

	memset(sender.memory, 1, MIB);
	for (uint16_t fault = 0; fault < 5; fault++) {
		struct side receiver = connect_here(&sender, RDMA_PORT + fault);
		struct avp_request bad = request_for(&sender, AVP_WRITE, 0, MIB);

		if (fault == 0)
			bad.rkey ^= 1U << 20;
		else if (fault == 1)
			bad.remote_addr += REGION_BYTES - MIB + 1;
		else if (fault == 2)
			bad.remote_addr--;
		else
			assert_ok(avp_register(receiver.client, receiver.memory, MIB,
					       fault == 3 ? AVP_LOCAL_WRITE : WRITABLE, &bad.rkey));
		if (fault == 4)
			assert_ok(avp_deregister(receiver.client, bad.rkey));
		expect_access_error(&sender, &receiver, bad);
	}
	avp_close(sender.client);
	kill_peer(sender.proxy);
}

PROXY_PAIR(defect_7__a_small_receive_fails_untouched, NULL)
{
	if (is_first(peer)) {
		memset(side->memory, 1, MIB);
		send_and_expect(side, request_for(side, AVP_SEND, 0, MIB), AVP_REM_INV_REQ_ERR);
	} else {
		post_recv(side, 1, 0, MIB - 1);
		expect(side, AVP_RECEIVED, AVP_LOC_LEN_ERR);
		expect_filled(side->memory, MIB, 0);
	}
	expect(side, AVP_DISCONNECTED, AVP_SUCCESS);
}

PROXY_PAIR(defect_8__an_empty_write_needs_no_key, NULL)
{
	if (is_first(peer)) {
		send_and_expect(side, (struct avp_request){.opcode = AVP_WRITE}, AVP_SUCCESS);
		send_and_expect(side,
				(struct avp_request){.opcode = AVP_WRITE_WITH_IMM, .imm_data = 5},
				AVP_SUCCESS);
	} else {
		assert_ok(avp_post_recv(side->client, side->connection, &(struct avp_request){0}));
		assert_int_equal(expect(side, AVP_RECEIVED, AVP_SUCCESS).imm_data, 5);
	}
}

/* The proxies' DMA is late and out of order, while the flag is small enough to go by CPU. */
PROXY_PAIR(defect_9__a_flag_never_overtakes_its_data, DELAYED)
{
	for (uint32_t round = 0; round < 6; round++) {
		/* In odd rounds the flag is the message's own last, short segment. */
		uint32_t data = 256 << 10, at = round * MIB;
		uint64_t *flag = (uint64_t *)(side->memory + at + data);

		if (!is_first(peer)) {
			wait_until(__atomic_load_n(flag, __ATOMIC_ACQUIRE));
			expect_pattern(side->memory + at, data, round);
			continue;
		}
		fill_pattern(side->memory + at, data, round);
		*flag = 1;
		post_send(side, request_for(side, AVP_WRITE, at, data + round % 2 * 8));
		send_and_expect(side, request_for(side, AVP_WRITE, at + data, 8), AVP_SUCCESS);
		expect(side, AVP_SENT, AVP_SUCCESS);
	}
}

PROXY_PAIR(defect_10__a_request_with_id_0_is_not_done_at_once, DELAYED)
{
	for (uint32_t round = 0; round < 3; round++) {
		if (is_first(peer)) {
			fill_pattern(side->memory, 5000, round);
			send_and_expect(side, request_for(side, AVP_SEND, 0, 5000), AVP_SUCCESS);
		} else {
			post_recv(side, 0, 0, 5000);
			assert_int_equal(expect(side, AVP_RECEIVED, AVP_SUCCESS).id, 0);
			expect_pattern(side->memory, 5000, round);
		}
	}
}
