/* From a send WQE to the device's request. Only its form is judged here. */
#include "api/mlx5/decode.h"

#include <stdlib.h>

#include "api/mlx5/address.h"
#include "device/dc.h"

struct walk {
	struct av_mlx5_qp *qp;
	const struct av_wqe_control *control;
	struct av_decoded *decoded;
	uint32_t at, end;
	struct av_cause *cause;
};

static bool translate_opcode(const struct av_wqe_control *control, enum ibv_wr_opcode *opcode)
{
	static const uint8_t plus_one[] = {
		[MLX5_OPCODE_NOP] = AV_WR_NOP + 1,
		[MLX5_OPCODE_SEND_INVAL] = IBV_WR_SEND_WITH_INV + 1,
		[MLX5_OPCODE_RDMA_WRITE] = IBV_WR_RDMA_WRITE + 1,
		[MLX5_OPCODE_RDMA_WRITE_IMM] = IBV_WR_RDMA_WRITE_WITH_IMM + 1,
		[MLX5_OPCODE_SEND] = IBV_WR_SEND + 1,
		[MLX5_OPCODE_SEND_IMM] = IBV_WR_SEND_WITH_IMM + 1,
		[MLX5_OPCODE_RDMA_READ] = IBV_WR_RDMA_READ + 1,
		[MLX5_OPCODE_ATOMIC_CS] = IBV_WR_ATOMIC_CMP_AND_SWP + 1,
		[MLX5_OPCODE_ATOMIC_FA] = IBV_WR_ATOMIC_FETCH_AND_ADD + 1,
		[MLX5_OPCODE_ATOMIC_MASKED_CS] = AV_WR_MASKED_ATOMIC + 1,
		[MLX5_OPCODE_ATOMIC_MASKED_FA] = AV_WR_MASKED_ATOMIC + 1,
		[MLX5_OPCODE_LOCAL_INVAL] = IBV_WR_LOCAL_INV + 1,
	};

	if (control->opcode >= AV_COUNT(plus_one) || !plus_one[control->opcode])
		return false;
	*opcode = plus_one[control->opcode] - 1;
	return *opcode != AV_WR_MASKED_ATOMIC || control->opmod == AV_OPMOD_4_BYTES ||
	       control->opmod == AV_OPMOD_8_BYTES;
}

/* How many bytes the segments before the data take. Bytes beyond ds may be read, but not used. */
static uint32_t header_bytes(const struct walk *walk, const struct av_wqe_shape *shape,
			     enum ibv_qp_type type)
{
	uint32_t bytes = AV_WQE_UNIT;

	if (shape->data && av_wqe_has_address(type))
		bytes += av_wqe_address_bytes(walk->decoded->wqe + bytes);
	if (shape->data && type == IBV_QPT_XRC_SEND)
		bytes += AV_WQE_UNIT;
	if (shape->remote)
		bytes += AV_WQE_UNIT;
	return shape->atomic ? bytes + av_wqe_operand_bytes(walk->control) : bytes;
}

static const uint8_t *take(struct walk *walk, uint32_t bytes)
{
	walk->at += bytes;
	return walk->decoded->wqe + walk->at - bytes;
}

static bool resolve(struct walk *walk, const struct mlx5_wqe_av *vector, bool extended)
{
	struct av_send_ring *ring = &walk->qp->send;
	struct av_qp *device = walk->qp->device;
	struct ibv_ah_attr attr = av_address_of_vector(vector, extended, device->port);
	struct av_route route;

	if (!av_route_resolve(device->object.context->device, &attr, &route, walk->cause))
		return av_refuse(walk->cause, WQE_ADDRESS, attr.port_num, attr.grh.sgid_index,
				 attr.is_global);
	if (!ring->last_address)
		ring->last_address = malloc(sizeof(*ring->last_address));
	if (!ring->last_address)
		return av_refuse(walk->cause, EXHAUSTED, 0);
	*ring->last_address = (struct av_ah){
		.ibv = {device->ibv.context, device->ibv.pd},
		.pd_number = device->pd_number,
		.route = route,
	};
	ring->last_vector = *vector;
	return true;
}

