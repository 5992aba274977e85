/* What the two ends of the sum example share: their messages, and the steps that both take. */
#pragma once

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_PORT "20079"

/* Whatever travels is big-endian, since the two machines may differ. */

/* Where the client may write. The server sends this as the private data of its accept. */
struct invitation {
	uint64_t address;
	uint32_t rkey;
	uint32_t unused;
};

/* The memory that each end registers. */
struct numbers {
	uint64_t terms[2];
	uint64_t sum;
};

struct connection {
	struct rdma_cm_id *id; /* like a socket; it also holds the QP */
	struct ibv_pd *pd;
	struct ibv_comp_channel *completions;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct numbers numbers;
};

__attribute__((noreturn, format(printf, 1, 2))) static void fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	fputs("sum: ", stderr);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	va_end(arguments);
	exit(EXIT_FAILURE);
}

/* For calls that set errno: those of librdmacm, and the verbs that return a pointer. */
static void check(bool succeeded, const char *call)
{
	if (!succeeded)
		fail("%s: %s", call, strerror(errno));
}

/* For the verbs that return an error number. */
static void check_verb(int error, const char *call)
{
	if (error)
		fail("%s: %s", call, strerror(error));
}

static int64_t parse_number(const char *text, int64_t least, int64_t most, const char *what)
{
	char *end;
	long long number = strtoll(text, &end, 10);

	if (end == text || *end || number < least || number > most)
		fail("%s must be a whole number from %" PRId64 " to %" PRId64 ", not \"%s\"", what,
		     least, most, text);
	return number;
}

static struct rdma_cm_id *create_id(void)
{
	struct rdma_event_channel *events = rdma_create_event_channel();
	struct rdma_cm_id *id;

	if (!events)
		fail("no RDMA device (%s); without an adapter, use `anyverbs run`",
		     strerror(errno));
	check(!rdma_create_id(events, &id, NULL, RDMA_PS_TCP), "rdma_create_id");
	return id;
}

/* Each event must be acknowledged, or rdma_destroy_id waits for ever. */
static void acknowledge(struct rdma_cm_event *event)
{
	check(!rdma_ack_cm_event(event), "rdma_ack_cm_event");
}

static struct rdma_cm_event *next_event(struct rdma_cm_id *id)
{
	struct rdma_cm_event *event;

	check(!rdma_get_cm_event(id->channel, &event), "rdma_get_cm_event");
	return event;
}

static struct rdma_cm_event *expect_event(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = next_event(id);

	if (event->event != type)
		fail("expected %s, but got %s with status %d", rdma_event_str(type),
		     rdma_event_str(event->event), event->status);
	return event;
}

/* Needs an id that knows its device: one that has resolved an address, or came with a request. */
static void create_queues(struct connection *c, unsigned access)
{
	c->pd = ibv_alloc_pd(c->id->verbs);
	check(c->pd, "ibv_alloc_pd");
	c->mr = ibv_reg_mr(c->pd, &c->numbers, sizeof(c->numbers), access);
	check(c->mr, "ibv_reg_mr");
	c->completions = ibv_create_comp_channel(c->id->verbs);
	check(c->completions, "ibv_create_comp_channel");
	c->cq = ibv_create_cq(c->id->verbs, 2, NULL, c->completions, 0);
	check(c->cq, "ibv_create_cq");

	struct ibv_qp_init_attr attributes = {
		.qp_type = IBV_QPT_RC,
		.send_cq = c->cq,
		.recv_cq = c->cq,
		.cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
	};
	check(!rdma_create_qp(c->id, c->pd, &attributes), "rdma_create_qp");
}

/* Sleeps until work completes. A peer that leaves completes nothing, so watch for that too. */
static void await_completion(struct connection *c, const char *work)
{
	struct pollfd fds[] = {{.fd = c->completions->fd, .events = POLLIN},
			       {.fd = c->id->channel->fd, .events = POLLIN}};
	struct ibv_wc wc;
	int found;

	/* Ask for a wake-up first and look second, or a completion in between would be missed. */
	check_verb(ibv_req_notify_cq(c->cq, 0), "ibv_req_notify_cq");
	while (!(found = ibv_poll_cq(c->cq, 1, &wc))) {
		struct ibv_cq *cq;
		void *context;

		if (fds[1].revents)
			fail("%s: the peer has disconnected", work);
		check(poll(fds, 2, -1) > 0 || errno == EINTR, "poll");
		if (!fds[0].revents)
			continue;
		check(!ibv_get_cq_event(c->completions, &cq, &context), "ibv_get_cq_event");
		ibv_ack_cq_events(cq, 1);
		check_verb(ibv_req_notify_cq(c->cq, 0), "ibv_req_notify_cq");
	}
	if (found < 0)
		fail("ibv_poll_cq failed");
	if (wc.status != IBV_WC_SUCCESS)
		fail("%s: %s", work, ibv_wc_status_str(wc.status));
}

static void destroy(struct connection *c)
{
	struct rdma_event_channel *events = c->id->channel;

	rdma_destroy_qp(c->id);
	check_verb(ibv_destroy_cq(c->cq), "ibv_destroy_cq");
	check_verb(ibv_destroy_comp_channel(c->completions), "ibv_destroy_comp_channel");
	check_verb(ibv_dereg_mr(c->mr), "ibv_dereg_mr");
	check_verb(ibv_dealloc_pd(c->pd), "ibv_dealloc_pd");
	check(!rdma_destroy_id(c->id), "rdma_destroy_id");
	rdma_destroy_event_channel(events);
}
