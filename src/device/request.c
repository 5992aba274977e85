/* What each kind of request does, and to which memory. */
#include "device/request.h"

#include <endian.h>

bool av_wr_check(struct av_qp *qp, const struct ibv_send_wr *wr, bool writing,
		 struct av_cause *cause)
{
	struct av_buffers buffers = av_wr_buffers(qp, wr, writing);

	return av_buffers_check(&buffers, cause);
}

bool av_wr_copy_out(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t offset, void *to,
		    uint32_t length, struct av_cause *cause)
{
	struct av_buffers buffers = av_wr_buffers(qp, wr, false);

	return av_buffers_copy_out(&buffers, offset, to, length, cause);
}

bool av_wr_copy_in(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t offset,
		   const void *from, uint32_t length, struct av_cause *cause)
{
	struct av_buffers buffers = av_wr_buffers(qp, wr, true);

	return av_buffers_copy_in(&buffers, offset, from, length, cause);
}

bool av_wr_locate(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t offset, uint32_t length,
		  bool writing, struct iovec *piece, struct av_cause *cause)
{
	struct av_buffers buffers = av_wr_buffers(qp, wr, writing);

	return av_buffers_locate(&buffers, offset, length, piece, cause);
}

struct av_atomic av_wr_atomic(const struct ibv_send_wr *wr)
{
	if (wr->opcode == AV_WR_MASKED_ATOMIC)
		return ((const struct av_extended_wr *)wr)->atomic;
	if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		return (struct av_atomic){
			.kind = AV_FETCH_ADD, .size = 8, .value = wr->wr.atomic.compare_add};
	return (struct av_atomic){
		.kind = AV_COMPARE_SWAP,
		.size = 8,
		.value = wr->wr.atomic.swap,
		.value_mask = UINT64_MAX,
		.compare = wr->wr.atomic.compare_add,
		.compare_mask = UINT64_MAX,
	};
}

bool av_wr_store_result(struct av_qp *qp, const struct ibv_send_wr *wr, uint64_t old_value,
			struct av_cause *cause)
{
	/* A ConnectX turns only results of 8 bytes into the host's order. */
	uint32_t narrow = htobe32((uint32_t)old_value);

	if (av_wr_atomic(wr).size == sizeof(narrow))
		return av_wr_copy_in(qp, wr, 0, &narrow, sizeof(narrow), cause);
	return av_wr_copy_in(qp, wr, 0, &old_value, sizeof(old_value), cause);
}
