/* Receive queues, a QP's own or shared. */
#pragma once

#include "device/cq.h"
#include "device/domain.h"

/* A receive queue of any process, with its geometry checked. */
struct av_rq_view {
	struct av_rq_record *record;
	_Atomic uint64_t *tickets; /* NULL unless shared */
	char *pool;
	uint32_t mask, stride, max_sge, pd;
};

/* What completing a receive needs, kept apart: the published line has gone to the sender's core. */
struct av_receive_stub {
	uint64_t wr_id;
	_Atomic uint32_t posted;
	uint32_t sge_count;
	struct ibv_sge first_sge;
};

struct av_rq {
	struct av_lock lock;
	uint32_t tail, capacity, max_sge;
	uint32_t lookahead;    /* how many slots ahead a post prefetches */
	bool takes_one_buffer; /* own queue: a post has found nothing to refuse, watch or flush */
	bool flushing;         /* own queue: its QP is in ERR */
	_Atomic uint32_t retired; /* own queue: receives whose completions were polled */
	uint32_t completed;       /* own queue; under the CQ's lock */
	struct av_rq_view view;
	struct av_receive_stub *stubs; /* by slot */
	struct av_srq_slot *slots;     /* shared queue */
	uint32_t first_free, in_use;
	/*
	 * Optional. Posts what the program has announced through memory alone. No CQ lock is held.
	 */
	void (*refill)(struct av_object *owner);
	struct av_object *owner;
};

struct av_srq {
	struct ibv_srq ibv; /* handle is the SRQ number */
	AV_OWN_LINE struct av_rq rq;
	struct av_record *record;
	struct av_xrcd *xrcd; /* with cq, only for XRC */
	struct av_cq *cq;
	struct av_object object;
};

#define av_srq(pointer) ((struct av_srq *)(pointer))

struct av_srq_attr {
	struct ibv_srq_init_attr_ex init; /* the granted sizes are written back */
	void (*refill)(struct av_object *owner);
	void *provider;
};

struct av_srq *av_srq_create(struct av_context *context, struct av_srq_attr *attr);
int av_srq_modify(struct av_srq *srq, const struct ibv_srq_attr *attr, int mask);
int av_srq_query(struct av_srq *srq, struct ibv_srq_attr *attr);
int av_srq_destroy(struct av_srq *srq);

/* Fits ibv_context_ops.post_srq_recv. */
int av_srq_post(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int av_srq_post_from(struct av_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr,
		     const void *site);
