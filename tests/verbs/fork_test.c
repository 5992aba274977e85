/* What a forked child may do with the device. tests/memory has what becomes of its memory. */
#include <stdlib.h>
#include <sys/wait.h>

#include "verbs/common.h"

static void in_a_child(void (*body)(struct endpoint *e), struct endpoint *e)
{
	int status;
	pid_t child = fork();

	if (child == 0) {
		body(e);
		exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void use_and_destroy_what_was_inherited(struct endpoint *e)
{
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};
	struct ibv_qp_init_attr initial;
	struct ibv_wc wc;

	assert_int_equal(try_post(e, IBV_WR_SEND), EINVAL);
	assert_int_equal(try_post_receive(e), EINVAL);
	assert_true(ibv_poll_cq(e->recv_cq, 1, &wc) < 0);
	assert_int_equal(ibv_req_notify_cq(e->recv_cq, 0), EINVAL);
	assert_int_equal(ibv_modify_qp(e->qp, &attributes, IBV_QP_STATE), EINVAL);
	assert_int_equal(ibv_query_qp(e->qp, &attributes, IBV_QP_STATE, &initial), EINVAL);
	close_endpoint(e);
}

TEST_PAIR(fork__child_cannot_use_or_harm_the_parents_objects, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .with_channel = true, .with_srq = is_first(peer));

	post_receive(e);
	post_receive(e);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND));
	in_a_child(use_and_destroy_what_was_inherited, e);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND));
	for (int i = 0; i < 2 && !is_first(peer); i++)
		expect_completion(e->recv_cq, IBV_WC_SUCCESS);
}

static void send_to_the_parent_on_its_context(struct endpoint *parent)
{
	struct endpoint base = *parent;

	assert_non_null(base.pd = ibv_alloc_pd(base.context));
	assert_non_null(base.send_cq = base.recv_cq =
				ibv_create_cq(base.context, 4, NULL, NULL, 0));
	base.mr = register_memory(base.pd, base.buffer, base.setup.size, 0);
	struct endpoint *e = open_endpoint(.beside = &base, .type = IBV_QPT_UD);

	e->remote = parent->local;
	advance_to(e, IBV_QPS_RTS);
	fill_pattern(e->buffer, 100, 1);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = 100);
}

TEST(fork__child_makes_new_objects_on_an_inherited_context, .each = EACH_MEMORY)
{
	struct endpoint *e = open_endpoint(.type = IBV_QPT_UD);

	connect_locally(e, e);
	post_receive(e);
	in_a_child(send_to_the_parent_on_its_context, e);
	assert_int_not_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).src_qp, e->local.qpn);
	expect_pattern(e->buffer + GRH_BYTES, 100, 1);
}
