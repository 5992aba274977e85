/* Local and remote keys: ranges, rights and protection domains. */
#include "verbs/common.h"

static struct ibv_mr *register_in_another_pd(const struct endpoint *e)
{
	return register_memory(ibv_alloc_pd(e->context), e->buffer, e->setup.size, FULL_ACCESS);
}

TEST_PAIR(lkey__unknown_fails_only_the_requester, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);

	post_receive(e);
	expect_local_failure(peer, e, REQUEST(e, IBV_WR_SEND, .lkey = BAD_KEY), IBV_WC_LOC_PROT_ERR,
			     VENDOR_LOCAL_KEY);
	if (!is_first(peer))
		expect_no_completion(e->recv_cq);
	each_one_sided(opcode) {
		e = connect_to(peer, .beside = e);
		expect_local_failure(peer, e, REQUEST(e, opcode, .lkey = BAD_KEY),
				     IBV_WC_LOC_PROT_ERR, VENDOR_LOCAL_KEY);
	}
}

TEST_PAIR(lkey__range_leaves_the_region)
{
	struct endpoint *e = open_endpoint();
	const struct {
		ptrdiff_t offset;
		uint32_t length;
	} ranges[] = {{-1, 8}, {1, 1 << 16}, {(1 << 16) - 7, 8}, {1 << 16, 1}};

	for (size_t i = 0; i < COUNT(ranges); i++) {
		e = connect_to(peer, .beside = e);
		expect_local_failure(peer, e,
				     REQUEST(e, IBV_WR_RDMA_WRITE,
					     .local = e->buffer + ranges[i].offset,
					     .length = ranges[i].length),
				     IBV_WC_LOC_PROT_ERR, VENDOR_LOCAL_RANGE);
	}
}

TEST_PAIR(lkey__results_need_local_write_and_sources_do_not)
{
	struct endpoint *e = connect_to(peer);
	uint32_t lkey = register_memory(e->pd, e->buffer, 64, 0)->lkey;

	post_receive(e);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND, .lkey = lkey));
	each_one_sided(opcode) {
		e = connect_to(peer, .beside = e);
		if (opcode == IBV_WR_RDMA_WRITE)
			expect_success(peer, e, REQUEST(e, opcode, .lkey = lkey));
		else
			expect_local_failure(peer, e, REQUEST(e, opcode, .lkey = lkey),
					     IBV_WC_LOC_PROT_ERR, VENDOR_LOCAL_ACCESS);
	}
}

TEST_PAIR(lkey__of_another_pd)
{
	struct endpoint *e = open_endpoint();
	uint32_t lkey = register_in_another_pd(e)->lkey;

	each_one_sided(opcode) {
		e = connect_to(peer, .beside = e);
		expect_local_failure(peer, e, REQUEST(e, opcode, .lkey = lkey), IBV_WC_LOC_PROT_ERR,
				     VENDOR_ANY);
	}
}

TEST_PAIR(lkey__deregistered_after_a_use)
{
	struct endpoint *e = connect_to(peer);
	struct ibv_mr *mr = register_memory(e->pd, e->buffer, 64, 0);
	struct request write = REQUEST(e, IBV_WR_RDMA_WRITE, .lkey = mr->lkey);

	expect_success(peer, e, write);
	assert_ok(ibv_dereg_mr(mr));
	register_memory(e->pd, e->buffer, 64, 0);
	expect_local_failure(peer, e, write, IBV_WC_LOC_PROT_ERR, VENDOR_LOCAL_KEY);
}

TEST_PAIR(lkey__bad_in_an_atomic_leaves_the_result_buffer_alone)
{
	struct endpoint *e = connect_to(peer);

	words_of(e)[0] = is_first(peer) ? 1 : 40;
	expect_local_failure(
		peer, e, REQUEST(e, IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 2, .lkey = BAD_KEY),
		IBV_WC_LOC_PROT_ERR, VENDOR_LOCAL_KEY);
	if (is_first(peer))
		assert_int_equal(words_of(e)[0], 1);
	else
		assert_true(words_of(e)[0] == 40 || words_of(e)[0] == 42);
}

