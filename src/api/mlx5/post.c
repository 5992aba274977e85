/*
 * Sends that are posted through verbs calls. The device runs the caller's own request at once, and
 * the ring and its record get what libmlx5 would have put there, so that WQEs built by hand can
 * follow at any time.
 */
#include "api/mlx5/post.h"

#include "api/mlx5/address.h"
#include "api/mlx5/send.h"
#include "device/dc.h"

static uint8_t opcode_of(const struct ibv_send_wr *wr)
{
	switch (wr->opcode) {
	case IBV_WR_RDMA_WRITE:
		return MLX5_OPCODE_RDMA_WRITE;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return MLX5_OPCODE_RDMA_WRITE_IMM;
	case IBV_WR_SEND:
		return MLX5_OPCODE_SEND;
	case IBV_WR_SEND_WITH_IMM:
		return MLX5_OPCODE_SEND_IMM;
	case IBV_WR_SEND_WITH_INV:
		return MLX5_OPCODE_SEND_INVAL;
	case IBV_WR_RDMA_READ:
		return MLX5_OPCODE_RDMA_READ;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		return MLX5_OPCODE_ATOMIC_CS;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return MLX5_OPCODE_ATOMIC_FA;
	case IBV_WR_LOCAL_INV:
	case IBV_WR_BIND_MW:
		return MLX5_OPCODE_UMR;
	default:
		return MLX5_OPCODE_NOP;
	}
}

static bool is_inline(const struct ibv_send_wr *wr, const struct av_wqe_shape *shape)
{
	return wr->send_flags & IBV_SEND_INLINE && !shape->scatters;
}

/* The WQE's ds. Safe on a request that the device will refuse. */
static uint32_t units_of(const struct av_qp *device, const struct ibv_send_wr *wr)
{
	const struct av_wqe_shape *shape = av_wqe_shape(opcode_of(wr));
	uint32_t units = 1U + shape->remote + shape->atomic, segments = 0;
	uint64_t length = 0;

	if (!shape->data || wr->num_sge > AV_MAX_SGE)
		return units;
	if (av_wqe_has_address(device->type))
		units += sizeof(struct mlx5_wqe_av) / AV_WQE_UNIT;
	units += device->ibv.qp_type == IBV_QPT_XRC_SEND;
	for (int i = 0; i < wr->num_sge && wr->sg_list; i++) {
		length += wr->sg_list[i].length;
		segments += wr->sg_list[i].length != 0;
	}
	if (length && is_inline(wr, shape))
		segments =
			(uint32_t)av_wqe_inline_bytes(AV_MIN(length, AV_MAX_INLINE)) / AV_WQE_UNIT;
	return units + segments;
}

static uint8_t *put(uint8_t *at, const void *segment, size_t size)
{
	memcpy(at, segment, size);
	return at + size;
}

static uint8_t *put_transport(uint8_t *at, enum ibv_qp_type type, const struct ibv_send_wr *wr)
{
	if (type == IBV_QPT_XRC_SEND)
		return put(at, (__be32[4]){htobe32(wr->qp_type.xrc.remote_srqn)}, AV_WQE_UNIT);
	if (type == AV_QPT_DCI) {
		struct av_dc_address address = av_wr_dc_address(wr);
		struct mlx5_wqe_av vector = av_vector_of_route(&av_ah(address.ah)->route);

		vector.key.dc_key = htobe64(address.key);
		vector.dqp_dct = htobe32(address.number | MLX5_EXTENDED_UD_AV);
		return put(at, &vector, sizeof(vector));
	}
	if (type != IBV_QPT_UD)
		return at;
	struct mlx5_wqe_av vector = wr->wr.ud.ah ? av_vector_of_route(&av_ah(wr->wr.ud.ah)->route)
						 : (struct mlx5_wqe_av){0};

	vector.key.qkey.qkey = htobe32(wr->wr.ud.remote_qkey);
	vector.dqp_dct = htobe32(wr->wr.ud.remote_qpn | MLX5_EXTENDED_UD_AV);
	return put(at, &vector, sizeof(vector));
}

