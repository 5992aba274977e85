/*
 * A key-value server in the manner of Valkey: one thread, one epoll set, and a completion channel
 * or a socket for each client. The clients check every reply. ./dev bench runs the same cases.
 */
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#include "support/endpoint.h"

enum {
	CLIENTS = 8,
	KEYS_PER_CLIENT = 128,
	VALUE_BYTES = 64,
	DEFAULT_OPERATIONS = 20000
};

/* A request, and also its reply. */
struct message {
	uint32_t key, is_set;
	uint8_t value[VALUE_BYTES];
};

struct connection {
	int descriptor;
	struct endpoint *e;
	struct ibv_mr *mr;
	struct message *in, *out;
	uint64_t messages; /* received */
};

struct transport {
	void (*open)(struct peer *peer, struct connection *connection);
	void (*send)(struct connection *connection);
	/* Its descriptor is readable. True if a message is now in `in`. */
	bool (*receive)(struct connection *connection);
};

/* The server's store, and the clients' model of it. No two clients share a key. */
static uint8_t values[CLIENTS * KEYS_PER_CLIENT][VALUE_BYTES];

static void offer_receive(const struct connection *connection)
{
	post_receive(connection->e, .local = connection->in, .lkey = connection->mr->lkey,
		     .length = sizeof(struct message));
}

static void rdma_open(struct peer *peer, struct connection *connection)
{
	struct endpoint *e = connection->e = connect_to(peer, .with_channel = true, .size = 4096);

	connection->mr = register_memory(e->pd, connection->in, 2 * sizeof(struct message),
					 IBV_ACCESS_LOCAL_WRITE);
	connection->descriptor = e->channel->fd;
	offer_receive(connection);
	assert_ok(ibv_req_notify_cq(e->recv_cq, 0));
}

static void rdma_send(struct connection *connection)
{
	if (connection->messages)
		offer_receive(connection);
	post(connection->e, IBV_WR_SEND, .local = connection->out, .lkey = connection->mr->lkey,
	     .length = sizeof(struct message));
}

