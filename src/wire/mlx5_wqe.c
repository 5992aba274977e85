/* The segments that each mlx5 opcode has. */
#include "wire/mlx5_wqe.h"

const struct av_wqe_shape *av_wqe_shape(uint8_t opcode)
{
	static const struct av_wqe_shape unknown,
		shapes[] = {
			[MLX5_OPCODE_NOP] = {.name = "NOP"},
			[MLX5_OPCODE_SEND_INVAL] = {"SEND_INVAL", .data = true},
			[MLX5_OPCODE_RDMA_WRITE] = {"RDMA_WRITE", .remote = true, .data = true},
			[MLX5_OPCODE_RDMA_WRITE_IMM] = {"RDMA_WRITE_IMM", .remote = true,
							.data = true},
			[MLX5_OPCODE_SEND] = {"SEND", .data = true},
			[MLX5_OPCODE_SEND_IMM] = {"SEND_IMM", .data = true},
			[MLX5_OPCODE_TSO] = {.name = "TSO"},
			[MLX5_OPCODE_RDMA_READ] = {"RDMA_READ", true, false, true, true},
			[MLX5_OPCODE_ATOMIC_CS] = {"ATOMIC_CS", true, true, true, true},
			[MLX5_OPCODE_ATOMIC_FA] = {"ATOMIC_FA", true, true, true, true},
			[MLX5_OPCODE_ATOMIC_MASKED_CS] = {"ATOMIC_MASKED_CS", true, true, true,
							  true},
			[MLX5_OPCODE_ATOMIC_MASKED_FA] = {"ATOMIC_MASKED_FA", true, true, true,
							  true},
			[MLX5_OPCODE_LOCAL_INVAL] = {.name = "LOCAL_INVAL"},
			[MLX5_OPCODE_SET_PSV] = {.name = "SET_PSV"},
			[MLX5_OPCODE_UMR] = {.name = "UMR"},
			[MLX5_OPCODE_TAG_MATCHING] = {.name = "TAG_MATCHING"},
			[MLX5_OPCODE_MMO] = {.name = "MMO"},
		};

	return opcode < AV_COUNT(shapes) ? &shapes[opcode] : &unknown;
}
