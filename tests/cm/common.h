/* Steps of the rdma_cm tests, on the stock librdmacm. Each fails the case on an error. */
#pragma once

#include <rdma/rdma_cma.h>

#include "support/harness.h"

#define PORT 7471
#define REASON_NO_LISTENER 8
#define REASON_CONSUMER 28

/* An acknowledged event, with a copy of its private data. */
struct event {
	struct rdma_cm_event cm;
	uint8_t data[256];
	unsigned length;
};

/* The address that the cases use: TEST_ADDRESS, or loopback. */
const char *host(void);
/* Valid until the fourth call after it. */
struct sockaddr *address(const char *ip, uint16_t port);

/* On a new channel, if channel is NULL. */
struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space);
struct rdma_cm_id *listen_on(const char *ip, enum rdma_port_space space, int backlog);
void resolve(struct rdma_cm_id *id, const char *ip, uint16_t port);
/* A new id with a route to PORT, and a QP. */
struct rdma_cm_id *aim_at(const char *ip, enum rdma_port_space space);
void add_qp(struct rdma_cm_id *id);
/* With its QP, but not its channel. */
void destroy_id(struct rdma_cm_id *id);

struct event await_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type);
void expect_quiet(struct rdma_event_channel *channel);

/* Both return once the connection is established. */
struct rdma_cm_id *connect_one(const char *ip);
struct rdma_cm_id *accept_one(struct rdma_cm_id *listener);
/* Both processes call this. The second listens. */
struct rdma_cm_id *connect_pair(struct peer *peer);

/* With a signal whose handler does not restart calls. 0 ends it. */
void interrupt_every_ms(long period);
