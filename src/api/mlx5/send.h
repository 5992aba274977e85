/* Running the WQEs that a send ring's doorbell record announces. */
#pragma once

#include "api/mlx5/qp.h"

/* True if it ran any. The first is for the bells' thread; the second needs the ring's lock. */
bool av_send_fetch(struct av_mlx5_qp *qp);
bool av_send_fetch_locked(struct av_mlx5_qp *qp);

/* Under the ring's lock: runs the WQE at the ring's position as a request of the program's own. */
int av_send_run_raw(struct av_mlx5_qp *qp, uint64_t wr_id, const void *site);

/* Copies blocks from and to the ring, which wraps. */
void av_send_ring_read(const struct av_ring *ring, uint32_t index, uint32_t blocks, uint8_t *to);
void av_send_ring_write(const struct av_ring *ring, uint32_t index, uint32_t blocks,
			const uint8_t *from);
