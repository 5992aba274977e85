#include "chaos/litmus.h"

#include <string.h>
#include <unistd.h>

#include "chaos/seeds.h"
#include "cm/common.h"
#include "roce/hosts.h"

/* Offsets in either buffer. Each word has a cache line to itself. */
enum {
	X = 0,
	Y = 64,
	Z = 128,
	A = 1024,
	ONE = 1088,
	BLOCK = 4096,
	BLOCK_BYTES = 4096,
};

static uint64_t load(const struct round *r, size_t at)
{
	return __atomic_load_n((uint64_t *)(r->e->buffer + at), __ATOMIC_ACQUIRE);
}

static void store(const struct round *r, size_t at, uint64_t value)
{
	__atomic_store_n((uint64_t *)(r->e->buffer + at), value, __ATOMIC_SEQ_CST);
}

#define OPERATE(e, opcode, theirs, ours, ...)                                                    \
	post(e, opcode, .remote = (e)->remote.address + (theirs), .local = (e)->buffer + (ours), \
	     __VA_ARGS__)
#define WRITE(e, to, from, ...) OPERATE(e, IBV_WR_RDMA_WRITE, to, from, __VA_ARGS__)
#define READ(e, to, from, ...) OPERATE(e, IBV_WR_RDMA_READ, from, to, __VA_ARGS__)
#define ADD(e, word, amount) \
	OPERATE(e, IBV_WR_ATOMIC_FETCH_AND_ADD, word, A, .compare_add = (amount))
#define FENCED_IN_TWIN .flags = IBV_SEND_SIGNALED | (r->twin ? IBV_SEND_FENCE : 0)

static void poll_for(const struct round *r, unsigned count)
{
	while (count--)
		expect_completion(r->e->send_cq, IBV_WC_SUCCESS);
}

static struct ibv_wc receive(const struct round *r)
{
	return expect_completion(r->e->recv_cq, IBV_WC_SUCCESS);
}

static void t_posts_receive(const struct round *r)
{
	if (!r->is_p)
		post_receive(r->e, .local = r->e->buffer + Z, .length = 8);
	barrier(r->peer);
}

/* P's READ proves that its WRITEs are in memory, even where a completion does not. */
static bool t_finds(const struct round *r, size_t at, uint64_t value)
{
	if (r->is_p) {
		READ(r->e, Z, Z);
		poll_for(r, 1);
	}
	barrier(r->peer);
	return !r->is_p && load(r, at) == value;
}

static void t_sets(const struct round *r, size_t at)
{
	if (!r->is_p)
		store(r, at, 1);
	barrier(r->peer);
}

static void p_sets_one(const struct round *r)
{
	store(r, ONE, 1);
}

static bool source_changed(const struct round *r)
{
	if (r->is_p) {
		WRITE(r->e, X, A);
		poll_for(r, r->twin);
		store(r, A, 1);
		poll_for(r, !r->twin);
	}
	return t_finds(r, X, 1);
}

static bool source_changed_after_one_completion(const struct round *r)
{
	if (r->is_p) {
		WRITE(r->e, X, A);
		WRITE(r->e, Y, A);
		poll_for(r, 1 + r->twin);
		store(r, A, 1);
		poll_for(r, !r->twin);
	}
	return t_finds(r, Y, 1);
}

static bool result_used_early(const struct round *r)
{
	t_sets(r, X);
	if (!r->is_p)
		return false;
	READ(r->e, A, X);
	poll_for(r, r->twin);

	uint64_t seen = load(r, A);

	poll_for(r, !r->twin);
	return !seen;
}

static bool forward(const struct round *r, bool atomic)
{
	t_sets(r, X);
	if (r->is_p) {
		if (atomic)
			ADD(r->e, X, 0);
		else
			READ(r->e, A, X);
		WRITE(r->e, Y, A, FENCED_IN_TWIN);
		poll_for(r, 2);
	}
	return t_finds(r, Y, 0);
}

