/* The liberties that no litmus test shows, and what --chaos must never do. */
#include <stdlib.h>
#include <string.h>

#include "cm/common.h"
#include "mlx5/hand.h"
#include "verbs/common.h"

#define CHAOS(words) .env = "ANYVERBS_CHAOS=1," words
#define ON_MLX5 " ANYVERBS_AS=mlx5"
/* As long as the harness's QPs allow. */
#define ALWAYS "=1s"

static struct endpoint *looped(struct endpoint *e)
{
	connect_locally(e, e);
	return e;
}

static void expect_completions(struct ibv_cq *cq, unsigned count)
{
	while (count--)
		expect_completion(cq, IBV_WC_SUCCESS);
}

TEST_PAIR(partial_write__shows_a_prefix, CHAOS("partial-write=300ms"), .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);

	if (is_first(peer)) {
		memset(e->buffer, 1, 4096);
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = 4096);
	} else {
		wait_until(load_word(e->buffer));
		assert_int_equal(load_word(e->buffer + 4088), 0);
	}
	barrier(peer);
	expect_filled(e->buffer, 4096, 1);
}

TEST(torn_line__mixes_the_words_of_one_line, CHAOS("torn-line=300ms"))
{
	struct endpoint *e = looped(open_endpoint());
	unsigned late = 0;

	post(e, IBV_WR_RDMA_READ, .local = e->buffer + 64, .length = 64);
	memset(e->buffer, 1, 64);
	expect_completions(e->send_cq, 1);
	for (unsigned word = 8; word < 16; word++) {
		assert_true(!words_of(e)[word] || words_of(e)[word] == words_of(e)[0]);
		late += words_of(e)[word] != 0;
	}
	assert_in_range(late, 1, 7);
}

static void expect_short_poll(void)
{
	struct endpoint *e = looped(open_endpoint(.with_channel = true));
	struct ibv_wc wc[4];

	for (uint64_t id = 0; id < 3; id++)
		post(e, IBV_WR_RDMA_WRITE, .id = id);
	assert_int_equal(ibv_poll_cq(e->send_cq, 4, wc), 1);
	/* A program that takes a short poll for an empty CQ, and then sleeps, is right to. */
	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	next_notification(e->channel);
	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	assert_int_equal(ibv_poll_cq(e->send_cq, 4, wc), 1);
	next_notification(e->channel);
	assert_int_equal(ibv_poll_cq(e->send_cq, 4, wc), 1);
	assert_int_equal(wc[0].wr_id, 2);
}

TEST(short_poll__raises_an_event_for_what_it_leaves, CHAOS("short-poll" ALWAYS))
{
	expect_short_poll();
}

TEST(short_poll__on_mlx5, CHAOS("short-poll" ALWAYS ON_MLX5))
{
	expect_short_poll();
}

TEST(short_poll__taken_now_and_then_gives_each_entry_once, CHAOS("short-poll"))
{
	struct endpoint *e = looped(open_endpoint());
	unsigned short_polls = 0;
	struct ibv_wc wc[5];

	for (uint64_t id = 0; id < 20000; id += 2) {
		post(e, IBV_WR_RDMA_WRITE, .id = id);
		post(e, IBV_WR_RDMA_WRITE, .id = id + 1);

		int count = ibv_poll_cq(e->send_cq, 4, wc);

		assert_in_range(count, 1, 2);
		short_polls += count == 1;
		assert_int_equal(ibv_poll_cq(e->send_cq, 3, wc + count), 2 - count);
		assert_int_equal(wc[0].wr_id, id);
		assert_int_equal(wc[1].wr_id, id + 1);
	}
	assert_in_range(short_polls, 1, 9999);
}

TEST(strict_arming__raises_no_event_for_an_earlier_entry, CHAOS("strict-arming"))
{
	struct endpoint *e = looped(open_endpoint(.with_channel = true));

	post(e, IBV_WR_RDMA_WRITE);
	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	assert_false(is_readable(e->channel->fd, QUIET_MS));
	expect_completions(e->send_cq, 1);
}

