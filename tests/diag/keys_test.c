/* The explanations of keys, windows and DMA mappings, and of their near misses. */
#include <inttypes.h>
#include <sys/mman.h>

#include "device/region.h"
#include "diag/explained.h"

/* Where a buffer and its key are used: the three roles have the same six causes. */
enum role {
	LOCAL,
	REMOTE,
	RECEIVE
};

static struct ibv_pd *pd_of(struct loop loop, enum role role)
{
	return role == LOCAL ? loop.a->pd : loop.b->pd;
}

/* Each role writes to the buffer. */
static void use_in_vain(struct loop loop, enum role role, uint64_t address, const struct ibv_mr *mr)
{
	if (role == LOCAL) {
		perform(loop.a, IBV_WC_LOC_PROT_ERR, IBV_WR_RDMA_READ, .local = av_pointer(address),
			.lkey = mr->lkey);
	} else if (role == REMOTE) {
		perform(loop.a, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .remote = address,
			.rkey = mr->rkey);
	} else {
		post_receive(loop.b, .local = av_pointer(address), .length = 8, .lkey = mr->lkey);
		perform(loop.a, IBV_WC_REM_OP_ERR, IBV_WR_SEND);
		expect_completion(loop.b->recv_cq, IBV_WC_LOC_PROT_ERR);
	}
}

#define EACH_ROLE(name, local, remote, receive)                                          \
	static void name##_body(struct loop loop, enum role role, const char *headline); \
	TEST(name)                                                                       \
	{                                                                                \
		name##_body(open_loop(), LOCAL, "error[" local "]");                     \
		name##_body(open_loop(), REMOTE, "error[" remote "]");                   \
		name##_body(open_loop(), RECEIVE, "error[" receive "]");                 \
	}                                                                                \
	static void name##_body(struct loop loop, enum role role, const char *headline)

EACH_ROLE(key__stale, "lkey-unknown", "rkey-unknown", "recv-key-unknown")
{
	struct ibv_mr *mr = register_memory(pd_of(loop, role), map_pages(64), 64, FULL_ACCESS),
		      copy = *mr;

	assert_ok(ibv_dereg_mr(mr));
	use_in_vain(loop, role, (uintptr_t)copy.addr, &copy);
	expect_message(headline, "64 bytes at %p, but that region was deregistered", copy.addr);
}

EACH_ROLE(key__of_another_pd, "lkey-pd", "rkey-pd", "recv-key-pd")
{
	struct ibv_pd *other = ibv_alloc_pd(loop.a->context);
	struct ibv_mr *mr = register_memory(other, map_pages(64), 64, FULL_ACCESS);

	use_in_vain(loop, role, (uintptr_t)mr->addr, mr);
	expect_message(headline, "PD %u, but", other->handle);
	expect_message(headline, "is in PD %u.", pd_of(loop, role)->handle);
}

EACH_ROLE(key__without_access, "lkey-access", "rkey-access", "recv-key-access")
{
	struct ibv_mr *mr =
		register_memory(pd_of(loop, role), map_pages(64), 64, IBV_ACCESS_REMOTE_READ);

	use_in_vain(loop, role, (uintptr_t)mr->addr, mr);
	expect_message(headline, "needs %s", role == REMOTE ? "REMOTE_WRITE" : "LOCAL_WRITE");
	expect_message(headline, "has the flags REMOTE_READ.");
}

EACH_ROLE(key__range_starts_before, "lkey-range", "rkey-range", "recv-key-range")
{
	struct ibv_mr *mr =
		register_memory(pd_of(loop, role), (char *)map_pages(128) + 64, 64, FULL_ACCESS);

	use_in_vain(loop, role, (uintptr_t)mr->addr - 3, mr);
	expect_message(headline, "starts 3 bytes before");
}

