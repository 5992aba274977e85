/*
 * Random chains of requests, against a model. Both processes draw the same numbers, so each works
 * out what both memories must hold. Requests overlap at the target, which also tests their order.
 */
#include <fcntl.h>
#include <stdlib.h>

#include "verbs/common.h"

#define CHAIN 8
#define MAX_GAP 16
#define MAX_INLINE 512
#define SMALL 20000
#define SLOT(longest) ((size_t)(longest) + (MAX_SGES + 1) * MAX_GAP)
/* The requester's first slot is the source of all data; the others take one result each. */
#define MEMORY_FOR(longest) ((CHAIN + 1) * SLOT(longest))

struct workload {
	struct endpoint *e;
	uint8_t *memory;
	uint64_t iova, remote_iova;
	uint32_t lkey, rkey, longest;
	uint8_t *requester, *target; /* the model */
};

/* Addresses are offsets until the moment of posting. */
struct operation {
	struct ibv_send_wr wr;
	struct ibv_recv_wr receive;
	struct ibv_sge sges[MAX_SGES], receive_sges[MAX_SGES];
	uint32_t length;
	uint64_t remote;
	bool is_atomic, has_result, has_receive;
};

/* Cuts length into pieces, some of them empty, with gaps between. Returns how many. */
static int cut(struct ibv_sge *sges, uint64_t offset, uint32_t length)
{
	int count = random_below(3) ? 1 + (int)random_below(3) : MAX_SGES - (int)random_below(8);

	for (int i = 0; i < count; i++) {
		uint32_t piece =
			i == count - 1 ? length : random_below(2ULL * length / (count - i) + 1);

		offset += random_below(MAX_GAP);
		sges[i] = (struct ibv_sge){.addr = offset, .length = piece};
		offset += piece;
		length -= piece;
	}
	return count;
}

static uint32_t random_length(uint32_t longest)
{
	uint32_t scale = longest >> random_below(32 - __builtin_clz(longest));
	uint32_t near_power = (1U << (31 - __builtin_clz(scale))) + random_below(3) - 1;

	return random_below(3) ? random_below(scale + 1) : near_power;
}

static void draw(const struct workload *w, struct operation *op, size_t position)
{
	enum ibv_wr_opcode opcode = random_below(IBV_WR_ATOMIC_FETCH_AND_ADD + 1);

	*op = (struct operation){.wr = {.wr_id = position,
					.opcode = opcode,
					.sg_list = op->sges,
					.imm_data = random_number()},
				 .receive = {.wr_id = position, .sg_list = op->receive_sges},
				 .is_atomic = opcode > IBV_WR_RDMA_READ,
				 .has_result = opcode >= IBV_WR_RDMA_READ,
				 .has_receive =
					 opcode > IBV_WR_RDMA_WRITE && opcode < IBV_WR_RDMA_READ};
	op->length = op->is_atomic ? 8 : random_length(w->longest);
	/* Crowd the short ones together, and visit both ends of the region. */
	uint64_t room = MEMORY_FOR(w->longest) - SLOT(op->length);
	op->remote = random_below(random_below(2) ? 256 : room);
	op->receive.num_sge = cut(op->receive_sges, op->remote, op->length);
	op->receive_sges[op->receive.num_sge - 1].length += random_below(MAX_GAP);
	if (!op->is_atomic && random_below(8) == 0)
		op->remote = random_below(2) ? 0 : MEMORY_FOR(w->longest) - op->length;

	uint64_t local = op->has_result ? (position + 1) * SLOT(w->longest)
					: random_below(w->longest - op->length + 1);
	op->wr.num_sge = cut(op->sges, local, op->length);
	if (op->is_atomic) {
		op->wr.num_sge = 1;
		op->sges[0].length = 8;
		op->remote += -(w->remote_iova + op->remote) % 8;
	}
	if (!op->has_result && op->length <= MAX_INLINE && random_below(2))
		op->wr.send_flags |= IBV_SEND_INLINE;
	if (random_below(2))
		op->wr.send_flags |= IBV_SEND_SIGNALED;
}

static void gather(uint8_t *to, const uint8_t *memory, const struct ibv_sge *sges, int count)
{
	for (int i = 0; i < count; i++)
		to = mempcpy(to, memory + sges[i].addr, sges[i].length);
}

static void scatter(uint8_t *memory, const struct ibv_sge *sges, const uint8_t *from,
		    uint32_t length)
{
	for (; length; sges++) {
		uint32_t piece = sges->length < length ? sges->length : length;

		memcpy(memory + sges->addr, from, piece);
		from += piece;
		length -= piece;
	}
}

