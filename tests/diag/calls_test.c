/* The explanations of refused calls. */
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "diag/explained.h"

#define TOO_MANY_SGES 33

TEST(post__refused)
{
	struct endpoint *e = open_endpoint();
	struct ibv_sge sges[TOO_MANY_SGES] = {0};
	struct ibv_send_wr send = {.sg_list = sges, .num_sge = TOO_MANY_SGES}, *bad_send;
	struct ibv_recv_wr receive = {.sg_list = sges, .num_sge = TOO_MANY_SGES}, *bad_receive;

	assert_int_equal(try_post(e, IBV_WR_SEND), ENOMEM);
	expect_message("error[send-state]",
		       "ibv_post_send failed with ENOMEM\n  cause: the QP is in RESET");
	assert_int_equal(try_post_receive(e), EINVAL);
	expect_message("error[recv-state]", "is in RESET");

	e = open_loop().a;
	assert_int_equal(ibv_post_send(e->qp, &send, &bad_send), ENOMEM);
	expect_message("error[send-sges]", "is 33, and the QP takes %u", e->cap.max_send_sge);
	assert_int_equal(ibv_post_recv(e->qp, &receive, &bad_receive), EINVAL);
	expect_message("error[recv-sges]", "is 33, and the queue takes %u", e->cap.max_recv_sge);
	assert_int_equal(try_post(e, 77), EINVAL);
	expect_message("error[opcode-unknown]", "no operation 77");
	for (uint32_t i = 0; i < e->cap.max_recv_wr; i++)
		post_receive(e);
	assert_int_equal(try_post_receive(e), ENOMEM);
	expect_message("warning[rq-full]", "all %u slots", e->cap.max_recv_wr);

	receive.num_sge = 0;
	assert_int_equal(ibv_post_recv(open_loop(.with_srq = true).a->qp, &receive, &bad_receive),
			 EINVAL);
	expect_message("error[no-own-queue]", "this RC QP");
}

TEST(post__a_queue_that_polling_would_free_is_no_error)
{
	struct endpoint *e = open_loop().a;

	while (!try_post(e, IBV_WR_RDMA_WRITE))
		;
	expect_message("warning[sq-full]", "%u wait for a poll", e->cap.max_send_wr);
	assert_int_equal(count_messages("error"), 0);
}

TEST(modify__refused)
{
	struct endpoint *e = open_endpoint();
	struct ibv_qp_attr good, attr;

	e->remote = e->local;
	assert_int_equal(ibv_modify_qp(e->qp, &attr, transition_to(e, IBV_QPS_RTR, &attr)), EINVAL);
	expect_message("error[transition]", "from RESET to RTR");

	advance_to(e, IBV_QPS_INIT);
	int mask = transition_to(e, IBV_QPS_RTR, &good);

	assert_int_equal(ibv_modify_qp(e->qp, &good, mask | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT),
			 EINVAL);
	expect_message("error[mask-extra]", "does not take IBV_QP_TIMEOUT|IBV_QP_SQ_PSN");
	attr = good;
	attr.max_dest_rd_atomic = 200;
	assert_int_equal(ibv_modify_qp(e->qp, &attr, mask), EINVAL);
	expect_message("error[attribute-range]",
		       "IBV_QP_MAX_DEST_RD_ATOMIC is 200, and its limit is 16");
	attr = good;
	attr.ah_attr.port_num = 0;
	assert_int_equal(ibv_modify_qp(e->qp, &attr, mask), EINVAL);
	expect_message("error[no-such-port]", "no port 0");
	attr.ah_attr.port_num = 2;
	assert_int_equal(ibv_modify_qp(e->qp, &attr, mask), EINVAL);
	expect_message("error[address-port]", "is 2, but the QP is on port 1");
	attr = good;
	attr.ah_attr.is_global = 1;
	attr.ah_attr.grh.sgid_index = 3;
	assert_int_equal(ibv_modify_qp(e->qp, &attr, mask), EINVAL);
	expect_message("error[no-such-gid]", "no GID at index 3");
}

