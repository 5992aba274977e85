/* Hex dumps of mlx5 CQEs and WQEs, as libmlx5, the kernel and UCX write them to logs. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>

/*
 * Decodes each dump in the text. False, with nothing printed, if there is none. *status is that of
 * the first error CQE, or IBV_WC_SUCCESS.
 */
bool av_mlx5_explain_dump(const char *text, FILE *out, enum ibv_wc_status *status);
