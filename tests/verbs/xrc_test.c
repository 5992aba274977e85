/* XRC: one connection that reaches the SRQs of several processes. */
#include <fcntl.h>
#include <stdio.h>

#include "verbs/common.h"

static struct endpoint *connect_xrc(struct peer *peer)
{
	return connect_to(peer, .type = is_first(peer) ? IBV_QPT_XRC_SEND : IBV_QPT_XRC_RECV);
}

TEST_PAIR(xrc__sends_and_reaches_memory, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_xrc(peer);

	if (is_first(peer))
		fill_pattern(e->buffer, 20000, 1);
	else
		post_receive(e, .id = 3);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND, .length = 20000));
	if (!is_first(peer))
		assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).wr_id, 3);
	expect_pattern(e->buffer, 20000, 1);
	each_one_sided(opcode)
		expect_success(peer, e, REQUEST(e, opcode));
	close_endpoint(e);
}

TEST_PAIR(xrc__srq_of_another_domain_is_refused)
{
	struct endpoint *e = connect_xrc(peer), *stranger = open_endpoint(.type = IBV_QPT_XRC_RECV);
	uint32_t srqn = exchange_number(peer, stranger->local.srqn);

	post_receive(stranger);
	expect_refusal(peer, e, REQUEST(e, IBV_WR_SEND, .srqn = srqn), IBV_WC_REM_INV_REQ_ERR);
}

static struct ibv_xrcd *open_domain(struct ibv_context *context, int flags)
{
	char path[512];

	snprintf(path, sizeof(path), "%s/domain", scratch_directory());
	struct ibv_xrcd_init_attr wanted = {.comp_mask = IBV_XRCD_INIT_ATTR_FD |
							 IBV_XRCD_INIT_ATTR_OFLAGS,
					    .fd = open(path, O_RDONLY | O_CREAT, 0600),
					    .oflags = flags};
	struct ibv_xrcd *domain = ibv_open_xrcd(context, &wanted);
	int error = errno;

	close(wanted.fd);
	errno = error;
	return domain;
}

/* An endpoint with an SRQ in the domain of the case's file. */
static struct endpoint *join_domain(void)
{
	struct endpoint base = *open_endpoint();

	base.xrcd = open_domain(base.context, O_CREAT);
	assert_non_null(base.xrcd);
	struct ibv_srq_init_attr_ex wanted = {
		.attr = {.max_wr = 8, .max_sge = 1},
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = base.pd,
		.xrcd = base.xrcd,
		.cq = base.recv_cq};

	base.srq = ibv_create_srq_ex(base.context, &wanted);
	assert_non_null(base.srq);
	assert_ok(ibv_get_srq_num(base.srq, &base.local.srqn));
	return open_endpoint(.beside = &base, .type = IBV_QPT_XRC_RECV);
}

static void expect_deliveries(struct peer *parent, const struct endpoint *e)
{
	post_receive(e, .length = 20000);
	post_receive(e, .length = 20000);
	for (int i = 0; i < 2; i++)
		expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	expect_pattern(e->buffer, 20000, e->local.srqn);
	expect_pattern(e->buffer + 30000, 20000, e->local.srqn);
	idle_until_joined(parent);
}

static void own_the_connection(struct peer *parent)
{
	expect_deliveries(parent, connect_endpoint(parent, join_domain()));
}

static struct ibv_qp *open_target(const struct endpoint *e, uint32_t number)
{
	return ibv_open_qp(e->context,
			   &(struct ibv_qp_open_attr){.comp_mask = IBV_QP_OPEN_ATTR_NUM |
								   IBV_QP_OPEN_ATTR_XRCD |
								   IBV_QP_OPEN_ATTR_TYPE,
						      .qp_num = number,
						      .xrcd = e->xrcd,
						      .qp_type = IBV_QPT_XRC_RECV});
}

