/* The DEVX commands that make a queue. DEVX_SET puts one field into a big-endian mailbox. */
#include "setup.h"

#include <devx.h>
#include <devx_prm.h>
#include <err.h>
#include <stdlib.h>
#include <string.h>

enum {
	PORT = 1,
	PAGE = 4096,
	KEY_TAG = 0x42,
};

/* The numbers by which later commands name what earlier ones made. */
struct numbers {
	uint32_t uar, pd, cq;
};

/* Every command that creates something answers with its number in the same place. */
static uint32_t create(void *context, void *in, size_t length, struct devx_obj_handle **handle)
{
	uint32_t out[DEVX_ST_SZ_DW(create_qp_out)] = {0};
	struct devx_obj_handle *object = devx_obj_create(context, in, length, out, sizeof(out));

	if (!object)
		errx(1, "command %#x: status %#x", DEVX_GET(mbox_in, in, opcode),
		     DEVX_GET(mbox_out, out, status));
	if (handle)
		*handle = object;
	return DEVX_GET(create_qp_out, out, qpn);
}

static uint32_t register_umem(void *context, void *memory, size_t length)
{
	uint32_t id;

	if (!memory || !devx_umem_reg(context, memory, length, IBV_ACCESS_LOCAL_WRITE, &id))
		err(1, "registering %zu bytes", length);
	return id;
}

static __be32 *allocate_record(void *context, uint32_t *umem, size_t *offset)
{
	__be32 *record = devx_alloc_dbrec(context, umem, offset);

	if (!record)
		err(1, "devx_alloc_dbrec");
	record[0] = record[1] = 0; /* the adapter takes anything else for posted work */
	return record;
}

static uint32_t create_pd(void *context)
{
	uint32_t in[DEVX_ST_SZ_DW(alloc_pd_in)] = {0};

	DEVX_SET(alloc_pd_in, in, opcode, MLX5_CMD_OP_ALLOC_PD);
	return create(context, in, sizeof(in), NULL);
}

static uint32_t create_key(void *context, uint32_t pd, void *buffer, size_t length)
{
	_Alignas(8) uint32_t in[DEVX_ST_SZ_DW(create_mkey_in)] = {0};
	void *key = DEVX_ADDR_OF(create_mkey_in, in, memory_key_mkey_entry);

	DEVX_SET(create_mkey_in, in, opcode, MLX5_CMD_OP_CREATE_MKEY);
	DEVX_SET(create_mkey_in, in, mkey_umem_id, register_umem(context, buffer, length));
	DEVX_SET(create_mkey_in, in, translations_octword_actual_size, 1);
	DEVX_SET64(mkc, key, start_addr, (uintptr_t)buffer);
	DEVX_SET64(mkc, key, len, length);
	DEVX_SET(mkc, key, pd, pd);
	DEVX_SET(mkc, key, qpn, 0xffffff); /* any QP */
	DEVX_SET(mkc, key, lr, 1);         /* local and remote, read and write */
	DEVX_SET(mkc, key, rr, 1);
	DEVX_SET(mkc, key, lw, 1);
	DEVX_SET(mkc, key, rw, 1);
	DEVX_SET(mkc, key, mkey_7_0, KEY_TAG);
	DEVX_SET(mkc, key, access_mode_1_0, MLX5_MKC_ACCESS_MODE_MTT);
	DEVX_SET(mkc, key, translations_octword_size, 1);
	DEVX_SET(mkc, key, log_page_size, 12);
	return create(context, in, sizeof(in), NULL) << 8 | KEY_TAG;
}

static uint32_t create_cq(struct queue *queue, uint32_t uar)
{
	_Alignas(8) uint32_t in[DEVX_ST_SZ_DW(create_cq_in)] = {0};
	size_t bytes = DEPTH * sizeof(*queue->cqes), offset;
	uint32_t eq, record_umem;

	if (devx_query_eqn(queue->context, 0, &eq))
		err(1, "devx_query_eqn");
	queue->cqes = aligned_alloc(PAGE, bytes);
	queue->cq_record = allocate_record(queue->context, &record_umem, &offset);
	DEVX_SET(create_cq_in, in, opcode, MLX5_CMD_OP_CREATE_CQ);
	DEVX_SET(create_cq_in, in, cq_umem_id, register_umem(queue->context, queue->cqes, bytes));
	DEVX_SET(create_cq_in, in, cq_context.dbr_umem_id, record_umem);
	DEVX_SET64(create_cq_in, in, cq_context.dbr_addr, offset);
	DEVX_SET(create_cq_in, in, cq_context.log_cq_size, LOG_DEPTH);
	DEVX_SET(create_cq_in, in, cq_context.uar_page, uar);
	DEVX_SET(create_cq_in, in, cq_context.c_eqn, eq);
	for (int i = 0; i < DEPTH; i++)
		queue->cqes[i].op_own = MLX5_CQE_INVALID << 4;
	return create(queue->context, in, sizeof(in), NULL);
}

static struct devx_obj_handle *create_qp(struct queue *queue, const struct numbers *numbers)
{
	_Alignas(8) uint32_t in[DEVX_ST_SZ_DW(create_qp_in)] = {0};
	size_t bytes = (sizeof(*queue->rings) + PAGE - 1) / PAGE * PAGE, offset;
	struct devx_obj_handle *qp;
	uint32_t record_umem;

