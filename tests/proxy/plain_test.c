/* The proxy with an ordinary verbs program at the far end. */
#include "plain_peer.h"
#include "support/endpoint.h"

TEST_PAIR(plain_server__takes_sends_and_writes)
{
	if (!is_first(peer)) {
		struct plain_peer plain = accept_plainly(peer);

		plain_receive(&plain, 0, 2 * MIB);
		plain_receive(&plain, 0, 0);
		tell_number(peer, (uintptr_t)plain.memory);
		tell_number(peer, plain.mr->rkey);
		assert_int_equal(expect_completion(plain.id->recv_cq, IBV_WC_SUCCESS).byte_len,
				 MIB + 1);
		expect_pattern(plain.memory, MIB + 1, 1);
		assert_int_equal(expect_completion(plain.id->recv_cq, IBV_WC_SUCCESS).imm_data, 77);
		expect_pattern(plain.memory + 4 * MIB, 10 * MIB, 2);
		return;
	}

	struct side side = open_side(start_proxy(AVP_PORT, NULL), AVP_PORT);

	barrier(peer);
	side.connection = avp_connect(side.client, LOOPBACK, RDMA_PORT);
	side.remote.address = hear_number(peer);
	side.remote.key = hear_number(peer);

	struct avp_request write = request_for(&side, AVP_WRITE_WITH_IMM, 4 * MIB, 10 * MIB);

	fill_pattern(side.memory, MIB + 1, 1);
	fill_pattern(side.memory + 4 * MIB, 10 * MIB, 2);
	write.imm_data = 77;
	send_and_expect(&side, request_for(&side, AVP_SEND, 0, MIB + 1), AVP_SUCCESS);
	send_and_expect(&side, write, AVP_SUCCESS);
	write.opcode = AVP_WRITE;
	write.rkey ^= 1;
	send_and_expect(&side, write, AVP_REM_ACCESS_ERR);
	avp_close(side.client);
	kill_peer(side.proxy);
}

TEST(plain_client__is_heard_even_if_it_leaves_at_once)
{
	struct side side = open_side(start_proxy(AVP_PORT, DELAYED), AVP_PORT);
	struct plain_peer plain = connect_plainly(&side, RDMA_PORT, false);

	for (uint32_t i = 0; i < 4; i++)
		post_recv(&side, i, i * MIB, MIB);
	fill_pattern(plain.memory, MIB, 1);
	for (uint32_t i = 0; i < 3; i++)
		plain_send(&plain, MIB >> 8 * i, IBV_WC_SUCCESS);
	assert_ok(rdma_disconnect(plain.id));
	for (uint32_t i = 0; i < 3; i++) {
		assert_int_equal(expect(&side, AVP_RECEIVED, AVP_SUCCESS).length, MIB >> 8 * i);
		expect_pattern(side.memory + i * MIB, MIB >> 8 * i, 1);
	}
	expect(&side, AVP_RECEIVED, AVP_WR_FLUSH_ERR);
	expect(&side, AVP_DISCONNECTED, AVP_SUCCESS);
	avp_close(side.client);
	kill_peer(side.proxy);
}

TEST(plain_client__messages_that_are_too_long)
{
	struct side side = open_side(start_proxy(AVP_PORT, NULL), AVP_PORT);
	struct plain_peer plain = connect_plainly(&side, RDMA_PORT, false);

	post_recv(&side, 0, 0, 100);
	plain_send(&plain, 101, IBV_WC_REM_INV_REQ_ERR);
	expect(&side, AVP_RECEIVED, AVP_LOC_LEN_ERR);
	expect(&side, AVP_DISCONNECTED, AVP_SUCCESS);
	connect_plainly(&side, RDMA_PORT + 1, false);
	send_and_expect(&side, request_for(&side, AVP_SEND, 0, 4 * MIB + 1), AVP_LOC_LEN_ERR);
	avp_close(side.client);
	kill_peer(side.proxy);
}