EACH_ROLE(key__on_demand_hole, "lkey-unmapped", "rkey-unmapped", "recv-key-unmapped")
{
	void *page = map_pages(page_size());
	struct ibv_mr *mr =
		register_memory(pd_of(loop, role), page, 64, FULL_ACCESS | IBV_ACCESS_ON_DEMAND);

	assert_ok(mprotect(page, page_size(), PROT_NONE));
	if (role == RECEIVE) {
		/* A small message is acknowledged before it is placed, so only the receive fails.
		 */
		post_receive(loop.b, .local = page, .length = 8, .lkey = mr->lkey);
		post(loop.a, IBV_WR_SEND);
		expect_completion(loop.b->recv_cq, IBV_WC_LOC_PROT_ERR);
	} else {
		use_in_vain(loop, role, (uintptr_t)page, mr);
	}
	expect_message(headline, "8 bytes at %p", page);
}

EACH_ROLE(key__dma_in_the_wrong_direction, "lkey-dma", "rkey-dma", "recv-key-dma")
{
	struct av_mr *mr =
		av_mr_create(av_pd(pd_of(loop, role)),
			     &(struct av_mr_attr){.kind = AV_MR_DMA, .access = FULL_ACCESS});
	uint64_t address = av_dma_map(map_pages(64), 64, true, false);

	use_in_vain(loop, role, address, &mr->ibv);
	expect_message(headline, "64 bytes at 0x%" PRIx64 " and allows REMOTE_READ", address);
}

#define NEAR_MISS(name, headline, text, ...)                                       \
	TEST_PAIR(name)                                                            \
	{                                                                          \
		struct endpoint *e = connect_to(peer);                             \
                                                                                   \
		if (!is_first(peer))                                               \
			return;                                                    \
		perform(e, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, __VA_ARGS__); \
		expect_message(headline, text);                                    \
	}

NEAR_MISS(rkey__cut, "error[rkey-unknown]", "cut to 16 bits", .rkey = e->remote.rkey & 0xffff)
NEAR_MISS(rkey__our_own, "error[rkey-unknown]", "a key of the other end", .rkey = e->mr->rkey)
NEAR_MISS(address__swapped, "error[rkey-range]", "With its bytes swapped",
	  .remote = __builtin_bswap64(e->remote.address + 8))
NEAR_MISS(address__sign_extended, "error[rkey-range]", "cut to 32 bits",
	  .remote = e->remote.address | UINT64_MAX << 32)
NEAR_MISS(address__offset, "error[rkey-range]", "looks like an offset", .remote = 128)
NEAR_MISS(address__unset, "error[rkey-range]", "never set", .remote = 0)

TEST(address__wild_gets_no_guess)
{
	struct loop loop = open_loop();

	perform(loop.a, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .remote = 0x123456789abcdef);
	expect_message("error[rkey-range]", "%p.\n  fix:", (void *)loop.b->buffer);
	assert_int_equal(count_messages(""), 1);
}

TEST(address__of_a_zero_based_region)
{
	struct loop loop = open_loop(.access = FULL_ACCESS | IBV_ACCESS_ZERO_BASED);

	perform(loop.a, IBV_WC_LOC_PROT_ERR, IBV_WR_RDMA_WRITE);
	expect_message("error[lkey-range]", "registered to be addressed from 0x0");
}

TEST(key__of_the_neighbouring_region)
{
	struct loop loop = open_loop();
	struct ibv_mr *other = register_memory(loop.a->pd, map_pages(64), 64, 0);

	perform(loop.a, IBV_WC_LOC_PROT_ERR, IBV_WR_RDMA_WRITE, .local = other->addr);
	expect_message("error[lkey-range]", "lies in the region with lkey 0x%x", other->lkey);
}

#define WINDOWS .access = FULL_ACCESS | IBV_ACCESS_MW_BIND

/* Returns the key. */
static uint32_t post_bind(struct endpoint *e, struct ibv_mw *mw, struct ibv_mr *mr, uint64_t length)
{
	struct ibv_send_wr *bad,
		wr = {
			.opcode = IBV_WR_BIND_MW,
			.send_flags = IBV_SEND_SIGNALED,
			.bind_mw = {mw,
				    ibv_inc_rkey(mw->rkey),
				    {mr, (uintptr_t)mr->addr, length, IBV_ACCESS_REMOTE_WRITE}},
		};

	assert_ok(ibv_post_send(e->qp, &wr, &bad));
	return wr.bind_mw.rkey;
}

