/* Drawing chains of requests, and working out their effect. */
#include "support/model.h"

#include <stdlib.h>
#include <string.h>

struct model open_model(uint32_t longest, uint64_t seed)
{
	size_t size = MEMORY_FOR(longest);
	struct model m = {.longest = longest, .requester = malloc(size), .target = malloc(size)};

	fill_pattern(m.requester, size, seed);
	fill_pattern(m.target, size, ~seed);
	return m;
}

void close_model(struct model *m)
{
	free(m->requester);
	free(m->target);
}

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

static void draw(const struct model *m, struct operation *op, size_t position)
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
	op->length = op->is_atomic ? 8 : random_length(m->longest);
	/* Crowd the short ones together, and visit both ends of the region. */
	uint64_t room = MEMORY_FOR(m->longest) - SLOT(op->length);
	op->remote = random_below(random_below(2) ? 256 : room);
	op->receive_at = op->remote;
	op->receive.num_sge = cut(op->receive_sges, op->receive_at, op->length);
	op->receive_sges[op->receive.num_sge - 1].length += random_below(MAX_GAP);
	if (!op->is_atomic && random_below(8) == 0)
		op->remote = random_below(2) ? 0 : MEMORY_FOR(m->longest) - op->length;

	uint64_t local = op->has_result ? (position + 1) * SLOT(m->longest)
					: random_below(m->longest - op->length + 1);
	op->wr.num_sge = cut(op->sges, local, op->length);
	if (op->is_atomic) {
		op->wr.num_sge = 1;
		op->sges[0].length = 8;
		op->remote += -(m->target_iova + op->remote) % 8;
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

static void apply_atomic(const struct model *m, struct operation *op)
{
	uint64_t word;

	memcpy(&word, m->target + op->remote, 8);
	op->wr.wr.atomic.compare_add = random_below(2) ? word : random_number();
	op->wr.wr.atomic.swap = random_number();
	if (op->wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		word += op->wr.wr.atomic.compare_add;
	else if (word == op->wr.wr.atomic.compare_add)
		word = op->wr.wr.atomic.swap;
	memcpy(m->target + op->remote, &word, 8);
}

static void apply(const struct model *m, struct operation *op)
{
	if (op->has_result) {
		scatter(m->requester, op->sges, m->target + op->remote, op->length);
		if (op->is_atomic)
			apply_atomic(m, op);
	} else if (op->wr.opcode <= IBV_WR_RDMA_WRITE_WITH_IMM) {
		gather(m->target + op->remote, m->requester, op->sges, op->wr.num_sge);
	} else {
		uint8_t *message = malloc(op->length + 1);

		gather(message, m->requester, op->sges, op->wr.num_sge);
		scatter(m->target, op->receive_sges, message, op->length);
		free(message);
	}
}

void draw_chain(struct model *m, struct chain *chain)
{
	chain->count = 1 + random_below(CHAIN);
	for (size_t i = 0; i < chain->count; i++) {
		draw(m, &chain->ops[i], i);
		apply(m, &chain->ops[i]);
	}
}

static void place(struct ibv_sge *sges, int count, uint64_t base, uint32_t lkey)
{
	for (int i = 0; i < count; i++) {
		sges[i].addr += base;
		sges[i].lkey = lkey;
	}
}

struct ibv_send_wr *requests_of(struct chain *chain, const struct region *ours,
				const struct region *theirs)
{
	for (size_t i = 0; i < chain->count; i++) {
		struct operation *op = &chain->ops[i];
		struct ibv_send_wr *wr = &op->wr;

		place(wr->sg_list, wr->num_sge,
		      wr->send_flags & IBV_SEND_INLINE ? (uintptr_t)ours->memory : ours->iova,
		      ours->lkey);
		wr->wr.rdma.remote_addr = theirs->iova + op->remote;
		*(op->is_atomic ? &wr->wr.atomic.rkey : &wr->wr.rdma.rkey) = theirs->rkey;
		wr->next = i + 1 < chain->count ? &op[1].wr : NULL;
		wr->send_flags |= (i && op[-1].has_result ? IBV_SEND_FENCE : 0) |
				  (wr->next ? 0 : IBV_SEND_SIGNALED);
	}
	return &chain->ops->wr;
}

struct ibv_recv_wr *receives_of(struct chain *chain, const struct region *ours)
{
	struct ibv_recv_wr *first = NULL, **link = &first;

	for (struct operation *op = chain->ops; op < chain->ops + chain->count; op++) {
		if (!op->has_receive)
			continue;
		place(op->receive_sges, op->receive.num_sge, ours->iova, ours->lkey);
		*link = &op->receive;
		link = &op->receive.next;
	}
	return first;
}

void check_arrival(const struct operation *op, const struct ibv_wc *wc)
{
	bool immediate = op->wr.opcode != IBV_WR_SEND;

	assert_int_equal(wc->wr_id, op->wr.wr_id);
	assert_int_equal(wc->byte_len, op->length);
	assert_int_equal(wc->opcode, op->wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM
					     ? IBV_WC_RECV_RDMA_WITH_IMM
					     : IBV_WC_RECV);
	assert_int_equal(!!(wc->wc_flags & IBV_WC_WITH_IMM), immediate);
	assert_true(!immediate || wc->imm_data == op->wr.imm_data);
}

void compare_with_model(const struct model *m, const uint8_t *expected, const uint8_t *memory,
			const struct chain *chain)
{
	size_t offset = 0, wrong = 0;

	if (memcmp(memory, expected, MEMORY_FOR(m->longest)) == 0)
		return;
	for (size_t i = 0; i < MEMORY_FOR(m->longest); i++)
		if (memory[i] != expected[i] && !wrong++)
			offset = i;
	for (const struct operation *op = chain->ops; op < chain->ops + chain->count; op++)
		print_error(
			"opcode %d, flags 0x%x, %u bytes in %d pieces, at %llu, receive at %llu\n",
			op->wr.opcode, op->wr.send_flags, op->length, op->wr.num_sge,
			(unsigned long long)op->remote, (unsigned long long)op->receive_at);
	fail_with("after this chain, %zu bytes at %p differ from the model, from offset %zu on",
		  wrong, (const void *)memory, offset);
}

void forgive_results(struct model *m, const uint8_t *memory, const struct chain *chain,
		     size_t first)
{
	for (size_t i = first; i < chain->count; i++) {
		size_t slot = (i + 1) * SLOT(m->longest);

		if (chain->ops[i].has_result)
			memcpy(m->requester + slot, memory + slot, SLOT(chain->ops[i].length));
	}
}

void forgive_target(struct model *m, const uint8_t *memory, const struct chain *chain)
{
	for (const struct operation *op = chain->ops; op < chain->ops + chain->count; op++) {
		if (op->wr.opcode == IBV_WR_SEND || op->wr.opcode == IBV_WR_SEND_WITH_IMM)
			memcpy(m->target + op->receive_at, memory + op->receive_at,
			       SLOT(op->length));
		else if (op->wr.opcode != IBV_WR_RDMA_READ)
			memcpy(m->target + op->remote, memory + op->remote, op->length);
	}
}
