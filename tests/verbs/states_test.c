/* The QP state machine, at both ends of a connection. */
#include "verbs/common.h"

static void expect_silence(struct peer *peer, const struct endpoint *e, enum ibv_wr_opcode opcode)
{
	barrier(peer);
	if (is_first(peer)) {
		words_of(e)[0] = 1;
		expect_failure(e, REQUEST(e, opcode), IBV_WC_RETRY_EXC_ERR, VENDOR_RETRY);
	}
	barrier(peer);
	assert_true(is_first(peer) || load_word(e->buffer) == 0);
}

TEST_PAIR(post__is_refused_before_its_state)
{
	struct endpoint *e = connect_to(peer, .state = IBV_QPS_RESET, .send_ops = RC_SEND_OPS);
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	build_request(e, REQUEST(e, IBV_WR_SEND), &wr, &sge);
	for (enum ibv_qp_state state = IBV_QPS_RESET; state < IBV_QPS_RTS; state++) {
		advance_to(e, state);
		assert_int_equal(try_post(e, IBV_WR_SEND), ENOMEM);
		assert_int_equal(post_by_builders(e->qp, &wr), EINVAL);
		assert_int_equal(try_post_receive(e), state == IBV_QPS_RESET ? EINVAL : 0);
	}
	advance_to(e, IBV_QPS_RTS);
	expect_no_completion(e->send_cq);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND));
}

TEST_PAIR(responder__works_in_rtr, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .state = is_first(peer) ? IBV_QPS_RTS : IBV_QPS_RTR);

	post_receive(e);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND));
	each_one_sided(opcode)
		expect_success(peer, e, REQUEST(e, opcode));
	if (!is_first(peer)) {
		expect_completion(e->recv_cq, IBV_WC_SUCCESS);
		assert_ptr_equal(expect_event(e->context, IBV_EVENT_COMM_EST).element.qp, e->qp);
		expect_no_event(e->context);
	}
}

TEST_PAIR(responder__is_silent_unless_ready, .each = EACH_MEMORY)
{
	enum {
		IN_RESET,
		IN_INIT,
		IN_ERROR,
		DESTROYED,
		SITUATIONS
	};
	struct endpoint *e = open_endpoint();

	for (int i = 0; i < SITUATIONS * 2; i++) {
		e = connect_to(peer, .beside = e, SHORT_TIMEOUT);
		if (!is_first(peer) && i / 2 == DESTROYED)
			close_endpoint(e);
		else if (!is_first(peer))
			force_state(e->qp, i / 2 == IN_ERROR ? IBV_QPS_ERR : IBV_QPS_RESET);
		if (!is_first(peer) && i / 2 == IN_INIT) {
			advance_to(e, IBV_QPS_INIT);
			post_receive(e);
		}
		expect_silence(peer, e, i % 2 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE);
	}
}

TEST_PAIR(responder__may_become_ready_in_time)
{
	struct endpoint *e = connect_to(peer, .timeout = 17,
					.state = is_first(peer) ? IBV_QPS_RTS : IBV_QPS_INIT);

	if (is_first(peer)) {
		post(e, IBV_WR_RDMA_WRITE);
		expect_no_completion(e->send_cq);
	}
	barrier(peer);
	advance_to(e, IBV_QPS_RTS);
	if (is_first(peer))
		expect_completion(e->send_cq, IBV_WC_SUCCESS);
}

TEST_PAIR(path__that_leads_elsewhere_is_silent, .each = EACH_LINK)
{
	enum {
		WRONG_QP,
		WRONG_ADDRESS,
		NO_WAY_BACK,
		MISTAKES
	};
	struct endpoint *e = open_endpoint();

	for (int mistake = 0; mistake < MISTAKES; mistake++) {
		e = connect_to(peer, .beside = e, .state = IBV_QPS_INIT, SHORT_TIMEOUT);
		if (mistake == (is_first(peer) ? WRONG_QP : NO_WAY_BACK))
			e->remote.qpn ^= 0x400000;
		if (mistake == WRONG_ADDRESS && is_first(peer)) {
			e->remote.lid += e->remote.lid ? 100 : 0;
			e->remote.gid.raw[14] ^= 0x55;
		}
		struct ibv_qp_attr attributes;
		int mask = transition_to(e, IBV_QPS_RTR, &attributes);
		int error = ibv_modify_qp(e->qp, &attributes, mask);

		/* On Ethernet the kernel resolves the address here, and may already fail. */
		assert_true(!error || (mistake == WRONG_ADDRESS && !e->local.lid));
		if (error + exchange_number(peer, error))
			continue;
		advance_to(e, IBV_QPS_RTS);
		expect_silence(peer, e, IBV_WR_RDMA_READ);
	}
}

TEST_PAIR(path__between_the_two_ports, .each = EACH_LINK)
{
	struct endpoint *e = connect_to(peer, .port = is_first(peer) ? 1 : last_port());

	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE));
}

