/* mlx5 WQEs and CQEs in words, one line for each segment. Any bytes are safe to pass. */
#pragma once

#include <stdio.h>

#include "wire/mlx5_wqe.h"

/* length is how many bytes are known, which may be fewer or more than ds says. */
void av_describe_wqe(FILE *out, const uint8_t *wqe, size_t length, enum ibv_qp_type type);

/* Returns the status that libibverbs would give. */
enum ibv_wc_status av_describe_cqe(FILE *out, const uint8_t cqe[64]);
