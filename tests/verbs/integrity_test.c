/* Random chains of requests against the model, in every kind of memory. */
#include <fcntl.h>
#include <stdlib.h>

#include "support/model.h"
#include "verbs/common.h"

#define SMALL 20000

struct workload {
	struct endpoint *e;
	struct model model;
	struct region ours, theirs;
	struct chain chain;
};

static void request(struct workload *w, bool builders)
{
	struct ibv_send_wr *wr = requests_of(&w->chain, &w->ours, &w->theirs), *bad;

	assert_ok(builders ? post_by_builders(w->e->qp, wr) : ibv_post_send(w->e->qp, wr, &bad));
	for (; wr; wr = wr->next)
		if (wr->send_flags & IBV_SEND_SIGNALED)
			assert_int_equal(expect_completion(w->e->send_cq, IBV_WC_SUCCESS).wr_id,
					 wr->wr_id);
}

static void respond(struct peer *peer, struct workload *w, bool receives_come_late, bool asleep)
{
	struct ibv_recv_wr *receive = receives_of(&w->chain, &w->ours), *bad;

	if (receives_come_late)
		barrier(peer);
	if (receive)
		assert_ok(w->e->srq ? ibv_post_srq_recv(w->e->srq, receive, &bad)
				    : ibv_post_recv(w->e->qp, receive, &bad));
	if (!receives_come_late)
		barrier(peer);
	if (asleep)
		barrier(peer);
	for (; receive; receive = receive->next) {
		struct ibv_wc wc = expect_completion(w->e->recv_cq, IBV_WC_SUCCESS);

		check_arrival(&w->chain.ops[receive->wr_id], &wc);
	}
	if (!asleep)
		barrier(peer);
}

static void run_round(struct peer *peer, struct workload *w)
{
	bool builders = random_below(2), late = random_below(4) == 0, asleep = random_below(2);

	draw_chain(&w->model, &w->chain);
	if (is_first(peer)) {
		barrier(peer);
		request(w, builders);
		barrier(peer);
	} else {
		respond(peer, w, late, asleep);
	}
}

struct plan {
	void *memory;
	uint64_t seed;
	uint32_t longest;
	unsigned rounds, access;
	bool with_srq, with_iova;
};

#define check_integrity(peer, ...) \
	run_plan(peer,             \
		 (struct plan){.seed = __LINE__, .longest = SMALL, .rounds = 150, __VA_ARGS__})

static void run_plan(struct peer *peer, struct plan plan)
{
	size_t size = MEMORY_FOR(plan.longest);
	uint64_t iova =
		plan.with_iova ? (uintptr_t)plan.memory % page_size() : (uintptr_t)plan.memory;
	struct workload w = {.e = connect_to(peer, .sges = MAX_SGES, .inline_size = MAX_INLINE,
					     .send_ops = RC_SEND_OPS, .with_srq = plan.with_srq),
			     .model = open_model(plan.longest, 1)};
	const uint8_t *expected = is_first(peer) ? w.model.requester : w.model.target;

	seed_random(plan.seed);
	memcpy(plan.memory, expected, size);
	struct ibv_mr *mr =
		ibv_reg_mr_iova2(w.e->pd, plan.memory, size, iova, FULL_ACCESS | plan.access);

	assert_non_null(mr);
	w.ours = (struct region){plan.memory, iova, mr->lkey, mr->rkey};
	exchange(peer, &w.ours, &w.theirs, sizeof(w.ours));
	w.model.target_iova = is_first(peer) ? w.theirs.iova : iova;
	for (unsigned round = 0; round < plan.rounds; round++) {
		run_round(peer, &w);
		compare_with_model(&w.model, expected, plan.memory, &w.chain);
	}
	assert_ok(ibv_dereg_mr(mr));
	compare_with_model(&w.model, expected, plan.memory, &w.chain);
	close_endpoint(w.e);
	close_model(&w.model);
}

