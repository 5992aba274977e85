/* The explanations of refused calls in the extended verbs. */
#include <infiniband/mlx5dv.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "diag/explained.h"

TEST(builders__refused)
{
	struct endpoint *e = open_endpoint(.type = IBV_QPT_UD, .send_ops = IBV_QP_EX_WITH_SEND);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(e->qp);

	ibv_wr_start(qp);
	assert_int_not_equal(ibv_wr_complete(qp), 0);
	expect_message("error[wr-state]", "RESET");

	connect_locally(e, open_endpoint(.type = IBV_QPT_UD));
	ibv_wr_start(qp);
	ibv_wr_set_sge(qp, e->mr->lkey, e->local.address, 8);
	assert_int_equal(ibv_wr_complete(qp), EINVAL);
	expect_message("error[wr-no-builder]", "ibv_wr_set_sge");

	ibv_wr_start(qp);
	qp->wr_id = 77;
	ibv_wr_send(qp);
	assert_int_equal(ibv_wr_complete(qp), EINVAL);
	expect_message("error[wr-no-address]", "77");
}

/* What may be a probe is explained only if the program then fails. */
static void give_up_after(void (*probe)(void))
{
	pid_t child = fork();

	if (!child) {
		probe();
		exit(EXIT_FAILURE);
	}
	assert_int_equal(waitpid(child, NULL, 0), child);
}

static void ask_for_datagram_reads(void)
{
	struct endpoint *e = open_endpoint();
	struct ibv_qp_init_attr_ex attr = {.send_cq = e->send_cq,
					   .recv_cq = e->recv_cq,
					   .qp_type = IBV_QPT_UD,
					   .comp_mask = IBV_QP_INIT_ATTR_PD |
							IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
					   .pd = e->pd,
					   .send_ops_flags = IBV_QP_EX_WITH_RDMA_READ};

	assert_errno(!ibv_create_qp_ex(e->context, &attr), EOPNOTSUPP);
}

TEST(builders__of_another_transport)
{
	give_up_after(ask_for_datagram_reads);
	expect_message("note[send-ops]", "UD");
}

static void ask_for_mlx5(void)
{
	assert_int_equal(mlx5dv_query_device(open_device(), &(struct mlx5dv_context){0}),
			 EOPNOTSUPP);
}

TEST(mlx5__without_the_option)
{
	give_up_after(ask_for_mlx5);
	expect_stderr(NULL, "[not-mlx5]");
}

TEST(device_memory__refused)
{
	struct endpoint *e = open_endpoint();
	struct ibv_dm *memory = ibv_alloc_dm(e->context, &(struct ibv_alloc_dm_attr){.length = 64});

	assert_int_equal(ibv_memcpy_to_dm(memory, 60, e->buffer, 8), EFAULT);
	expect_message("error[dm-range]", "64");
	assert_int_equal(ibv_memcpy_to_dm(memory, 1, e->buffer, 8), EINVAL);
	expect_message("error[dm-alignment]", "ibv_memcpy_to_dm failed with EINVAL");
	assert_errno(!ibv_reg_dm_mr(e->pd, memory, 0, 64, IBV_ACCESS_LOCAL_WRITE), EINVAL);
	expect_message("error[dm-not-zero-based]", "LOCAL_WRITE");
}

static int prefetch(struct endpoint *e, uint32_t length, uint32_t key)
{
	return ibv_advise_mr(e->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH,
			     &(struct ibv_sge){e->local.address, length, key}, 1);
}

TEST(advice__refused)
{
	struct endpoint *e = open_endpoint();
	uint32_t writable =
		register_memory(e->pd, e->buffer, 4096, FULL_ACCESS | IBV_ACCESS_ON_DEMAND)->lkey;
	uint32_t readable = register_memory(e->pd, e->buffer, 4096, IBV_ACCESS_ON_DEMAND)->lkey;

	assert_int_equal(prefetch(e, 8, 0), ENOENT);
	expect_message("error[advise-key]", "0x0");
	assert_int_equal(prefetch(e, 8, e->mr->lkey), EINVAL);
	expect_message("error[advise-region]", "0x%x", e->mr->lkey);
	assert_int_equal(prefetch(e, 8, readable), EPERM);
	expect_message("error[advise-denied]", "0x%x", readable);
	assert_int_equal(prefetch(e, 4097, writable), EFAULT);
	expect_message("error[advise-range]", "4097");
}

TEST(reply_address__refused)
{
	struct endpoint *e = open_endpoint();
	struct ibv_wc wc = {.wc_flags = IBV_WC_GRH};
	struct ibv_ah_attr attr;

	assert_int_not_equal(ibv_init_ah_from_wc(e->context, 1, &wc, NULL, &attr), 0);
	expect_message("error[null-argument]", "grh");
	assert_int_not_equal(ibv_init_ah_from_wc(e->context, 1, &wc, &(struct ibv_grh){0}, &attr),
			     0);
	expect_message("error[grh-foreign]", "port 1");
}