TEST(late_receive__comes_after_its_send_and_before_a_flush, CHAOS("late-receive" ALWAYS))
{
	struct endpoint *e = looped(open_endpoint());

	post_receive(e, .id = 1);
	post_receive(e, .id = 2);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	expect_no_completion(e->recv_cq);
	force_state(e->qp, IBV_QPS_ERR);
	assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).wr_id, 1);
	assert_int_equal(expect_completion(e->recv_cq, IBV_WC_WR_FLUSH_ERR).wr_id, 2);
}

TEST(late_receive__ends_by_itself_with_an_event, CHAOS("late-receive=5ms"))
{
	struct endpoint *e = looped(open_endpoint(.with_channel = true));
	struct ibv_wc wc;

	post_receive(e);
	assert_ok(ibv_req_notify_cq(e->recv_cq, 0));
	post(e, IBV_WR_SEND);
	next_notification(e->channel);
	assert_int_equal(ibv_poll_cq(e->recv_cq, 1, &wc), 1);
}

TEST(lost_ack__flushes_what_was_delivered, CHAOS("lost-ack" ALWAYS))
{
	struct endpoint *e = looped(open_endpoint());

	post_receive(e);
	post(e, IBV_WR_SEND);
	expect_completions(e->recv_cq, 1);
	force_state(e->qp, IBV_QPS_ERR);
	expect_completion(e->send_cq, IBV_WC_WR_FLUSH_ERR);
}

static struct endpoint *send_two_datagrams(void)
{
	struct endpoint *e = looped(open_endpoint(.type = IBV_QPT_UD));

	post_receive(e);
	post_receive(e);
	for (uint32_t i = 1; i <= 2; i++)
		post(e, IBV_WR_SEND_WITH_IMM, .id = i, .immediate = i);
	for (uint64_t id = 1; id <= 2; id++)
		assert_int_equal(expect_completion(e->send_cq, IBV_WC_SUCCESS).wr_id, id);
	return e;
}

TEST(lost_datagram__completes_and_never_arrives, CHAOS("lost-datagram" ALWAYS))
{
	expect_no_completion(send_two_datagrams()->recv_cq);
}

TEST(unordered_datagram__arrives_last_and_completes_first, CHAOS("unordered-datagram=300ms"))
{
	struct endpoint *e = send_two_datagrams();

	assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).imm_data, 2);
	assert_int_equal(expect_completion(e->recv_cq, IBV_WC_SUCCESS).imm_data, 1);
}

TEST_PAIR(slow_cm_call__lets_the_peer_go_first, CHAOS("slow-cm-call@rdma_connect=500ms"))
{
	if (!is_first(peer)) {
		struct rdma_cm_id *listener = listen_on(host(), RDMA_PS_TCP, 1);

		barrier(peer);
		accept_one(listener);
		return;
	}
	barrier(peer);

	struct rdma_cm_id *id = aim_at(host(), RDMA_PS_TCP);

	assert_ok(rdma_connect(id, NULL));
	assert_true(is_readable(id->channel->fd, 0));
	await_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
}

/* The READ and the WRITE of litmus test 5, as WQEs. */
static uint64_t read_then_write_by_hand(struct endpoint *e, struct hand *hand, uint8_t fence)
{
	struct wqe wqe;

	words_of(e)[0] = 0;
	words_of(e)[1] = 1;
	wqe_begin(&wqe, hand, MLX5_OPCODE_RDMA_READ, 0);
	wqe_remote(&wqe, e->remote.address, e->remote.rkey);
	wqe_data(&wqe, &words_of(e)[2], 8, e->mr->lkey);
	hand_write(hand, &wqe);
	wqe_begin(&wqe, hand, MLX5_OPCODE_RDMA_WRITE, 0);
	wqe.control.fm_ce_se |= fence;
	wqe_remote(&wqe, e->remote.address, e->remote.rkey);
	wqe_data(&wqe, &words_of(e)[1], 8, e->mr->lkey);
	hand_post(hand, &wqe);
	for (unsigned i = 0; i < 2; i++) {
		struct mlx5_cqe64 cqe = hand_wait(hand->send_cq);

		assert_int_equal(cqe_opcode(&cqe), MLX5_CQE_REQ);
	}
	return words_of(e)[2];
}

