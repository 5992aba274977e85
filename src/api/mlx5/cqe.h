/* From the device's completions to the hardware's. */
#pragma once

#include "api/mlx5/context.h"

/*
 * Under the CQ's lock. Fills in all of the CQE but its owner bit, tells the entry's queue that it
 * is complete, and makes the entry what ibv_poll_cq should give. False if no CQE is due.
 */
bool av_cqe_translate(struct av_cqe *entry, bool cq_exposed, struct mlx5_cqe64 *cqe);