static void own_only_an_srq(struct peer *parent)
{
	struct endpoint *e = join_domain();
	uint32_t number = hear_number(parent);
	struct ibv_qp *opened = open_target(e, number);

	assert_non_null(opened);
	assert_int_equal(opened->qp_num, number);
	assert_int_equal(state_of(opened), IBV_QPS_RTS);
	assert_ok(ibv_destroy_qp(opened));
	tell(parent, &e->local, sizeof(e->local));
	expect_deliveries(parent, e);
}

TEST(xrc__one_connection_reaches_two_processes, .each = EACH_MEMORY)
{
	struct peer *owner = spawn(own_the_connection), *guest = spawn(own_only_an_srq);
	struct endpoint *e = connect_to(owner, .type = IBV_QPT_XRC_SEND);
	struct card targets[2] = {e->remote};

	tell_number(guest, e->remote.qpn);
	hear(guest, &targets[1], sizeof(targets[1]));
	for (int i = 0; i < 4; i++) {
		e->remote = targets[i % 2];
		fill_pattern(e->buffer, 20000, e->remote.srqn);
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = i < 2 ? 20000 : 0,
			.remote = e->remote.address + 30000);
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = i < 2 ? 8 : 20000);
	}
}

TEST_PAIR(open_xrcd__honours_create_and_exclusive)
{
	struct ibv_context *context = open_device();

	assert_null(open_domain(context, 0));
	barrier(peer);
	if (is_first(peer))
		assert_non_null(open_domain(context, O_CREAT | O_EXCL));
	barrier(peer);
	assert_null(open_domain(context, O_CREAT | O_EXCL));
	assert_non_null(open_domain(context, 0));
}

TEST_PAIR(open_qp__keeps_the_target_alive_until_its_last_handle_goes)
{
	struct endpoint *e = connect_to(
		peer, .type = is_first(peer) ? IBV_QPT_XRC_SEND : IBV_QPT_XRC_RECV, MEDIUM_TIMEOUT);
	struct ibv_qp *handle = NULL;

	if (!is_first(peer)) {
		assert_non_null(handle = open_target(e, e->local.qpn));
		assert_ok(ibv_destroy_qp(e->qp));
	}
	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE));
	if (handle) {
		assert_ok(ibv_destroy_qp(handle));
		assert_errno(!open_target(e, e->local.qpn), EINVAL);
	}
	barrier(peer);
	if (is_first(peer))
		expect_failure(e, REQUEST(e, IBV_WR_RDMA_WRITE), IBV_WC_RETRY_EXC_ERR,
			       VENDOR_RETRY);
}

TEST(open_qp__gives_a_handle_to_the_same_qp_and_only_in_its_domain)
{
	struct endpoint *e = open_endpoint(.type = IBV_QPT_XRC_RECV);
	struct ibv_qp *handle = open_target(e, e->local.qpn);

	assert_errno(!open_target(open_endpoint(.type = IBV_QPT_XRC_RECV), e->local.qpn), EINVAL);
	assert_errno(!open_target(e, e->local.srqn), EINVAL);
	assert_errno(!open_target(e, UINT32_MAX), EINVAL);
	assert_non_null(handle);
	advance_to(e, IBV_QPS_INIT);
	assert_int_equal(state_of(handle), IBV_QPS_INIT);
	force_state(handle, IBV_QPS_ERR);
	assert_int_equal(state_of(e->qp), IBV_QPS_ERR);
	assert_int_equal(try_post(e, IBV_WR_SEND), EINVAL);
	assert_int_equal(ibv_close_xrcd(e->xrcd), EBUSY);
	assert_ok(ibv_close_device(e->context));
}

TEST_PAIR(xrc__receive_too_small_fails_both_ends, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_xrc(peer);

	if (!is_first(peer))
		post_receive(e, .id = 5, .length = 10);
	barrier(peer);
	if (is_first(peer)) {
		expect_failure(e, REQUEST(e, IBV_WR_SEND, .length = 11), IBV_WC_REM_INV_REQ_ERR,
			       VENDOR_ANY);
	} else {
		assert_int_equal(expect_completion(e->recv_cq, IBV_WC_LOC_LEN_ERR).wr_id, 5);
		wait_until(state_of(e->qp) == IBV_QPS_ERR);
	}
}