static bool read_forwarded(const struct round *r)
{
	return forward(r, false);
}

static bool atomic_forwarded(const struct round *r)
{
	return forward(r, true);
}

static bool read_sees_later_write(const struct round *r)
{
	if (!r->is_p)
		return false;
	p_sets_one(r);
	READ(r->e, A, X);
	WRITE(r->e, X, ONE, FENCED_IN_TWIN);
	poll_for(r, 2);
	return load(r, A);
}

static bool read_sees_reaction_to_send(const struct round *r)
{
	t_posts_receive(r);
	if (!r->is_p) {
		receive(r);
		store(r, X, 1);
		return false;
	}
	READ(r->e, A, X);
	post(r->e, IBV_WR_SEND, FENCED_IN_TWIN);
	poll_for(r, 2);
	return load(r, A);
}

static bool t_sees_flag_before_data(const struct round *r)
{
	wait_until(load(r, Y));
	return !load(r, X);
}

static bool two_qps(const struct round *r)
{
	if (!r->is_p)
		return t_sees_flag_before_data(r);
	p_sets_one(r);
	WRITE(r->e, X, ONE);
	WRITE(r->twin ? r->e : r->second, Y, ONE);
	poll_for(r, 2);
	return false;
}

static bool store_buffering(const struct round *r)
{
	p_sets_one(r);
	WRITE(r->e, X, ONE);
	if (r->twin)
		READ(r->e, A, Z);
	poll_for(r, 1 + r->twin);

	uint64_t seen = load(r, X);

	return !exchange_number(r->peer, seen) && !seen;
}

static enum ibv_wr_opcode announcing_write(const struct round *r)
{
	return r->twin ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
}

static bool two_writes(const struct round *r)
{
	t_posts_receive(r);
	if (!r->is_p && r->twin)
		receive(r);
	if (!r->is_p)
		return t_sees_flag_before_data(r);
	p_sets_one(r);
	WRITE(r->e, X, ONE);
	OPERATE(r->e, announcing_write(r), Y, ONE);
	poll_for(r, 2);
	return false;
}

static bool last_byte_first(const struct round *r)
{
	t_posts_receive(r);
	if (r->is_p) {
		memset(r->e->buffer + BLOCK, 1, BLOCK_BYTES);
		OPERATE(r->e, announcing_write(r), BLOCK, BLOCK, .length = BLOCK_BYTES);
		poll_for(r, 1);
		return false;
	}
	if (r->twin)
		receive(r);
	wait_until(load(r, BLOCK + BLOCK_BYTES - 8));
	return !load(r, BLOCK);
}

/* The versions are X and Z, and the data between them is Y. */
static bool versions_agree_around_old_data(const struct round *r)
{
	if (!r->is_p) {
		hear_number(r->peer);
		store(r, Z, 1);
		store(r, Y, 1);
		store(r, X, 1);
		return false;
	}
	READ(r->e, X, X, .length = r->twin ? 8 : Z + 8);
	if (is_on_wire())
		usleep(300); /* for the first piece to get there */
	tell_number(r->peer, 0);
	poll_for(r, 1);
	for (size_t at = Y; r->twin && at <= Z; at += Z - Y) {
		READ(r->e, at, at);
		poll_for(r, 1);
	}
	return load(r, X) && load(r, Z) && !load(r, Y);
}

static uint64_t add_through_own_adapter(const struct round *r)
{
	struct endpoint *from = open_endpoint(.beside = r->e), *to = open_endpoint(.beside = r->e);

	connect_locally(from, to);
	ADD(from, X, 1);
	poll_for(r, 1);
	close_endpoint(from);
	close_endpoint(to);
	return 1;
}