TEST(rings__need_a_fence_that_waits_for_reads, CHAOS("late-sample=100ms" ON_MLX5))
{
	struct endpoint *e = looped(open_endpoint());
	struct hand *hand = expose_qp(e->qp);
	const uint8_t strong_ordering = 3 << 5;

	assert_int_equal(read_then_write_by_hand(e, hand, 0), 1);
	assert_int_equal(read_then_write_by_hand(e, hand, MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE), 1);
	assert_int_equal(read_then_write_by_hand(e, hand, MLX5_WQE_CTRL_FENCE), 0);
	assert_int_equal(read_then_write_by_hand(e, hand, strong_ordering), 0);
}

TEST(queue__may_have_a_depth_that_is_no_power_of_two, CHAOS("late-start=1ms,resend=1ms" ON_MLX5))
{
	struct endpoint *e = looped(open_endpoint(.depth = 10, .sges = 1));
	uint32_t depth = e->cap.max_send_wr;

	assert_int_not_equal(depth & (depth - 1), 0);
	for (uint64_t id = 0; id < 3 * (uint64_t)depth; id += depth) {
		for (uint32_t i = 0; i < depth; i++)
			post(e, IBV_WR_ATOMIC_FETCH_AND_ADD, .local = e->buffer + 8,
			     .compare_add = 1);
		expect_completions(e->send_cq, depth);
		assert_int_equal(words_of(e)[0], id + depth);
	}
}

TEST_PAIR(refused_read__lets_nothing_behind_it_run, CHAOS("late-sample" ALWAYS))
{
	struct endpoint *e = connect_to(peer);

	if (is_first(peer)) {
		words_of(e)[1] = 1;
		post_chain(
			e,
			(struct request[]){REQUEST(e, IBV_WR_RDMA_READ, .rkey = BAD_KEY),
					   REQUEST(e, IBV_WR_RDMA_WRITE, .local = e->buffer + 8)},
			2);
		expect_completion(e->send_cq, IBV_WC_REM_ACCESS_ERR);
		expect_completion(e->send_cq, IBV_WC_WR_FLUSH_ERR);
	}
	barrier(peer);
	assert_int_equal(words_of(e)[0], 0);
}

TEST_PAIR(failure__leaves_an_earlier_late_read_its_result, CHAOS("late-sample" ALWAYS))
{
	struct endpoint *e = connect_to(peer);

	words_of(e)[0] = is_first(peer) ? 0 : 7;
	barrier(peer);
	if (is_first(peer)) {
		post(e, IBV_WR_RDMA_READ);
		post(e, IBV_WR_RDMA_WRITE, .local = e->buffer + 8, .rkey = BAD_KEY);
		expect_completions(e->send_cq, 1);
		expect_completion(e->send_cq, IBV_WC_REM_ACCESS_ERR);
	}
	assert_int_equal(words_of(e)[0], 7);
}

TEST_PAIR(refused_write__writes_no_piece, CHAOS("partial-write=1ms,unordered-write=1ms"))
{
	struct endpoint *e = connect_to(peer, .size = 4096);

	if (is_first(peer)) {
		memset(e->buffer, 1, 4096);
		perform(e, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .length = 4096,
			.remote = e->remote.address + 1);
	}
	barrier(peer);
	expect_filled(e->buffer, 4096, is_first(peer));
}

/* The SEND can go only after the READ has completed, so the READ cannot wait to sample behind it.
 */
TEST(late_sample__ends_though_what_passed_it_is_stuck, CHAOS("late-sample=20ms"))
{
	struct endpoint *e = looped(open_endpoint());

	post(e, IBV_WR_RDMA_READ, .local = e->buffer + 8);
	post(e, IBV_WR_SEND, .local = e->buffer + 64);
	expect_completions(e->send_cq, 1);
	post_receive(e);
	expect_completions(e->send_cq, 1);
}

static void send_and_exit(struct peer *parent)
{
	struct endpoint *e = connect_to(parent);

	barrier(parent);
	post(e, IBV_WR_SEND);
	if (hear_number(parent))
		assert_ok(ibv_destroy_qp(e->qp));
	exit(EXIT_SUCCESS);
}

TEST(held_request__is_sent_before_its_qp_or_its_process_ends, CHAOS("late-start" ALWAYS))
{
	for (uint64_t destroying = 0; destroying < 2; destroying++) {
		struct peer *sender = spawn(send_and_exit);
		struct endpoint *e = open_endpoint();

		advance_to(e, IBV_QPS_INIT);
		post_receive(e);
		connect_endpoint(sender, e);
		barrier(sender);
		tell_number(sender, destroying);
		join(sender);
		expect_completions(e->recv_cq, 1);
	}
}