static uint32_t bind_window(struct endpoint *e, struct ibv_mw *mw, uint64_t length,
			    enum ibv_wc_status status)
{
	uint32_t key = post_bind(e, mw, e->mr, length);

	expect_completion(e->send_cq, status);
	return key;
}

static struct ibv_mw *new_window(struct endpoint *e)
{
	return ibv_alloc_mw(e->pd, IBV_MW_TYPE_2);
}

TEST(bind__refused)
{
	struct endpoint *e = open_loop().a;

	bind_window(e, new_window(e), 64, IBV_WC_MW_BIND_ERR);
	expect_message("error[bind-access]", "needs LOCAL_WRITE|MW_BIND");

	e = open_loop(WINDOWS).a;
	struct ibv_pd *other = ibv_alloc_pd(e->context);

	bind_window(e, ibv_alloc_mw(other, IBV_MW_TYPE_2), 64, IBV_WC_MW_BIND_ERR);
	expect_message("error[bind-pd]", "is in PD %u, the region in PD %u", other->handle,
		       e->pd->handle);

	e = open_loop(WINDOWS).a;
	bind_window(e, new_window(e), 0, IBV_WC_MW_BIND_ERR);
	expect_message("error[bind-empty]", "has length 0");

	e = open_loop(WINDOWS).a;
	struct ibv_mw *mw = new_window(e);

	bind_window(e, mw, 64, IBV_WC_SUCCESS);
	bind_window(e, mw, 64, IBV_WC_MW_BIND_ERR);
	expect_message("error[bind-bound]", "is still bound");
}

TEST(bind__region_gone_before_its_turn)
{
	struct loop loop = open_loop(WINDOWS);
	struct ibv_mr *mr =
		register_memory(loop.a->pd, map_pages(64), 64, FULL_ACCESS | IBV_ACCESS_MW_BIND);
	uint32_t key = mr->lkey;

	post(loop.a, IBV_WR_SEND, .flags = 0);
	post_bind(loop.a, new_window(loop.a), mr, 64);
	assert_ok(ibv_dereg_mr(mr));
	post_receive(loop.b);
	expect_completion(loop.a->send_cq, IBV_WC_MW_BIND_ERR);
	expect_message("error[bind-gone]", "region with key 0x%x", key);
}

TEST(window__through_another_qp)
{
	struct loop first = open_loop(WINDOWS),
		    second = open_loop_as(SETUP(), SETUP(.beside = first.b));
	uint32_t key = bind_window(first.b, new_window(first.b), 64, IBV_WC_SUCCESS);

	perform(second.a, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .rkey = key);
	expect_message("error[window-qp]",
		       "bound on QP 0x%06x, but the request arrived on QP 0x%06x",
		       first.b->local.qpn, second.b->local.qpn);
}

TEST(window__used_after_invalidation)
{
	struct loop loop = open_loop(WINDOWS);
	uint32_t key = bind_window(loop.b, new_window(loop.b), 64, IBV_WC_SUCCESS);

	perform(loop.b, IBV_WC_SUCCESS, IBV_WR_LOCAL_INV, .immediate = key);
	perform(loop.a, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .rkey = key);
	expect_message("error[rkey-unknown]", "window was invalidated");
}

TEST(invalidate__the_key_of_a_region)
{
	struct loop loop = open_loop();

	perform(loop.a, IBV_WC_MW_BIND_ERR, IBV_WR_LOCAL_INV, .immediate = loop.a->mr->rkey);
	expect_message("error[invalidate-key]", "key 0x%x is not", loop.a->mr->rkey);

	loop = open_loop(SHORT_TIMEOUT);
	post_receive(loop.b);
	perform(loop.a, IBV_WC_RETRY_EXC_ERR, IBV_WR_SEND_WITH_INV, .immediate = loop.b->mr->rkey);
	expect_message("error[remote-invalidate-key]", "key 0x%x is not", loop.b->mr->rkey);
}
