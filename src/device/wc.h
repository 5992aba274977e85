/* From a completion entry to the program's ibv_wc. */
#pragma once

#include "device/cq.h"

/* As libmlx5, which leaves as they were the fields that the status and the opcode make invalid. */
AV_INLINE void av_cqe_export(struct ibv_wc *to, const struct av_cqe *cqe)
{
	const struct ibv_wc *from = &cqe->wc;

	if (likely(!from->status) && from->opcode & IBV_WC_RECV) {
		*to = *from;
		return;
	}
	to->wr_id = from->wr_id;
	to->status = from->status;
	to->vendor_err = from->vendor_err;
	to->qp_num = from->qp_num;
	to->wc_flags = 0;
	if (unlikely(from->status))
		return;
	to->opcode = from->opcode;
	if (from->opcode >= IBV_WC_RDMA_READ && from->opcode <= IBV_WC_FETCH_ADD)
		to->byte_len = from->byte_len;
	if (cqe->wr_opcode == IBV_WR_SEND_WITH_IMM || cqe->wr_opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		to->wc_flags = IBV_WC_WITH_IMM;
}
