/* The DEVX commands that set up one QP. */
#include "mlx5/mailbox.h"

#include <string.h>
#include <sys/mman.h>

enum {
	PAGE = 4096
};

struct mailbox command_for(uint16_t opcode, uint32_t number)
{
	struct mailbox box = {0};

	DEVX_SET(query_qp_in, box.bytes, opcode, opcode);
	DEVX_SET(query_qp_in, box.bytes, qpn, number);
	return box;
}

struct mailbox cq_command(uint32_t uar, uint32_t eqn, struct place place)
{
	struct mailbox box = command_for(MLX5_CMD_OP_CREATE_CQ, 0);
	void *cqc = DEVX_ADDR_OF(create_cq_in, box.bytes, cq_context);

	DEVX_SET(cqc, cqc, c_eqn, eqn);
	DEVX_SET(cqc, cqc, log_cq_size, LOG_CQES);
	DEVX_SET(cqc, cqc, uar_page, uar);
	DEVX_SET(cqc, cqc, dbr_umem_id, place.record_umem);
	DEVX_SET64(cqc, cqc, dbr_addr, place.record_offset);
	DEVX_SET(create_cq_in, box.bytes, cq_umem_id, place.umem);
	return box;
}

struct mailbox mkey_command(uint32_t pd, uint32_t umem, const void *start, size_t length)
{
	struct mailbox box = command_for(MLX5_CMD_OP_CREATE_MKEY, 0);
	void *mkc = DEVX_ADDR_OF(create_mkey_in, box.bytes, memory_key_mkey_entry);

	DEVX_SET(mkc, mkc, access_mode_1_0, MLX5_MKC_ACCESS_MODE_MTT);
	DEVX_SET(mkc, mkc, a, 1);
	DEVX_SET(mkc, mkc, rw, 1);
	DEVX_SET(mkc, mkc, rr, 1);
	DEVX_SET(mkc, mkc, lw, 1);
	DEVX_SET(mkc, mkc, lr, 1);
	DEVX_SET(mkc, mkc, qpn, 0xffffff);
	DEVX_SET(mkc, mkc, mkey_7_0, KEY_TAG);
	DEVX_SET(mkc, mkc, pd, pd);
	DEVX_SET(mkc, mkc, log_page_size, 12);
	DEVX_SET64(mkc, mkc, start_addr, (uintptr_t)start);
	DEVX_SET64(mkc, mkc, len, length);
	DEVX_SET(create_mkey_in, box.bytes, pg_access, 1);
	DEVX_SET(create_mkey_in, box.bytes, mkey_umem_id, umem);
	return box;
}

struct mailbox list_command(uint32_t pd, uint32_t key, const void *first, const void *second)
{
	struct mailbox box = mkey_command(pd, 0, NULL, 256);
	uint8_t *klm = box.bytes + DEVX_ST_SZ_BYTES(create_mkey_in);

	DEVX_SET(create_mkey_in, box.bytes, memory_key_mkey_entry.access_mode_1_0,
		 MLX5_MKC_ACCESS_MODE_KSM);
	DEVX_SET(create_mkey_in, box.bytes, memory_key_mkey_entry.log_page_size, 7);
	DEVX_SET(create_mkey_in, box.bytes, translations_octword_actual_size, 2);
	for (int i = 0; i < 2; i++, klm += DEVX_ST_SZ_BYTES(klm)) {
		DEVX_SET(klm, klm, mkey, key);
		DEVX_SET64(klm, klm, address, (uintptr_t)(i ? second : first));
	}
	return box;
}

struct mailbox qp_command(uint32_t pd, uint32_t uar, uint32_t cqn, struct place place)
{
	struct mailbox box = command_for(MLX5_CMD_OP_CREATE_QP, 0);

	DEVX_SET(qpc, QPC(box), st, MLX5_QPC_ST_RC);
	DEVX_SET(qpc, QPC(box), pm_state, MLX5_QPC_PM_STATE_MIGRATED);
	DEVX_SET(qpc, QPC(box), pd, pd);
	DEVX_SET(qpc, QPC(box), uar_page, uar);
	DEVX_SET(qpc, QPC(box), cqn_snd, cqn);
	DEVX_SET(qpc, QPC(box), cqn_rcv, cqn);
	DEVX_SET(qpc, QPC(box), log_sq_size, LOG_BLOCKS);
	DEVX_SET(qpc, QPC(box), log_rq_size, LOG_RECEIVES);
	DEVX_SET(qpc, QPC(box), log_rq_stride, 2);
	DEVX_SET(qpc, QPC(box), cs_req, 0x11);
	DEVX_SET(qpc, QPC(box), cs_res, 1);
	DEVX_SET(qpc, QPC(box), dbr_umem_id, place.record_umem);
	DEVX_SET64(qpc, QPC(box), dbr_addr, place.record_offset);
	DEVX_SET(create_qp_in, box.bytes, wq_umem_id, place.umem);
	return box;
}

