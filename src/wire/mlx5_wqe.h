/* The shape of an mlx5 send WQE, for those who run one and those who describe one. */
#pragma once

#include <infiniband/mlx5dv.h>

#include "os/util.h"
#include "wire/qp_type.h"

enum {
	AV_WQE_UNIT = 16, /* what ds counts */
	AV_WQE_DS_MASK = 0x3f,
	AV_WQE_MAX_BYTES = 1024,
	AV_WQE_EVENT = 0x04,  /* in fm_ce_se, with MLX5_WQE_CTRL_CQ_UPDATE */
	AV_OPMOD_4_BYTES = 8, /* of a masked atomic */
	AV_OPMOD_8_BYTES = 9,
	AV_ADDRESS_HAS_GRH = 1 << 30, /* in grh_gid_fl */
	AV_ADDRESS_GID_SHIFT = 20,
};

struct av_wqe_control {
	uint8_t opmod, opcode, ds, flags;
	uint16_t index;
	uint32_t qp_number;
};

/* What follows the control segment, apart from a transport's own segment. */
struct av_wqe_shape {
	const char *name; /* NULL for an opcode that we do not know */
	bool remote;      /* a remote address */
	bool atomic;      /* then operands */
	bool data;        /* then data or inline segments */
	bool scatters;    /* which are written to */
};

const struct av_wqe_shape *av_wqe_shape(uint8_t opcode);

/* The segments before the data, for the largest operation that such a QP may be given. */
uint32_t av_wqe_header_bytes(const struct ibv_qp_init_attr_ex *init);

static inline uint32_t av_be32_at(const void *bytes)
{
	uint32_t word;

	__builtin_memcpy(&word, bytes, sizeof(word));
	return be32toh(word);
}

static inline uint64_t av_be64_at(const void *bytes)
{
	return (uint64_t)av_be32_at(bytes) << 32 | av_be32_at((const char *)bytes + 4);
}

static inline struct av_wqe_control av_wqe_control(const uint8_t *wqe)
{
	uint32_t first = av_be32_at(wqe), second = av_be32_at(wqe + 4);

	return (struct av_wqe_control){
		.opmod = (uint8_t)(first >> 24),
		.index = (uint16_t)(first >> 8),
		.opcode = (uint8_t)first,
		.qp_number = second >> 8,
		.ds = second & AV_WQE_DS_MASK,
		.flags = wqe[offsetof(struct mlx5_wqe_ctrl_seg, fm_ce_se)],
	};
}

static inline uint32_t av_wqe_blocks(uint32_t ds)
{
	return ds ? (ds * AV_WQE_UNIT + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB : 1;
}

static inline uint32_t av_wqe_operand_bytes(const struct av_wqe_control *control)
{
	bool wide = control->opcode == MLX5_OPCODE_ATOMIC_MASKED_CS &&
		    control->opmod == AV_OPMOD_8_BYTES;

	return wide ? 2 * AV_WQE_UNIT : AV_WQE_UNIT;
}

static inline bool av_wqe_has_address(enum ibv_qp_type type)
{
	return type == IBV_QPT_UD || type == AV_QPT_DCI;
}

/* From the first 16 bytes of an address vector. */
static inline uint32_t av_wqe_address_bytes(const uint8_t *vector)
{
	return av_be32_at(vector + offsetof(struct mlx5_wqe_av, dqp_dct)) & MLX5_EXTENDED_UD_AV
		       ? sizeof(struct mlx5_wqe_av)
		       : AV_WQE_UNIT;
}

static inline uint64_t av_wqe_inline_bytes(uint64_t length)
{
	return av_align_up(sizeof(struct mlx5_wqe_inl_data_seg) + length, AV_WQE_UNIT);
}
