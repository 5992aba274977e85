/* Atomics, and the limits on outstanding READs. */
#include "verbs/common.h"

TEST_PAIR(atomic__returns_the_old_value, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);
	const struct {
		enum ibv_wr_opcode opcode;
		uint64_t compare_add, swap, before, after;
	} steps[] = {
		{IBV_WR_ATOMIC_FETCH_AND_ADD, 0x100000001, 0, 0, 0x100000001},
		{IBV_WR_ATOMIC_CMP_AND_SWP, 1, 9, 0x100000001, 0x100000001},
		{IBV_WR_ATOMIC_CMP_AND_SWP, 0x100000001, UINT64_MAX, 0x100000001, UINT64_MAX},
		{IBV_WR_ATOMIC_FETCH_AND_ADD, 3, 0, UINT64_MAX, 2},
	};

	for (size_t i = 0; i < COUNT(steps); i++) {
		if (is_first(peer)) {
			struct ibv_wc wc =
				perform(e, IBV_WC_SUCCESS, steps[i].opcode, .local = e->buffer + 3,
					.compare_add = steps[i].compare_add, .swap = steps[i].swap);

			assert_int_equal(wc.opcode, steps[i].opcode == IBV_WR_ATOMIC_CMP_AND_SWP
							    ? IBV_WC_COMP_SWAP
							    : IBV_WC_FETCH_ADD);
			assert_int_equal(wc.byte_len, 8);
			assert_memory_equal(e->buffer + 3, &steps[i].before, 8);
		}
		barrier(peer);
		assert_true(is_first(peer) || load_word(e->buffer) == steps[i].after);
		barrier(peer);
	}
}

TEST_PAIR(atomic__misaligned_outranks_bad_keys)
{
	struct endpoint *e = open_endpoint();

	for (int i = 0; i < 6; i++) {
		e = connect_to(peer, .beside = e);
		expect_refusal(
			peer, e,
			REQUEST(e, i % 2 ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD,
				.remote = e->remote.address + 1 + i, .compare_add = !(i % 2),
				.swap = 1, .rkey = i / 2 == 1 ? BAD_KEY : e->remote.rkey,
				.lkey = i / 2 == 2 ? BAD_KEY : e->mr->lkey),
			IBV_WC_REM_INV_REQ_ERR);
	}
	expect_filled(e->buffer, 64, 0);
}

/* libmlx5 passes a length of 8 to the adapter, whatever the entry says. */
TEST_PAIR(atomic__tolerates_a_result_buffer_of_another_size)
{
	struct endpoint *e = connect_to(peer);

	memset(e->buffer, !is_first(peer), 32);
	expect_success(peer, e, REQUEST(e, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 4));
	expect_success(peer, e, REQUEST(e, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 16));
	expect_filled(e->buffer, 8, 1);
	expect_filled(e->buffer + 8, 24, !is_first(peer));
}

TEST_PAIR(read_depth__responder_with_no_resources_refuses)
{
	struct endpoint *e = open_endpoint();

	each_one_sided(opcode) {
		e = connect_to(peer, .beside = e, .dest_reads = 0);
		if (opcode == IBV_WR_RDMA_WRITE)
			expect_success(peer, e, REQUEST(e, opcode));
		else
			expect_refusal(peer, e, REQUEST(e, opcode), IBV_WC_REM_INV_REQ_ERR);
	}
}

TEST_PAIR(read_depth__requester_holds_back_beyond_its_own_limit, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .reads = 1, .dest_reads = 1);
	struct request reads[32];

	for (size_t i = 0; i < COUNT(reads); i++)
		reads[i] = REQUEST(e, IBV_WR_RDMA_READ, .id = i, .local = e->buffer + 4096,
				   .length = 2000);
	post_chain(e, reads, COUNT(reads));
	for (size_t i = 0; i < COUNT(reads); i++) {
		struct ibv_wc wc = expect_completion(e->send_cq, IBV_WC_SUCCESS);

		assert_int_equal(wc.wr_id, i);
		assert_int_equal(wc.opcode, IBV_WC_RDMA_READ);
		assert_int_equal(wc.byte_len, 2000);
	}
}

/* The first failure among so many completions, or else the last of them. */
static struct ibv_wc last_of_chain(const struct endpoint *e, size_t count)
{
	struct ibv_wc wc = next_completion(e->send_cq);

	while (--count && wc.status == IBV_WC_SUCCESS)
		wc = next_completion(e->send_cq);
	return wc;
}

TEST_PAIR(read_depth__more_in_flight_than_the_responder_allows)
{
	struct endpoint *e = connect_to(peer, .reads = 16, .dest_reads = 2);
	struct request reads[32];
	struct ibv_wc wc;

	if (!is_first(peer)) {
		expect_event(e->context, IBV_EVENT_QP_REQ_ERR);
		return;
	}
	for (size_t i = 0; i < COUNT(reads); i++) {
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ);
		reads[i] = REQUEST(e, IBV_WR_RDMA_READ, .id = i);
	}
	/* Requests that a slow machine spreads out are never in flight together. */
	wait_until(
		(post_chain(e, reads, COUNT(reads)), wc = last_of_chain(e, COUNT(reads))).status);
	assert_int_equal(wc.status, IBV_WC_REM_INV_REQ_ERR);
	assert_in_range(wc.wr_id, 2, COUNT(reads));
}

TEST_PAIR(atomic_write__stores_one_word, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .send_ops = IBV_QP_EX_WITH_ATOMIC_WRITE);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(e->qp);
	uint64_t value = 0x1122334455667788;

	for (int misaligned = 0; misaligned < 2; misaligned++) {
		ibv_wr_start(qp);
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_atomic_write(qp, e->remote.rkey, e->remote.address + misaligned, &value);
		assert_ok(ibv_wr_complete(qp));
		struct ibv_wc wc = expect_completion(e->send_cq, misaligned ? IBV_WC_REM_INV_REQ_ERR
									    : IBV_WC_SUCCESS);
		assert_true(misaligned || wc.opcode == IBV_WC_ATOMIC_WRITE);
		if (misaligned)
			break;
		barrier(peer);
		assert_int_equal(load_word(e->buffer), value);
		if (!is_first(peer))
			break;
	}
}