struct mailbox rmp_command(uint32_t pd, struct place place)
{
	struct mailbox box = command_for(MLX5_CMD_OP_CREATE_RMP, 0);
	void *wq = DEVX_ADDR_OF(create_rmp_in, box.bytes, ctx.wq);

	DEVX_SET(create_rmp_in, box.bytes, ctx.state, MLX5_RMPC_STATE_RDY);
	DEVX_SET(wq, wq, wq_type, MLX5_WQ_WQ_TYPE_WQ_CYCLIC);
	DEVX_SET(wq, wq, pd, pd);
	DEVX_SET(wq, wq, log_wq_stride, 5);
	DEVX_SET(wq, wq, log_wq_sz, 2);
	DEVX_SET(wq, wq, wq_umem_id, place.umem);
	DEVX_SET(wq, wq, dbr_umem_id, place.record_umem);
	DEVX_SET64(wq, wq, dbr_addr, place.record_offset);
	return box;
}

struct mailbox init_command(uint32_t qpn)
{
	struct mailbox box = command_for(MLX5_CMD_OP_RST2INIT_QP, qpn);

	DEVX_SET(qpc, QPC(box), primary_address_path.vhca_port_num, 1);
	return box;
}

struct mailbox rtr_command(uint32_t qpn, const struct path *path)
{
	struct mailbox box = command_for(MLX5_CMD_OP_INIT2RTR_QP, qpn);
	void *ads = DEVX_ADDR_OF(qpc, QPC(box), primary_address_path);

	DEVX_SET(qpc, QPC(box), mtu, IBV_MTU_512);
	DEVX_SET(qpc, QPC(box), log_msg_max, 30);
	DEVX_SET(qpc, QPC(box), remote_qpn, path->qpn);
	DEVX_SET(qpc, QPC(box), min_rnr_nak, 12);
	DEVX_SET(ads, ads, vhca_port_num, 1);
	DEVX_SET(ads, ads, rlid, path->lid);
	DEVX_SET(ads, ads, grh, path->lid != 0);
	DEVX_SET(ads, ads, hop_limit, 1);
	memcpy(DEVX_ADDR_OF(ads, ads, rgid_rip), &path->gid, sizeof(path->gid));
	return box;
}

struct mailbox rts_command(uint32_t qpn)
{
	struct mailbox box = command_for(MLX5_CMD_OP_RTR2RTS_QP, qpn);

	DEVX_SET(qpc, QPC(box), log_ack_req_freq, 8);
	DEVX_SET(qpc, QPC(box), retry_count, 7);
	DEVX_SET(qpc, QPC(box), rnr_retry, 7);
	DEVX_SET(qpc, QPC(box), primary_address_path.ack_timeout, 20);
	return box;
}

void allow_all(struct mailbox *transition)
{
	DEVX_SET(qpc, QPC(*transition), rre, 1);
	DEVX_SET(qpc, QPC(*transition), rwe, 1);
	DEVX_SET(qpc, QPC(*transition), rae, 1);
}

struct hand_cq fresh_cq(void *ring, void *record, void *uar)
{
	memset(ring, MLX5_CQE_INVALID << 4, CQ_BYTES);
	return (struct hand_cq){
		.ring = ring, .uar = uar, .record = record, .count = 1 << LOG_CQES, .stride = 64};
}

struct hand fresh_qp(void *rings, void *record, void *uar, struct hand_cq *cq)
{
	return (struct hand){
		.sends = (uint8_t *)rings + RECEIVE_BYTES,
		.receives = rings,
		.record = record,
		.bell = (uint64_t *)((uint8_t *)uar + 0x800),
		.blocks = 1 << LOG_BLOCKS,
		.receive_count = 1 << LOG_RECEIVES,
		.receive_stride = RECEIVE_STRIDE,
		.send_cq = cq,
		.recv_cq = cq,
	};
}

