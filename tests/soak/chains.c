/*
 * A session of random chains against the model. Whatever becomes of the peer, every request and
 * receive completes once and in order, and no byte changes beyond those in flight.
 */
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "soak/adapter.h"
#include "soak/buffers.h"

#define MAX_ROUNDS 60

struct workload {
	struct session *s;
	struct end end;
	struct region theirs;
	struct model model;
	struct chain chain;
	bool withdrawn;
};

static const struct adapter *pick_adapter(const struct session *s)
{
	static const struct adapter *const adapters[] = {
		&verbs_adapter, &builders_adapter, &kernel_adapter, &rings_adapter, &devx_adapter};

	if (s->kind != SESSION_CHAINS)
		return s->kind == SESSION_CHAINS_BY_CM ? &cm_adapter : &xrc_adapter;
	return adapters[random_below(is_mlx5(self) ? 5 : 3)];
}

static const uint8_t *expected_memory(const struct workload *w)
{
	return w->s->is_target ? w->model.target : w->model.requester;
}

static void compare(const struct workload *w)
{
	if (memcmp(expected_memory(w), w->end.region.memory, w->end.size) != 0)
		describe(w->s);
	compare_with_model(&w->model, expected_memory(w), w->end.region.memory, &w->chain);
}

/* With while_accompanied, false once the peer has gone. */
static bool next_wc(struct workload *w, struct ibv_wc *wc, bool while_accompanied)
{
	for (unsigned round = 0; !w->end.adapter->poll(&w->end, wc); nap(&round))
		if (while_accompanied && is_alone(w->s))
			return false;
	return true;
}

static void excuse_status(struct workload *w, enum ibv_wc_status status)
{
	excuse(w->s, ibv_wc_status_str(status), (int)status, status == IBV_WC_RETRY_EXC_ERR);
}

/* Posts the requests and takes their completions. Returns the position of a failure, or CHAIN. */
static size_t perform_chain(struct workload *w, struct ibv_send_wr *wr)
{
	size_t failure = CHAIN;
	struct ibv_wc wc;

	w->end.adapter->post_requests(&w->end, wr);
	for (; wr; wr = wr->next) {
		if (!next_wc(w, &wc, true)) {
			if (should_give_up(w->s))
				w->end.adapter->halt(&w->end);
			next_wc(w, &wc, false);
		}
		while (failure == CHAIN && wr->wr_id < wc.wr_id &&
		       !(wr->send_flags & IBV_SEND_SIGNALED))
			wr = wr->next;
		assert_int_equal(wc.wr_id, wr->wr_id);
		if (failure != CHAIN) {
			assert_int_equal(wc.status, IBV_WC_WR_FLUSH_ERR);
		} else if (wc.status != IBV_WC_SUCCESS) {
			excuse_status(w, wc.status);
			failure = wc.wr_id;
		} else {
			assert_true(wr->send_flags & IBV_SEND_SIGNALED);
		}
		add_count(COUNTER_FAILED, failure != CHAIN);
	}
	return failure;
}

/* A target that has gone must in the end fail a requester that keeps asking. */
static void ask_until_refused(struct workload *w)
{
	struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED};

	next_step(w->s, "awaiting a failure");
	for (unsigned round = 0; perform_chain(w, &wr) == CHAIN;)
		nap(&round);
}

/* The chain is posted even if the target has gone. Its results are right up to the first failure.
 */
static bool request(struct workload *w)
{
	struct ibv_send_wr *requests = requests_of(&w->chain, &w->end.region, &w->theirs);
	bool accompanied = meet(w->s);

	next_step(w->s, "awaiting completions");
	size_t failure = perform_chain(w, requests);

	add_count(w->end.adapter->add_count, failure < w->chain.count ? failure : w->chain.count);
	forgive_results(&w->model, w->end.region.memory, &w->chain, failure);
	compare(w);
	if (failure == CHAIN && accompanied && meet(w->s))
		return true;
	if (failure == CHAIN && is_hasty(w->s))
		ask_until_refused(w);
	return false;
}

/* Takes arrivals up to the first failure, or until the requester goes. Returns the receives left.
 */
static struct ibv_recv_wr *take_arrivals(struct workload *w, struct ibv_recv_wr *receive,
					 bool *failed)
{
	struct ibv_wc wc;

	next_step(w->s, "awaiting receives");
	for (; receive && !*failed && next_wc(w, &wc, true); receive = receive->next) {
		assert_int_equal(wc.wr_id, receive->wr_id);
		*failed = wc.status != IBV_WC_SUCCESS;
		if (*failed)
			excuse_status(w, wc.status);
		else
			check_arrival(&w->chain.ops[wc.wr_id], &wc);
	}
	return receive;
}

static void withdraw(struct workload *w)
{
	if (!w->withdrawn)
		w->end.adapter->withdraw(&w->end);
	w->withdrawn = true;
}