/* A message proves that our last one has arrived, so its completion is due. */
static bool rdma_receive(struct connection *connection)
{
	struct ibv_wc wc[2];
	struct ibv_cq *cq;
	void *context;

	assert_ok(ibv_get_cq_event(connection->e->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	assert_ok(ibv_req_notify_cq(cq, 0));
	if (!ibv_poll_cq(cq, 2, wc))
		return false;
	assert_true(wc[0].status == IBV_WC_SUCCESS && wc[0].byte_len == sizeof(struct message));
	assert_int_equal(ibv_poll_cq(cq, 2, wc), 0);
	while (ibv_poll_cq(connection->e->send_cq, 1, wc) > 0)
		assert_int_equal(wc[0].status, IBV_WC_SUCCESS);
	return true;
}

static void tcp_open(struct peer *peer, struct connection *connection)
{
	struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	socklen_t length = sizeof(address);
	int own = socket(AF_INET, SOCK_STREAM, 0), on = 1;

	if (is_first(peer)) {
		hear(peer, &address, sizeof(address));
		assert_ok(connect(own, (struct sockaddr *)&address, length));
		connection->descriptor = own;
	} else {
		assert_ok(bind(own, (struct sockaddr *)&address, length));
		assert_ok(listen(own, 1));
		assert_ok(getsockname(own, (struct sockaddr *)&address, &length));
		tell(peer, &address, sizeof(address));
		connection->descriptor = accept(own, NULL, NULL);
		close(own);
	}
	assert_ok(setsockopt(connection->descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
}

static void tcp_send(struct connection *connection)
{
	assert_int_equal(write(connection->descriptor, connection->out, sizeof(struct message)),
			 sizeof(struct message));
}

/* One small message at a time is never split. */
static bool tcp_receive(struct connection *connection)
{
	assert_int_equal(read(connection->descriptor, connection->in, sizeof(struct message)),
			 sizeof(struct message));
	return true;
}

static void execute(const struct message *request, struct message *reply)
{
	assert_in_range(request->key, 0, CLIENTS * KEYS_PER_CLIENT - 1);
	if (request->is_set)
		memcpy(values[request->key], request->value, VALUE_BYTES);
	reply->key = request->key;
	reply->is_set = request->is_set;
	memcpy(reply->value, values[request->key], VALUE_BYTES);
}

static void make_request(struct message *request, unsigned client)
{
	request->key = client * KEYS_PER_CLIENT + (uint32_t)random_below(KEYS_PER_CLIENT);
	request->is_set = (uint32_t)random_below(2);
	if (request->is_set)
		memset(request->value, (int)random_below(256), VALUE_BYTES);
}

/* Returns whether the client goes on. */
static bool take_reply(struct connection *connection, unsigned client, uint64_t quota)
{
	struct message expected;

	execute(connection->out, &expected);
	assert_ok(memcmp(connection->in, &expected, sizeof(expected)));
	if (connection->messages == quota)
		return false;
	make_request(connection->out, client);
	return true;
}

static void run_loop(const struct transport *transport, struct connection *connections, int set,
		     bool serving, uint64_t quota)
{
	struct epoll_event ready[CLIENTS];

	for (unsigned i = 0; i < CLIENTS && !serving; i++) {
		make_request(connections[i].out, i);
		transport->send(&connections[i]);
	}
	for (uint64_t left = quota * CLIENTS; left;) {
		int count = epoll_wait(set, ready, CLIENTS, TIMEOUT_MS);

		assert_true(count > 0);
		for (int i = 0; i < count; i++) {
			struct connection *connection = &connections[ready[i].data.u32];

			if (!transport->receive(connection))
				continue;
			connection->messages++;
			left--;
			if (serving)
				execute(connection->in, connection->out);
			if (serving || take_reply(connection, ready[i].data.u32, quota))
				transport->send(connection);
		}
	}
}

static uint64_t nanoseconds_on(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/* The first process holds the clients. The CPU time is that of all threads in both processes. */
static void run(struct peer *peer, const struct transport *transport)
{
	static struct connection connections[CLIENTS];
	const char *scale = getenv("SCALE");
	uint64_t quota = (scale ? strtoull(scale, NULL, 10) : DEFAULT_OPERATIONS) / CLIENTS;
	int set = epoll_create1(0);

	for (unsigned i = 0; i < CLIENTS; i++) {
		connections[i].in = calloc(2, sizeof(struct message));
		connections[i].out = connections[i].in + 1;
		transport->open(peer, &connections[i]);
		assert_ok(fcntl(connections[i].descriptor, F_SETFL, O_NONBLOCK));
		assert_ok(epoll_ctl(set, EPOLL_CTL_ADD, connections[i].descriptor,
				    &(struct epoll_event){EPOLLIN, {.u32 = i}}));
	}
	barrier(peer);
	uint64_t elapsed = nanoseconds_on(CLOCK_MONOTONIC);
	uint64_t cpu = nanoseconds_on(CLOCK_PROCESS_CPUTIME_ID);

	run_loop(transport, connections, set, !is_first(peer), quota);
	elapsed = nanoseconds_on(CLOCK_MONOTONIC) - elapsed;
	cpu = nanoseconds_on(CLOCK_PROCESS_CPUTIME_ID) - cpu;
	cpu += exchange_number(peer, cpu);
	if (scale && is_first(peer))
		printf("rate %g\ncpu %g\n", (double)(quota * CLIENTS) / (double)elapsed * 1e6,
		       (double)cpu / (double)(quota * CLIENTS) * 1e-3);
	fflush(stdout);
}

TEST_PAIR(store__over_rdma)
{
	run(peer, &(struct transport){rdma_open, rdma_send, rdma_receive});
}

TEST_PAIR(store__over_tcp)
{
	run(peer, &(struct transport){tcp_open, tcp_send, tcp_receive});
}
