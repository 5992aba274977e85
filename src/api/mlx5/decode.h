/* From a send WQE to the device's request. */
#pragma once

#include "api/mlx5/qp.h"

struct av_decoded {
	struct av_extended_wr request;
	struct ibv_sge sges[AV_MAX_SGE];
	_Alignas(AV_WQE_UNIT) uint8_t
		wqe[AV_WQE_MAX_BYTES]; /* a copy, which the program cannot change under us */
};

/*
 * Under the send ring's lock, for the request that the device takes next. Fills in all of
 * decoded->request but its wr_id from decoded->wqe; false with the cause of a malformed WQE.
 */
bool av_wqe_decode(struct av_mlx5_qp *qp, const struct av_wqe_control *control,
		   struct av_decoded *decoded, struct av_cause *cause);
