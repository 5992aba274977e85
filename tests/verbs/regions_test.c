/* Regions beyond the plain kind: re-registered, on demand, on the device, and null. */
#include "verbs/common.h"

TEST_PAIR(rereg_mr__changes_range_rights_and_pd, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);
	const size_t size = 8 * page_size();
	uint8_t *before = map_pages(size), *after = map_pages(size);
	struct ibv_mr *mr = register_memory(e->pd, before, size, FULL_ACCESS);
	struct request write = REQUEST(e, IBV_WR_RDMA_WRITE, .length = 100);
	uint64_t old_address = exchange_number(peer, (uintptr_t)before);

	fill_pattern(e->buffer, 100, 1);
	write.rkey = exchange_number(peer, mr->rkey);
	write.remote = old_address;
	expect_success(peer, e, write);

	assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, after, size, 0));
	assert_ptr_equal(mr->addr, after);
	write.rkey = exchange_number(peer, mr->rkey);
	expect_refusal(peer, e, write, IBV_WC_REM_ACCESS_ERR);
	write.remote = exchange_number(peer, (uintptr_t)after);
	e = connect_to(peer, .beside = e);
	expect_success(peer, e, write);
	if (!is_first(peer)) {
		expect_pattern(before, 100, 1);
		expect_pattern(after, 100, 1);
	}

	assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
			       IBV_ACCESS_REMOTE_READ));
	write.rkey = exchange_number(peer, mr->rkey);
	expect_refusal(peer, e, write, IBV_WC_REM_ACCESS_ERR);

	struct ibv_pd *other = ibv_alloc_pd(e->context);
	assert_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS, other, NULL,
			       0, FULL_ACCESS));
	write.rkey = exchange_number(peer, mr->rkey);
	expect_refusal(peer, connect_to(peer, .beside = e), write, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(ibv_dealloc_pd(other), EBUSY);
	assert_ok(ibv_dereg_mr(mr));
	assert_ok(ibv_dealloc_pd(other));
}

TEST_PAIR(on_demand__follows_what_is_mapped_now, .each = EACH_MEMORY)
{
	const size_t size = 8 * page_size();
	struct endpoint *e = connect_to(peer);
	uint8_t *memory = map_pages(size);
	struct ibv_mr *mr =
		register_memory(e->pd, memory, size, FULL_ACCESS | IBV_ACCESS_ON_DEMAND);
	struct request write = REQUEST(e, IBV_WR_RDMA_WRITE, .length = 5000);

	write.rkey = exchange_number(peer, mr->rkey);
	write.remote = exchange_number(peer, (uintptr_t)memory);
	for (int round = 0; round < 2; round++) {
		assert_ptr_equal(mmap(memory, size, PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
				 memory);
		fill_pattern(e->buffer, 5000, round);
		expect_success(peer, e, write);
		expect_pattern(is_first(peer) ? e->buffer : memory, 5000, round);
	}
	assert_ok(mprotect(memory, size, PROT_NONE));
	expect_refusal(peer, e, write, IBV_WC_REM_ACCESS_ERR);
	e = connect_to(peer, .beside = e);
	expect_local_failure(peer, e,
			     REQUEST(e, IBV_WR_RDMA_WRITE, .local = memory, .lkey = mr->lkey),
			     IBV_WC_LOC_PROT_ERR, VENDOR_ANY);
}

TEST_PAIR(on_demand__implicit_covers_every_address, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);
	struct ibv_mr *mr =
		register_memory(e->pd, NULL, SIZE_MAX, FULL_ACCESS | IBV_ACCESS_ON_DEMAND);
	uint32_t rkey = exchange_number(peer, mr->rkey);
	uint64_t counter = 40, result = 0;
	uint8_t *later = map_pages(20000);
	uint64_t remote = exchange_number(peer, (uintptr_t)&counter);

	perform(e, IBV_WC_SUCCESS, IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 2, .local = &result,
		.lkey = mr->lkey, .remote = remote, .rkey = rkey);
	post_receive(e, .local = later, .length = 20000, .lkey = mr->lkey);
	fill_pattern(e->buffer, 20000, 1);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .length = 20000, .lkey = mr->lkey);
	expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	expect_pattern(later, 20000, 1);
	assert_true(result == 40 && load_word(&counter) == 42);
	expect_refusal(peer, e, REQUEST(e, IBV_WR_RDMA_READ, .remote = 8, .rkey = rkey),
		       IBV_WC_REM_ACCESS_ERR);
}

