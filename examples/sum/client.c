/*
 * Writes two numbers into the server's memory, and prints the sum that comes back.
 *
 *     cc -o sum-client client.c -lrdmacm -libverbs
 *     anyverbs run ./sum-client HOST NUMBER NUMBER [PORT]
 */
#include "sum.h"

#define LARGEST INT64_C(1000000000000000000) /* so that a sum fits in 64 bits */
#define RESOLVE_MILLISECONDS 5000
#define REASON_NOBODY_LISTENS 8

/* Finds the device that leads to the server, and a path from it. */
static void resolve(struct rdma_cm_id *id, const char *host, const char *port)
{
	struct addrinfo *server, hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
	int error = getaddrinfo(host, port, &hints, &server);

	if (error)
		fail("cannot find the host \"%s\": %s", host, gai_strerror(error));
	check(!rdma_resolve_addr(id, NULL, server->ai_addr, RESOLVE_MILLISECONDS),
	      "rdma_resolve_addr");
	freeaddrinfo(server);

	struct rdma_cm_event *event = next_event(id);

	if (event->event != RDMA_CM_EVENT_ADDR_RESOLVED)
		fail("no RDMA device leads to %s: %s", host, strerror(-event->status));
	acknowledge(event);
	check(!rdma_resolve_route(id, RESOLVE_MILLISECONDS), "rdma_resolve_route");
	acknowledge(expect_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED));
}

/* A SEND that finds no receive fails, so this comes before the server can send. */
static void expect_sum(struct connection *c)
{
	struct ibv_sge sum = {(uintptr_t)&c->numbers.sum, sizeof(c->numbers.sum), c->mr->lkey};
	struct ibv_recv_wr receive = {.sg_list = &sum, .num_sge = 1}, *bad;

	check_verb(ibv_post_recv(c->id->qp, &receive, &bad), "ibv_post_recv");
}

static struct invitation connect_to_server(struct rdma_cm_id *id, const char *host,
					   const char *port)
{
	struct invitation invitation;

	check(!rdma_connect(id, &(struct rdma_conn_param){.retry_count = 7}), "rdma_connect");

	struct rdma_cm_event *event = next_event(id);

	if (event->event == RDMA_CM_EVENT_REJECTED && event->status == REASON_NOBODY_LISTENS)
		fail("no server listens on %s, port %s", host, port);
	if (event->event != RDMA_CM_EVENT_ESTABLISHED)
		fail("cannot connect to %s, port %s: %s with status %d", host, port,
		     rdma_event_str(event->event), event->status);
	if (event->param.conn.private_data_len < sizeof(invitation))
		fail("the server did not say where to write");
	/* The private data goes with the event. */
	memcpy(&invitation, event->param.conn.private_data, sizeof(invitation));
	acknowledge(event);
	return invitation;
}

/* It is not signalled, so it completes only if it fails. The sum will show that it arrived. */
static void write_terms(struct connection *c, struct invitation invitation)
{
	struct ibv_sge terms = {(uintptr_t)c->numbers.terms, sizeof(c->numbers.terms), c->mr->lkey};
	struct ibv_send_wr *bad, write = {.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
					  .sg_list = &terms,
					  .num_sge = 1,
					  .wr.rdma.remote_addr = be64toh(invitation.address),
					  .wr.rdma.rkey = be32toh(invitation.rkey)};

	check_verb(ibv_post_send(c->id->qp, &write, &bad), "ibv_post_send");
}

int main(int argc, char **argv)
{
	if (argc < 4 || argc > 5)
		fail("usage: %s HOST NUMBER NUMBER [PORT]", argv[0]);
	const char *host = argv[1], *port = argc > 4 ? argv[4] : DEFAULT_PORT;
	int64_t a = parse_number(argv[2], -LARGEST, LARGEST, "the first number");
	int64_t b = parse_number(argv[3], -LARGEST, LARGEST, "the second number");
	struct connection c = {.numbers.terms = {htobe64(a), htobe64(b)}};

	parse_number(port, 1, 65535, "the port");
	c.id = create_id();
	resolve(c.id, host, port);
	create_queues(&c, IBV_ACCESS_LOCAL_WRITE);
	expect_sum(&c);
	write_terms(&c, connect_to_server(c.id, host, port));
	await_completion(&c, "waiting for the sum");
	printf("%" PRId64 " + %" PRId64 " = %" PRId64 "\n", a, b, (int64_t)be64toh(c.numbers.sum));

	/* The server hangs up first, once it knows that the sum has arrived. */
	acknowledge(expect_event(c.id, RDMA_CM_EVENT_DISCONNECTED));
	check(!rdma_disconnect(c.id), "rdma_disconnect");
	destroy(&c);
	return 0;
}
