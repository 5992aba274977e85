/* Making and connecting endpoints. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "support/endpoint.h"

#define MADE(object) made(object, #object)
#define DONE(call) done(call, #call)

/* Tests need not close endpoints, so this keeps them in LeakSanitizer's sight. */
static struct endpoint *_Atomic endpoints;

static void *made(void *object, const char *call)
{
	if (!object)
		fail_with("%s: %m", call);
	return object;
}

static void done(int error, const char *call)
{
	if (error)
		fail_with("%s returned %d", call, error);
}

static uint8_t usual_gid(void)
{
	const char *interface = getenv("ANYVERBS_NET");
	const char *identity = getenv("ANYVERBS_AS");

	if (!interface || !*interface)
		return 0;
	return identity && !strcmp(identity, "mlx5") ? 3 : 1;
}

struct ibv_context *open_nth_device(unsigned index)
{
	int count;
	struct ibv_device **devices = MADE(ibv_get_device_list(&count));

	assert_true(index < (unsigned)count);
	struct ibv_context *context = MADE(ibv_open_device(devices[index]));

	ibv_free_device_list(devices);
	return context;
}

struct ibv_context *open_device(void)
{
	return open_nth_device(0);
}

struct ibv_mr *register_memory(struct ibv_pd *pd, void *start, size_t length, unsigned access)
{
	return MADE(ibv_reg_mr_iova2(pd, start, length, (uintptr_t)start, access));
}

static void create_srq(struct endpoint *e)
{
	struct ibv_srq_init_attr_ex attributes = {
		.attr = {.max_wr = e->setup.depth, .max_sge = e->setup.sges},
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
		.srq_type = IBV_SRQT_BASIC,
		.pd = e->pd};

	if (e->setup.type == IBV_QPT_XRC_RECV) {
		struct ibv_xrcd_init_attr domain = {.comp_mask = IBV_XRCD_INIT_ATTR_FD |
								 IBV_XRCD_INIT_ATTR_OFLAGS,
						    .fd = -1,
						    .oflags = O_CREAT};

		e->xrcd = MADE(ibv_open_xrcd(e->context, &domain));
		attributes.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
		attributes.srq_type = IBV_SRQT_XRC;
		attributes.xrcd = e->xrcd;
		attributes.cq = e->recv_cq;
	}
	e->srq = MADE(ibv_create_srq_ex(e->context, &attributes));
	if (e->xrcd)
		DONE(ibv_get_srq_num(e->srq, &e->local.srqn));
}

static void create_shared_objects(struct endpoint *e)
{
	const struct setup *setup = &e->setup;
	struct ibv_port_attr port;

	e->context = open_nth_device(setup->device);
	e->pd = MADE(ibv_alloc_pd(e->context));
	if (setup->with_channel)
		e->channel = MADE(ibv_create_comp_channel(e->context));
	e->send_cq = MADE(ibv_create_cq(e->context, (int)setup->cq_size, e, e->channel, 0));
	e->recv_cq = MADE(ibv_create_cq(e->context, (int)setup->cq_size, e, e->channel, 0));
	if (setup->with_srq || setup->type == IBV_QPT_XRC_RECV)
		create_srq(e);
	e->buffer = map_pages(setup->size);
	e->mr = register_memory(e->pd, e->buffer, setup->size, setup->access);
	e->local.address = (uintptr_t)e->buffer;
	e->local.rkey = e->mr->rkey;
	DONE(ibv_query_port(e->context, setup->port, &port));
	DONE(ibv_query_gid(e->context, setup->port, setup->gid_index, &e->local.gid));
	e->local.lid = port.lid;
}

