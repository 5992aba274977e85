/* Memory windows. The second process owns them, and the first reaches through. */
#include "verbs/common.h"

#define BINDABLE (FULL_ACCESS | IBV_ACCESS_MW_BIND)
#define WINDOW_START 4096
#define WINDOW_LENGTH 1000

static struct ibv_mw *make_window(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct ibv_mw *window = ibv_alloc_mw(pd, type);

	assert_non_null(window);
	return window;
}

#define BINDING(e, ...)                                                        \
	((struct ibv_mw_bind_info){.mr = (e)->mr,                              \
				   .addr = (e)->local.address + WINDOW_START,  \
				   .length = WINDOW_LENGTH,                    \
				   .mw_access_flags = IBV_ACCESS_REMOTE_WRITE, \
				   __VA_ARGS__})

/* Returns the window's new key. */
static uint32_t bind_window(const struct endpoint *e, struct ibv_mw *window,
			    struct ibv_mw_bind_info binding, enum ibv_wc_status status)
{
	struct ibv_mw_bind call = {.send_flags = IBV_SEND_SIGNALED, .bind_info = binding};
	struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_BIND_MW,
				       .send_flags = IBV_SEND_SIGNALED,
				       .bind_mw = {window, ibv_inc_rkey(window->rkey), binding}};

	if (window->type == IBV_MW_TYPE_1) {
		assert_ok(ibv_bind_mw(e->qp, window, &call));
	} else {
		assert_ok(ibv_post_send(e->qp, &wr, &bad));
		window->rkey = wr.bind_mw.rkey;
	}
	struct ibv_wc wc = expect_completion(e->send_cq, status);
	assert_true(status != IBV_WC_SUCCESS || wc.opcode == IBV_WC_BIND_MW);
	return window->rkey;
}

/* Both processes bind; each gets the other's key. */
static uint32_t share_window(struct peer *peer, const struct endpoint *e, struct ibv_mw *window)
{
	return exchange_number(peer, bind_window(e, window, BINDING(e), IBV_WC_SUCCESS));
}

static struct request write_through(const struct endpoint *e, uint32_t key)
{
	return REQUEST(e, IBV_WR_RDMA_WRITE, .rkey = key, .length = WINDOW_LENGTH,
		       .remote = e->remote.address + WINDOW_START);
}

TEST_PAIR(bind__needs_rights_from_the_region)
{
	struct endpoint *e = open_endpoint(.access = BINDABLE);
	struct ibv_mr *unbindable = register_memory(e->pd, e->buffer, 8192, FULL_ACCESS);
	struct ibv_mr *read_only = register_memory(e->pd, e->buffer, 8192, IBV_ACCESS_MW_BIND);

	for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		e = connect_to(peer, .beside = e);
		bind_window(e, make_window(e->pd, type),
			    BINDING(e, .mr = read_only, .mw_access_flags = IBV_ACCESS_REMOTE_READ),
			    IBV_WC_SUCCESS);
		bind_window(e, make_window(e->pd, type), BINDING(e, .mr = read_only),
			    IBV_WC_MW_BIND_ERR);
		e = connect_to(peer, .beside = e);
		bind_window(
			e, make_window(e->pd, type),
			BINDING(e, .mr = read_only, .mw_access_flags = IBV_ACCESS_REMOTE_ATOMIC),
			IBV_WC_MW_BIND_ERR);
		e = connect_to(peer, .beside = e);
		bind_window(e, make_window(e->pd, type), BINDING(e, .mr = unbindable),
			    IBV_WC_MW_BIND_ERR);
	}
}

TEST_PAIR(bind__across_protection_domains)
{
	struct endpoint *e = connect_to(peer, .access = BINDABLE);
	struct ibv_pd *other = ibv_alloc_pd(e->context);
	struct ibv_mw_bind call = {.bind_info = BINDING(e)};

	assert_int_equal(ibv_bind_mw(e->qp, make_window(other, IBV_MW_TYPE_1), &call), EPERM);
	bind_window(e, make_window(other, IBV_MW_TYPE_2),
		    BINDING(e, .mr = register_memory(other, e->buffer, 8192, BINDABLE)),
		    IBV_WC_MW_BIND_ERR);
}

TEST_PAIR(bind__beyond_the_region_succeeds_but_grants_nothing_there)
{
	struct endpoint *e = connect_to(peer);
	struct ibv_mr *small = register_memory(e->pd, e->buffer, WINDOW_START + 8, BINDABLE);
	uint32_t key = exchange_number(peer, bind_window(e, make_window(e->pd, IBV_MW_TYPE_1),
							 BINDING(e, .mr = small), IBV_WC_SUCCESS));

	expect_refusal(peer, e, write_through(e, key), IBV_WC_REM_ACCESS_ERR);
}

