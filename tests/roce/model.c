/* The model's link, and its network: a list of packets in the order of their arrival. */
#include "roce/model.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "link/links.h"

#define LATENCY (10 * AV_MICROSECOND)
#define MOST_EXTRA_DELAY (60 * AV_MICROSECOND)
#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), abort()))

struct flight {
	struct av_list node;
	struct node *to;
	uint64_t arrival;
	size_t length;
	uint8_t bytes[];
};

struct model model = {.now = AV_SECOND};
static struct av_list flights = AV_LIST_INIT(flights);
static struct av_context *context;
static struct av_xrcd *xrcd;

static uint64_t roll(uint64_t limit)
{
	return (uint64_t)nrand48(model.weather.dice) % limit;
}

static struct flight *flight_at(struct av_list *node)
{
	return node == &flights ? NULL : av_container(node, struct flight, node);
}

static void launch(struct node *from, const struct av_frame *frame, bool late)
{
	struct flight *flight = malloc(sizeof(*flight) + av_frame_length(frame));
	struct av_list *before = flights.prev;

	flight->to = from->peer;
	flight->arrival = model.now + LATENCY + (late ? roll(MOST_EXTRA_DELAY) : 0);
	flight->length = av_frame_flatten(frame, flight->bytes);
	while (flight_at(before) && flight_at(before)->arrival > flight->arrival)
		before = before->prev;
	av_list_append(before->next, &flight->node);
}

static void send_outbox(struct av_outbox *outbox)
{
	struct node *node = av_container(outbox, struct node, outbox);

	node->packets_sent += outbox->count;
	for (unsigned i = 0; i < outbox->count; i++) {
		if (roll(1000) >= model.weather.loss)
			launch(node, &outbox->frames[i], roll(1000) < model.weather.reordering);
		if (roll(1000) < model.weather.duplication)
			launch(node, &outbox->frames[i], true);
	}
}

static struct node *node_of(const struct av_qp *qp)
{
	return &model.nodes[qp == model.nodes[1].qp];
}

static int start(void)
{
	return 0;
}

static int connect_qp(struct av_qp *qp)
{
	av_flow_init(&node_of(qp)->flow, qp);
	return 0;
}

static void modified(struct av_qp *qp, enum ibv_qp_state from, int mask AV_UNUSED)
{
	if (from == IBV_QPS_RTR)
		av_flow_start_sending(&node_of(qp)->flow, AV_MAX_WINDOW);
}

static void halt(struct av_qp *qp)
{
	av_flow_halt(&node_of(qp)->flow, &node_of(qp)->outbox);
}

static void transmit(struct av_qp *qp)
{
	struct node *node = node_of(qp);

	if (node->at_work)
		return;
	node->at_work = true;
	node->deadline = av_flow_run(&node->flow, &node->outbox, model.now);
	node->at_work = false;
}

void model_start(void)
{
	static const struct av_link link = {.start = start,
					    .connect = connect_qp,
					    .modified = modified,
					    .halt = halt,
					    .transmit = transmit};

	av_link_install(&link, true);
	MUST(context = av_open_device(av_device(0)));
	MUST(model.pd = av_pd_create(context, NULL));
	MUST(xrcd = av_xrcd_open(context, -1, O_CREAT));
}

struct ibv_mr *model_register(void *memory, size_t length, unsigned access)
{
	struct av_mr *mr = av_mr_create(model.pd, &(struct av_mr_attr){.address = memory,
								       .length = length,
								       .iova = (uintptr_t)memory,
								       .access = access});

	MUST(mr);
	return &mr->ibv;
}

static void create_node(struct node *node, enum ibv_qp_type type)
{
	const struct av_cq_attr cq = {.entries = 2 * MODEL_DEPTH};
	struct av_qp_attr attr = {.init = {.cap = {MODEL_DEPTH, MODEL_DEPTH, 1, 1, 64},
					   .qp_type = type,
					   .sq_sig_all = true,
					   .comp_mask = IBV_QP_INIT_ATTR_PD,
					   .pd = &model.pd->ibv}};

	MUST(node->send_cq = av_cq_create(context, &cq));
	MUST(node->recv_cq = av_cq_create(context, &cq));
	attr.init.send_cq = &node->send_cq->ibv;
	attr.init.recv_cq = type == IBV_QPT_XRC_SEND ? NULL : &node->recv_cq->ibv;
	node->srq = NULL;
	if (type == IBV_QPT_XRC_RECV) {
		struct av_srq_attr srq = {
			.init = {.attr = {MODEL_DEPTH, 1, 0},
				 .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
					      IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
				 .srq_type = IBV_SRQT_XRC,
				 .pd = &model.pd->ibv,
				 .xrcd = &xrcd->ibv,
				 .cq = &node->recv_cq->ibv}};

		MUST(node->srq = av_srq_create(context, &srq));
		attr.init = (struct ibv_qp_init_attr_ex){
			.qp_type = type, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = &xrcd->ibv};
	}
	MUST(node->qp = av_qp_create(context, &attr));
	node->outbox.send = send_outbox;
	node->deadline = AV_NEVER;
	node->packets_sent = 0;
}

