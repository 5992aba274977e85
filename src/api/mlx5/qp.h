/* Queue pairs with rings in the hardware's format. */
#pragma once

#include "api/mlx5/cq.h"
#include "api/mlx5/receive.h"

/* What a request's CQE must say, kept because the program may reuse its WQE before then. */
struct av_posted {
	uint16_t index;
	uint8_t opcode;
	bool by_hand : 1, signalled : 1, raw : 1;
};

struct av_send_ring {
	struct av_lock lock;
	struct av_ring ring; /* of blocks */
	__be32 *record;
	_Atomic uint32_t fetched; /* a count of blocks */
	uint32_t room;            /* the device will take at least this many more requests */
	uint32_t posted_mask;
	struct av_posted *posted; /* by the device's count of requests */
	bool used_by_hand, reached_rts;
	struct av_record_watch watch;

	/* A copy of inline data that the device cannot take as such, for each request in flight. */
	char *staging;
	struct av_mr *staging_region;

	/*
	 * The last datagram's address vector, with its key and QP cleared, and what it resolved to.
	 */
	struct mlx5_wqe_av last_vector;
	struct av_ah *last_address;
};

struct av_mlx5_qp {
	struct av_queue queue;
	struct av_qp *device;
	uint32_t user_index;
	uint32_t widest_sge; /* what the device's queue has room for */
	struct av_vendor_batch *vendor_batch;
	AV_OWN_LINE struct av_send_ring send;
	AV_OWN_LINE struct av_receive_ring receive;
	AV_OWN_LINE __be32 own_record[2];
};

/* NULL for an XRC target, which has no queue. */
static inline struct av_mlx5_qp *av_mlx5_qp(struct av_qp *qp)
{
	return qp->object.provider;
}

static inline struct av_posted *av_posted_at(const struct av_send_ring *ring, uint32_t count)
{
	return &ring->posted[count & ring->posted_mask];
}

/* The receive ring comes first, and the send ring straight after it. */
struct av_qp_layout {
	char *memory;
	__be32 *record; /* NULL takes the QP's own */
	uint32_t receives, receive_stride, blocks;
	uint32_t user_index;
	struct av_uar *uar;
};

/* A QP over the program's own memory. init's sizes are ignored. NULL with errno. */
struct av_qp *av_mlx5_create_devx_qp(struct av_mlx5_context *context,
				     const struct ibv_qp_init_attr_ex *init, struct av_dc_attr dc,
				     const struct av_qp_layout *layout);
/* From now on the program may build WQEs by hand. Returns 0 or an errno. */
int av_mlx5_expose_qp(struct av_mlx5_qp *qp);

/* As in av_provider. */
struct av_qp *av_mlx5_create_qp(struct av_context *context, struct av_qp_attr *attr);
int av_mlx5_modify_qp(struct av_qp *device, const struct ibv_qp_attr *attr, int mask);
int av_mlx5_queried_qp(struct av_qp *device, struct ibv_qp_attr *attr, int mask);
int av_mlx5_destroy_qp(struct av_qp *device);