/* Half of the QP's timeout is 8 ms. If each were held for a second, the case would count as hung.
 */
TEST(held_request__ends_by_itself_within_the_timeout, CHAOS("late-start" ALWAYS), .seconds = 30)
{
	struct endpoint *e = looped(open_endpoint(.timeout = 12));

	for (uint64_t i = 1; i <= 40; i++) {
		words_of(e)[1] = i;
		post(e, IBV_WR_RDMA_WRITE, .local = e->buffer + 8, .flags = IBV_SEND_INLINE);
		wait_until(load_word(e->buffer) == i);
	}
}

static void add_without_chaos(struct peer *parent)
{
	struct endpoint *e = connect_to(parent);

	barrier(parent);
	perform(e, IBV_WC_SUCCESS, IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 1);
	barrier(parent);
}

TEST(split_atomic__spares_the_atomics_of_a_process_without_chaos, CHAOS("split-atomic=300ms"))
{
	struct peer *other = spawn_with(add_without_chaos, "ANYVERBS_CHAOS=");
	struct endpoint *target = connect_to(other), *e = looped(open_endpoint(.beside = target));

	post(e, IBV_WR_ATOMIC_FETCH_AND_ADD, .local = e->buffer + 8, .compare_add = 1);
	barrier(other);
	barrier(other);
	expect_completions(e->send_cq, 1);
	assert_int_equal(words_of(e)[0], 2);
}

/* Bit i says whether datagram i was lost. */
static void tell_lost_datagrams(struct peer *parent)
{
	struct endpoint *e = looped(open_endpoint(.type = IBV_QPT_UD));
	uint64_t lost = 0;
	struct ibv_wc wc;

	for (unsigned i = 0; i < 64; i++) {
		post_receive(e);
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
		lost |= (uint64_t)!ibv_poll_cq(e->recv_cq, 1, &wc) << i;
	}
	tell_number(parent, lost);
}

TEST(seed__gives_the_same_decisions_in_every_run)
{
	uint64_t lost[3];

	for (unsigned i = 0; i < 3; i++)
		lost[i] = hear_number(
			spawn_with(tell_lost_datagrams, i < 2 ? "ANYVERBS_CHAOS=5,lost-datagram"
							      : "ANYVERBS_CHAOS=6,lost-datagram"));
	assert_int_equal(lost[0], lost[1]);
	assert_int_not_equal(lost[0], lost[2]);
	assert_in_range(__builtin_popcountll(lost[0]), 1, 24);
}

static struct endpoint *looped_at(void *word, uint8_t device)
{
	struct endpoint *e = looped(open_endpoint(.device = device));

	e->remote.address = (uintptr_t)word;
	e->remote.rkey = register_memory(e->pd, word, 8, FULL_ACCESS)->rkey;
	return e;
}

/* The first add is split, and the second comes in between. */
static uint64_t sum_of_two_adds(uint8_t second_device)
{
	uint64_t *word = map_pages(page_size());
	struct endpoint *first = looped_at(word, 0), *second = looped_at(word, second_device);

	post(first, IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 1);
	post(second, IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 1);
	expect_completions(first->send_cq, 1);
	expect_completions(second->send_cq, 1);
	return *word;
}

TEST(split_atomic__excludes_only_those_of_its_adapter,
     CHAOS("split-atomic=300ms ANYVERBS_DEVICES=2"))
{
	assert_int_equal(sum_of_two_adds(0), 2);
	assert_int_equal(sum_of_two_adds(1), 1);
}

/* qperf polls once after each post, and never waits for a completion. */
TEST(late_completion__ends_once_many_later_requests_are_acknowledged,
     CHAOS("late-completion" ALWAYS))
{
	struct endpoint *e = looped(open_endpoint());
	struct ibv_wc wc[2];

	for (uint32_t i = 0; i < 4 * e->cap.max_send_wr; i++) {
		post(e, IBV_WR_RDMA_WRITE);
		assert_true(ibv_poll_cq(e->send_cq, 2, wc) >= 0);
	}
}