TEST_PAIR(window__grants_only_its_own_range_and_rights, .each = EACH_MEMORY)
{
	struct endpoint *e = open_endpoint(.access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);

	for (int i = 0; i < 6; i++) {
		e = connect_to(peer, .beside = e);
		struct request write = write_through(
			e, share_window(peer, e, make_window(e->pd, IBV_MW_TYPE_1 + i % 2)));

		if (is_first(peer))
			fill_pattern(e->buffer, WINDOW_LENGTH, i);
		expect_success(peer, e, write);
		expect_pattern(e->buffer + (is_first(peer) ? 0 : WINDOW_START), WINDOW_LENGTH, i);
		if (i / 2 == 0)
			write.opcode = IBV_WR_RDMA_READ;
		else
			write.remote += i / 2 == 1 ? 1 : -1;
		expect_refusal(peer, e, write, IBV_WC_REM_ACCESS_ERR);
	}
}

TEST_PAIR(window__zero_based)
{
	struct endpoint *e = connect_to(peer, .access = BINDABLE);
	uint32_t key = bind_window(
		e, make_window(e->pd, IBV_MW_TYPE_2),
		BINDING(e, .mw_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ZERO_BASED),
		IBV_WC_SUCCESS);

	fill_pattern(e->buffer + WINDOW_START + 16, 8, 1);
	key = exchange_number(peer, key);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .rkey = key, .remote = 16);
	expect_pattern(e->buffer, 8, 1);
}

TEST_PAIR(window_type_1__serves_any_qp_until_rebound, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .access = BINDABLE);
	struct endpoint *other = connect_to(peer, .beside = e);
	struct ibv_mw *window = make_window(e->pd, IBV_MW_TYPE_1);
	uint32_t old_key = share_window(peer, e, window);

	expect_success(peer, other, write_through(e, old_key));
	uint32_t key = share_window(peer, e, window);
	expect_refusal(peer, other, write_through(e, old_key), IBV_WC_REM_ACCESS_ERR);
	expect_success(peer, e, write_through(e, key));

	assert_int_equal(ibv_dereg_mr(e->mr), EBUSY);
	bind_window(e, window, BINDING(e, .length = 0), IBV_WC_SUCCESS);
	expect_refusal(peer, e, write_through(e, key), IBV_WC_REM_ACCESS_ERR);
	assert_ok(ibv_dereg_mr(e->mr));
}

TEST_PAIR(window_type_2__serves_one_qp_until_invalidated, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .access = BINDABLE);
	struct endpoint *other = connect_to(peer, .beside = e);
	struct ibv_mw *window = make_window(e->pd, IBV_MW_TYPE_2);
	uint32_t key = share_window(peer, e, window);

	expect_success(peer, e, write_through(e, key));
	expect_refusal(peer, other, write_through(e, key), IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(
		perform(e, IBV_WC_SUCCESS, IBV_WR_LOCAL_INV, .immediate = window->rkey, .length = 0)
			.opcode,
		IBV_WC_LOCAL_INV);
	expect_refusal(peer, e, write_through(e, key), IBV_WC_REM_ACCESS_ERR);

	e = connect_to(peer, .beside = e);
	key = share_window(peer, e, window);
	expect_success(peer, e, write_through(e, key));
	assert_ok(ibv_dealloc_mw(window));
	expect_refusal(peer, e, write_through(e, key), IBV_WC_REM_ACCESS_ERR);
	assert_ok(ibv_dereg_mr(e->mr));
}

TEST_PAIR(window_type_2__refuses_misuse)
{
	struct endpoint *e = connect_to(peer, .access = BINDABLE);
	struct endpoint *other = connect_to(peer, .beside = e);
	struct ibv_mw *window = make_window(e->pd, IBV_MW_TYPE_2);
	struct ibv_mw_bind call = {.bind_info = BINDING(e)};

	assert_int_equal(ibv_bind_mw(e->qp, window, &call), EINVAL);
	uint32_t key = bind_window(e, window, BINDING(e), IBV_WC_SUCCESS);
	perform(other, IBV_WC_MW_BIND_ERR, IBV_WR_LOCAL_INV, .immediate = key, .length = 0);
	bind_window(e, window, BINDING(e), IBV_WC_MW_BIND_ERR);
	e = connect_to(peer, .beside = e);
	bind_window(e, make_window(e->pd, IBV_MW_TYPE_2), BINDING(e, .length = 0),
		    IBV_WC_MW_BIND_ERR);
}

TEST_PAIR(send_with_inv__revokes_the_key_before_the_next_request, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer, .access = BINDABLE);
	struct ibv_mw *window = make_window(e->pd, IBV_MW_TYPE_2);

	for (int round = 0; round < 2; round++) {
		post_receive(e);
		uint32_t key = share_window(peer, e, window);

		expect_success(peer, e, write_through(e, key));
		expect_success(peer, e, REQUEST(e, IBV_WR_SEND_WITH_INV, .immediate = key));
		if (round)
			expect_refusal(peer, e, write_through(e, key), IBV_WC_REM_ACCESS_ERR);
		if (is_first(peer)) {
			window = make_window(e->pd, IBV_MW_TYPE_2);
			continue;
		}
		struct ibv_wc wc = expect_completion(e->recv_cq, IBV_WC_SUCCESS);
		assert_int_equal(wc.wc_flags, IBV_WC_WITH_INV);
		assert_int_equal(wc.invalidated_rkey, window->rkey);
	}
}