static void flush_receives(struct workload *w, struct ibv_recv_wr *receive, bool failed)
{
	struct ibv_wc wc;

	next_step(w->s, "awaiting the flush");
	w->end.adapter->halt(&w->end);
	/* Receives on a shared queue stay posted, so their memory is ours only once its key is
	 * gone. */
	if (w->end.e.srq)
		withdraw(w);
	for (; receive; receive = receive->next) {
		/* A shared queue keeps the receives that no message has reached. */
		if (!(w->end.e.srq ? w->end.adapter->poll(&w->end, &wc) : next_wc(w, &wc, false)))
			return;
		assert_int_equal(wc.wr_id, receive->wr_id);
		if (failed && !w->end.e.srq)
			assert_int_equal(wc.status, IBV_WC_WR_FLUSH_ERR);
		failed = wc.status != IBV_WC_SUCCESS;
		if (!failed)
			check_arrival(&w->chain.ops[wc.wr_id], &wc);
		add_count(COUNTER_FAILED, failed);
	}
	if (w->end.adapter->poll(&w->end, &wc))
		fail_with("receive %d has completed twice", (int)wc.wr_id);
}

/* Takes the memory back in the middle of a chain, by its key or by its QP, and fills it at once. */
static void walk_away(struct workload *w, struct ibv_recv_wr *receives)
{
	bool by_key = random_below(2);

	usleep(random_below(300));
	leave(w->s);
	if (by_key)
		withdraw(w);
	else
		flush_receives(w, receives, false);
	forgive_target(&w->model, w->end.region.memory, &w->chain);
	usleep(random_below(3000));
	if (by_key)
		flush_receives(w, receives, false);
}

static bool respond(struct workload *w)
{
	struct ibv_recv_wr *receives = receives_of(&w->chain, &w->end.region);
	bool late = random_below(8) == 0, asleep = random_below(2), going = true, failed = false;

	if (late)
		going = meet(w->s);
	if (receives)
		w->end.adapter->post_receives(&w->end, receives);
	if (!late)
		going = meet(w->s);
	if (random_below(8 * MAX_ROUNDS) == 0) {
		walk_away(w, receives);
		compare(w);
		return false;
	}
	going = going && (!asleep || meet(w->s));
	if (going)
		receives = take_arrivals(w, receives, &failed);
	going = going && !receives && !failed && (asleep || meet(w->s));
	if (!going) {
		leave(w->s);
		flush_receives(w, receives, failed);
		forgive_target(&w->model, w->end.region.memory, &w->chain);
	}
	compare(w);
	return going;
}

/* The child has the memory as it was, and what it writes there stays its own. */
static void fork_and_look(const struct workload *w)
{
	int status;
	pid_t child = fork();

	if (child == 0) {
		bool same = memcmp(w->end.region.memory, expected_memory(w), w->end.size) == 0;

		memset(w->end.region.memory, 0, w->end.size);
		_exit(!same);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	add_count(COUNTER_FORKS, 1);
}

static bool run_rounds(struct workload *w)
{
	for (uint64_t round = 0; round < 1 + w->s->seed % MAX_ROUNDS; round++) {
		next_step(w->s, "between chains");
		if (random_below(2000) == 0)
			fork_and_look(w);
		seed_random(w->s->seed + 2 + round);
		draw_chain(&w->model, &w->chain);
		seed_random(random_number() + w->s->is_target);
		if (!(w->s->is_target ? respond(w) : request(w)))
			return false;
	}
	return true;
}

static bool connect_ends(struct workload *w)
{
	if (!swap(w->s, &w->end.local, &w->end.remote, sizeof(w->end.local)) ||
	    !swap(w->s, &w->end.region, &w->theirs, sizeof(w->theirs)))
		return false;
	w->model.target_iova = w->s->is_target ? w->end.region.iova : w->theirs.iova;
	return w->end.adapter->connect(&w->end) && meet(w->s);
}

void run_chains(struct session *s)
{
	static const uint32_t lengths[] = {600, 600, 3000, 3000, 20000, 20000, 20000, 150000};
	uint32_t longest = lengths[(s->seed >> 32) % (sizeof(lengths) / sizeof(*lengths))];
	struct buffer buffer = take_buffer(MEMORY_FOR(longest), random_below(2));
	struct workload w = {.s = s,
			     .end = {.adapter = pick_adapter(s),
				     .session = s,
				     .region.memory = buffer.bytes,
				     .size = buffer.size},
			     .model = open_model(longest, s->seed)};

	s->api = w.end.adapter->add_count;
	next_step(s, "opening");
	memcpy(buffer.bytes, expected_memory(&w), buffer.size);
	w.end.adapter->open(&w.end);
	s->broken = !connect_ends(&w) || !run_rounds(&w);
	next_step(s, "closing");
	if (!s->broken)
		meet(s); /* the peer may have arrivals left to take */
	leave(s);
	withdraw(&w);
	w.end.adapter->close(&w.end);
	compare(&w);
	close_model(&w.model);
	quarantine(buffer);
}
