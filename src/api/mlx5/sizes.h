/* How libmlx5 sizes the rings of a QP that a verbs call makes. */
#pragma once

#include "api/mlx5/qp.h"

/* Fills in the layout's sizes, and replaces init->cap by what is granted. False after reporting. */
bool av_size_rings(struct ibv_qp_init_attr_ex *init, struct av_qp_layout *layout);