TEST(register__refused)
{
	struct endpoint *e = open_endpoint();
	char *pages = map_pages(2 * page_size());

	assert_errno(!ibv_reg_mr(e->pd, pages, 8, 1 << 15), EINVAL);
	expect_message("error[access-unknown]", "0x8000");
	assert_errno(!ibv_reg_mr(e->pd, pages, 0, 0), EINVAL);
	expect_message("error[region-range]", "0 bytes at %p", (void *)pages);
	assert_ok(munmap(pages + page_size(), page_size()));
	assert_errno(!ibv_reg_mr(e->pd, pages, 2 * page_size(), 0), EFAULT);
	expect_message("error[region-unmapped]", "nothing is mapped at %p",
		       (void *)(pages + page_size()));
}

TEST(multicast__refused)
{
	const union ibv_gid group = {.raw = {0xff, 0x12, [15] = 9}};

	assert_int_equal(ibv_attach_mcast(open_endpoint()->qp, &group, 0xc001), EINVAL);
	expect_message("error[not-multicast]",
		       "the QP is RC, the GID is ff12::9 and the LID is 0xc001");
	struct ibv_qp *qp = open_endpoint(.type = IBV_QPT_UD)->qp;

	assert_int_equal(ibv_detach_mcast(qp, &group, 0xc001), EINVAL);
	expect_message("error[not-attached]", "group ff12::9");
	assert_ok(ibv_attach_mcast(qp, &group, 0xc001));
	assert_int_equal(ibv_destroy_qp(qp), EBUSY);
	expect_message("error[still-attached]", "ibv_destroy_qp failed with EBUSY");
}

TEST(objects__refused)
{
	struct endpoint *e = open_endpoint();

	assert_errno(!ibv_create_cq(e->context, 0, NULL, NULL, 0), EINVAL);
	expect_message("error[bad-argument]", "cqe cannot be 0");
	assert_errno(!ibv_create_cq(e->context, 1 << 30, NULL, NULL, 0), EINVAL);
	expect_message("error[over-limit]", "cqe is 1073741824, and the limit is 4194303");
	assert_int_equal(ibv_dealloc_pd(e->pd), EBUSY);
	expect_message("warning[in-use]",
		       "protection domain is still in use; objects that depend on it: 2");
}

TEST(objects__exhausted)
{
	struct ibv_context *context = open_device();
	struct ibv_device_attr_ex device;

	assert_ok(ibv_query_device_ex(context, NULL, &device));
	struct ibv_alloc_dm_attr attr = {.length = device.max_dm_size};

	assert_non_null(ibv_alloc_dm(context, &attr));
	assert_errno(!ibv_alloc_dm(context, &attr), ENOMEM);
	expect_message("error[exhausted]", "the limit is %zu", attr.length);
}

static void await_child(pid_t child, int expected)
{
	int status;

	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, W_EXITCODE(expected, 0));
}

TEST(objects__inherited, .env = "TSAN_OPTIONS=die_after_fork=0")
{
	struct endpoint *e = open_loop().a;
	pid_t child = fork();

	if (!child)
		_exit(try_post(e, IBV_WR_RDMA_WRITE));
	await_child(child, EINVAL);
	expect_message("error[inherited]", "this QP was made before fork");
}

TEST(probes__are_silent)
{
	struct endpoint *e = open_endpoint();
	struct ibv_qp_init_attr attr = {.send_cq = e->send_cq,
					.recv_cq = e->recv_cq,
					.cap = {1, 1, 1, 1, 1 << 20},
					.qp_type = IBV_QPT_RC};
	union ibv_gid gid;

	while (!ibv_create_qp(e->pd, &attr))
		attr.cap.max_inline_data /= 2;
	attr.qp_type = IBV_QPT_RAW_PACKET;
	assert_errno(!ibv_create_qp(e->pd, &attr), EOPNOTSUPP);
	assert_int_not_equal(ibv_query_gid(e->context, 1, 1000, &gid), 0);
	expect_silence();
}
