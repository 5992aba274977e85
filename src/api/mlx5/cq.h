/* Completion queues whose entries go to a ring in the hardware's format. */
#pragma once

#include "api/mlx5/context.h"

enum {
	AV_CQ_CONSUMED, /* the words of the doorbell record */
	AV_CQ_ARMING,
};

/* The device's CQ lock guards all but the arming, which belongs to the bells' thread. */
struct av_mlx5_cq {
	struct av_queue queue;
	struct av_cq *device;
	__be32 *record;
	uint32_t last_arming;
	bool ring_expected; /* last_arming came through the record, and has yet to come through the
			       UAR */
	AV_OWN_LINE struct av_ring ring;
	bool collapsed;
	_Atomic bool gathering;
	bool holding; /* the entry held lacks its last byte, held_op_own */
	uint8_t held_op_own;
	uint32_t held;
	_Atomic uint32_t produced;
	uint32_t consumed;        /* as last read from the record */
	uint32_t after_solicited; /* produced, just after the last entry that a solicited arming
				     wants */
	struct av_cqe *entries;   /* what ibv_poll_cq gives for each slot; NULL under DEVX */
	struct av_pd *domain;
	AV_OWN_LINE __be32 own_record[2];
};

static inline struct av_mlx5_cq *av_mlx5_cq(struct av_cq *cq)
{
	return cq->object.provider;
}

/* Between these, entries become visible in runs. For a burst of short requests. */
void av_mlx5_cq_gather(struct av_mlx5_cq *cq);
void av_mlx5_cq_release(struct av_mlx5_cq *cq);

struct av_cq_layout {
	struct av_ring ring;
	__be32 *record;
	struct av_uar *uar;
	bool collapsed, ignore_overrun;
};

/* A CQ over the program's own memory, exposed from the start. NULL with errno. */
struct av_cq *av_mlx5_create_devx_cq(struct av_mlx5_context *context,
				     const struct av_cq_layout *layout);

/* As in av_provider and ibv_context_ops. vendor_attr is an mlx5dv_cq_init_attr. */
struct av_cq *av_mlx5_create_cq(struct av_context *context, struct av_cq_attr *attr,
				struct av_pd *domain, const void *vendor_attr);
int av_mlx5_resize_cq(struct av_cq *device, int entries);
int av_mlx5_destroy_cq(struct av_cq *device);
int av_mlx5_poll_cq(struct ibv_cq *device, int count, struct ibv_wc *wc);
int av_mlx5_poll_entries(struct av_cq *device, int count, struct av_cqe *entries);