static bool decode_address(struct walk *walk, struct ibv_send_wr *wr)
{
	struct av_send_ring *ring = &walk->qp->send;
	uint32_t bytes = av_wqe_address_bytes(walk->decoded->wqe + walk->at);
	struct mlx5_wqe_av vector = {0};

	memcpy(&vector, take(walk, bytes), bytes);
	struct av_dc_address address = {.key = be64toh(vector.key.dc_key),
					.number = be32toh(vector.dqp_dct) & AV_NUMBER_MASK};

	vector.key.dc_key = 0;
	vector.dqp_dct &= htobe32(MLX5_EXTENDED_UD_AV);

	bool known = ring->last_address &&
		     ring->last_address->route.attr.port_num == walk->qp->device->attr.port_num &&
		     !memcmp(&vector, &ring->last_vector,
			     sizeof(vector)); /* NOLINT(*-memory-comparison,cert-*): no padding */

	if (!known && !resolve(walk, &vector, vector.dqp_dct))
		return false;
	address.ah = &ring->last_address->ibv;
	if (walk->qp->device->type == AV_QPT_DCI) {
		av_wr_set_dc_address(wr, address);
		return true;
	}
	wr->wr.ud.ah = address.ah;
	wr->wr.ud.remote_qpn = address.number;
	wr->wr.ud.remote_qkey = (uint32_t)(address.key >> 32);
	return true;
}

static struct av_atomic decode_masked(const struct av_wqe_control *control, const uint8_t *operands)
{
	size_t size = control->opmod == AV_OPMOD_4_BYTES ? 4 : 8;
	bool adds = control->opcode == MLX5_OPCODE_ATOMIC_MASKED_FA;
	uint64_t words[4] = {0};

	for (size_t i = 0; i < (adds ? 2U : 4U); i++)
		words[i] = size == 4 ? av_be32_at(operands + i * size)
				     : av_be64_at(operands + i * size);
	if (adds)
		return (struct av_atomic){.kind = AV_FETCH_ADD,
					  .size = (uint8_t)size,
					  .value = words[0],
					  .value_mask = words[1]};
	return (struct av_atomic){
		.kind = AV_COMPARE_SWAP,
		.size = (uint8_t)size,
		.value = words[0],
		.compare = words[1],
		.value_mask = words[2],
		.compare_mask = words[3],
	};
}

static void decode_remote(struct walk *walk, bool atomic, struct av_extended_wr *request)
{
	struct ibv_send_wr *wr = &request->wr;
	const uint8_t *remote = take(walk, AV_WQE_UNIT);

	if (!atomic) {
		wr->wr.rdma.remote_addr = av_be64_at(remote);
		wr->wr.rdma.rkey = av_be32_at(remote + 8);
		return;
	}
	const uint8_t *operands = take(walk, av_wqe_operand_bytes(walk->control));

	wr->wr.atomic.remote_addr = av_be64_at(remote);
	wr->wr.atomic.rkey = av_be32_at(remote + 8);
	wr->wr.atomic.swap = av_be64_at(operands);
	wr->wr.atomic.compare_add =
		av_be64_at(operands + (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? 8 : 0));
	if (wr->opcode == AV_WR_MASKED_ATOMIC)
		request->atomic = decode_masked(walk->control, operands);
}

static bool create_staging(struct av_mlx5_qp *qp, size_t size)
{
	struct av_send_ring *ring = &qp->send;

	if (!ring->staging)
		ring->staging = malloc(size);
	if (ring->staging)
		ring->staging_region =
			av_mr_create(av_pd(qp->device->ibv.pd),
				     &(struct av_mr_attr){.address = ring->staging,
							  .length = size,
							  .iova = (uintptr_t)ring->staging});
	return ring->staging_region;
}

/*
 * The device takes a request that is all inline or all keyed, but a WQE may mix the two. Then its
 * inline parts are copied to a region of ours, where they stay until the request completes.
 */
static bool stage_inline(struct walk *walk, uint32_t inline_sges)
{
	struct av_send_ring *ring = &walk->qp->send;
	size_t slots = av_power_of_two(walk->qp->device->attr.cap.max_send_wr);

	if (!ring->staging_region && !create_staging(walk->qp, slots * AV_WQE_MAX_BYTES))
		return av_refuse(walk->cause, EXHAUSTED, AV_MAX_KEYS);
	char *place =
		ring->staging + (walk->qp->device->sq.posted & (slots - 1)) * AV_WQE_MAX_BYTES;

	for (; inline_sges; inline_sges &= inline_sges - 1) {
		struct ibv_sge *sge = &walk->decoded->sges[__builtin_ctz(inline_sges)];

		memcpy(place, av_pointer(sge->addr), sge->length);
		sge->addr = (uintptr_t)place;
		sge->lkey = ring->staging_region->key;
		place += sge->length;
	}
	return true;
}