/* The responder expects the requester's PSN plus this. */
static struct endpoint *connect_with_skew(struct peer *peer, int skew)
{
	struct endpoint *e = connect_to(peer, .state = IBV_QPS_INIT, SHORT_TIMEOUT);

	e->remote.psn += skew;
	advance_to(e, IBV_QPS_RTS);
	if (!is_first(peer))
		post_receive(e);
	return e;
}

TEST_PAIR(psn__ahead_meets_silence)
{
	expect_silence(peer, connect_with_skew(peer, -100), IBV_WR_RDMA_WRITE);
	expect_silence(peer, connect_with_skew(peer, -100), IBV_WR_SEND);
}

TEST_PAIR(psn__behind_is_acknowledged_and_only_a_read_is_executed)
{
	struct endpoint *e = connect_with_skew(peer, 100);

	words_of(e)[0] = is_first(peer) ? 1 : 2;
	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE));
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND));
	expect_no_completion(e->recv_cq);
	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_READ));
	assert_int_equal(words_of(e)[0], 2);
	/* The responder has saved no result for an atomic that it never saw. */
	if (is_first(peer))
		expect_failure(e, REQUEST(e, IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 1),
			       IBV_WC_RETRY_EXC_ERR, VENDOR_RETRY);
	barrier(peer);
	assert_int_equal(load_word(e->buffer), 2);
}

TEST_PAIR(psn__wraps_and_advances_by_packets)
{
	struct endpoint *e = connect_to(peer, .psn = 0xfffffe);
	struct ibv_qp_init_attr initial;
	struct ibv_qp_attr attributes;

	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE, .length = 3000));
	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_READ, .length = 1025));
	assert_ok(ibv_query_qp(e->qp, &attributes, IBV_QP_SQ_PSN | IBV_QP_RQ_PSN, &initial));
	assert_int_equal(is_first(peer) ? attributes.sq_psn : attributes.rq_psn, 3);
}

TEST_PAIR(flush__follows_the_first_failure_and_has_no_effect, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);
	const enum ibv_wc_status statuses[] = {IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR,
					       IBV_WC_WR_FLUSH_ERR, IBV_WC_WR_FLUSH_ERR};
	struct request writes[COUNT(statuses)];

	if (is_first(peer)) {
		words_of(e)[0] = 1;
		for (size_t i = 0; i < COUNT(writes); i++)
			writes[i] = REQUEST(e, IBV_WR_RDMA_WRITE, .id = i,
					    .remote = e->remote.address + 8 * i,
					    .flags = i ? 0 : IBV_SEND_SIGNALED);
		writes[1].lkey = BAD_KEY;
		post_receive(e, .id = 10);
		post_chain(e, writes, COUNT(writes));
		for (size_t i = 0; i < COUNT(writes); i++)
			assert_int_equal(expect_completion(e->send_cq, statuses[i]).wr_id, i);
		expect_failure(e, writes[2], IBV_WC_WR_FLUSH_ERR, VENDOR_FLUSH);
		post_receive(e, .id = 11);
		for (unsigned id = 10; id <= 11; id++)
			assert_int_equal(expect_completion(e->recv_cq, IBV_WC_WR_FLUSH_ERR).wr_id,
					 id);
	}
	barrier(peer);
	assert_int_equal(load_word(e->buffer), 1);
	expect_filled(e->buffer + 8, 64, 0);
}

TEST_PAIR(flush__keeps_the_messages_that_had_arrived, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);

	for (unsigned id = 0; id < 4; id++)
		post_receive(e, .id = id);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND));
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND, .length = 20000));
	force_state(e->qp, IBV_QPS_ERR);
	for (unsigned id = 0; id < 4; id++)
		assert_int_equal(expect_completion(e->recv_cq, id < 2 && !is_first(peer)
								       ? IBV_WC_SUCCESS
								       : IBV_WC_WR_FLUSH_ERR)
					 .wr_id,
				 id);
}

TEST_PAIR(reset__forgets_all_work_and_the_qp_serves_again, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .depth = 4);

	for (unsigned round = 0; round < 10; round++) {
		post_receive(e, .id = round, .local = e->buffer + 64, .length = 64);
		assert_int_equal(perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .id = round).wr_id, round);
		assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).wr_id, round);

		post_receive(e, .id = 100, .local = e->buffer + 64, .length = 64);
		barrier(peer);
		post(e, IBV_WR_SEND, .id = 101);
		post(e, IBV_WR_SEND, .id = 102);
		barrier(peer);
		if (round % 2)
			force_state(e->qp, IBV_QPS_ERR);
		force_state(e->qp, IBV_QPS_RESET);
		connect_endpoint(peer, e);
	}
}