TEST_PAIR(send_with_inv__of_an_unsuitable_key_fails_the_receive_without_a_nak)
{
	struct endpoint *owner = connect_to(peer, .access = BINDABLE);
	uint32_t keys[4] = {BAD_KEY, owner->remote.rkey};

	keys[2] = share_window(peer, owner, make_window(owner->pd, IBV_MW_TYPE_1));
	keys[3] = share_window(peer, owner, make_window(owner->pd, IBV_MW_TYPE_2));
	for (size_t i = 0; i < COUNT(keys); i++) {
		struct endpoint *e = connect_to(peer, .beside = owner, SHORT_TIMEOUT);

		post_receive(e);
		barrier(peer);
		if (is_first(peer))
			perform(e, IBV_WC_RETRY_EXC_ERR, IBV_WR_SEND_WITH_INV,
				.immediate = keys[i]);
		else
			expect_completion(e->recv_cq, IBV_WC_MW_BIND_ERR);
	}
	expect_success(peer, owner, write_through(owner, keys[3]));
}

TEST(window__is_no_local_key)
{
	struct endpoint *e = open_endpoint(.access = BINDABLE);

	connect_locally(e, e);
	uint32_t key =
		bind_window(e, make_window(e->pd, IBV_MW_TYPE_1), BINDING(e), IBV_WC_SUCCESS);

	expect_failure(
		e, REQUEST(e, IBV_WR_RDMA_WRITE, .local = e->buffer + WINDOW_START, .lkey = key),
		IBV_WC_LOC_PROT_ERR, VENDOR_LOCAL_KEY);
}

TEST(sqd__holds_a_bind_whose_region_then_goes)
{
	struct endpoint *e = open_endpoint();
	struct ibv_mr *mr = register_memory(e->pd, e->buffer, e->setup.size, BINDABLE);
	struct ibv_mw_bind call = {.send_flags = IBV_SEND_SIGNALED,
				   .bind_info = BINDING(e, .mr = mr)};

	connect_locally(e, e);
	force_state(e->qp, IBV_QPS_SQD);
	assert_ok(ibv_bind_mw(e->qp, make_window(e->pd, IBV_MW_TYPE_1), &call));
	assert_ok(ibv_dereg_mr(mr));
	force_state(e->qp, IBV_QPS_RTS);
	expect_completion(e->send_cq, IBV_WC_MW_BIND_ERR);
}

TEST_PAIR(window__serves_atomics_if_bound_for_them)
{
	struct endpoint *e = connect_to(peer, .access = BINDABLE);
	struct ibv_mw *window = make_window(e->pd, IBV_MW_TYPE_1);
	struct request add = REQUEST(e, IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 5,
				     .remote = e->remote.address + WINDOW_START);

	add.rkey = exchange_number(
		peer,
		bind_window(e, window, BINDING(e, .mw_access_flags = IBV_ACCESS_REMOTE_ATOMIC),
			    IBV_WC_SUCCESS));
	expect_success(peer, e, add);
	assert_int_equal(load_word(e->buffer + WINDOW_START), is_first(peer) ? 0 : 5);
	barrier(peer);
	add.rkey = share_window(peer, e, window);
	expect_refusal(peer, e, add, IBV_WC_REM_ACCESS_ERR);
}

#define try_bind(e, window, ...) \
	ibv_bind_mw((e)->qp, window, &(struct ibv_mw_bind){.bind_info = BINDING(e, __VA_ARGS__)})

TEST(bind__is_refused_at_once_where_libmlx5_refuses_it)
{
	struct endpoint *e = open_endpoint(.access = BINDABLE);
	struct ibv_mw *window = make_window(e->pd, IBV_MW_TYPE_1);
	struct ibv_mr *zero_based =
		register_memory(e->pd, e->buffer, 8192, BINDABLE | IBV_ACCESS_ZERO_BASED);

	connect_locally(e, e);
	assert_int_equal(try_bind(e, window, .length = (1UL << 31) + 1), EOPNOTSUPP);
	assert_int_equal(try_bind(e, window, .mw_access_flags = IBV_ACCESS_ZERO_BASED), EINVAL);
	assert_int_equal(try_bind(e, window, .mr = zero_based), EINVAL);
	assert_int_equal(try_bind(e, window, .mr = ibv_alloc_null_mr(e->pd)), EOPNOTSUPP);
	bind_window(e, window, BINDING(e, .length = 1UL << 31), IBV_WC_SUCCESS);
}