static uint8_t *put_remote(uint8_t *at, bool atomic, const struct ibv_send_wr *wr)
{
	struct mlx5_wqe_raddr_seg remote = {
		.raddr = htobe64(atomic ? wr->wr.atomic.remote_addr : wr->wr.rdma.remote_addr),
		.rkey = htobe32(atomic ? wr->wr.atomic.rkey : wr->wr.rdma.rkey),
	};
	struct mlx5_wqe_atomic_seg operands = {.swap_add = htobe64(wr->wr.atomic.compare_add)};

	at = put(at, &remote, sizeof(remote));
	if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
		operands = (struct mlx5_wqe_atomic_seg){htobe64(wr->wr.atomic.swap),
							operands.swap_add};
	return atomic ? put(at, &operands, sizeof(operands)) : at;
}

static void put_data(uint8_t *at, bool inlined, const struct ibv_send_wr *wr)
{
	uint32_t length = 0;

	for (int i = 0; i < wr->num_sge; i++) {
		const struct ibv_sge *sge = &wr->sg_list[i];

		if (!sge->length)
			continue;
		if (!inlined) {
			mlx5dv_set_data_seg((struct mlx5_wqe_data_seg *)at, sge->length, sge->lkey,
					    sge->addr);
			at += AV_WQE_UNIT;
		} else if (sge->length <= AV_MAX_INLINE - length) {
			put(at + sizeof(__be32) + length, av_pointer(sge->addr), sge->length);
			length += sge->length;
		}
	}
	if (length)
		put(at, &(__be32){htobe32(length | MLX5_INLINE_SEG)}, sizeof(__be32));
}

static uint8_t flags_of(const struct av_qp *device, const struct ibv_send_wr *wr)
{
	return (wr->send_flags & IBV_SEND_SIGNALED || device->signal_all ? MLX5_WQE_CTRL_CQ_UPDATE
									 : 0) |
	       (wr->send_flags & IBV_SEND_SOLICITED ? MLX5_WQE_CTRL_SOLICITED : 0) |
	       (wr->send_flags & IBV_SEND_FENCE ? MLX5_WQE_CTRL_FENCE : 0);
}

/* For a request that the device has accepted. */
static void write_wqe(struct av_mlx5_qp *qp, const struct ibv_send_wr *wr)
{
	_Alignas(AV_WQE_UNIT) uint8_t wqe[AV_WQE_MAX_BYTES];
	uint32_t index = av_load(&qp->send.fetched), units = units_of(qp->device, wr),
		 blocks = av_wqe_blocks(units);
	uint8_t opcode = opcode_of(wr), *at = wqe + AV_WQE_UNIT;
	const struct av_wqe_shape *shape = av_wqe_shape(opcode);
	bool invalidates = wr->opcode == IBV_WR_SEND_WITH_INV || wr->opcode == IBV_WR_LOCAL_INV;
	bool immediate = opcode == MLX5_OPCODE_SEND_IMM || opcode == MLX5_OPCODE_RDMA_WRITE_IMM;

	memset(wqe, 0, MLX5_SEND_WQE_BB);
	memset(wqe + (blocks - 1UL) * MLX5_SEND_WQE_BB, 0, MLX5_SEND_WQE_BB);
	mlx5dv_set_ctrl_seg((struct mlx5_wqe_ctrl_seg *)wqe, (uint16_t)index, opcode, 0,
			    qp->device->ibv.qp_num, flags_of(qp->device, wr), (uint8_t)units, 0,
			    immediate ? wr->imm_data : 0);
	if (invalidates)
		((struct mlx5_wqe_ctrl_seg *)wqe)->imm = htobe32(wr->invalidate_rkey);
	if (shape->data) {
		at = put_transport(at, qp->device->type, wr);
		put_data(shape->remote ? put_remote(at, shape->atomic, wr) : at,
			 is_inline(wr, shape), wr);
	}
	av_send_ring_write(&qp->send.ring, index, blocks, wqe);
	av_store(&qp->send.fetched, index + blocks);
}

/* Posts a chain all or none. Its CQEs may be written before the device returns, so they are
 * prepared first. */
static int post_whole(struct av_mlx5_qp *qp, struct ibv_send_wr *chain, const void *site,
		      bool in_batch)
{
	uint32_t index = av_load(&qp->send.fetched), count = qp->device->sq.posted;
	uint32_t too_many = count + qp->device->attr.cap.max_send_wr + 1;
	struct ibv_send_wr *bad_wr;

	for (const struct ibv_send_wr *wr = chain; wr && count != too_many; wr = wr->next) {
		*av_posted_at(&qp->send, count++) =
			(struct av_posted){.index = (uint16_t)index, .opcode = opcode_of(wr)};
		if (wr->next)
			index += av_wqe_blocks(units_of(qp->device, wr));
	}
	int error = av_qp_post(qp->device, chain, &bad_wr, site, in_batch);

	for (const struct ibv_send_wr *wr = chain; wr && !error; wr = wr->next)
		write_wqe(qp, wr);
	return error;
}

