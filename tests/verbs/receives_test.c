/* Messages that consume a receive, and shared receive queues. */
#include "verbs/common.h"

/* One size that travels with its completion, and one that goes straight to the buffer. */
static const uint32_t sizes[] = {16, 20000};

/* The second process has posted a receive that the request cannot use. */
static void expect_failed_receive(struct peer *peer, const struct endpoint *e,
				  struct request request, enum ibv_wc_status status,
				  enum ibv_wc_status receive_status)
{
	barrier(peer);
	if (is_first(peer)) {
		expect_failure(e, request, status, VENDOR_ANY);
	} else {
		struct ibv_wc wc = expect_completion(e->recv_cq, receive_status);

		assert_int_equal(wc.wr_id, 7);
		assert_int_equal(wc.qp_num, e->qp->qp_num);
		assert_int_equal(state_of(e->qp), IBV_QPS_ERR);
	}
}

static void send_and_receive(struct peer *peer, const struct endpoint *e, struct request request)
{
	expect_success(peer, e, request);
	if (!is_first(peer))
		assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).byte_len,
				 request.length);
	barrier(peer);
}

TEST_PAIR(send__fills_in_both_completions, .each = EACH_MEMORY | EACH_LINK)
{
	struct endpoint *e = connect_to(peer);

	for (size_t i = 0; i < COUNT(sizes) * 2; i++) {
		bool immediate = i % 2;
		uint32_t size = sizes[i / 2];

		if (is_first(peer)) {
			fill_pattern(e->buffer, size, i);
			struct ibv_wc wc = perform(
				e, IBV_WC_SUCCESS, immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
				.id = UINT64_MAX - i, .length = size, .immediate = 0x01020304);
			assert_int_equal(wc.opcode, IBV_WC_SEND);
			assert_int_equal(wc.wr_id, UINT64_MAX - i);
			assert_int_equal(wc.qp_num, e->qp->qp_num);
			continue;
		}
		post_receive(e, .id = UINT64_MAX / 3 + i);
		struct ibv_wc wc = expect_completion(e->recv_cq, IBV_WC_SUCCESS);
		assert_int_equal(wc.opcode, IBV_WC_RECV);
		assert_int_equal(wc.wr_id, UINT64_MAX / 3 + i);
		assert_int_equal(wc.qp_num, e->qp->qp_num);
		assert_int_equal(wc.byte_len, size);
		assert_int_equal(wc.wc_flags & ~(e->local.lid ? 0 : IBV_WC_GRH),
				 immediate ? IBV_WC_WITH_IMM : 0);
		assert_true(!immediate || wc.imm_data == 0x01020304);
		expect_pattern(e->buffer, size, i);
		expect_filled(e->buffer + size, 64, 0);
	}
}

TEST_PAIR(send__empty_still_consumes_a_receive)
{
	struct endpoint *e = connect_to(peer);
	struct ibv_send_wr send = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED},
			   *bad_send;
	struct ibv_recv_wr receive = {.wr_id = 1}, *bad_receive;

	if (is_first(peer)) {
		assert_ok(ibv_post_send(e->qp, &send, &bad_send));
		expect_completion(e->send_cq, IBV_WC_SUCCESS);
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = 0);
		return;
	}
	post_receive(e, .id = 0);
	assert_ok(ibv_post_recv(e->qp, &receive, &bad_receive));
	for (unsigned id = 0; id < 2; id++) {
		struct ibv_wc wc = expect_completion(e->recv_cq, IBV_WC_SUCCESS);

		assert_int_equal(wc.wr_id, id);
		assert_int_equal(wc.byte_len, 0);
	}
}

TEST_PAIR(receive__too_small_fails_both_ends, .each = EACH_MEMORY)
{
	struct endpoint *e = open_endpoint();

	for (size_t i = 0; i < COUNT(sizes); i++) {
		e = connect_to(peer, .beside = e);
		if (is_first(peer)) {
			memset(e->buffer, 1, sizes[i]);
		} else {
			post_receive(e, .id = 7, .length = sizes[i] - 1);
			post_receive(e, .id = 8);
		}
		expect_failed_receive(peer, e, REQUEST(e, IBV_WR_SEND, .length = sizes[i]),
				      IBV_WC_REM_INV_REQ_ERR, IBV_WC_LOC_LEN_ERR);
		if (!is_first(peer)) {
			assert_int_equal(expect_completion(e->recv_cq, IBV_WC_WR_FLUSH_ERR).wr_id,
					 8);
			assert_int_equal(e->buffer[sizes[i] - 1], 0);
		}
	}
}

