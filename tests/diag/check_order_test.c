/* What --check finds in the order of requests, each beside the nearest correct program. */
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "diag/explained.h"

#define PAGE 4096
#define FENCED (IBV_SEND_SIGNALED | IBV_SEND_FENCE)

static void complete(struct endpoint *e, int count)
{
	while (count--)
		expect_completion(e->send_cq, IBV_WC_SUCCESS);
}

MISTAKE(write_after_read, .each = EACH_LINK)
{
	struct endpoint *e = connect_to(peer);

	if (!is_first(peer))
		return;
	post(e, IBV_WR_RDMA_READ, .id = 1, .length = 100);
	post(e, IBV_WR_RDMA_WRITE, .id = 2, .local = e->buffer + PAGE,
	     .remote = e->remote.address + 96, .flags = wrong ? IBV_SEND_SIGNALED : FENCED);
	complete(e, 2);
	expect_if_wrong("error[read-overtaken]", "RDMA WRITE (wr_id 2)");
	expect_if_wrong("error[read-overtaken]", "4 bytes at the remote address 0x%lx",
			(unsigned long)e->remote.address + 96);
	expect_if_wrong("error[read-overtaken]", "That was posted in");
}

MISTAKE(atomic_after_read)
{
	struct endpoint *e = connect_to(peer);

	if (!is_first(peer))
		return;
	post(e, IBV_WR_RDMA_READ, .length = 64);
	post(e, IBV_WR_ATOMIC_FETCH_AND_ADD, .local = e->buffer + PAGE,
	     .remote = e->remote.address + (wrong ? 56 : 64));
	complete(e, 2);
	expect_if_wrong("error[read-overtaken]", "add IBV_SEND_FENCE");
}

TEST(a_fence_or_a_poll_covers_all_later_requests)
{
	struct endpoint *e = open_loop().a;

	post(e, IBV_WR_RDMA_READ, .length = 64, .flags = 0);
	post(e, IBV_WR_RDMA_WRITE, .length = 0, .flags = IBV_SEND_FENCE);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = 64);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .length = 64);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = 64);
	expect_silence();
}

TEST(a_read_that_only_flushes_is_not_overtaken)
{
	struct endpoint *e = open_loop().a;

	for (size_t i = 0; i < 4; i++) {
		uint64_t remote = e->remote.address + i % 2 * PAGE;

		post(e, IBV_WR_RDMA_WRITE, .length = 64, .remote = remote, .flags = 0);
		post(e, IBV_WR_RDMA_READ, .local = e->buffer + PAGE, .remote = remote);
	}
	complete(e, 4);
	expect_silence();
}

static void forward(struct peer *peer, bool wrong)
{
	struct endpoint *e = connect_to(peer);

	fill_pattern(e->buffer, PAGE, is_first(peer));
	barrier(peer);
	if (!is_first(peer))
		return;
	post(e, IBV_WR_RDMA_READ, .id = 7, .length = PAGE);
	post(e, IBV_WR_RDMA_WRITE, .length = PAGE, .remote = e->remote.address + PAGE,
	     .flags = wrong ? IBV_SEND_SIGNALED : FENCED);
	complete(e, 2);
	expect_if_wrong("error[result-forwarded]", "outstanding RDMA READ (wr_id 7)");
	assert_int_equal(count_messages(""), wrong);
}

MISTAKE(result_forwarded)
{
	forward(peer, wrong);
}

MISTAKE(late_result_forwarded, .env = "ANYVERBS_FAULT=delay")
{
	forward(peer, wrong);
}

MISTAKE(result_forwarded_on_another_qp)
{
	struct endpoint *e = connect_to(peer), *other = connect_to(peer, .beside = e);

	if (!is_first(peer))
		return;
	post(e, IBV_WR_ATOMIC_FETCH_AND_ADD);
	complete(e, !wrong);
	post(other, IBV_WR_RDMA_WRITE, .flags = FENCED);
	complete(e, 1 + wrong);
	expect_if_wrong("error[result-forwarded]", "on QP 0x%06x is to land", e->qp->qp_num);
}

MISTAKE(result_forwarded_inline_behind_a_fence)
{
	struct endpoint *e = connect_to(peer);

	if (!is_first(peer))
		return;
	post(e, IBV_WR_RDMA_READ);
	post(e, IBV_WR_RDMA_WRITE, .flags = FENCED | (wrong ? IBV_SEND_INLINE : 0));
	complete(e, 2);
	expect_if_wrong("error[result-forwarded]", "unless it is inline");
}

TEST(a_read_may_refill_what_its_qp_has_sent)
{
	struct loop loop = open_loop();

	fill_pattern(loop.b->buffer + PAGE, 64, 1);
	post(loop.a, IBV_WR_RDMA_WRITE, .length = 64);
	post(loop.a, IBV_WR_RDMA_READ, .length = 64, .remote = loop.a->remote.address + PAGE);
	complete(loop.a, 2);
	expect_silence();
}