static bool decode_data(struct walk *walk, bool scatters, struct ibv_send_wr *wr)
{
	uint32_t inline_sges = 0, inline_length = 0;

	while (walk->at < walk->end) {
		const uint8_t *segment = walk->decoded->wqe + walk->at;
		uint32_t count = av_be32_at(segment), length = count & ~MLX5_INLINE_SEG;
		uint64_t bytes =
			count & MLX5_INLINE_SEG ? av_wqe_inline_bytes(length) : AV_WQE_UNIT;

		if (!count)
			return av_refuse(walk->cause, WQE_EMPTY_SEGMENT, walk->at,
					 walk->control->ds);
		if (count & MLX5_INLINE_SEG && scatters)
			return av_refuse(walk->cause, WQE_INLINE_TARGET, walk->at);
		if (bytes > walk->end - walk->at)
			return av_refuse(walk->cause, WQE_INLINE_LENGTH, length, walk->control->ds,
					 (walk->at + bytes) / AV_WQE_UNIT);
		walk->at += (uint32_t)bytes;
		if (!length)
			continue;
		if (wr->num_sge == AV_MAX_SGE)
			return av_refuse(walk->cause, WQE_SEGMENTS, AV_MAX_SGE);
		if (count & MLX5_INLINE_SEG) {
			inline_sges |= 1U << wr->num_sge;
			inline_length += length;
			wr->sg_list[wr->num_sge++] =
				(struct ibv_sge){(uintptr_t)(segment + 4), length, 0};
		} else {
			wr->sg_list[wr->num_sge++] = (struct ibv_sge){
				av_be64_at(segment + 8), length, av_be32_at(segment + 4)};
		}
	}
	if (!inline_sges)
		return true;
	if (__builtin_popcount(inline_sges) < wr->num_sge ||
	    inline_length > walk->qp->device->attr.cap.max_inline_data)
		return stage_inline(walk, inline_sges);
	wr->send_flags |= IBV_SEND_INLINE;
	return true;
}

/* Of the fences only this one orders anything that the device does not order anyway. */
static unsigned translate_flags(uint8_t flags)
{
	return (flags & MLX5_WQE_CTRL_CQ_UPDATE ? IBV_SEND_SIGNALED : 0) |
	       (flags & MLX5_WQE_CTRL_SOLICITED ? IBV_SEND_SOLICITED : 0) |
	       (flags >= 2 * MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE ? IBV_SEND_FENCE : 0);
}

bool av_wqe_decode(struct av_mlx5_qp *qp, const struct av_wqe_control *control,
		   struct av_decoded *decoded, struct av_cause *cause)
{
	struct walk walk = {qp, control, decoded, AV_WQE_UNIT, control->ds * AV_WQE_UNIT, cause};
	const struct av_wqe_shape *shape = av_wqe_shape(control->opcode);
	enum ibv_qp_type type = qp->device->type;
	struct ibv_send_wr *wr = &decoded->request.wr;
	uint32_t immediate = av_be32_at(decoded->wqe + offsetof(struct mlx5_wqe_ctrl_seg, imm));

	/* Field by field: clearing the whole request would take longer than all the rest. */
	wr->next = NULL;
	wr->sg_list = decoded->sges;
	wr->num_sge = 0;
	wr->send_flags = translate_flags(control->flags);
	if (!translate_opcode(control, &wr->opcode))
		return av_refuse(cause, WQE_OPCODE, control->opcode, control->opmod);
	if (!(qp->device->opcodes & 1U << wr->opcode))
		return av_refuse(cause, OPCODE_TRANSPORT, wr->opcode, type);
	uint32_t needed = header_bytes(&walk, shape, type) / AV_WQE_UNIT + shape->atomic;

	if (control->ds < needed)
		return av_refuse(cause, WQE_TOO_SHORT, control->ds, needed);
	if (wr->opcode == IBV_WR_SEND_WITH_INV || wr->opcode == IBV_WR_LOCAL_INV)
		wr->invalidate_rkey = immediate;
	else
		wr->imm_data = htobe32(immediate);
	if (!shape->data)
		return true;
	if (av_wqe_has_address(type) && !decode_address(&walk, wr))
		return false;
	if (type == IBV_QPT_XRC_SEND)
		wr->qp_type.xrc.remote_srqn = av_be32_at(take(&walk, AV_WQE_UNIT)) & AV_NUMBER_MASK;
	if (shape->remote)
		decode_remote(&walk, shape->atomic, &decoded->request);
	return decode_data(&walk, shape->scatters, wr);
}