TEST_PAIR(receive__with_a_bad_buffer_fails_when_a_message_comes, .each = EACH_MEMORY)
{
	enum {
		UNKNOWN,
		OUTSIDE,
		DEREGISTERED,
		READ_ONLY,
		OTHER_PD,
		FAULTS
	};
	struct endpoint *e = open_endpoint();

	for (size_t i = 0; i < FAULTS * COUNT(sizes); i++) {
		size_t fault = i % FAULTS;
		struct ibv_pd *pd = fault == OTHER_PD ? ibv_alloc_pd(e->context) : e->pd;
		struct ibv_mr *mr = register_memory(
			pd, e->buffer + 8, 30000, fault == READ_ONLY ? 0 : IBV_ACCESS_LOCAL_WRITE);

		e = connect_to(peer, .beside = e);
		if (!is_first(peer))
			post_receive(e, .id = 7, .local = e->buffer + (fault == OUTSIDE ? 0 : 8),
				     .length = 30000,
				     .lkey = fault == UNKNOWN ? BAD_KEY : mr->lkey);
		else
			memset(e->buffer, 1, e->setup.size);
		if (fault == DEREGISTERED)
			assert_ok(ibv_dereg_mr(mr));
		expect_failed_receive(peer, e, REQUEST(e, IBV_WR_SEND, .length = sizes[i / FAULTS]),
				      IBV_WC_REM_OP_ERR, IBV_WC_LOC_PROT_ERR);
	}
	if (!is_first(peer))
		expect_filled(e->buffer, e->setup.size, 0);
}

TEST_PAIR(receive__may_overhang_its_region_if_the_payload_fits)
{
	struct endpoint *e = connect_to(peer);

	for (size_t i = 0; i < COUNT(sizes); i++) {
		post_receive(e, .local = e->buffer + e->setup.size - sizes[i]);
		send_and_receive(peer, e, REQUEST(e, IBV_WR_SEND, .length = sizes[i]));
	}
}

TEST_PAIR(receive__missing_exhausts_a_finite_rnr_retry)
{
	for (int i = 0; i < 8; i++) {
		struct endpoint *e =
			connect_to(peer, .rnr_retry = i & 1 ? 3 : 0, .with_srq = i & 2);

		expect_local_failure(peer, e,
				     REQUEST(e, i & 4 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE_WITH_IMM),
				     IBV_WC_RNR_RETRY_EXC_ERR, VENDOR_RNR);
	}
}

TEST_PAIR(receive__missing_waits_for_ever_with_rnr_retry_7, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);

	if (is_first(peer)) {
		words_of(e)[0] = 5;
		post(e, IBV_WR_SEND, .id = 1);
		post(e, IBV_WR_RDMA_WRITE, .id = 2, .remote = e->remote.address + 8);
		expect_no_completion(e->send_cq);
		barrier(peer);
		barrier(peer); /* asleep, so the device must retry by itself */
		assert_int_equal(expect_completion(e->send_cq, IBV_WC_SUCCESS).wr_id, 1);
		assert_int_equal(expect_completion(e->send_cq, IBV_WC_SUCCESS).wr_id, 2);
		return;
	}
	barrier(peer);
	assert_int_equal(load_word(e->buffer + 8), 0);
	post_receive(e, .length = 8);
	expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	wait_until(load_word(e->buffer + 8) == 5);
	barrier(peer);
}

TEST_PAIR(write_with_imm__consumes_a_receive_without_touching_it, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);
	const uint32_t lengths[] = {0, 5, 20000};

	for (size_t i = 0; i < COUNT(lengths); i++) {
		if (is_first(peer)) {
			fill_pattern(e->buffer, lengths[i], i);
			struct ibv_wc wc = perform(
				e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE_WITH_IMM, .length = lengths[i],
				.remote = e->remote.address + 64, .immediate = 99);
			assert_int_equal(wc.opcode, IBV_WC_RDMA_WRITE);
		} else {
			post_receive(e, .length = 4, .lkey = i ? e->mr->lkey : BAD_KEY);
			struct ibv_wc wc = expect_completion(e->recv_cq, IBV_WC_SUCCESS);
			assert_int_equal(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
			assert_int_equal(wc.wc_flags, IBV_WC_WITH_IMM);
			assert_int_equal(wc.imm_data, 99);
			assert_int_equal(wc.byte_len, lengths[i]);
			expect_filled(e->buffer, 64, 0);
			expect_pattern(e->buffer + 64, lengths[i], i);
		}
		barrier(peer);
	}
}

