/* The DC transport, through mlx5dv and DEVX. In a pair, each process has a DCI and a DCT. */
#include <stdlib.h>
#include <string.h>

#include "mlx5/mailbox.h"
#include "support/endpoint.h"

#define DC_KEY UINT64_C(0x0123456789abcdef)
#define TARGETS 20 /* more than a DCI remembers */

static struct ibv_qp *create_dc(const struct endpoint *e, enum mlx5dv_dc_type type)
{
	bool dci = type == MLX5DV_DCTYPE_DCI;
	struct ibv_qp_init_attr_ex init = {
		.send_cq = e->send_cq,
		.recv_cq = e->recv_cq,
		.srq = e->srq,
		.cap = {.max_send_wr = 64, .max_send_sge = 1, .max_inline_data = 64},
		.qp_type = IBV_QPT_DRIVER,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (dci ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = e->pd,
		.send_ops_flags = RC_SEND_OPS,
	};

	return mlx5dv_create_qp(
		e->context, &init,
		&(struct mlx5dv_qp_init_attr){
			.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
			.dc_init_attr = {.dc_type = type, .dct_access_key = DC_KEY}});
}

static int step(const struct endpoint *e, struct ibv_qp *qp, enum ibv_qp_state state, int mask)
{
	struct ibv_qp_attr attr;

	transition_to(e, state, &attr);
	return ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask);
}

enum {
	DCI_INIT = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
	DCI_RTS = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC |
		  IBV_QP_SQ_PSN,
	DCT_INIT = DCI_INIT | IBV_QP_ACCESS_FLAGS,
	DCT_RTR = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER,
};

static struct ibv_qp *start_dct(const struct endpoint *e)
{
	struct ibv_qp *dct = create_dc(e, MLX5DV_DCTYPE_DCT);

	assert_non_null(dct);
	assert_ok(step(e, dct, IBV_QPS_INIT, DCT_INIT));
	assert_ok(step(e, dct, IBV_QPS_RTR, DCT_RTR));
	return dct;
}

static void restart_dci(const struct endpoint *e)
{
	force_state(e->qp, IBV_QPS_RESET);
	assert_ok(step(e, e->qp, IBV_QPS_INIT, DCI_INIT));
	assert_ok(step(e, e->qp, IBV_QPS_RTR, IBV_QP_PATH_MTU));
	assert_ok(step(e, e->qp, IBV_QPS_RTS, DCI_RTS));
}

/* Its QP is a DCI, and its card names a DCT. Without a peer it talks to itself. */
static struct endpoint *open_dc_as(struct peer *peer, struct setup setup)
{
	struct endpoint *e = open_endpoint_as(setup);

	e->remote = e->local;
	e->local.qpn = start_dct(e)->qp_num;
	e->remote = e->local;
	if (peer)
		exchange(peer, &e->local, &e->remote, sizeof(e->local));
	struct ibv_ah_attr path = path_of(e);

	e->ah = ibv_create_ah(e->pd, &path);
	e->qp = create_dc(e, MLX5DV_DCTYPE_DCI);
	assert_non_null(e->qp);
	restart_dci(e);
	return e;
}

#define open_dc(peer, ...) open_dc_as(peer, SETUP(.with_srq = true, __VA_ARGS__))

static int post_with_key(const struct endpoint *e, uint64_t key, struct request request)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(e->qp);

	ibv_wr_start(qp);
	qp->wr_id = request.id;
	qp->wr_flags = request.flags;
	if (request.opcode == IBV_WR_SEND_WITH_IMM)
		ibv_wr_send_imm(qp, request.immediate);
	else if (request.opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(qp, request.rkey, request.remote);
	else if (request.opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, request.rkey, request.remote);
	else
		ibv_wr_atomic_fetch_add(qp, request.rkey, request.remote, request.compare_add);
	ibv_wr_set_sge(qp, request.lkey, (uintptr_t)request.local, request.length);
	if (request.ah)
		mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), request.ah, request.qpn,
				      key);
	return ibv_wr_complete(qp);
}

#define dc_post(e, ...) assert_ok(post_with_key(e, DC_KEY, REQUEST(e, __VA_ARGS__)))
#define dc_perform(e, status, ...) \
	(dc_post(e, __VA_ARGS__), expect_completion((e)->send_cq, status))

