/* What posting accepts, and when queue slots come back. */
#include "verbs/common.h"

TEST_PAIR(post_send__full_queue_names_the_first_request_left_out)
{
	struct endpoint *e = connect_to(peer, .depth = 5);
	uint32_t capacity = e->cap.max_send_wr;
	struct ibv_send_wr wrs[capacity + 2], *bad;
	struct ibv_sge sge;

	assert_true(capacity >= 5);
	for (uint32_t i = 0; i < capacity + 2; i++) {
		build_request(e, REQUEST(e, IBV_WR_RDMA_WRITE, .id = i, .length = 0), &wrs[i],
			      &sge);
		wrs[i].next = i <= capacity ? &wrs[i + 1] : NULL;
	}
	assert_int_equal(ibv_post_send(e->qp, wrs, &bad), ENOMEM);
	assert_ptr_equal(bad, &wrs[capacity]);
	for (uint32_t i = 0; i < capacity; i++)
		assert_int_equal(expect_completion(e->send_cq, IBV_WC_SUCCESS).wr_id, i);
	expect_no_completion(e->send_cq);
}

TEST_PAIR(post_send__slots_return_only_by_polling, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .depth = 8);

	for (uint32_t i = 0; i < e->cap.max_send_wr; i++)
		post(e, IBV_WR_RDMA_WRITE, .flags = i == 2 ? IBV_SEND_SIGNALED : 0);
	sleep_ms(QUIET_MS);
	assert_int_equal(try_post(e, IBV_WR_RDMA_WRITE), ENOMEM);
	expect_completion(e->send_cq, IBV_WC_SUCCESS);
	for (int i = 0; i < 3; i++)
		post(e, IBV_WR_RDMA_WRITE, .flags = 0);
	expect_no_completion(e->send_cq);
	assert_int_equal(try_post(e, IBV_WR_RDMA_WRITE), ENOMEM);
}

TEST_PAIR(post_recv__slots_return_only_by_polling)
{
	struct endpoint *e = connect_to(peer, .depth = 5);

	for (uint32_t i = 0; i < e->cap.max_recv_wr; i++)
		post_receive(e);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND));
	assert_int_equal(try_post_receive(e), ENOMEM);
	if (!is_first(peer)) {
		expect_completion(e->recv_cq, IBV_WC_SUCCESS);
		post_receive(e);
	}
}

TEST_PAIR(post__too_many_scatter_entries)
{
	struct endpoint *e = connect_to(peer), *shared = open_endpoint(.with_srq = true);
	struct ibv_sge sges[MAX_SGES + 1];
	struct ibv_send_wr send = {.sg_list = sges,
				   .num_sge = e->cap.max_send_sge + 1,
				   .opcode = IBV_WR_SEND},
			   *bad_send;
	struct ibv_recv_wr receive = {.sg_list = sges, .num_sge = e->cap.max_recv_sge + 1},
			   *bad_receive;

	for (size_t i = 0; i < COUNT(sges); i++)
		sges[i] = (struct ibv_sge){e->local.address, 1, e->mr->lkey};
	assert_int_equal(ibv_post_send(e->qp, &send, &bad_send), ENOMEM);
	assert_ptr_equal(bad_send, &send);
	assert_int_equal(ibv_post_recv(e->qp, &receive, &bad_receive), EINVAL);
	assert_ptr_equal(bad_receive, &receive);
	receive.num_sge = COUNT(sges);
	assert_int_equal(ibv_post_srq_recv(shared->srq, &receive, &bad_receive), EINVAL);
	send.num_sge = receive.num_sge = -1;
	assert_int_not_equal(ibv_post_send(e->qp, &send, &bad_send), 0);
	assert_int_not_equal(ibv_post_recv(e->qp, &receive, &bad_receive), 0);
	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE));
}

TEST_PAIR(inline__is_copied_when_posted_and_needs_no_key, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .inline_size = 512);
	uint8_t unregistered[512];

	fill_pattern(unregistered, sizeof(unregistered), 1);
	post(e, IBV_WR_SEND, .local = unregistered, .length = 512, .lkey = BAD_KEY,
	     .flags = IBV_SEND_INLINE);
	memset(unregistered, 0, sizeof(unregistered));
	barrier(peer);
	post_receive(e);
	assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).byte_len, 512);
	expect_pattern(e->buffer, 512, 1);
}

TEST_PAIR(inline__too_long_is_refused_at_once)
{
	struct endpoint *e = connect_to(peer);

	assert_int_equal(try_post(e, IBV_WR_RDMA_WRITE, .length = e->cap.max_inline_data + 1,
				  .flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED),
			 ENOMEM);
	expect_no_completion(e->send_cq);
	expect_success(peer, e,
		       REQUEST(e, IBV_WR_RDMA_WRITE, .length = e->cap.max_inline_data,
			       .flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED));
}

TEST_PAIR(unsignalled__completes_if_it_fails)
{
	struct endpoint *e = connect_to(peer);

	expect_local_failure(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE, .flags = 0, .lkey = BAD_KEY),
			     IBV_WC_LOC_PROT_ERR, VENDOR_LOCAL_KEY);
	e = connect_to(peer, .beside = e);
	expect_refusal(peer, e, REQUEST(e, IBV_WR_RDMA_READ, .flags = 0, .rkey = BAD_KEY),
		       IBV_WC_REM_ACCESS_ERR);
}

TEST_PAIR(unsignalled__completes_with_sq_sig_all)
{
	struct endpoint *e = connect_to(peer, .signal_all = true);

	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE, .flags = 0));
}

TEST_PAIR(post_send__message_beyond_the_port_limit)
{
	struct endpoint *e = connect_to(peer);
	struct ibv_port_attr port;

	assert_ok(ibv_query_port(e->context, 1, &port));
	size_t length = port.max_msg_sz + 4UL;
	struct ibv_mr *mr = register_memory(e->pd, map_pages(length), length, IBV_ACCESS_ON_DEMAND);

	expect_local_failure(peer, e,
			     REQUEST(e, IBV_WR_RDMA_WRITE, .local = mr->addr, .lkey = mr->lkey,
				     .length = length),
			     IBV_WC_LOC_LEN_ERR, VENDOR_ANY);
}

TEST_PAIR(wr_complete__posts_all_or_nothing)
{
	struct endpoint *e = connect_to(peer, .send_ops = RC_SEND_OPS);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(e->qp);
	uint8_t ones[1024];

	memset(ones, 1, sizeof(ones));
	for (int aborted = 0; aborted < 2; aborted++) {
		ibv_wr_start(qp);
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_rdma_write(qp, e->remote.rkey, e->remote.address);
		ibv_wr_set_inline_data(qp, ones, 8);
		ibv_wr_rdma_write(qp, e->remote.rkey, e->remote.address);
		ibv_wr_set_inline_data(qp, ones, aborted ? 8 : e->cap.max_inline_data + 1);
		if (aborted)
			ibv_wr_abort(qp);
		else
			assert_int_equal(ibv_wr_complete(qp), ENOMEM);
	}
	expect_no_completion(e->send_cq);
	barrier(peer);
	expect_filled(e->buffer, 64, 0);
	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE));
}