TEST_PAIR(modify_qp__needs_each_required_attribute, .each = EACH_LINK)
{
	const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};

	for (size_t i = 0; i < COUNT(types); i++) {
		struct endpoint *e = connect_to(peer, .type = types[i], .state = IBV_QPS_RESET);

		for (enum ibv_qp_state next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++) {
			struct ibv_qp_attr attributes;
			int mask = transition_to(e, next, &attributes);

			for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1)
				if (mask & bit)
					assert_int_equal(
						ibv_modify_qp(e->qp, &attributes, mask & ~bit),
						EINVAL);
			assert_int_equal(
				ibv_modify_qp(e->qp, &attributes,
					      mask | (types[i] == IBV_QPT_UD ? IBV_QP_TIMEOUT
									     : IBV_QP_QKEY)),
				EINVAL);
			assert_int_equal(state_of(e->qp), next - 1);
			advance_to(e, next);
		}
		post_receive(e);
		expect_success(peer, e, REQUEST(e, IBV_WR_SEND));
	}
}

TEST_PAIR(modify_qp__refuses_illegal_transitions)
{
	const enum ibv_qp_state illegal[][2] = {
		{IBV_QPS_RESET, IBV_QPS_RTR},
		{IBV_QPS_RESET, IBV_QPS_RTS},
		{IBV_QPS_INIT, IBV_QPS_RTS},
		{IBV_QPS_INIT, IBV_QPS_SQD},
		{IBV_QPS_RTR, IBV_QPS_INIT},
		{IBV_QPS_RTR, IBV_QPS_RTR},
		{IBV_QPS_RTS, IBV_QPS_RTR},
		{IBV_QPS_RTS, IBV_QPS_SQE},
		{IBV_QPS_ERR, IBV_QPS_RTS},
		{IBV_QPS_ERR, IBV_QPS_INIT},
		{IBV_QPS_RTS, 99},
	};
	struct endpoint *e = connect_to(peer);

	for (size_t i = 0; i < COUNT(illegal); i++) {
		struct ibv_qp_attr attributes;
		int mask = transition_to(e, illegal[i][1], &attributes);

		force_state(e->qp, IBV_QPS_RESET);
		advance_to(e, illegal[i][0] == IBV_QPS_ERR ? IBV_QPS_RTS : illegal[i][0]);
		if (illegal[i][0] == IBV_QPS_ERR)
			force_state(e->qp, IBV_QPS_ERR);
		assert_int_equal(ibv_modify_qp(e->qp, &attributes, mask), EINVAL);
		assert_int_equal(ibv_modify_qp(e->qp, &attributes, IBV_QP_STATE), EINVAL);
		assert_int_equal(state_of(e->qp), illegal[i][0]);
	}
}

TEST_PAIR(query_qp__returns_what_was_set)
{
	struct endpoint *e =
		connect_to(peer, .timeout = 19, .retry_count = 5, .rnr_retry = 6, .rnr_timer = 12,
			   .reads = 4, .dest_reads = 8, .mtu = IBV_MTU_512, .port = last_port());
	struct ibv_qp_init_attr initial;
	struct ibv_qp_attr got;

	assert_ok(ibv_query_qp(e->qp, &got, (IBV_QP_DEST_QPN << 1) - 1, &initial));
	assert_true(got.timeout == 19 && got.retry_cnt == 5 && got.rnr_retry == 6);
	assert_true(got.min_rnr_timer == 12 && got.max_rd_atomic == 4 &&
		    got.max_dest_rd_atomic == 8);
	assert_true(got.path_mtu == IBV_MTU_512 && got.port_num == last_port());
	assert_true(got.dest_qp_num == e->remote.qpn && got.ah_attr.dlid == e->remote.lid);
	assert_int_equal(got.qp_access_flags, REMOTE_ACCESS);
	assert_memory_equal(&initial.cap, &e->cap, sizeof(e->cap));
	assert_true(initial.send_cq == e->send_cq && initial.recv_cq == e->recv_cq);
}

TEST_PAIR(sqd__finishes_what_began_and_holds_the_rest, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);
	struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};

	if (!is_first(peer)) {
		barrier(peer);
		post_receive(e);
		barrier(peer);
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ);
		barrier(peer);
		return;
	}
	post(e, IBV_WR_SEND, .id = 1);
	assert_ok(ibv_modify_qp(e->qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	post(e, IBV_WR_RDMA_WRITE, .id = 2);
	expect_no_event(e->context);
	barrier(peer);
	assert_ptr_equal(expect_event(e->context, IBV_EVENT_SQ_DRAINED).element.qp, e->qp);
	assert_int_equal(expect_completion(e->send_cq, IBV_WC_SUCCESS).wr_id, 1);
	barrier(peer);
	expect_no_completion(e->send_cq);
	barrier(peer);
	force_state(e->qp, IBV_QPS_RTS);
	assert_int_equal(expect_completion(e->send_cq, IBV_WC_SUCCESS).wr_id, 2);
}