static bool cpu_atomic_lost(const struct round *r)
{
	uint64_t adds = 0;

	if (r->is_p) {
		ADD(r->e, X, 1);
		poll_for(r, 1);
		tell_number(r->peer, 0);
		return false;
	}
	if (r->twin)
		adds = add_through_own_adapter(r);
	for (; !r->twin && !has_spoken(r->peer); adds++) {
		__atomic_fetch_add((uint64_t *)(r->e->buffer + X), 1, __ATOMIC_SEQ_CST);
		usleep(100);
	}
	hear_number(r->peer);
	return load(r, X) != adds + 1;
}

static bool write_lost_in_atomic(const struct round *r)
{
	if (r->is_p) {
		store(r, ONE, 5);
		ADD(r->second, X, 0);
		if (r->twin)
			ADD(r->e, X, 5);
		else
			WRITE(r->e, X, ONE);
		poll_for(r, 2);
	}
	return t_finds(r, X, 0);
}

static bool source_deregistered_after_answer(const struct round *r)
{
	post_receive(r->e, .local = r->e->buffer + Z, .length = 8);
	barrier(r->peer);
	if (!r->is_p) {
		receive(r);
		post(r->e, IBV_WR_SEND);
		/* If the SEND fails, its QP stops, and may not acknowledge the answer. */
		hear_number(r->peer);
		return false;
	}
	struct ibv_mr *source = register_memory(r->e->pd, r->e->buffer + A, 8, 0);

	post(r->e, IBV_WR_SEND, .local = r->e->buffer + A, .lkey = source->lkey);
	receive(r);
	poll_for(r, r->twin);
	assert_ok(ibv_dereg_mr(source));

	bool failed = !r->twin && next_completion(r->e->send_cq).status;

	tell_number(r->peer, 0);
	return failed;
}

static void close_connection(struct rdma_cm_id *id, struct rdma_cm_id *listener)
{
	struct rdma_event_channel *channel = id->channel;

	destroy_id(id);
	if (listener)
		assert_ok(rdma_destroy_id(listener));
	rdma_destroy_event_channel(channel);
}

static bool serve_one_message(const struct round *r, const char *ip)
{
	struct rdma_cm_id *listener = listen_on(ip, RDMA_PS_TCP, 1);
	struct ibv_recv_wr wr = {0}, *bad;

	barrier(r->peer);

	struct rdma_cm_id *id = await_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).cm.id;
	bool set_up = r->twin;

	add_qp(id);
	assert_ok(ibv_post_recv(id->qp, &wr, &bad));
	assert_ok(rdma_accept(id, NULL));
	expect_completion(id->qp->recv_cq, IBV_WC_SUCCESS);
	set_up |= is_readable(id->channel->fd, 0);
	await_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
	barrier(r->peer);
	close_connection(id, listener);
	return !set_up;
}

static bool receive_before_established(const struct round *r)
{
	const char *ip = is_on_wire() ? SECOND_ADDRESS : host();
	struct ibv_send_wr wr = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}, *bad;

	if (!r->is_p)
		return serve_one_message(r, ip);
	barrier(r->peer);

	struct rdma_cm_id *id = connect_one(ip);

	assert_ok(ibv_post_send(id->qp, &wr, &bad));
	expect_completion(id->qp->send_cq, IBV_WC_SUCCESS);
	barrier(r->peer);
	close_connection(id, NULL);
	return false;
}

static bool second_receive_taken_first(const struct round *r)
{
	for (size_t at = X; !r->is_p && at <= Y; at += Y - X)
		post_receive(r->e, .id = at, .local = r->e->buffer + at, .length = 8);
	barrier(r->peer);
	if (r->is_p) {
		store(r, X, 1);
		store(r, Y, 2);
		post(r->e, IBV_WR_SEND, .local = r->e->buffer + X);
		post(r->e, IBV_WR_SEND, .local = r->e->buffer + Y);
		poll_for(r, 2);
		return false;
	}
	struct ibv_wc first = receive(r), second = receive(r);

	return r->twin ? load(r, first.wr_id) != 1 || load(r, second.wr_id) != 2 : load(r, Y) == 1;
}

