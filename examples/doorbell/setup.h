/* One RC QP, connected to itself, with everything that a program needs to drive it by hand. */
#pragma once

#include <infiniband/mlx5dv.h>

enum {
	LOG_DEPTH = 6,
	DEPTH = 1 << LOG_DEPTH, /* of each of the three rings */
};

struct rings {
	struct mlx5_wqe_data_seg receives[DEPTH]; /* the receive ring comes first */
	uint8_t sends[DEPTH][MLX5_SEND_WQE_BB];
};

struct queue {
	void *context;
	uint32_t qp_number, key;
	struct rings *rings;
	struct mlx5_cqe64 *cqes;
	__be32 *qp_record, *cq_record;
	uint8_t *uar;
	uint32_t sent, received, polled;
};

/* key covers the buffer, for local and remote use. Exits on failure. */
struct queue open_queue(void *buffer, size_t length);
void close_queue(struct queue *queue);