TEST_PAIR(dc__carries_each_operation, .each = EACH_MEMORY | EACH_LINK)
{
	struct endpoint *e = open_dc(peer);
	uint64_t *words = (uint64_t *)e->buffer;

	fill_pattern(e->buffer + 8192, 5000, 1);
	post_receive(e, .local = e->buffer + 16384, .length = 5000);
	for (int i = 0; i < 3; i++) {
		dc_perform(e, IBV_WC_SUCCESS, IBV_WR_ATOMIC_FETCH_AND_ADD, .local = words + 1,
			   .compare_add = 7);
		assert_int_equal(words[1], 7 * i);
	}
	dc_post(e, IBV_WR_RDMA_WRITE, .local = e->buffer + 8192, .length = 5000,
		.remote = e->remote.address + 32768, .flags = 0);
	dc_perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .local = e->buffer + 40960, .length = 5000,
		   .remote = e->remote.address + 32768);
	expect_pattern(e->buffer + 40960, 5000, 1);
	dc_perform(e, IBV_WC_SUCCESS, IBV_WR_SEND_WITH_IMM, .local = e->buffer + 8192,
		   .length = 5000, .immediate = 42);
	struct ibv_wc wc = expect_completion(e->recv_cq, IBV_WC_SUCCESS);

	assert_true(wc.qp_num == e->local.qpn && wc.imm_data == 42 && wc.byte_len == 5000);
	assert_int_equal(wc.slid, e->remote.lid);
	expect_pattern(e->buffer + 16384, 5000, 1);
	expect_no_event(e->context);
}

TEST_PAIR(dci__reaches_another_target_with_each_request, .each = EACH_MEMORY)
{
	struct endpoint *e = open_dc(peer);
	uint32_t ours[TARGETS], theirs[TARGETS];

	for (int i = 0; i < TARGETS; i++)
		ours[i] = start_dct(e)->qp_num;
	exchange(peer, ours, theirs, sizeof(ours));
	for (int round = 0; round < 300; round++) {
		uint32_t target = random_below(round % 2 ? TARGETS : 2);

		post_receive(e, .local = e->buffer + 64, .length = 8);
		dc_perform(e, IBV_WC_SUCCESS, IBV_WR_SEND_WITH_IMM, .qpn = theirs[target],
			   .immediate = target);
		struct ibv_wc wc = expect_completion(e->recv_cq, IBV_WC_SUCCESS);

		assert_int_equal(wc.qp_num, ours[wc.imm_data]);
	}
}

/* A small SEND to memory that is not mapped waits in the completion ring until the target polls. */
TEST_PAIR(dci__keeps_the_order_when_it_returns_to_a_target, .env = "ANYVERBS_MEMORY=attach")
{
	struct endpoint *e = open_dc(peer);
	struct ibv_ah_attr path = path_of(e);

	path.dlid = e->local.lid;
	struct ibv_ah *ourselves = ibv_create_ah(e->pd, &path);

	for (uint64_t round = 1; round <= 5; round++)
		post_receive(e, .local = e->buffer + 64, .length = 8);
	barrier(peer);
	for (uint64_t round = 1, *words = (uint64_t *)e->buffer; round <= 5; round++) {
		words[0] = round;
		dc_perform(e, IBV_WC_SUCCESS, IBV_WR_SEND_WITH_IMM);
		dc_perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .ah = ourselves,
			   .qpn = e->local.qpn, .length = 0);
		dc_perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .local = words + 1,
			   .remote = e->remote.address + 64);
		assert_int_equal(words[1], round);
	}
}

TEST_PAIR(dct__stays_in_service_when_a_request_fails)
{
	struct endpoint *e = open_dc(peer);

	post_receive(e, .local = e->buffer + 64, .length = 8);
	post_receive(e, .local = e->buffer + 64, .length = 8);
	dc_perform(e, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .rkey = 0x7eadbe00);
	dc_perform(e, IBV_WC_WR_FLUSH_ERR, IBV_WR_RDMA_WRITE);
	restart_dci(e);
	dc_perform(e, IBV_WC_REM_INV_REQ_ERR, IBV_WR_SEND_WITH_IMM, .length = 9);
	expect_completion(e->recv_cq, IBV_WC_LOC_LEN_ERR);
	restart_dci(e);
	dc_perform(e, IBV_WC_SUCCESS, IBV_WR_SEND_WITH_IMM);
	expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	expect_no_event(e->context);
}

