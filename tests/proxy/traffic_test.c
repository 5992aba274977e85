/* Mixed traffic, the client library's own rules, and the ends of connections. */
#include <sched.h>
#include <stdlib.h>

#include "common.h"
#include "roce/hosts.h"

/* Each direction has half the region, as slots that one batch of messages fills. */
#define SLOTS 8
#define SLOT_BYTES MIB
#define INCOMING (SLOTS * SLOT_BYTES)

struct message {
	uint32_t opcode, length;
	uint64_t seed;
};

/* Splits a range at random into up to four SGEs, some of them perhaps empty. */
static struct avp_request in_pieces(const struct side *side, size_t offset, uint32_t length,
				    uint64_t seed)
{
	struct avp_request request = {.id = seed, .sge_count = 1 + seed % AVP_MAX_SGE};

	for (uint32_t i = 0; i < request.sge_count; i++) {
		uint32_t piece = i + 1 < request.sge_count
					 ? (uint32_t)(seed >> 8 * i) % (length + 1)
					 : length;

		request.sges[i] = sge_at(side, offset, piece);
		offset += piece;
		length -= piece;
	}
	return request;
}

static struct message random_message(bool is_last)
{
	static const uint32_t limits[] = {300, 5000, 300000, SLOT_BYTES, SLOT_BYTES};
	struct message message = {.opcode = (uint32_t)random_below(4), .seed = random_number()};

	message.length = (uint32_t)random_below(limits[random_below(5)] + 1);
	/* A plain WRITE shows that it has arrived only through what follows it. */
	if (is_last && message.opcode == AVP_WRITE)
		message.opcode = AVP_WRITE_WITH_IMM;
	return message;
}

static void await_batch(const struct side *side, const struct message *incoming)
{
	for (uint32_t sent = 0, received = 0; sent < SLOTS || received < SLOTS;) {
		struct avp_completion done;

		assert_int_equal(avp_poll(side->client, &done, 1, TIMEOUT_MS), 1);
		assert_int_equal(done.status, AVP_SUCCESS);
		if (done.kind == AVP_SENT) {
			assert_int_equal(done.id, sent++);
			continue;
		}
		while (incoming[received].opcode == AVP_WRITE)
			received++;
		assert_int_equal(done.kind, AVP_RECEIVED);
		assert_int_equal(done.id, ~incoming[received].seed);
		assert_int_equal(done.opcode, incoming[received].opcode);
		assert_int_equal(done.length, incoming[received].length);
		if (done.opcode != AVP_SEND)
			assert_int_equal(done.imm_data, (uint32_t)incoming[received].seed);
		received++;
	}
}

/* Both ways at once. Both sides draw the same messages. */
static void exchange_mixed(struct peer *peer, const struct side *side, uint64_t total)
{
	for (uint64_t moved = 0; moved < total;) {
		struct message batches[2][SLOTS];
		const struct message *outgoing = batches[is_first(peer)],
				     *incoming = batches[!is_first(peer)];

		for (uint32_t i = 0; i < 2 * SLOTS; i++) {
			batches[i / SLOTS][i % SLOTS] = random_message(i % SLOTS == SLOTS - 1);
			moved += batches[i / SLOTS][i % SLOTS].length;
		}
		for (uint32_t i = 0; i < SLOTS; i++) {
			struct avp_request send = in_pieces(side, i * SLOT_BYTES,
							    outgoing[i].length, outgoing[i].seed);
			struct avp_request receive = in_pieces(side, INCOMING + i * SLOT_BYTES,
							       SLOT_BYTES, ~incoming[i].seed);

			fill_pattern(side->memory + i * SLOT_BYTES, outgoing[i].length,
				     outgoing[i].seed);
			send.id = i;
			send.opcode = outgoing[i].opcode;
			send.imm_data = (uint32_t)outgoing[i].seed;
			send.remote_addr = side->remote.address + INCOMING + i * SLOT_BYTES;
			send.rkey = (uint32_t)side->remote.key;
			post_send(side, send);
			if (incoming[i].opcode != AVP_WRITE)
				assert_ok(avp_post_recv(side->client, side->connection, &receive));
		}
		await_batch(side, incoming);
		for (uint32_t i = 0; i < SLOTS; i++)
			expect_pattern(side->memory + INCOMING + i * SLOT_BYTES, incoming[i].length,
				       incoming[i].seed);
		barrier(peer);
	}
}

PROXY_PAIR(mixed__with_late_transfers, DELAYED)
{
	exchange_mixed(peer, side, 20 * MIB);
}

PROXY_PAIR(mixed__without_shared_pages, "ANYVERBS_MEMORY=copy")
{
	exchange_mixed(peer, side, 20 * MIB);
}

/* The client moves to a network namespace with no interface, so SCIF is all that it has. */
static void exchange_gibibyte(struct peer *peer, const char *address)
{
	uint16_t port = AVP_PORT + !is_first(peer);
	struct peer *proxy = start_proxy(port, NULL);

	unsetenv("ANYVERBS_NET");
	assert_ok(unshare(CLONE_NEWNET));

	struct side side = open_side(proxy, port);

	connect_sides(peer, &side, address);
	exchange_mixed(peer, &side, 1024 * MIB);
	avp_close(side.client);
	kill_peer(proxy);
}

TEST_PAIR(gibibyte__over_the_local_link)
{
	exchange_gibibyte(peer, LOOPBACK);
}