TEST(advise_mr__needs_an_on_demand_range)
{
	struct endpoint *e = open_endpoint();
	struct ibv_mr *mr =
		register_memory(e->pd, e->buffer, 8192, FULL_ACCESS | IBV_ACCESS_ON_DEMAND);
	struct ibv_sge good = {e->local.address, 8192, mr->lkey},
		       bad[] = {
			       {e->local.address, 8193, mr->lkey},
			       {e->local.address, 8192, e->mr->lkey},
			       {e->local.address, 8192, BAD_KEY},
		       };

	assert_ok(ibv_advise_mr(e->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
				IBV_ADVISE_MR_FLAG_FLUSH, &good, 1));
	for (size_t i = 0; i < COUNT(bad); i++)
		assert_int_not_equal(ibv_advise_mr(e->pd, IBV_ADVISE_MR_ADVICE_PREFETCH,
						   IBV_ADVISE_MR_FLAG_FLUSH, &bad[i], 1),
				     0);
}

TEST_PAIR(device_memory__is_reached_from_offset_zero, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);
	struct ibv_dm *memory =
		ibv_alloc_dm(e->context, &(struct ibv_alloc_dm_attr){.length = 8192});
	uint8_t bytes[256];

	assert_non_null(memory);
	struct ibv_mr *mr =
		ibv_reg_dm_mr(e->pd, memory, 1024, 4096, FULL_ACCESS | IBV_ACCESS_ZERO_BASED);
	assert_non_null(mr);
	fill_pattern(bytes, sizeof(bytes), is_first(peer));
	assert_ok(ibv_memcpy_to_dm(memory, 1024, bytes, sizeof(bytes)));
	uint32_t rkey = exchange_number(peer, mr->rkey);

	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .local = NULL, .lkey = mr->lkey,
		.length = sizeof(bytes), .remote = 512, .rkey = rkey);
	barrier(peer);
	assert_ok(ibv_memcpy_from_dm(bytes, memory, 1024 + 512, sizeof(bytes)));
	expect_pattern(bytes, sizeof(bytes), !is_first(peer));
	assert_int_equal(ibv_memcpy_to_dm(memory, 8192 - 4, bytes, 8), EFAULT);
	assert_int_equal(ibv_free_dm(memory), EBUSY);
	assert_ok(ibv_dereg_mr(mr));
	assert_ok(ibv_free_dm(memory));
}

TEST_PAIR(null_mr__reads_as_zeros_and_discards_writes, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);
	struct ibv_mr *mr = ibv_alloc_null_mr(e->pd);

	assert_non_null(mr);
	memset(e->buffer, 1, 30000);
	post_receive(e, .lkey = mr->lkey);
	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE, .lkey = mr->lkey, .length = 20000));
	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_READ, .lkey = mr->lkey, .length = 20000));
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND, .length = 20000));
	if (!is_first(peer))
		assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).byte_len, 20000);
	expect_filled(e->buffer, 20000, is_first(peer));
	assert_ok(ibv_dereg_mr(mr));
}

TEST_PAIR(parent_domain__shares_the_keys_of_its_pd)
{
	struct endpoint child = *open_endpoint();
	struct ibv_parent_domain_init_attr wanted = {
		.pd = child.pd, .td = ibv_alloc_td(child.context, &(struct ibv_td_init_attr){0})};

	assert_non_null(wanted.td);
	child.pd = ibv_alloc_parent_domain(child.context, &wanted);
	assert_non_null(child.pd);
	struct endpoint *e = connect_to(peer, .beside = &child);

	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE));
	assert_int_equal(ibv_dealloc_td(wanted.td), EBUSY);
	close_endpoint(e);
	assert_ok(ibv_dealloc_pd(child.pd));
	assert_ok(ibv_dealloc_td(wanted.td));
}
