/* What the two adapters on mlx5 rings share. */
#pragma once

#include <infiniband/mlx5dv.h>

#include "soak/adapter.h"

#define SEND_BLOCKS 128

struct rings {
	struct mlx5dv_qp qp;
	struct mlx5dv_cq cq;
	uint16_t posted; /* blocks, or receives: an end posts only one kind */
	uint32_t polled;
	uint8_t ids[SEND_BLOCKS];

	/* With DEVX. */
	struct mlx5dv_devx_obj *object;
	struct mlx5dv_devx_umem *umem;
	struct mlx5dv_devx_uar *uar;
};

/* Opens the end on libibverbs, and finds its CQ's ring. */
struct rings *rings_open_cq(struct end *end);
void rings_post(struct end *end, struct ibv_send_wr *chain);
void rings_post_receives(struct end *end, struct ibv_recv_wr *chain);
bool rings_poll(struct end *end, struct ibv_wc *wc);
void rings_close(struct end *end);
