#include "common.h"

#include <stdio.h>
#include <unistd.h>

static void become_proxy(struct peer *parent)
{
	char port[8];

	snprintf(port, sizeof(port), "%u", (uint16_t)hear_number(parent));
	dup2(parent->socket, STDOUT_FILENO);
	execlp("anyverbs", "anyverbs", "proxy", port, NULL);
	fail_with("cannot run anyverbs: %m");
}

struct peer *start_proxy(uint16_t port, const char *env)
{
	struct peer *proxy = spawn_with(become_proxy, env);
	char letter = 0;

	tell_number(proxy, port);
	while (letter != '\n')
		hear(proxy, &letter, 1);
	return proxy;
}

struct side open_side(struct peer *proxy, uint16_t proxy_port)
{
	struct side side = {proxy, proxy_port, avp_open(0, proxy_port),
			    .memory = map_pages(REGION_BYTES)};

	assert_non_null(side.client);
	assert_ok(avp_register(side.client, side.memory, REGION_BYTES, WRITABLE, &side.key));
	return side;
}

void connect_sides(struct peer *peer, struct side *side, const char *address)
{
	if (is_first(peer))
		assert_ok(avp_listen(side->client, address, RDMA_PORT));
	side->remote.address = exchange_number(peer, (uintptr_t)side->memory);
	side->remote.key = exchange_number(peer, side->key);
	side->connection = is_first(peer) ? avp_accept(side->client, TIMEOUT_MS)
					  : avp_connect(side->client, address, RDMA_PORT);
	assert_true(side->connection >= 0);
}

struct side connect_here(struct side *side, uint16_t rdma_port)
{
	struct side other = open_side(side->proxy, side->proxy_port);

	assert_ok(avp_listen(other.client, LOOPBACK, rdma_port));
	side->connection = avp_connect(side->client, LOOPBACK, rdma_port);
	other.connection = avp_accept(other.client, TIMEOUT_MS);
	assert_true(side->connection >= 0 && other.connection >= 0);
	side->remote.address = (uintptr_t)other.memory;
	side->remote.key = other.key;
	return other;
}

void run_pair(struct peer *peer, const char *env,
	      void (*body)(struct peer *peer, struct side *side))
{
	uint16_t port = AVP_PORT + !is_first(peer);
	struct side side = open_side(start_proxy(port, env), port);

	connect_sides(peer, &side, LOOPBACK);
	body(peer, &side);
	barrier(peer);
	avp_close(side.client);
	if (!side.proxy->ended)
		kill_peer(side.proxy);
}

struct avp_sge sge_at(const struct side *side, size_t offset, uint32_t length)
{
	return (struct avp_sge){(uintptr_t)side->memory + offset, length, side->key};
}

struct avp_request request_for(const struct side *side, uint32_t opcode, size_t offset,
			       uint32_t length)
{
	return (struct avp_request){.sges = {sge_at(side, offset, length)},
				    .sge_count = 1,
				    .opcode = opcode,
				    .remote_addr = side->remote.address + offset,
				    .rkey = (uint32_t)side->remote.key};
}

void post_send(const struct side *side, struct avp_request request)
{
	assert_ok(avp_post_send(side->client, side->connection, &request));
}

void post_recv(const struct side *side, uint64_t id, size_t offset, uint32_t length)
{
	assert_ok(avp_post_recv(
		side->client, side->connection,
		&(struct avp_request){id, {sge_at(side, offset, length)}, .sge_count = 1}));
}

struct avp_completion expect(const struct side *side, enum avp_completion_kind kind,
			     enum avp_status status)
{
	struct avp_completion completion;

	assert_int_equal(avp_poll(side->client, &completion, 1, TIMEOUT_MS), 1);
	assert_int_equal(completion.kind, kind);
	assert_int_equal(completion.status, status);
	assert_int_equal(completion.connection, side->connection);
	return completion;
}

void send_and_expect(const struct side *side, struct avp_request request, enum avp_status status)
{
	post_send(side, request);
	assert_int_equal(expect(side, AVP_SENT, status).id, request.id);
}

void expect_silence(const struct side *side)
{
	struct avp_completion completion;

	assert_int_equal(avp_poll(side->client, &completion, 1, 30), 0);
}

void expect_working_pair(const struct side *a, const struct side *b)
{
	for (int turn = 0; turn < 2; turn++) {
		const struct side *from = turn ? a : b, *to = turn ? b : a;
		uint64_t seed = random_number();

		fill_pattern(from->memory, 200000, seed);
		post_recv(to, 0, 0, MIB);
		send_and_expect(from, request_for(from, AVP_SEND, 0, 200000), AVP_SUCCESS);
		expect(to, AVP_RECEIVED, AVP_SUCCESS);
		expect_pattern(to->memory, 200000, seed);
	}
}
