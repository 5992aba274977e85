/* Our QP types beyond libibverbs'. A program sees both as IBV_QPT_DRIVER. */
#pragma once

#include <infiniband/verbs.h>

#define AV_QPT_DCI ((enum ibv_qp_type)11) /* a DC initiator: each request names its target */
#define AV_QPT_DCT ((enum ibv_qp_type)12) /* a DC target: it serves whoever has its key */
