/* Several threads in the same objects at once. */
#include <pthread.h>
#include <stdatomic.h>

#include "verbs/common.h"

#define THREADS 4
#define EACH 1500

static struct endpoint *shared;
static atomic_uint next_index, completions;
static atomic_uchar seen[THREADS * EACH];

static void run_threads(void *(*body)(void *))
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		assert_ok(pthread_create(&threads[i], NULL, body, NULL));
	for (int i = 0; i < THREADS; i++)
		assert_ok(pthread_join(threads[i], NULL));
}

static void note_once(uint64_t id)
{
	assert_in_range(id, 0, THREADS * EACH - 1);
	assert_int_equal(seen[id]++, 0);
	completions++;
}

static bool reap_sends(void)
{
	struct ibv_wc wcs[4];
	int count = ibv_poll_cq(shared->send_cq, COUNT(wcs), wcs);

	for (int i = 0; i < count; i++) {
		assert_int_equal(wcs[i].status, IBV_WC_SUCCESS);
		note_once(wcs[i].wr_id);
	}
	return completions == THREADS * EACH;
}

static void *send_messages(void *unused)
{
	unsigned index = next_index++;

	for (unsigned id = index * EACH; id < (index + 1) * EACH; id++) {
		struct ibv_send_wr wr, *bad;
		struct ibv_sge sge;

		build_request(shared,
			      REQUEST(shared, IBV_WR_SEND_WITH_IMM, .id = id, .immediate = id,
				      .length = id % 16 ? 8 : 5000),
			      &wr, &sge);
		wait_until((reap_sends(), (index % 2 ? post_by_builders(shared->qp, &wr)
						     : ibv_post_send(shared->qp, &wr, &bad)) == 0));
	}
	wait_until(reap_sends());
	return unused;
}

static void offer(uint64_t slot)
{
	post_receive(shared, .id = slot, .local = shared->buffer + slot * 5000, .length = 5000);
}

static bool reap_receives(void)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(shared->recv_cq, 1, &wc) == 1) {
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		note_once(wc.imm_data);
		offer(wc.wr_id);
	}
	return completions == THREADS * EACH;
}

static void *receive_messages(void *unused)
{
	wait_until(reap_receives());
	return unused;
}

static void share_one_qp(struct peer *peer, bool with_srq)
{
	shared = connect_to(peer, .size = 64 * 5000, .send_ops = RC_SEND_OPS, .with_srq = with_srq);
	for (int slot = 0; slot < 64; slot++)
		offer(slot);
	run_threads(is_first(peer) ? send_messages : receive_messages);
}

TEST_PAIR(threads__share_a_qp_and_its_cqs, .each = EACH_MEMORY)
{
	share_one_qp(peer, false);
}

TEST_PAIR(threads__share_an_srq, .each = EACH_MEMORY)
{
	share_one_qp(peer, true);
}

/* Each thread lives a whole life many times, between two QPs of this process. */
static void *churn(void *unused)
{
	for (int round = 0; round < 25; round++) {
		struct endpoint *a = open_endpoint(.with_channel = true),
				*b = open_endpoint(.with_srq = round % 2);

		connect_locally(a, b);
		fill_pattern(a->buffer, 20000, round);
		assert_ok(ibv_req_notify_cq(a->send_cq, 0));
		post(a, IBV_WR_SEND, .length = 20000);
		post_receive(b);
		next_notification(a->channel);
		expect_completion(b->recv_cq, IBV_WC_SUCCESS);
		expect_pattern(b->buffer, 20000, round);
		post(a, IBV_WR_SEND);
		close_endpoint(round % 3 ? a : b);
		close_endpoint(round % 3 ? b : a);
	}
	return unused;
}

TEST(threads__make_and_destroy_objects_at_once, .each = EACH_MEMORY)
{
	run_threads(churn);
}

static struct endpoint *own_qps[THREADS];

static void *add_to_counter(void *unused)
{
	struct endpoint *e = own_qps[next_index++];
	uint64_t *result = map_pages(8);

	for (int i = 0; i < EACH / 10; i++) {
		struct ibv_mr *mr = register_memory(e->pd, result, 8, IBV_ACCESS_LOCAL_WRITE);

		perform(e, IBV_WC_SUCCESS, IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 1,
			.local = result, .lkey = mr->lkey);
		note_once(*result);
		assert_ok(ibv_dereg_mr(mr));
	}
	return unused;
}

TEST_PAIR(threads__draw_distinct_tickets_on_their_own_qps, .each = EACH_MEMORY)
{
	shared = open_endpoint();
	for (int i = 0; i < THREADS; i++) {
		struct endpoint own_cq = *shared;

		own_cq.send_cq = ibv_create_cq(shared->context, 4, NULL, NULL, 0);
		own_qps[i] = connect_to(peer, .beside = &own_cq);
	}
	run_threads(add_to_counter);
	barrier(peer);
	assert_int_equal(load_word(shared->buffer), THREADS * (EACH / 10));
}

/* Each thread joins while the one before it is sending. */
static void *send_on_own_qp(void *unused)
{
	static _Atomic unsigned started;
	unsigned index = next_index++;

	wait_until(atomic_load_explicit(&started, memory_order_relaxed) == index);
	for (unsigned i = 0; i < EACH; i++) {
		post(own_qps[index], IBV_WR_SEND_WITH_IMM, .immediate = index * EACH + i,
		     .flags = 0);
		if (i == 10)
			atomic_store_explicit(&started, index + 1, memory_order_relaxed);
	}
	return unused;
}

TEST_PAIR(threads__send_to_one_cq_on_their_own_qps, .each = EACH_MEMORY)
{
	shared = open_endpoint(.cq_size = THREADS * EACH);
	for (int i = 0; i < THREADS; i++) {
		own_qps[i] = connect_to(peer, .beside = shared, .depth = EACH);
		for (int slot = 0; slot < EACH; slot++)
			post_receive(own_qps[i]);
	}
	barrier(peer);
	if (is_first(peer))
		run_threads(send_on_own_qp);
	else
		while (completions < THREADS * EACH)
			note_once(expect_completion(shared->recv_cq, IBV_WC_SUCCESS).imm_data);
	barrier(peer);
}