	queue->rings = aligned_alloc(PAGE, bytes);
	queue->qp_record = allocate_record(queue->context, &record_umem, &offset);
	DEVX_SET(create_qp_in, in, opcode, MLX5_CMD_OP_CREATE_QP);
	DEVX_SET(create_qp_in, in, wq_umem_id, register_umem(queue->context, queue->rings, bytes));
	DEVX_SET(create_qp_in, in, qpc.dbr_umem_id, record_umem);
	DEVX_SET64(create_qp_in, in, qpc.dbr_addr, offset);
	DEVX_SET(create_qp_in, in, qpc.log_rq_size, LOG_DEPTH);
	DEVX_SET(create_qp_in, in, qpc.log_rq_stride, 0); /* one segment in each receive */
	DEVX_SET(create_qp_in, in, qpc.log_sq_size, LOG_DEPTH);
	DEVX_SET(create_qp_in, in, qpc.st, MLX5_QPC_ST_RC);
	DEVX_SET(create_qp_in, in, qpc.pm_state, MLX5_QPC_PM_STATE_MIGRATED);
	DEVX_SET(create_qp_in, in, qpc.pd, numbers->pd);
	DEVX_SET(create_qp_in, in, qpc.uar_page, numbers->uar);
	DEVX_SET(create_qp_in, in, qpc.cqn_snd, numbers->cq);
	DEVX_SET(create_qp_in, in, qpc.cqn_rcv, numbers->cq);
	memset(queue->rings, 0, bytes);
	queue->qp_number = create(queue->context, in, sizeof(in), &qp);
	return qp;
}

/* An Ethernet port answers 0. */
static uint32_t query_lid(void *context)
{
	uint32_t in[DEVX_ST_SZ_DW(query_hca_vport_context_in)] = {0};
	uint32_t out[DEVX_ST_SZ_DW(query_hca_vport_context_out)] = {0};

	DEVX_SET(query_hca_vport_context_in, in, opcode, MLX5_CMD_OP_QUERY_HCA_VPORT_CONTEXT);
	DEVX_SET(query_hca_vport_context_in, in, port_num, PORT);
	if (devx_cmd(context, in, sizeof(in), out, sizeof(out)))
		err(1, "QUERY_HCA_VPORT_CONTEXT");
	return DEVX_GET(query_hca_vport_context_out, out, hca_vport_context.lid);
}

/* The three transitions have one layout, and each reads only its own fields of it. */
static void connect_to_itself(const struct queue *queue, struct devx_obj_handle *qp)
{
	static const uint16_t steps[] = {MLX5_CMD_OP_RST2INIT_QP, MLX5_CMD_OP_INIT2RTR_QP,
					 MLX5_CMD_OP_RTR2RTS_QP};
	uint32_t in[DEVX_ST_SZ_DW(rst2init_qp_in)] = {0}, out[DEVX_ST_SZ_DW(rst2init_qp_out)];
	void *qpc = DEVX_ADDR_OF(rst2init_qp_in, in, qpc);
	void *path = DEVX_ADDR_OF(qpc, qpc, primary_address_path);

	/* RST2INIT. Later steps ignore rre and rwe, unless opt_param_mask names them. */
	DEVX_SET(ads, path, vhca_port_num, PORT);
	DEVX_SET(qpc, qpc, rre, 1);
	DEVX_SET(qpc, qpc, rwe, 1);

	/* INIT2RTR. */
	DEVX_SET(qpc, qpc, remote_qpn, queue->qp_number);
	DEVX_SET(qpc, qpc, mtu, IBV_MTU_1024);
	DEVX_SET(qpc, qpc, log_msg_max, 30);
	DEVX_SET(qpc, qpc, min_rnr_nak, 12);
	DEVX_SET(ads, path, rlid, query_lid(queue->context));
	DEVX_SET(ads, path, hop_limit, 1);
	if (devx_query_gid(queue->context, PORT, 0, DEVX_ADDR_OF(ads, path, rgid_rip)))
		err(1, "devx_query_gid");

	/* RTR2RTS. */
	DEVX_SET(qpc, qpc, retry_count, 7);
	DEVX_SET(qpc, qpc, rnr_retry, 7);
	DEVX_SET(ads, path, ack_timeout, 18);

	DEVX_SET(rst2init_qp_in, in, qpn, queue->qp_number);
	for (size_t i = 0; i < sizeof(steps) / sizeof(*steps); i++) {
		DEVX_SET(rst2init_qp_in, in, opcode, steps[i]);
		if (devx_obj_modify(qp, in, sizeof(in), out, sizeof(out)))
			errx(1, "command %#x: status %#x", steps[i],
			     DEVX_GET(mbox_out, out, status));
	}
}

struct queue open_queue(void *buffer, size_t length)
{
	struct devx_device **devices = devx_get_device_list(NULL);
	struct queue queue = {0};
	struct numbers numbers;
	void *uar = NULL;

	if (!devices || !devices[0])
		errx(1, "no mlx5 device");
	queue.context = devx_open_device(devices[0]);
	devx_free_device_list(devices);
	if (!queue.context || devx_alloc_uar(queue.context, &numbers.uar, &uar, NULL))
		err(1, "opening the device");
	queue.uar = uar;
	numbers.pd = create_pd(queue.context);
	numbers.cq = create_cq(&queue, numbers.uar);
	queue.key = create_key(queue.context, numbers.pd, buffer, length);
	connect_to_itself(&queue, create_qp(&queue, &numbers));
	return queue;
}

void close_queue(struct queue *queue)
{
	devx_close_device(queue->context);
	free(queue->rings);
	free(queue->cqes);
}
