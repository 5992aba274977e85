/*
 * Two QPs of the real device and the real transport, on a network and a clock that are only data.
 * Nothing happens between calls, so a run depends on its seed alone.
 */
#pragma once

#include "link/roce/rc/flow.h"

#define MODEL_DEPTH 64
#define MODEL_ACCESS                                                                 \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)

struct node {
	struct av_qp *qp;
	struct av_cq *send_cq, *recv_cq;
	struct av_srq *srq; /* of an XRC target */
	struct node *peer;
	struct av_flow flow;
	uint64_t deadline, packets_sent;
	bool at_work;
	struct av_outbox outbox;
};

/* The first three are in thousandths of the packets. */
struct weather {
	unsigned loss, duplication, reordering;
	unsigned short dice[3];
};

struct model {
	uint64_t now;
	struct weather weather;
	struct av_pd *pd;
	struct node nodes[2];
};

extern struct model model;

/* Opens the device on the model's link. Anything that fails here aborts. */
void model_start(void);
struct ibv_mr *model_register(void *memory, size_t length, unsigned access);

/* attr gives the MTU, the timers and the retries; its sq_psn serves both directions. */
void model_connect(enum ibv_qp_type type, struct ibv_qp_attr attr);
void model_disconnect(void);

void model_post(struct node *node, struct ibv_send_wr wr, struct ibv_sge sge);
void model_post_receive(struct node *node, uint64_t id, struct ibv_sge sge);

/* Moves the clock to the next arrival or deadline, and acts on it. False if there is none. */
bool model_step(void);
/* Gives a node a packet that did not come over the network. */
void model_inject(struct node *node, const struct av_packet *packet);