static bool read_misses_earlier_write(const struct round *r)
{
	if (!r->is_p)
		return false;
	p_sets_one(r);
	WRITE(r->e, X, ONE);
	READ(r->e, A, X);
	poll_for(r, 2);
	return !load(r, A);
}

static bool send_passes_write(const struct round *r)
{
	t_posts_receive(r);
	if (!r->is_p) {
		receive(r);
		return !load(r, X);
	}
	p_sets_one(r);
	WRITE(r->e, X, ONE);
	post(r->e, IBV_WR_SEND);
	poll_for(r, 2);
	return false;
}

static bool write_passes_atomic(const struct round *r)
{
	if (!r->is_p)
		return t_sees_flag_before_data(r);
	p_sets_one(r);
	ADD(r->e, X, 1);
	WRITE(r->e, Y, ONE);
	poll_for(r, 2);
	return false;
}

static bool atomic_lost_in_atomic(const struct round *r)
{
	if (r->is_p) {
		ADD(r->e, X, 1);
		ADD(r->second, X, 1);
		poll_for(r, 2);
	}
	barrier(r->peer);
	return !r->is_p && load(r, X) != 2;
}

const struct litmus litmus_tests[] = {
	{"1: W(X,a); a=1", source_changed, BY_DEFAULT, 0},
	{"2: W(X,a); W(Y,a); one completion; a=1", source_changed_after_one_completion, BY_DEFAULT,
	 0},
	{"3: R(a,X); r=a", result_used_early, BY_DEFAULT, 0},
	{"4: R(a,X); W(Y,a)", read_forwarded, BY_DEFAULT, 0},
	{"4: FAA(a,X); W(Y,a)", atomic_forwarded, BY_DEFAULT, 0},
	{"5: R(a,X); W(X,1)", read_sees_later_write, BY_DEFAULT, 0},
	{"6: R(a,X); SEND", read_sees_reaction_to_send, BY_DEFAULT, 0},
	{"7: W1(X,1); W2(Y,1)", two_qps, BY_DEFAULT, SECOND_QP},
	{"8: W; poll; load, on both sides", store_buffering, WITH_ALL, 0},
	{"9: W(X,1); W(Y,1), relaxed", two_writes, BY_DEFAULT, RELAXED_REGION},
	{"9: W(X,1); W(Y,1)", two_writes, WITH_ALL, 0},
	{"10: one WRITE of 4 KiB, relaxed", last_byte_first, BY_DEFAULT, RELAXED_REGION},
	{"10: one WRITE of 4 KiB", last_byte_first, WITH_ALL, 0},
	{"11: one READ of three lines", versions_agree_around_old_data, BY_DEFAULT, 0},
	{"12: FAA beside the CPU's add", cpu_atomic_lost, BY_DEFAULT, 0},
	{"13: W1(X,5) beside FAA2(X,0)", write_lost_in_atomic, BY_DEFAULT, SECOND_QP | ONE_HOST},
	{"14: SEND; the answer; deregister", source_deregistered_after_answer, BY_DEFAULT, 0},
	{"15: a receive before ESTABLISHED", receive_before_established, BY_DEFAULT, 0},
	{"16: SEND; SEND, with OOO_DP", second_receive_taken_first, BY_DEFAULT, ANY_RECEIVE},
	{"16: SEND; SEND", second_receive_taken_first, FORBIDDEN, 0},
	{"17: W(X,1); R(a,X)", read_misses_earlier_write, FORBIDDEN, RELAXED_REGION},
	{"18: W(X,1); SEND", send_passes_write, FORBIDDEN, RELAXED_REGION},
	{"19: FAA(X,1); W(Y,1)", write_passes_atomic, FORBIDDEN, RELAXED_REGION},
	{"20: FAA1(X,1) beside FAA2(X,1)", atomic_lost_in_atomic, FORBIDDEN, SECOND_QP},
};

const unsigned litmus_count = sizeof(litmus_tests) / sizeof(litmus_tests[0]);