static void model_atomic(const struct workload *w, struct operation *op)
{
	uint64_t word;

	memcpy(&word, w->target + op->remote, 8);
	op->wr.wr.atomic.compare_add = random_below(2) ? word : random_number();
	op->wr.wr.atomic.swap = random_number();
	if (op->wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		word += op->wr.wr.atomic.compare_add;
	else if (word == op->wr.wr.atomic.compare_add)
		word = op->wr.wr.atomic.swap;
	memcpy(w->target + op->remote, &word, 8);
}

static void model(const struct workload *w, struct operation *op)
{
	if (op->has_result) {
		scatter(w->requester, op->sges, w->target + op->remote, op->length);
		if (op->is_atomic)
			model_atomic(w, op);
	} else if (op->wr.opcode <= IBV_WR_RDMA_WRITE_WITH_IMM) {
		gather(w->target + op->remote, w->requester, op->sges, op->wr.num_sge);
	} else {
		uint8_t *message = malloc(op->length + 1);

		gather(message, w->requester, op->sges, op->wr.num_sge);
		scatter(w->target, op->receive_sges, message, op->length);
		free(message);
	}
}

static void place(struct ibv_sge *sges, int count, uint64_t base, uint32_t lkey)
{
	for (int i = 0; i < count; i++) {
		sges[i].addr += base;
		sges[i].lkey = lkey;
	}
}

static void request(const struct workload *w, struct operation *ops, size_t count, bool builders)
{
	struct ibv_send_wr *bad;
	bool after_result = false;

	for (size_t i = 0; i < count; i++) {
		struct ibv_send_wr *wr = &ops[i].wr;

		place(wr->sg_list, wr->num_sge,
		      wr->send_flags & IBV_SEND_INLINE ? (uintptr_t)w->memory : w->iova, w->lkey);
		wr->wr.rdma.remote_addr = w->remote_iova + ops[i].remote;
		*(ops[i].is_atomic ? &wr->wr.atomic.rkey : &wr->wr.rdma.rkey) = w->rkey;
		wr->next = i + 1 < count ? &ops[i + 1].wr : NULL;
		wr->send_flags |=
			(after_result ? IBV_SEND_FENCE : 0) | (wr->next ? 0 : IBV_SEND_SIGNALED);
		after_result = ops[i].has_result;
	}
	assert_ok(builders ? post_by_builders(w->e->qp, &ops->wr)
			   : ibv_post_send(w->e->qp, &ops->wr, &bad));
	for (size_t i = 0; i < count; i++)
		if (ops[i].wr.send_flags & IBV_SEND_SIGNALED)
			assert_int_equal(expect_completion(w->e->send_cq, IBV_WC_SUCCESS).wr_id, i);
}

static void offer_receives(const struct workload *w, struct operation *ops, size_t count)
{
	for (struct operation *op = ops; op < ops + count; op++) {
		struct ibv_recv_wr *bad;

		place(op->receive_sges, op->receive.num_sge, w->iova, w->lkey);
		if (op->has_receive)
			assert_ok(w->e->srq ? ibv_post_srq_recv(w->e->srq, &op->receive, &bad)
					    : ibv_post_recv(w->e->qp, &op->receive, &bad));
	}
}

static void collect_receives(const struct workload *w, const struct operation *ops, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!ops[i].has_receive)
			continue;
		struct ibv_wc wc = expect_completion(w->e->recv_cq, IBV_WC_SUCCESS);

		assert_int_equal(wc.wr_id, i);
		assert_int_equal(wc.byte_len, ops[i].length);
		assert_true(ops[i].wr.opcode == IBV_WR_SEND || wc.imm_data == ops[i].wr.imm_data);
	}
}

static void compare(const struct workload *w, const uint8_t *expected, const struct operation *ops,
		    size_t count)
{
	size_t offset = 0;

	if (memcmp(w->memory, expected, MEMORY_FOR(w->longest)) == 0)
		return;
	while (w->memory[offset] == expected[offset])
		offset++;
	for (const struct operation *op = ops; op < ops + count; op++)
		print_error("opcode %d, flags 0x%x, %u bytes in %d pieces, at %llu\n",
			    op->wr.opcode, op->wr.send_flags, op->length, op->wr.num_sge,
			    (unsigned long long)op->remote);
	fail_with("after this chain, byte %zu differs from the model", offset);
}

static void run_round(struct peer *peer, const struct workload *w)
{
	struct operation ops[CHAIN];
	size_t count = 1 + random_below(CHAIN);
	bool builders = random_below(2), receives_come_late = random_below(4) == 0;
	bool target_sleeps = random_below(2);

	for (size_t i = 0; i < count; i++) {
		draw(w, &ops[i], i);
		model(w, &ops[i]);
	}
	if (is_first(peer)) {
		barrier(peer);
		request(w, ops, count, builders);
		barrier(peer);
		compare(w, w->requester, ops, count);
		return;
	}
	if (receives_come_late)
		barrier(peer);
	offer_receives(w, ops, count);
	if (!receives_come_late)
		barrier(peer);
	if (target_sleeps)
		barrier(peer);
	collect_receives(w, ops, count);
	if (!target_sleeps)
		barrier(peer);
	compare(w, w->target, ops, count);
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
	struct workload w = {.e = connect_to(peer, .sges = MAX_SGES, .inline_size = MAX_INLINE,
					     .send_ops = RC_SEND_OPS, .with_srq = plan.with_srq),
			     .memory = plan.memory,
			     .iova = plan.with_iova ? (uintptr_t)plan.memory % page_size()
						    : (uintptr_t)plan.memory,
			     .longest = plan.longest,
			     .requester = malloc(size),
			     .target = malloc(size)};

	seed_random(plan.seed);
	fill_pattern(w.requester, size, 1);
	fill_pattern(w.target, size, 2);
	memcpy(w.memory, is_first(peer) ? w.requester : w.target, size);

	struct ibv_mr *mr =
		ibv_reg_mr_iova2(w.e->pd, w.memory, size, w.iova, FULL_ACCESS | plan.access);
	assert_non_null(mr);
	w.lkey = mr->lkey;
	w.rkey = exchange_number(peer, mr->rkey);
	w.remote_iova = exchange_number(peer, w.iova);
	if (!is_first(peer))
		w.remote_iova = w.iova;
	for (unsigned round = 0; round < plan.rounds; round++)
		run_round(peer, &w);
	assert_ok(ibv_dereg_mr(mr));
	compare(&w, is_first(peer) ? w.requester : w.target, NULL, 0);
	close_endpoint(w.e);
	free(w.requester);
	free(w.target);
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