TEST_PAIR(keys__both_bad_blames_the_one_used_first)
{
	struct endpoint *e = open_endpoint();

	each_one_sided(opcode) {
		e = connect_to(peer, .beside = e);
		struct request request = REQUEST(e, opcode, .lkey = BAD_KEY, .rkey = BAD_KEY);

		if (opcode == IBV_WR_RDMA_WRITE)
			expect_local_failure(peer, e, request, IBV_WC_LOC_PROT_ERR,
					     VENDOR_LOCAL_KEY);
		else
			expect_refusal(peer, e, request, IBV_WC_REM_ACCESS_ERR);
	}
}

TEST_PAIR(rkey__unknown_fails_both_ends, .each = EACH_MEMORY | EACH_LINK)
{
	struct endpoint *e = open_endpoint();
	const uint32_t keys[] = {BAD_KEY, 0, UINT32_MAX};

	each_one_sided(opcode)
		for (size_t i = 0; i < COUNT(keys); i++) {
			e = connect_to(peer, .beside = e);
			expect_refusal(peer, e, REQUEST(e, opcode, .rkey = keys[i]),
				       IBV_WC_REM_ACCESS_ERR);
		}
}

TEST_PAIR(rkey__of_another_pd)
{
	struct endpoint *e = open_endpoint();
	uint32_t rkey = exchange_number(peer, register_in_another_pd(e)->rkey);

	each_one_sided(opcode) {
		e = connect_to(peer, .beside = e);
		expect_refusal(peer, e, REQUEST(e, opcode, .rkey = rkey), IBV_WC_REM_ACCESS_ERR);
	}
}

TEST_PAIR(rkey__deregistered_after_a_use, .each = EACH_MEMORY)
{
	struct endpoint *e = open_endpoint();

	each_one_sided(opcode) {
		struct ibv_mr *mr = register_memory(e->pd, e->buffer, e->setup.size, FULL_ACCESS);
		uint32_t rkey = exchange_number(peer, mr->rkey);

		e = connect_to(peer, .beside = e);
		expect_success(peer, e, REQUEST(e, opcode, .rkey = rkey));
		assert_ok(ibv_dereg_mr(mr));
		register_memory(e->pd, e->buffer, e->setup.size, FULL_ACCESS);
		expect_refusal(peer, e, REQUEST(e, opcode, .rkey = rkey), IBV_WC_REM_ACCESS_ERR);
	}
}

TEST_PAIR(rkey__range_crosses_either_end, .each = EACH_MEMORY)
{
	enum {
		START = 1000,
		LENGTH = 30000
	};
	struct endpoint *e = open_endpoint();
	uint32_t rkey = exchange_number(
		peer, register_memory(e->pd, e->buffer + START, LENGTH, FULL_ACCESS)->rkey);
	const struct {
		enum ibv_wr_opcode opcode;
		uint64_t offset;
		uint32_t length;
	} requests[] = {
		{IBV_WR_RDMA_WRITE, START - 1, 8},
		{IBV_WR_RDMA_WRITE, START + 1, LENGTH},
		{IBV_WR_RDMA_WRITE, START + LENGTH, 1},
		{IBV_WR_RDMA_READ, START - 1, 8},
		{IBV_WR_RDMA_READ, START, LENGTH + 1},
		{IBV_WR_ATOMIC_FETCH_AND_ADD, START - 8, 8},
		{IBV_WR_ATOMIC_FETCH_AND_ADD, START + LENGTH, 8},
	};

	memset(e->buffer, is_first(peer), e->setup.size);
	for (size_t i = 0; i < COUNT(requests); i++) {
		e = connect_to(peer, .beside = e);
		struct request request = REQUEST(e, requests[i].opcode, .rkey = rkey,
						 .remote = e->remote.address + START);

		expect_success(peer, e, request);
		request.remote = e->remote.address + requests[i].offset;
		request.length = requests[i].length;
		request.compare_add = 1;
		expect_refusal(peer, e, request, IBV_WC_REM_ACCESS_ERR);
	}
	if (!is_first(peer)) {
		expect_filled(e->buffer, START, 0);
		expect_filled(e->buffer + START + LENGTH, 1000, 0);
	}
}

TEST_PAIR(rkey__range_wraps_around_the_address_space)
{
	struct endpoint *e = connect_to(peer);

	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE));
	expect_refusal(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE, .remote = UINT64_MAX - 3),
		       IBV_WC_REM_ACCESS_ERR);
}