MISTAKE(results_overlap)
{
	struct endpoint *e = connect_to(peer);

	fill_pattern(e->buffer + PAGE, PAGE, 1);
	barrier(peer);
	if (!is_first(peer))
		return;
	post(e, IBV_WR_RDMA_READ, .id = 3, .length = 64);
	post(e, IBV_WR_RDMA_READ, .length = 64, .local = e->buffer + (wrong ? 48 : 64),
	     .remote = e->remote.address + PAGE);
	complete(e, 2);
	expect_if_wrong("error[results-overlap]", "shares 16 bytes at %p",
			(void *)(e->buffer + 48));
	assert_int_equal(count_messages(""), wrong);
}

TEST(one_word_for_all_atomics_is_only_a_warning)
{
	struct endpoint *e = open_loop().a;

	for (int i = 0; i < 3; i++)
		post(e, IBV_WR_RDMA_READ, .length = 64);
	complete(e, 3);
	expect_silence();
	for (int i = 0; i < 3; i++)
		post(e, IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 1);
	complete(e, 3);
	expect_message("warning[results-overlap]", "unless the data is never read");
	assert_int_equal(count_messages("error"), 0);
}

MISTAKE(result_changed)
{
	struct endpoint *e = connect_to(peer);

	if (!is_first(peer))
		return;
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .length = PAGE);
	post(e, IBV_WR_RDMA_READ, .id = 5, .length = PAGE);
	complete(e, !wrong);
	e->buffer[100] = 0x5a;
	complete(e, wrong);
	expect_if_wrong("error[result-changed]", "RDMA READ (wr_id 5)");
	expect_if_wrong("error[result-changed]", "offset 100 of 4096, changed from 0x0 to 0x5a");
}

TEST(an_answer_by_write_releases_the_buffer)
{
	struct loop loop = open_loop();

	post(loop.a, IBV_WR_RDMA_WRITE, .flags = 0);
	perform(loop.b, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .remote = loop.b->remote.address + 64);
	loop.a->buffer[0] = 1;
	perform(loop.a, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	expect_silence();
}

TEST_PAIR(a_change_that_a_peer_may_have_made_is_only_a_warning)
{
	struct endpoint *e = connect_to(peer), *other = connect_to(peer, .beside = e);

	if (is_first(peer))
		post(e, IBV_WR_RDMA_WRITE, .remote = e->remote.address + 64);
	barrier(peer);
	if (!is_first(peer)) {
		e->buffer[0] = 1;
		perform(other, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	}
	barrier(peer);
	if (!is_first(peer))
		return;
	complete(e, 1);
	expect_message("warning[buffer-changed]", "offset 0 of 8");
}

TEST(an_answer_may_land_in_its_question, .each = EACH_MEMORY)
{
	struct loop loop = open_loop();

	post_receive(loop.a);
	post_receive(loop.b);
	post(loop.a, IBV_WR_SEND, .length = 3 * PAGE);
	expect_completion(loop.b->recv_cq, IBV_WC_SUCCESS);
	loop.b->buffer[0] = 1;
	perform(loop.b, IBV_WC_SUCCESS, IBV_WR_SEND, .length = 3 * PAGE);
	complete(loop.a, 1);
	expect_silence();
}

static void *idle(void *argument)
{
	pause();
	return argument;
}

/* A page changes under its WRITE, in a process whose other thread might have done it. */
static struct endpoint *send_changing_page(void)
{
	struct endpoint *e = open_loop().a;
	pthread_t thread;

	assert_ok(pthread_create(&thread, NULL, idle, NULL));
	assert_ok(pthread_detach(thread));
	post(e, IBV_WR_RDMA_WRITE, .id = 9, .length = 4 * PAGE);
	e->buffer[PAGE + 5] = 1;
	complete(e, 1);
	expect_silence();
	return e;
}

TEST(changing_page__may_go_to_the_same_place_again)
{
	struct endpoint *e = send_changing_page();

	post(e, IBV_WR_RDMA_WRITE, .length = PAGE, .local = e->buffer + PAGE,
	     .remote = e->remote.address + PAGE);
	e->buffer[PAGE] = 2;
	complete(e, 1);
	close_endpoint(e);
	expect_silence();
}

TEST(changing_page__is_a_bug_if_it_goes_elsewhere)
{
	struct endpoint *e = send_changing_page();

	post(e, IBV_WR_RDMA_WRITE, .length = 4 * PAGE, .remote = e->remote.address + 4UL * PAGE);
	expect_message("error[buffer-changed]", "(wr_id 9)");
}

TEST(changing_page__is_a_bug_if_it_is_never_sent_again)
{
	close_endpoint(send_changing_page());
	expect_message("error[buffer-changed]", "offset 4101 of 16384");
}

#ifndef __SANITIZE_THREAD__ /* it starts a thread of its own */
TEST(changing_page__is_a_bug_at_once_with_one_thread)
{
	struct endpoint *e = open_loop().a;

	post(e, IBV_WR_RDMA_WRITE, .length = PAGE);
	e->buffer[5] = 1;
	complete(e, 1);
	expect_message("error[buffer-changed]", "offset 5 of 4096");
}
#endif