TEST(dct__answers_only_its_key_and_only_a_dci)
{
	struct endpoint *e = open_dc(NULL, SHORT_TIMEOUT, .rnr_retry = 0),
			*rc = open_endpoint(SHORT_TIMEOUT);

	dc_perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	assert_ok(post_with_key(e, DC_KEY + 1, REQUEST(e, IBV_WR_RDMA_WRITE)));
	expect_completion(e->send_cq, IBV_WC_RETRY_EXC_ERR);
	expect_stderr(NULL, "error[dc-key]");
	restart_dci(e);
	dc_perform(e, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE, .qpn = e->qp->qp_num);
	expect_stderr(NULL, "this QP is DCI, but");
	restart_dci(e);
	dc_perform(e, IBV_WC_RNR_RETRY_EXC_ERR, IBV_WR_SEND_WITH_IMM);
	rc->remote = e->local;
	advance_to(rc, IBV_QPS_RTS);
	perform(rc, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE);
}

TEST(dci__refuses_a_request_without_a_target)
{
	struct endpoint *e = open_dc(NULL);

	dc_perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	assert_int_equal(post_with_key(e, DC_KEY, REQUEST(e, IBV_WR_RDMA_WRITE, .ah = NULL)),
			 EINVAL);
	assert_int_equal(try_post(e, IBV_WR_RDMA_WRITE), EINVAL);
	expect_stderr(NULL, "error[dc-no-address]");
}

TEST(dc__has_the_transitions_of_linux)
{
	struct endpoint *e = open_dc(NULL);
	struct ibv_qp *dct = create_dc(e, MLX5DV_DCTYPE_DCT),
		      *dci = create_dc(e, MLX5DV_DCTYPE_DCI);

	assert_true(dct->qp_type == IBV_QPT_DRIVER && dci->qp_type == IBV_QPT_DRIVER);
	assert_int_equal(step(e, dci, IBV_QPS_INIT, DCT_INIT), EINVAL);
	assert_int_equal(step(e, dct, IBV_QPS_INIT, DCI_INIT), EINVAL);
	assert_ok(step(e, dct, IBV_QPS_INIT, DCT_INIT));
	assert_int_equal(step(e, dct, IBV_QPS_RTR, DCT_RTR | IBV_QP_DEST_QPN), EINVAL);
	assert_int_equal(dct->qp_num, 0);
	assert_ok(step(e, dct, IBV_QPS_RTR, DCT_RTR));
	assert_int_not_equal(dct->qp_num, 0);
	assert_int_equal(
		ibv_modify_qp(dct, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE),
		EINVAL);
	assert_ok(ibv_destroy_qp(dct));
	assert_ok(ibv_destroy_qp(create_dc(e, MLX5DV_DCTYPE_DCT)));
	assert_non_null(create_dc(e, MLX5DV_DCTYPE_DCT));
	e->srq = NULL;
	assert_errno(!create_dc(e, MLX5DV_DCTYPE_DCT), EINVAL);
	assert_ok(ibv_close_device(e->context));
}

TEST(reserved_qpn__is_no_other_qps)
{
	struct endpoint *e = open_endpoint();
	uint32_t first, second;

	assert_ok(mlx5dv_reserved_qpn_alloc(e->context, &first));
	assert_ok(mlx5dv_reserved_qpn_alloc(e->context, &second));
	assert_true(first != second && first != e->qp->qp_num);
	assert_int_not_equal(open_endpoint()->qp->qp_num, second);
	assert_ok(mlx5dv_reserved_qpn_dealloc(e->context, first));
	assert_int_equal(mlx5dv_reserved_qpn_dealloc(e->context, first), EINVAL);
	close_endpoint(e);
}

static struct mailbox dct_command(const struct devx_end *end, struct ibv_srq *srq)
{
	struct mailbox box = command_for(MLX5_CMD_OP_CREATE_DCT, 0);
	void *dctc = DEVX_ADDR_OF(create_dct_in, box.bytes, dct_context_entry);

