/* libefa.so.1, so that clients that link it load. Each call refuses, as for any other device. */
#include "api/verbs/arguments.h"

AV_UNSUPPORTED_CONSTRUCTOR(efadv_cq_from_ibv_cq_ex)
AV_UNSUPPORTED_CONSTRUCTOR(efadv_create_comp_cntr)
AV_UNSUPPORTED_CONSTRUCTOR(efadv_create_cq)
AV_UNSUPPORTED_CONSTRUCTOR(efadv_create_driver_qp)
AV_UNSUPPORTED_CONSTRUCTOR(efadv_create_qp_ex)
AV_UNSUPPORTED_CONSTRUCTOR(efadv_qp_from_ibv_qp_ex)

AV_UNSUPPORTED_CALL(efadv_get_max_rq_depth)
AV_UNSUPPORTED_CALL(efadv_get_max_sq_depth)
AV_UNSUPPORTED_CALL(efadv_query_ah)
AV_UNSUPPORTED_CALL(efadv_query_cq)
AV_UNSUPPORTED_CALL(efadv_query_device)
AV_UNSUPPORTED_CALL(efadv_query_mr)
AV_UNSUPPORTED_CALL(efadv_query_qp_wqs)