TEST_PAIR(rkey__each_right_of_a_region_stands_alone)
{
	struct endpoint *e = open_endpoint();

	each_one_sided(granted) {
		struct ibv_mr *mr = register_memory(e->pd, e->buffer, 64,
						    IBV_ACCESS_LOCAL_WRITE | access_for(granted));
		uint32_t rkey = exchange_number(peer, mr->rkey);

		each_one_sided(opcode) {
			e = connect_to(peer, .beside = e);
			expect_success(peer, e, REQUEST(e, granted, .rkey = rkey));
			if (access_for(opcode) != access_for(granted))
				expect_refusal(peer, e, REQUEST(e, opcode, .rkey = rkey),
					       IBV_WC_REM_ACCESS_ERR);
		}
	}
}

TEST_PAIR(qp_access__is_checked_before_the_rkey)
{
	struct endpoint *e = open_endpoint();

	each_one_sided(opcode)
		for (int bad_key = 0; bad_key < 2; bad_key++) {
			e = connect_to(peer, .beside = e,
				       .qp_access = REMOTE_ACCESS & ~access_for(opcode));
			expect_refusal(
				peer, e,
				REQUEST(e, opcode, .rkey = bad_key ? BAD_KEY : e->remote.rkey),
				IBV_WC_REM_INV_REQ_ERR);
		}
}

TEST_PAIR(qp_access__withdrawn_while_connected, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);
	struct ibv_qp_attr read_only = {.qp_access_flags = IBV_ACCESS_REMOTE_READ};

	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE));
	assert_ok(ibv_modify_qp(e->qp, &read_only, IBV_QP_ACCESS_FLAGS));
	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_READ));
	expect_refusal(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE), IBV_WC_REM_INV_REQ_ERR);
}

TEST_PAIR(keys__are_not_checked_for_an_empty_request, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);

	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE, .length = 0, .rkey = BAD_KEY));
	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_READ, .length = 0, .rkey = BAD_KEY));
	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE, .length = 0, .remote = 1));
	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_READ, .length = 0, .remote = 1));
	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE, .length = 0, .lkey = BAD_KEY));
}

TEST_PAIR(dereg_mr__with_requests_in_flight, .each = EACH_MEMORY)
{
	struct endpoint *e = open_endpoint(.size = 1 << 20);
	const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};

	for (size_t i = 0; i < COUNT(opcodes); i++) {
		e = connect_to(peer, .beside = e);
		if (!is_first(peer))
			continue;
		uint8_t *memory = map_pages(e->setup.size);
		struct ibv_mr *mr = register_memory(e->pd, memory, e->setup.size, FULL_ACCESS);
		bool failed = false;

		for (int n = 0; n < 16; n++)
			post(e, opcodes[i], .local = memory, .lkey = mr->lkey,
			     .length = e->setup.size);
		assert_ok(ibv_dereg_mr(mr));
		assert_ok(mprotect(memory, e->setup.size, PROT_NONE));
		for (int n = 0; n < 16; n++) {
			enum ibv_wc_status status = next_completion(e->send_cq).status;

			if (failed)
				assert_int_equal(status, IBV_WC_WR_FLUSH_ERR);
			else if (status != IBV_WC_SUCCESS)
				assert_int_equal(status, IBV_WC_LOC_PROT_ERR);
			failed = status != IBV_WC_SUCCESS;
		}
	}
}

/* The device reuses the places of its table after a thousand or so. */
TEST_PAIR(rkey__stays_dead_when_its_place_is_reused)
{
	struct endpoint *e = connect_to(peer);
	struct ibv_mr *mr = register_memory(e->pd, e->buffer, 64, FULL_ACCESS);
	struct ibv_mr *others[1500];
	uint32_t dead = mr->rkey;

	assert_ok(ibv_dereg_mr(mr));
	for (size_t i = 0; i < COUNT(others); i++)
		others[i] = register_memory(e->pd, e->buffer, 64, FULL_ACCESS);
	for (size_t i = 0; i < COUNT(others); i++)
		assert_ok(ibv_dereg_mr(others[i]));
	for (size_t i = 0; i < COUNT(others); i++)
		mr = register_memory(e->pd, e->buffer, 64, FULL_ACCESS);
	uint32_t live = exchange_number(peer, mr->rkey);

	dead = exchange_number(peer, dead);
	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE, .rkey = live));
	expect_refusal(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE, .rkey = dead), IBV_WC_REM_ACCESS_ERR);
}