static void *map_file(size_t size, int flags)
{
	int file = open(scratch_directory(), O_TMPFILE | O_RDWR, 0600);

	assert_ok(ftruncate(file, size));
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, file, 0);
	assert_ptr_not_equal(memory, MAP_FAILED);
	close(file);
	return memory;
}

TEST_PAIR(integrity__whole_pages, .each = EACH_MEMORY | EACH_LINK)
{
	check_integrity(peer, .memory = map_pages(MEMORY_FOR(SMALL)), .rounds = 400);
}

TEST_PAIR(integrity__heap_at_an_odd_address, .each = EACH_MEMORY)
{
	uint8_t *block = malloc(MEMORY_FOR(SMALL) + 6);

	memset(block, 0x5a, MEMORY_FOR(SMALL) + 6);
	check_integrity(peer, .memory = block + 3);
	expect_filled(block, 3, 0x5a);
	expect_filled(block + 3 + MEMORY_FOR(SMALL), 3, 0x5a);
	free(block);
}

TEST_PAIR(integrity__stack, .each = EACH_MEMORY)
{
	uint8_t memory[MEMORY_FOR(SMALL)];

	check_integrity(peer, .memory = memory);
}

TEST_PAIR(integrity__static, .each = EACH_MEMORY)
{
	static uint8_t memory[MEMORY_FOR(SMALL)];

	check_integrity(peer, .memory = memory);
}

TEST_PAIR(integrity__file_backed, .each = EACH_MEMORY)
{
	check_integrity(peer, .memory = map_file(MEMORY_FOR(SMALL), MAP_SHARED));
	check_integrity(peer, .memory = map_file(MEMORY_FOR(SMALL), MAP_PRIVATE));
}

TEST_PAIR(integrity__iova, .each = EACH_MEMORY)
{
	check_integrity(peer, .memory = (char *)map_pages(MEMORY_FOR(SMALL) + 100) + 100,
			.with_iova = true);
}

TEST_PAIR(integrity__on_demand, .each = EACH_MEMORY)
{
	check_integrity(peer, .memory = map_pages(MEMORY_FOR(SMALL)),
			.access = IBV_ACCESS_ON_DEMAND);
}

TEST_PAIR(integrity__shared_receive_queue, .each = EACH_MEMORY)
{
	check_integrity(peer, .memory = map_pages(MEMORY_FOR(SMALL)), .with_srq = true);
}

TEST_PAIR(integrity__megabytes, .each = EACH_MEMORY)
{
	enum {
		LARGE = 3 << 19
	};

	check_integrity(peer, .memory = (char *)map_pages(MEMORY_FOR(LARGE) + 8) + 8,
			.longest = LARGE, .rounds = 30);
}

TEST_PAIR(integrity__read_only_source, .each = EACH_MEMORY)
{
	static const char constant[SMALL] = "in the program's read-only data";
	struct endpoint *e = connect_to(peer);
	uint8_t *protected = memcpy(map_pages(SMALL), constant, SMALL);
	const void *sources[] = {constant, protected};

	assert_ok(mprotect(protected, SMALL, PROT_READ));
	for (size_t i = 0; i < COUNT(sources); i++) {
		struct ibv_mr *mr =
			register_memory(e->pd, (void *)sources[i], SMALL, IBV_ACCESS_REMOTE_READ);
		uint32_t rkey = exchange_number(peer, mr->rkey);
		uint64_t address = exchange_number(peer, (uintptr_t)sources[i]);

		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .length = SMALL, .remote = address,
			.rkey = rkey);
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = SMALL, .local = mr->addr,
			.lkey = mr->lkey, .remote = e->remote.address + SMALL);
		barrier(peer);
		assert_memory_equal(e->buffer, constant, SMALL);
		assert_memory_equal(e->buffer + SMALL, constant, SMALL);
		memset(e->buffer, 0xff, 2 * SMALL);
	}
}
