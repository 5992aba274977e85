/* Address vectors in the hardware's format. */
#pragma once

#include "api/mlx5/context.h"

/* Leaves the key and the destination QP zero, as in an address handle. */
struct mlx5_wqe_av av_vector_of_route(const struct av_route *route);
/* extended: all 48 bytes are there. */
struct ibv_ah_attr av_address_of_vector(const struct mlx5_wqe_av *vector, bool extended,
					const struct av_port *port);
