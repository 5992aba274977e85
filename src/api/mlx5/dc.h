/* What libmlx5 and Linux add to the device's DC QPs. */
#pragma once

#include "api/mlx5/qp.h"

/* Checks what mlx5dv_create_qp was given for a DC QP. False after reporting. */
bool av_dc_read_attr(const char *call, const struct ibv_qp_init_attr_ex *init,
		     const struct mlx5dv_qp_init_attr *attr, struct av_dc_attr *dc);
void av_dci_set_address(struct av_qp *dci, struct ibv_ah *ah, uint32_t number, uint64_t key);

/* Linux makes a DCT only when it moves to RTR, so until then its qp_num is 0. */
void av_dct_update_number(struct av_qp *dct, bool shown);
/* As av_provider's modify_qp and queried_qp, for a DCT that a verbs call made. */
int av_dct_modify(struct av_qp *dct, const struct ibv_qp_attr *attr, int mask);
int av_dct_queried(const struct ibv_qp_attr *attr, int mask);

/* Under av_mlx5_lock. */
void av_free_reserved_numbers(struct av_mlx5_context *context);