TEST_PAIR(gibibyte__over_roce)
{
	become_host(peer);
	exchange_gibibyte(peer, FIRST_ADDRESS);
}

PROXY_PAIR(queues__hold_their_depth_and_no_more, NULL)
{
	struct avp_request request = request_for(side, AVP_SEND, 0, 8);

	for (int round = 0; round < 2; round++) {
		for (int i = 0; i < AVP_QUEUE_DEPTH; i++)
			post_send(side, request);
		assert_errno(avp_post_send(side->client, side->connection, &request), ENOMEM);
		for (int i = 0; i < AVP_QUEUE_DEPTH; i++)
			post_recv(side, 0, 8, 8);
		assert_errno(avp_post_recv(side->client, side->connection, &request), ENOMEM);
		for (int i = 0; i < 2 * AVP_QUEUE_DEPTH; i++) {
			struct avp_completion done;

			assert_int_equal(avp_poll(side->client, &done, 1, TIMEOUT_MS), 1);
			assert_true(done.status == AVP_SUCCESS && done.length == 8);
		}
	}
}

PROXY_PAIR(send__from_outside_its_region_fails_in_its_turn, NULL)
{
	if (is_first(peer)) {
		post_send(side, request_for(side, AVP_SEND, 0, 8));
		post_send(side, request_for(side, AVP_SEND, REGION_BYTES - MIB, MIB + 1));
		expect_silence(side);
		barrier(peer);
		expect(side, AVP_SENT, AVP_SUCCESS);
		expect(side, AVP_SENT, AVP_LOC_PROT_ERR);
	} else {
		barrier(peer);
		post_recv(side, 1, 0, 8);
		expect(side, AVP_RECEIVED, AVP_SUCCESS);
	}
	expect(side, AVP_DISCONNECTED, AVP_SUCCESS);
	send_and_expect(side, request_for(side, AVP_SEND, 0, 8), AVP_WR_FLUSH_ERR);
}

PROXY_PAIR(receive__in_a_read_only_region_fails_both_ends, NULL)
{
	if (is_first(peer)) {
		send_and_expect(side, request_for(side, AVP_SEND, 0, 8), AVP_REM_OP_ERR);
		return;
	}
	assert_ok(avp_register(side->client, side->memory, 100, 0, &side->key));
	post_recv(side, 1, 0, 8);
	expect(side, AVP_RECEIVED, AVP_LOC_PROT_ERR);
}

TEST(close__right_after_the_last_message_still_acknowledges_it)
{
	struct side sender = open_side(start_proxy(AVP_PORT, NULL), AVP_PORT);

	for (uint16_t round = 0; round < 10; round++) {
		struct side receiver = connect_here(&sender, RDMA_PORT + round);

		post_recv(&receiver, 1, 0, 8);
		post_send(&sender, request_for(&sender, AVP_SEND, 0, 8));
		expect(&receiver, AVP_RECEIVED, AVP_SUCCESS);
		avp_close(receiver.client);
		expect(&sender, AVP_SENT, AVP_SUCCESS);
		expect(&sender, AVP_DISCONNECTED, AVP_SUCCESS);
		assert_ok(avp_disconnect(sender.client, sender.connection));
	}
	avp_close(sender.client);
	kill_peer(sender.proxy);
}

PROXY_PAIR(proxy__that_dies_fails_its_client_and_the_peer, NULL)
{
	struct avp_completion done;

	if (is_first(peer))
		post_send(side, request_for(side, AVP_SEND, 0, 8));
	expect_silence(side);
	barrier(peer);
	if (is_first(peer)) {
		expect(side, AVP_SENT, AVP_RETRY_EXC_ERR);
		expect(side, AVP_DISCONNECTED, AVP_SUCCESS);
	} else {
		kill_peer(side->proxy);
		assert_errno(avp_poll(side->client, &done, 1, -1) < 0, ECONNRESET);
	}
}

TEST(client__bad_arguments)
{
	assert_errno(!avp_open(0, AVP_PORT), ECONNREFUSED);

	struct side side = open_side(start_proxy(AVP_PORT, NULL), AVP_PORT);
	struct avp_client *client = side.client;
	uint32_t key;

	assert_errno(avp_register(client, side.memory, 0, 0, &key), EINVAL);
	assert_errno(avp_register(client, side.memory, 1, AVP_REMOTE_WRITE, &key), EINVAL);
	assert_errno(avp_register(client, NULL, 1, 0, &key), EFAULT);
	assert_errno(avp_deregister(client, side.key ^ 1U << 20), EINVAL);
	assert_errno(avp_listen(client, "localhost", RDMA_PORT), EINVAL);
	assert_errno(avp_connect(client, LOOPBACK, RDMA_PORT) < 0, ECONNREFUSED);
	assert_errno(avp_accept(client, 1) < 0, EAGAIN);
	assert_errno(avp_post_send(client, 0, &(struct avp_request){0}), EINVAL);
	assert_errno(avp_disconnect(client, -1), EINVAL);

	struct side other = connect_here(&side, RDMA_PORT);

	assert_errno(avp_listen(client, LOOPBACK, RDMA_PORT), EADDRINUSE);
	assert_errno(avp_post_send(client, side.connection, &(struct avp_request){.sge_count = 5}),
		     EINVAL);
	expect_working_pair(&side, &other);
	assert_string_equal(avp_status_text(AVP_RETRY_EXC_ERR), "the peer has gone");
	avp_close(client);
	avp_close(other.client);
	kill_peer(side.proxy);
}
