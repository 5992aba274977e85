/* Receive rings, a QP's own or shared. What their doorbell record announces is posted to the
 * device. */
#pragma once

#include "api/mlx5/context.h"

/* What an audit remembers of a doorbell record. */
struct av_record_watch {
	uint32_t stale; /* a value that was there before the queue was; 0 once the program has
			   written */
	uint32_t last;  /* at the previous audit */
	enum av_cause_code suspicion;
};

struct av_receive_ring {
	struct av_lock lock;
	struct av_ring ring;
	__be32 *record;
	_Atomic uint32_t fetched, completed; /* counts of WQEs; the second under a CQ's lock */
	struct av_record_watch watch;
	struct av_queue *queue;
	struct av_qp *qp; /* one of these two */
	struct av_srq *srq;

	/* A shared ring. */
	bool linked;
	uint16_t next;        /* the WQE that the device takes next */
	struct av_lock links; /* the end of the free list; no lock is taken inside it */
	uint16_t tail;
	struct av_shared_slot *slots; /* NULL under DEVX */
};

struct av_mlx5_srq {
	struct av_queue queue;
	struct av_receive_ring receive;
	AV_OWN_LINE __be32 own_record;
};

/* The device knows a shared receive by its SRQ's number and its WQE's index. */
static inline uint32_t av_shared_receive_queue(uint64_t wr_id)
{
	return (uint32_t)(wr_id >> 16) & AV_NUMBER_MASK;
}

/* True if it took any. demanded: a message is waiting, so even a stale record is believed. */
bool av_receive_fetch(struct av_receive_ring *ring, bool demanded);
void av_receive_move(struct av_receive_ring *ring, const struct av_move *move);
/* Under the CQ's lock. Returns the CQE's wqe_counter, and makes *wr_id the program's. */
uint16_t av_receive_completed(struct av_receive_ring *ring, uint64_t *wr_id);

/* An SRQ over the program's own memory. NULL with errno. */
struct av_srq *av_mlx5_create_devx_srq(struct av_mlx5_context *context, struct av_pd *pd,
				       const struct av_ring *ring, __be32 *record, bool linked);

/* As in av_provider and ibv_context_ops. */
struct av_srq *av_mlx5_create_srq(struct av_context *context, struct av_srq_attr *attr);
int av_mlx5_destroy_srq(struct av_srq *srq);
int av_mlx5_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int av_mlx5_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
