/* Sends that are posted through verbs calls. */
#pragma once

#include "api/mlx5/qp.h"

/* In a batch: wr.rdma.remote_addr points to a whole WQE, padded to blocks. */
#define AV_WR_RAW_WQE IBV_WR_DRIVER1

/* As in av_provider and ibv_context_ops. */
int av_mlx5_post(struct av_qp *device, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
		 const void *site, bool all_or_none);
int av_mlx5_post_send(struct ibv_qp *device, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
