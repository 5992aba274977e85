/*
 * Lets one client write two numbers into its memory, sends back their sum, and exits.
 *
 *     cc -o sum-server server.c -lrdmacm -libverbs
 *     anyverbs run ./sum-server [PORT]
 */
#include "sum.h"

/* Returns the new id that comes with the first request. */
static struct rdma_cm_id *await_client(uint16_t port)
{
	struct rdma_cm_id *listener = create_id();
	struct sockaddr_in anywhere = {.sin_family = AF_INET, .sin_port = htobe16(port)};

	if (rdma_bind_addr(listener, (struct sockaddr *)&anywhere))
		fail("cannot bind port %u: %s", port, strerror(errno));
	check(!rdma_listen(listener, 1), "rdma_listen");

	struct rdma_cm_event *request = expect_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_cm_id *id = request->id;

	acknowledge(request);
	check(!rdma_destroy_id(listener), "rdma_destroy_id");
	return id;
}

static void accept_client(struct connection *c)
{
	/*
	 * A plain WRITE tells its target nothing. One with an immediate value also completes a
	 * receive, which needs no buffer. Post it before accepting: the client writes at once.
	 */
	struct ibv_recv_wr receive = {0}, *bad;

	check_verb(ibv_post_recv(c->id->qp, &receive, &bad), "ibv_post_recv");

	struct invitation invitation = {.address = htobe64((uintptr_t)c->numbers.terms),
					.rkey = htobe32(c->mr->rkey)};
	struct rdma_conn_param parameters = {.private_data = &invitation,
					     .private_data_len = sizeof(invitation)};

	check(!rdma_accept(c->id, &parameters), "rdma_accept");
	acknowledge(expect_event(c->id, RDMA_CM_EVENT_ESTABLISHED));
}

static void send_sum(struct connection *c)
{
	struct numbers *numbers = &c->numbers;
	struct ibv_sge sum = {(uintptr_t)&numbers->sum, sizeof(numbers->sum), c->mr->lkey};
	struct ibv_send_wr *bad, send = {.opcode = IBV_WR_SEND,
					 .send_flags = IBV_SEND_SIGNALED,
					 .sg_list = &sum,
					 .num_sge = 1};

	numbers->sum = htobe64(be64toh(numbers->terms[0]) + be64toh(numbers->terms[1]));
	check_verb(ibv_post_send(c->id->qp, &send, &bad), "ibv_post_send");
	await_completion(c, "sending the sum");
}

int main(int argc, char **argv)
{
	struct connection c = {0};

	if (argc > 2)
		fail("usage: %s [PORT]", argv[0]);
	c.id = await_client(parse_number(argc > 1 ? argv[1] : DEFAULT_PORT, 1, 65535, "the port"));
	create_queues(&c, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	accept_client(&c);
	await_completion(&c, "waiting for the numbers");
	send_sum(&c);

	/* The completion has shown that the client has the sum. */
	check(!rdma_disconnect(c.id), "rdma_disconnect");
	acknowledge(expect_event(c.id, RDMA_CM_EVENT_DISCONNECTED));
	destroy(&c);
	return 0;
}
