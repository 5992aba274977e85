/* Ends on the kernel-style verbs. The values of the constants used here are libibverbs' too. */
#include <pthread.h>
#include <rdma/ib_verbs.h>
#include <stdlib.h>
#include <string.h>

#include "soak/adapter.h"

struct objects {
	struct ib_pd *pd;
	struct ib_mr *mr;
	struct ib_cq *cq;
	struct ib_qp *qp;
};

static struct ib_device *device;

static void add_device(struct ib_device *added)
{
	device = added;
}

static void register_client(void)
{
	static struct ib_client client = {.name = "soak", .add = add_device};

	assert_ok(ib_register_client(&client));
}

static void *made(void *object)
{
	assert_false(IS_ERR(object));
	return object;
}

static void step_to(struct end *end, enum ibv_qp_state state)
{
	const struct objects *o = end->state;
	struct ibv_qp_attr from;
	int mask = transition_to(&end->e, state, &from);
	struct ib_qp_attr to = {.qp_state = (enum ib_qp_state)state,
				.path_mtu = (enum ib_mtu)from.path_mtu,
				.rq_psn = from.rq_psn,
				.sq_psn = from.sq_psn,
				.dest_qp_num = from.dest_qp_num,
				.qp_access_flags = (int)from.qp_access_flags,
				.ah_attr = {.grh = {.sgid_index = IPV4_GID, .hop_limit = 64},
					    .ah_flags = IB_AH_GRH,
					    .port_num = 1},
				.max_rd_atomic = from.max_rd_atomic,
				.max_dest_rd_atomic = from.max_dest_rd_atomic,
				.min_rnr_timer = from.min_rnr_timer,
				.port_num = 1,
				.timeout = from.timeout,
				.retry_cnt = from.retry_cnt,
				.rnr_retry = from.rnr_retry};

	memcpy(&to.ah_attr.grh.dgid, &end->remote.gid, sizeof(end->remote.gid));
	assert_ok(ib_modify_qp(o->qp, &to, mask));
}

static void open_objects(struct end *end)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct objects *o = end->state = calloc(1, sizeof(*o));
	union ib_gid gid;

	pthread_once(&once, register_client);
	o->pd = made(ib_alloc_pd(device));
	o->mr = made(ib_get_dma_mr(o->pd, FULL_ACCESS));
	o->cq = made(ib_create_cq(device, NULL, NULL, NULL, 4 * QUEUE_DEPTH, 0));
	o->qp = made(ib_create_qp(o->pd,
				  &(struct ib_qp_init_attr){.send_cq = o->cq,
							    .recv_cq = o->cq,
							    .cap = {QUEUE_DEPTH, QUEUE_DEPTH,
								    MAX_SGES, MAX_SGES, MAX_INLINE},
							    .sq_sig_type = IB_SIGNAL_REQ_WR,
							    .qp_type = IB_QPT_RC}));
	end->region.iova =
		ib_dma_map_single(device, end->region.memory, end->size, DMA_BIDIRECTIONAL);
	assert_ok(ib_dma_mapping_error(device, end->region.iova));
	end->region.lkey = o->mr->lkey;
	end->region.rkey = o->mr->rkey;
	end->e.setup = SOAK_SETUP(.timeout = timeout_of(end->session));
	end->local = (struct card){.qpn = o->qp->qp_num, .psn = end->e.setup.psn};
	assert_ok(ib_query_gid(device, 1, IPV4_GID, &gid));
	memcpy(&end->local.gid, &gid, sizeof(gid));
	step_to(end, IBV_QPS_INIT);
}

static bool connect_qp(struct end *end)
{
	end->e.remote = end->remote;
	step_to(end, IBV_QPS_RTR);
	step_to(end, IBV_QPS_RTS);
	return true;
}

static struct ib_sge *convert(struct ib_sge *to, const struct ibv_sge *from, int count)
{
	for (int i = 0; i < count; i++)
		to[i] = (struct ib_sge){from[i].addr, from[i].length, from[i].lkey};
	return to;
}

static void post_requests(struct end *end, struct ibv_send_wr *chain)
{
	const struct objects *o = end->state;

	for (const struct ibv_send_wr *from = chain; from; from = from->next) {
		struct ib_sge sges[MAX_SGES];
		struct ib_send_wr *bad,
			wr = {.wr_id = from->wr_id,
			      .sg_list = convert(sges, from->sg_list, from->num_sge),
			      .num_sge = from->num_sge,
			      .opcode = (enum ib_wr_opcode)from->opcode,
			      .send_flags = (int)from->send_flags,
			      .ex.imm_data = from->imm_data,
			      .wr.rdma = {from->wr.rdma.remote_addr, from->wr.rdma.rkey}};

		if (from->opcode > IBV_WR_RDMA_READ) {
			wr.wr.atomic.compare_add = from->wr.atomic.compare_add;
			wr.wr.atomic.swap = from->wr.atomic.swap;
			wr.wr.atomic.rkey = from->wr.atomic.rkey;
		}
		assert_ok(ib_post_send(o->qp, &wr, &bad));
	}
}

static void post_receives(struct end *end, struct ibv_recv_wr *chain)
{
	const struct objects *o = end->state;

	for (const struct ibv_recv_wr *from = chain; from; from = from->next) {
		struct ib_sge sges[MAX_SGES];
		struct ib_recv_wr *bad,
			wr = {.wr_id = from->wr_id,
			      .sg_list = convert(sges, from->sg_list, from->num_sge),
			      .num_sge = from->num_sge};

		assert_ok(ib_post_recv(o->qp, &wr, &bad));
	}
}

static bool poll_cq(struct end *end, struct ibv_wc *wc)
{
	const struct objects *o = end->state;
	struct ib_wc from;
	int count = ib_poll_cq(o->cq, 1, &from);

	assert_in_range(count, 0, 1);
	if (count)
		*wc = (struct ibv_wc){.wr_id = from.wr_id,
				      .status = (enum ibv_wc_status)from.status,
				      .opcode = (enum ibv_wc_opcode)from.opcode,
				      .byte_len = from.byte_len,
				      .imm_data = from.ex.imm_data,
				      .wc_flags = from.wc_flags & IB_WC_WITH_IMM};
	return count;
}

static void halt(struct end *end)
{
	const struct objects *o = end->state;

	assert_ok(ib_modify_qp(o->qp, &(struct ib_qp_attr){.qp_state = IB_QPS_ERR}, IB_QP_STATE));
}

static void unmap(struct end *end)
{
	ib_dma_unmap_single(device, end->region.iova, end->size, DMA_BIDIRECTIONAL);
}

static void close_objects(struct end *end)
{
	struct objects *o = end->state;

	assert_ok(ib_destroy_qp(o->qp));
	assert_ok(ib_destroy_cq(o->cq));
	assert_ok(ib_dereg_mr(o->mr));
	assert_ok(ib_dealloc_pd(o->pd));
	free(o);
}

const struct adapter kernel_adapter = {COUNTER_KERNEL, open_objects,  connect_qp,
				       post_requests,  post_receives, poll_cq,
				       halt,           unmap,         close_objects};