static void create_qp(struct endpoint *e)
{
	const struct setup *setup = &e->setup;
	bool receives = !e->srq && setup->type != IBV_QPT_XRC_SEND;
	struct ibv_qp_init_attr_ex attributes = {
		.qp_context = e,
		.send_cq = e->send_cq,
		.recv_cq = setup->type == IBV_QPT_XRC_SEND ? NULL : e->recv_cq,
		.srq = e->srq,
		.cap = {setup->depth, receives ? setup->depth : 0, setup->sges,
			receives ? setup->sges : 0, setup->inline_size},
		.qp_type = setup->type,
		.sq_sig_all = setup->signal_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD |
			     (setup->send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = e->pd,
		.send_ops_flags = setup->send_ops};

	if (setup->type == IBV_QPT_XRC_RECV)
		attributes = (struct ibv_qp_init_attr_ex){.qp_context = e,
							  .qp_type = setup->type,
							  .comp_mask = IBV_QP_INIT_ATTR_XRCD,
							  .xrcd = e->xrcd};
	e->qp = MADE(ibv_create_qp_ex(e->context, &attributes));
	e->cap = attributes.cap;
	e->local.qpn = e->qp->qp_num;
	e->local.psn = setup->psn;
}

void init_endpoint(struct endpoint *e, struct setup setup)
{
	*e = (struct endpoint){0};
	if (setup.gid_index == USUAL_GID)
		setup.gid_index = usual_gid();
	if (setup.beside) {
		*e = *setup.beside;
		e->ah = NULL;
		setup.size = e->setup.size;
	}
	e->setup = setup;
	if (!setup.beside)
		create_shared_objects(e);
	create_qp(e);
}

struct endpoint *open_endpoint_as(struct setup setup)
{
	struct endpoint *e = MADE(malloc(sizeof(*e)));

	init_endpoint(e, setup);
	e->next = atomic_exchange(&endpoints, e);
	return e;
}

#define DESTROY(call, object) done((object) ? call(object) : 0, #call)

void close_endpoint(struct endpoint *e)
{
	DESTROY(ibv_destroy_qp, e->qp);
	DESTROY(ibv_destroy_ah, e->ah);
	if (e->setup.beside)
		return;
	DESTROY(ibv_destroy_srq, e->srq);
	DESTROY(ibv_close_xrcd, e->xrcd);
	DESTROY(ibv_dereg_mr, e->mr);
	DESTROY(ibv_destroy_cq, e->send_cq);
	DESTROY(ibv_destroy_cq, e->recv_cq);
	DESTROY(ibv_destroy_comp_channel, e->channel);
	DESTROY(ibv_dealloc_pd, e->pd);
	DESTROY(ibv_close_device, e->context);
	munmap(e->buffer, e->setup.size);
}

struct ibv_ah_attr path_of(const struct endpoint *e)
{
	return (struct ibv_ah_attr){
		.grh = {.dgid = e->remote.gid, .sgid_index = e->setup.gid_index, .hop_limit = 64},
		.dlid = e->remote.lid,
		.is_global = e->setup.global || !e->local.lid,
		.port_num = e->setup.port};
}

static int mask_for(enum ibv_qp_type type, enum ibv_qp_state state)
{
	const int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	const int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	const int requester =
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

	if (state == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (state == IBV_QPS_RTR && type == IBV_QPT_UD)
		return 0;
	if (state == IBV_QPS_RTR)
		return path | (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV ? responder : 0);
	if (type == IBV_QPT_XRC_RECV)
		return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT;
	return IBV_QP_SQ_PSN | (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND ? requester : 0);
}

int transition_to(const struct endpoint *e, enum ibv_qp_state state, struct ibv_qp_attr *attributes)
{
	const struct setup *setup = &e->setup;

	*attributes = (struct ibv_qp_attr){.qp_state = state,
					   .path_mtu = setup->mtu,
					   .qkey = setup->qkey,
					   .rq_psn = e->remote.psn,
					   .sq_psn = setup->psn,
					   .dest_qp_num = e->remote.qpn,
					   .qp_access_flags = setup->qp_access,
					   .ah_attr = path_of(e),
					   .max_rd_atomic = setup->reads,
					   .max_dest_rd_atomic = setup->dest_reads,
					   .min_rnr_timer = setup->rnr_timer,
					   .port_num = setup->port,
					   .timeout = setup->timeout,
					   .retry_cnt = setup->retry_count,
					   .rnr_retry = setup->rnr_retry};
	return IBV_QP_STATE | mask_for(setup->type, state);
}

void advance_to(struct endpoint *e, enum ibv_qp_state state)
{
	for (enum ibv_qp_state next = state_of(e->qp) + 1; next <= state; next++) {
		struct ibv_qp_attr attributes;
		int mask = transition_to(e, next, &attributes);

		DONE(ibv_modify_qp(e->qp, &attributes, mask));
		if (next == IBV_QPS_RTR && e->setup.type == IBV_QPT_UD && !e->ah)
			e->ah = MADE(ibv_create_ah(e->pd, &attributes.ah_attr));
	}
}

void force_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	DONE(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE));
}

enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr initial;
	struct ibv_qp_attr attributes;

	DONE(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &initial));
	return attributes.qp_state;
}

struct endpoint *connect_endpoint(struct peer *peer, struct endpoint *e)
{
	exchange(peer, &e->local, &e->remote, sizeof(e->local));
	advance_to(e, e->setup.state);
	barrier(peer);
	return e;
}

void connect_locally(struct endpoint *a, struct endpoint *b)
{
	a->remote = b->local;
	b->remote = a->local;
	advance_to(a, a->setup.state);
	advance_to(b, b->setup.state);
}
