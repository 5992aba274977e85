/* How libmlx5 sizes the rings of a QP that a verbs call makes. */
#include "api/mlx5/sizes.h"

enum {
	RING_BYTES = AV_MAX_WR * MLX5_SEND_WQE_BB,
	INLINE_HEADER = sizeof(struct mlx5_wqe_inl_data_seg),
};

/* It is the ring's bytes that are rounded up to a power of two, and not its requests. */
static bool size_send_ring(struct ibv_qp_init_attr_ex *init, struct av_qp_layout *layout)
{
	static const char call[] = "ibv_create_qp";
	struct ibv_qp_cap *cap = &init->cap;
	uint32_t headers = av_wqe_header_bytes(init);
	uint64_t inlined = cap->max_inline_data ? av_wqe_inline_bytes(cap->max_inline_data) : 0;
	uint64_t data = AV_MAX((uint64_t)cap->max_send_sge * AV_WQE_UNIT, inlined);
	uint64_t wqe = av_align_up(headers + data, MLX5_SEND_WQE_BB);

	if (wqe > AV_WQE_MAX_BYTES && data == inlined)
		return !av_fail_call(call, NULL, SEND_WQE_SIZE, wqe, AV_WQE_MAX_BYTES,
				     AV_WQE_MAX_BYTES - headers - INLINE_HEADER);
	if (cap->max_send_sge > AV_MAX_SGE)
		return !av_fail_call(call, "max_send_sge", OVER_LIMIT, cap->max_send_sge,
				     AV_MAX_SGE);
	if (cap->max_send_wr * wqe > RING_BYTES)
		return !av_fail_call(call, NULL, SEND_RING_SIZE, cap->max_send_wr, wqe,
				     RING_BYTES / wqe);
	uint32_t ring = av_power_of_two((uint32_t)(cap->max_send_wr * wqe));

	layout->blocks = ring / MLX5_SEND_WQE_BB;
	cap->max_send_wr = (uint32_t)(ring / wqe);
	cap->max_inline_data = wqe > headers ? (uint32_t)(wqe - headers - INLINE_HEADER) : 0;
	return true;
}

/* A receive ring has at least one block. */
static bool size_receive_ring(const struct ibv_qp_cap *cap, struct av_qp_layout *layout)
{
	static const char call[] = "ibv_create_qp";

	if (cap->max_recv_wr > AV_MAX_WR)
		return !av_fail_call(call, "max_recv_wr", OVER_LIMIT, cap->max_recv_wr, AV_MAX_WR);
	if (cap->max_recv_sge > AV_MAX_SGE)
		return !av_fail_call(call, "max_recv_sge", OVER_LIMIT, cap->max_recv_sge,
				     AV_MAX_SGE);
	layout->receive_stride = av_power_of_two(cap->max_recv_sge) * AV_WQE_UNIT;
	layout->receives = AV_MAX(av_power_of_two(cap->max_recv_wr),
				  MLX5_SEND_WQE_BB / layout->receive_stride);
	return true;
}

/* The other sizes of a ring without requests are not looked at. */
bool av_size_rings(struct ibv_qp_init_attr_ex *init, struct av_qp_layout *layout)
{
	bool receives = init->cap.max_recv_wr && !init->srq && init->qp_type != IBV_QPT_XRC_SEND;

	if (!init->cap.max_send_wr)
		init->cap.max_send_sge = init->cap.max_inline_data = 0;
	else if (!size_send_ring(init, layout))
		return false;
	return !receives || size_receive_ring(&init->cap, layout);
}