/* The library fills in the index; all else is the program's. */
static int post_raw(struct av_mlx5_qp *qp, const struct ibv_send_wr *wr, const void *site)
{
	uint8_t *wqe = av_pointer(wr->wr.rdma.remote_addr);
	uint32_t index = av_load(&qp->send.fetched);

	put(wqe + 1, &(__be16){htobe16((uint16_t)index)}, sizeof(__be16));
	av_send_ring_write(&qp->send.ring, index, av_wqe_blocks(av_wqe_control(wqe).ds), wqe);
	return av_send_run_raw(qp, wr->wr_id, site);
}

static int post_each(struct av_mlx5_qp *qp, struct ibv_send_wr **wr, const void *site,
		     bool in_batch)
{
	for (; *wr; *wr = (*wr)->next) {
		struct ibv_send_wr alone, *single = *wr;

		if (unlikely(!in_batch && single->opcode > IBV_WR_DRIVER1)) {
			av_call_site = site;
			return av_fail_call("ibv_post_send", NULL, OPCODE_UNKNOWN, single->opcode);
		}
		if (unlikely(!in_batch && qp->device->type == AV_QPT_DCI)) {
			av_call_site = site;
			return av_fail_call("ibv_post_send", NULL, DC_NO_ADDRESS, single->wr_id);
		}
		if (single->next) {
			alone = *single;
			alone.next = NULL;
			single = &alone;
		}
		int error = in_batch && single->opcode == AV_WR_RAW_WQE
				    ? post_raw(qp, single, site)
				    : post_whole(qp, single, site, in_batch);

		if (error)
			return error;
	}
	return 0;
}

static bool has_raw(const struct ibv_send_wr *wr)
{
	while (wr && wr->opcode != AV_WR_RAW_WQE)
		wr = wr->next;
	return wr;
}

/* Runs what was built by hand before this call. False if the device has no room for all of it. */
static bool catch_up(struct av_mlx5_qp *qp)
{
	av_send_fetch_locked(qp);
	qp->send.room = 0;
	return (uint16_t)(av_record_read(qp->send.record) - av_load(&qp->send.fetched)) == 0;
}

int av_mlx5_post(struct av_qp *device, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
		 const void *site, bool all_or_none)
{
	struct av_mlx5_qp *qp = av_mlx5_qp(device);
	uint32_t capacity = device->attr.cap.max_send_wr;
	int error;

	if (unlikely(!qp || !qp->send.ring.count || av_inherited(&device->object)))
		return av_qp_post(device, wr, bad_wr, site, all_or_none);
	av_lock(&qp->send.lock);
	/* libmlx5 goes by the transitions that it has made, so it refuses in ERR too. */
	if (unlikely(!qp->send.reached_rts)) {
		av_call_site = site;
		error = all_or_none ? av_fail_call("ibv_wr_complete", NULL, WR_STATE,
						   av_load(&device->state))
				    : av_fail_call("ibv_post_send", NULL, SEND_STATE,
						   av_load(&device->state));
	} else if (av_load(&qp->queue.exposed) && !catch_up(qp)) {
		av_call_site = site;
		error = av_fail_call("ibv_post_send", NULL, SQ_FULL, capacity, 0, 0);
	} else {
		uint32_t first = av_load(&qp->send.fetched);

		error = all_or_none && !(qp->vendor_batch && has_raw(wr))
				? post_whole(qp, wr, site, true)
				: post_each(qp, &wr, site, all_or_none);
		if (av_load(&qp->send.fetched) != first)
			av_record_write(qp->send.record, (uint16_t)av_load(&qp->send.fetched));
	}
	av_unlock(&qp->send.lock);
	if (error && bad_wr)
		*bad_wr = wr;
	return error;
}

int av_mlx5_post_send(struct ibv_qp *device, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	return av_mlx5_post(av_qp(device), wr, bad_wr, __builtin_return_address(0), false);
}