struct mlx5dv_devx_obj *devx_create(struct devx_end *end, struct mailbox command, uint32_t *number)
{
	struct mailbox out;
	struct mlx5dv_devx_obj *object =
		mlx5dv_devx_obj_create(end->context, &command, sizeof(command), &out, sizeof(out));

	REQUIRE(object);
	if (number)
		*number = DEVX_GET(create_qp_out, out.bytes, qpn);
	return object;
}

void devx_modify(struct mlx5dv_devx_obj *object, struct mailbox command)
{
	struct mailbox out;

	REQUIRE(!mlx5dv_devx_obj_modify(object, &command, sizeof(command), &out, sizeof(out)));
}

struct mailbox devx_query(struct mlx5dv_devx_obj *object, uint16_t opcode, uint32_t number)
{
	struct mailbox in = command_for(opcode, number), out;

	REQUIRE(!mlx5dv_devx_obj_query(object, &in, sizeof(in), &out, sizeof(out)));
	return out;
}

static uint8_t *map_rings(struct devx_end *end, size_t size, struct mlx5dv_devx_umem **umem,
			  struct place *place)
{
	uint8_t *memory =
		mmap(NULL, size + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(memory != MAP_FAILED);
	*umem = mlx5dv_devx_umem_reg(end->context, memory, size + PAGE, 0);
	REQUIRE(*umem);
	*place = (struct place){(*umem)->umem_id, (*umem)->umem_id, size};
	return memory;
}

void devx_open(struct devx_end *end, void *buffer, size_t length)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_port_attr port;

	REQUIRE(devices);
	*end = (struct devx_end){.context = mlx5dv_open_device(
					 devices[0], &(struct mlx5dv_context_attr){
							     .flags = MLX5DV_CONTEXT_FLAGS_DEVX})};
	ibv_free_device_list(devices);
	REQUIRE(end->context && !ibv_query_port(end->context, 1, &port) &&
		!ibv_query_gid(end->context, 1, 0, &end->path.gid));
	end->path.lid = port.lid;
	end->uar = mlx5dv_devx_alloc_uar(end->context, MLX5DV_UAR_ALLOC_TYPE_NC);
	end->buffer_umem =
		mlx5dv_devx_umem_reg(end->context, buffer, length, IBV_ACCESS_LOCAL_WRITE);
	REQUIRE(end->uar && end->buffer_umem && !mlx5dv_devx_query_eqn(end->context, 0, &end->eqn));
	end->pd_object = devx_create(end, command_for(MLX5_CMD_OP_ALLOC_PD, 0), &end->pd);
	end->key_object = devx_create(
		end, mkey_command(end->pd, end->buffer_umem->umem_id, buffer, length), &end->key);
	end->key = end->key << 8 | KEY_TAG;

	uint8_t *cqes = map_rings(end, CQ_BYTES, &end->cq_umem, &end->cq_place);
	uint8_t *wqes = map_rings(end, QP_BYTES, &end->qp_umem, &end->qp_place);

	end->cq = fresh_cq(cqes, cqes + CQ_BYTES, end->uar->base_addr);
	end->qp = fresh_qp(wqes, wqes + QP_BYTES, end->uar->base_addr, &end->cq);
}

void devx_add_cq(struct devx_end *end, const struct mailbox *command)
{
	end->cq_object = devx_create(
		end, command ? *command : cq_command(end->uar->page_id, end->eqn, end->cq_place),
		&end->cq.number);
}

void devx_add_qp(struct devx_end *end, const struct mailbox *command)
{
	end->qp_object = devx_create(
		end,
		command ? *command
			: qp_command(end->pd, end->uar->page_id, end->cq.number, end->qp_place),
		&end->qp.number);
	end->path.qpn = end->qp.number;
}

void devx_connect(struct devx_end *end, const struct path *path)
{
	struct mailbox init = init_command(end->qp.number);

	allow_all(&init);
	devx_modify(end->qp_object, init);
	devx_modify(end->qp_object, rtr_command(end->qp.number, path));
	devx_modify(end->qp_object, rts_command(end->qp.number));
}

void devx_loop(struct devx_end *end, void *buffer, size_t length)
{
	devx_open(end, buffer, length);
	devx_add_cq(end, NULL);
	devx_add_qp(end, NULL);
	devx_connect(end, &end->path);
}