static void enter(struct node *node, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	MUST(!av_qp_modify(node->qp, attr, IBV_QP_STATE | mask));
}

static void bring_up(struct node *node, struct ibv_qp_attr attr)
{
	enum ibv_qp_type type = node->qp->ibv.qp_type;
	int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	int requester =
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

	attr.port_num = attr.ah_attr.port_num = 1;
	attr.ah_attr.dlid = 99; /* no port here has it, so the route takes the network link */
	attr.qp_access_flags = MODEL_ACCESS;
	attr.dest_qp_num = node->peer->qp->ibv.qp_num;
	attr.rq_psn = attr.sq_psn;
	attr.max_dest_rd_atomic = attr.max_rd_atomic;
	enter(node, &attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	enter(node, &attr, IBV_QPS_RTR,
	      IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		      (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV ? responder : 0));
	if (type != IBV_QPT_XRC_RECV)
		enter(node, &attr, IBV_QPS_RTS,
		      IBV_QP_SQ_PSN | (type == IBV_QPT_UC ? 0 : requester));
}

void model_connect(enum ibv_qp_type type, struct ibv_qp_attr attr)
{
	for (unsigned i = 0; i < 2; i++) {
		create_node(&model.nodes[i],
			    i && type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : type);
		model.nodes[i].peer = &model.nodes[!i];
	}
	bring_up(&model.nodes[0], attr);
	bring_up(&model.nodes[1], attr);
}

void model_disconnect(void)
{
	for (struct node *node = model.nodes; node < model.nodes + 2; node++) {
		MUST(!av_qp_destroy(node->qp));
		MUST(!node->srq || !av_srq_destroy(node->srq));
		MUST(!av_cq_destroy(node->send_cq) && !av_cq_destroy(node->recv_cq));
		av_outbox_flush(&node->outbox);
		node->qp = NULL;
	}
	av_list_each(node, &flights)
		free(flight_at(node));
	av_list_init(&flights);
}

void model_post(struct node *node, struct ibv_send_wr wr, struct ibv_sge sge)
{
	struct ibv_send_wr *bad;

	wr.sg_list = &sge;
	wr.num_sge = 1;
	if (node->peer->srq)
		wr.qp_type.xrc.remote_srqn = node->peer->srq->ibv.handle;
	MUST(!av_post_send(&node->qp->ibv, &wr, &bad));
}

void model_post_receive(struct node *node, uint64_t id, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1}, *bad;

	MUST(!(node->srq ? av_srq_post(&node->srq->ibv, &wr, &bad)
			 : av_post_recv(&node->qp->ibv, &wr, &bad)));
}

/* With no train, its deadline has come. */
static void wake(struct node *node, const struct av_train *train)
{
	av_lock(&node->qp->lock);
	node->at_work = true;
	if (train)
		av_flow_receive_train(&node->flow, &node->outbox, train, model.now);
	node->deadline =
		(train ? av_flow_run : av_flow_expire)(&node->flow, &node->outbox, model.now);
	node->at_work = false;
	av_unlock(&node->qp->lock);
}

void model_inject(struct node *node, const struct av_packet *packet)
{
	wake(node, &(struct av_train){*packet, .count = 1});
}

/* Joins packets that arrive together as GRO does, and delivers the train at their front. */
static void deliver(const struct flight *first)
{
	static uint8_t joined[AV_RUN_BYTES];
	struct node *to = first->to;
	struct av_train train;
	uint32_t count = 0;

	for (const struct flight *each = first;
	     each && each->to == to && each->arrival == first->arrival &&
	     each->length == first->length && count < av_frames_per_run((uint32_t)first->length) &&
	     (!count || av_opcode_forms_trains(first->bytes[0]));
	     each = flight_at(each->node.next))
		memcpy(joined + count++ * first->length, each->bytes, first->length);
	MUST(av_train_parse(&train, joined, first->length, count));
	for (uint32_t i = 0; i < train.count; i++) {
		struct flight *taken = flight_at(flights.next);

		av_list_remove(&taken->node);
		free(taken);
	}
	wake(to, &train);
}

bool model_step(void)
{
	struct node *node = &model.nodes[model.nodes[1].deadline < model.nodes[0].deadline];
	struct flight *flight = flight_at(flights.next);

	if (flight && flight->arrival <= node->deadline) {
		model.now = AV_MAX(model.now, flight->arrival);
		deliver(flight);
		return true;
	}
	if (node->deadline == AV_NEVER)
		return false;
	model.now = AV_MAX(model.now, node->deadline);
	wake(node, NULL);
	return true;
}
