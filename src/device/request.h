/* What each kind of request does, and to which memory. */
#pragma once

#include "device/buffers.h"
#include "device/link.h"
#include "wire/packet.h"

#define AV_OPCODE_BIT(opcode) (1U << (opcode))

enum av_opcode_sets {
	AV_SENDS = AV_OPCODE_BIT(IBV_WR_SEND) | AV_OPCODE_BIT(IBV_WR_SEND_WITH_IMM) |
		   AV_OPCODE_BIT(IBV_WR_SEND_WITH_INV),
	AV_WRITES = AV_OPCODE_BIT(IBV_WR_RDMA_WRITE) | AV_OPCODE_BIT(IBV_WR_RDMA_WRITE_WITH_IMM) |
		    AV_OPCODE_BIT(IBV_WR_ATOMIC_WRITE),
	AV_ATOMICS = AV_OPCODE_BIT(IBV_WR_ATOMIC_CMP_AND_SWP) |
		     AV_OPCODE_BIT(IBV_WR_ATOMIC_FETCH_AND_ADD) |
		     AV_OPCODE_BIT(AV_WR_MASKED_ATOMIC),
	AV_FETCHES = AV_ATOMICS | AV_OPCODE_BIT(IBV_WR_RDMA_READ),
	AV_WINDOW_OPS = AV_OPCODE_BIT(IBV_WR_BIND_MW) | AV_OPCODE_BIT(IBV_WR_LOCAL_INV),
	AV_PLACEHOLDERS = AV_OPCODE_BIT(AV_WR_NOP) | AV_OPCODE_BIT(AV_WR_FAIL),
	AV_KNOWN_OPS = AV_SENDS | AV_WRITES | AV_FETCHES | AV_WINDOW_OPS | AV_PLACEHOLDERS,
};

AV_INLINE bool av_opcode_in(enum ibv_wr_opcode opcode, uint32_t set)
{
	return (unsigned)opcode < 32 && AV_OPCODE_BIT(opcode) & set;
}

AV_INLINE struct av_buffers av_wr_buffers(struct av_qp *qp, const struct ibv_send_wr *wr,
					  bool writing)
{
	return (struct av_buffers){
		.sges = wr->sg_list,
		.count = (uint32_t)wr->num_sge,
		.is_inline = wr->send_flags & IBV_SEND_INLINE,
		.role = AV_KEY_LOCAL,
		.pd = qp->pd_number,
		.access = writing ? IBV_ACCESS_LOCAL_WRITE : 0,
		.cache = &qp->local,
	};
}

/* How many packet sequence numbers a message takes. */
AV_INLINE uint32_t av_packets(uint32_t length, enum ibv_mtu mtu)
{
	return length ? ((length - 1) >> (7 + mtu)) + 1 : 1;
}
