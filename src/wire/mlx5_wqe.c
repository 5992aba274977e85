/* The segments that each mlx5 opcode has, and the room that libmlx5 leaves for them. */
#include "wire/mlx5_wqe.h"

enum {
	BIND_BYTES = 192, /* the control, UMR and key segments, and a block of translations */
	RDMA_OPS = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
		   IBV_QP_EX_WITH_RDMA_READ,
	ATOMIC_OPS = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
	WINDOW_OPS = IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV,
};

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

uint32_t av_wqe_header_bytes(const struct ibv_qp_init_attr_ex *init)
{
	bool datagram = init->qp_type == IBV_QPT_UD;
	uint64_t operations = datagram ? 0 : WINDOW_OPS;
	uint32_t bytes = AV_WQE_UNIT;

	if (init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		operations = init->send_ops_flags;
	if (operations & WINDOW_OPS)
		bytes = BIND_BYTES;
	else if (operations & ATOMIC_OPS)
		bytes = 3 * AV_WQE_UNIT;
	else if (operations & RDMA_OPS)
		bytes = 2 * AV_WQE_UNIT;
	if (datagram || init->qp_type == IBV_QPT_DRIVER)
		bytes += sizeof(struct mlx5_wqe_av);
	return init->qp_type == IBV_QPT_XRC_SEND ? bytes + AV_WQE_UNIT : bytes;
}