TEST_PAIR(write_with_imm__bad_rkey_fails_the_receive)
{
	struct endpoint *e = connect_to(peer);

	post_receive(e, .id = 7);
	expect_failed_receive(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE_WITH_IMM, .rkey = BAD_KEY),
			      IBV_WC_REM_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR);
}

TEST_PAIR(srq__checks_receives_against_its_own_pd)
{
	struct endpoint *first = open_endpoint(.with_srq = true), other_pd = *first;

	other_pd.pd = ibv_alloc_pd(first->context);
	other_pd.mr = register_memory(other_pd.pd, first->buffer, first->setup.size, FULL_ACCESS);
	struct endpoint *e = connect_to(peer, .beside = &other_pd);

	post_receive(e, .lkey = first->mr->lkey);
	send_and_receive(peer, e, REQUEST(e, IBV_WR_SEND));
	post_receive(e, .id = 7);
	expect_failed_receive(peer, e, REQUEST(e, IBV_WR_SEND), IBV_WC_REM_OP_ERR,
			      IBV_WC_LOC_PROT_ERR);
}

TEST_PAIR(srq__limit_fires_once_below_the_limit)
{
	struct endpoint *e = connect_to(peer, .with_srq = true);
	struct ibv_srq_attr attributes = {.srq_limit = 3};

	for (int i = 0; i < 5; i++)
		post_receive(e);
	assert_ok(ibv_modify_srq(e->srq, &attributes, IBV_SRQ_LIMIT));
	for (int left = 4; left >= 1; left--) {
		send_and_receive(peer, e, REQUEST(e, IBV_WR_SEND));
		if (is_first(peer))
			continue;
		if (left == 2)
			assert_ptr_equal(
				expect_event(e->context, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq,
				e->srq);
		else
			expect_no_event(e->context);
		assert_ok(ibv_query_srq(e->srq, &attributes));
		assert_int_equal(attributes.srq_limit, left > 2 ? 3 : 0);
	}
}

TEST_PAIR(srq__limit_wakes_an_owner_that_never_polls)
{
	struct endpoint *e = connect_to(peer, .with_srq = true);

	post_receive(e);
	assert_ok(ibv_modify_srq(e->srq, &(struct ibv_srq_attr){.srq_limit = 1}, IBV_SRQ_LIMIT));
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND));
	if (!is_first(peer))
		expect_event(e->context, IBV_EVENT_SRQ_LIMIT_REACHED);
}

TEST_PAIR(srq__keeps_its_receives_when_a_qp_fails)
{
	struct endpoint *failing = connect_to(peer, .with_srq = true);
	struct endpoint *e = connect_to(peer, .beside = failing);

	post_receive(e);
	force_state(failing->qp, IBV_QPS_ERR);
	assert_ptr_equal(expect_event(e->context, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp,
			 failing->qp);
	expect_no_completion(e->recv_cq);
	send_and_receive(peer, e, REQUEST(e, IBV_WR_SEND));
}

TEST_PAIR(srq__refuses_overfilling_and_post_recv)
{
	struct endpoint *e = connect_to(peer, .with_srq = true, .depth = 10);
	struct ibv_recv_wr receive = {0}, *bad;
	struct ibv_srq_attr granted;

	assert_int_equal(ibv_post_recv(e->qp, &receive, &bad), EINVAL);
	assert_ok(ibv_query_srq(e->srq, &granted));
	assert_true(granted.max_wr >= 10);
	for (uint32_t i = 0; i < granted.max_wr; i++)
		post_receive(e);
	assert_int_equal(try_post_receive(e), ENOMEM);
	send_and_receive(peer, e, REQUEST(e, IBV_WR_SEND));
	if (!is_first(peer))
		post_receive(e);
}