	DEVX_SET(dctc, dctc, pd, end->pd);
	DEVX_SET(dctc, dctc, cqn, end->cq.number);
	DEVX_SET(dctc, dctc, srqn_xrqn, srq->handle);
	DEVX_SET(dctc, dctc, rwe, 1);
	DEVX_SET(dctc, dctc, mtu, IBV_MTU_512);
	DEVX_SET(dctc, dctc, port, 1);
	DEVX_SET64(dctc, dctc, dc_access_key, DC_KEY);
	return box;
}

/* Writes the buffer's first word over its second, and returns the CQE's syndrome. */
static uint8_t write_by_hand(struct devx_end *end, uint64_t *words, uint32_t dctn, bool extended)
{
	struct mlx5_wqe_av vector = {
		.key.dc_key = htobe64(DC_KEY),
		.dqp_dct = htobe32(dctn | 1U << 24 /* the reverse SL */ |
				   (extended ? MLX5_EXTENDED_UD_AV : 0)),
		.rlid = htobe16(end->path.lid),
	};
	struct wqe wqe;

	wqe_begin(&wqe, &end->qp, MLX5_OPCODE_RDMA_WRITE, 0);
	wqe_add(&wqe, &vector, extended ? sizeof(vector) : 16);
	wqe_remote(&wqe, (uintptr_t)&words[1], end->key);
	wqe_data(&wqe, words, sizeof(*words), end->key);
	hand_post(&end->qp, &wqe);
	struct mlx5_cqe64 cqe = hand_wait(&end->cq);

	return cqe_opcode(&cqe) == MLX5_CQE_REQ ? 0 : cqe_syndrome(&cqe);
}

TEST(devx_dc__takes_both_address_vectors_until_it_is_drained)
{
	uint64_t *words = map_pages(page_size());
	struct devx_end end = {0};
	uint32_t dctn;

	devx_open(&end, words, page_size());
	devx_add_cq(&end, NULL);
	struct mailbox box = qp_command(end.pd, end.uar->page_id, end.cq.number, end.qp_place);
	struct ibv_srq *srq = ibv_create_srq(ibv_alloc_pd(end.context),
					     &(struct ibv_srq_init_attr){.attr = {4, 1, 0}});
	struct mlx5dv_devx_obj *dct = devx_create(&end, dct_command(&end, srq), &dctn);

	DEVX_SET(qpc, QPC(box), st, MLX5_QPC_ST_DCI);
	DEVX_SET(qpc, QPC(box), rq_type, MLX5_QPC_RQ_TYPE_NONE);
	devx_add_qp(&end, &box);
	end.qp.sends = end.qp.receives; /* there is no receive ring before it */
	devx_modify(end.qp_object, init_command(end.qp.number));
	devx_modify(end.qp_object, rtr_command(end.qp.number, &(struct path){0}));
	box = rts_command(end.qp.number);
	DEVX_SET(qpc, QPC(box), primary_address_path.ack_timeout, 8);
	devx_modify(end.qp_object, box);
	for (int extended = 0; extended < 2; extended++) {
		words[0] = 5 + extended;
		assert_int_equal(write_by_hand(&end, words, dctn, extended), 0);
		assert_int_equal(words[1], words[0]);
	}
	box = command_for(MLX5_CMD_OP_QUERY_QP, dctn);
	assert_int_equal(mlx5dv_devx_obj_query(dct, &box, sizeof(box), &box, sizeof(box)),
			 EREMOTEIO);
	devx_modify(dct, command_for(MLX5_CMD_OP_DRAIN_DCT, dctn));
	box = devx_query(dct, MLX5_CMD_OP_QUERY_DCT, dctn);
	assert_int_equal(DEVX_GET(query_dct_out, box.bytes, dct_context_entry.state),
			 MLX5_DCTC_STATE_DRAINED);
	assert_int_equal(DEVX_GET64(query_dct_out, box.bytes, dct_context_entry.dc_access_key),
			 DC_KEY);
	assert_int_equal(write_by_hand(&end, words, dctn, false),
			 MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);
	expect_stderr(NULL, "DC key 0x123456789abcdef");
	assert_ok(mlx5dv_devx_obj_destroy(dct));
}
