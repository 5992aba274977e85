/* The findings of --check, each beside the correct program that is nearest to it. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "diag/explained.h"

MISTAKE(unsignalled_buffer_reused)
{
	struct endpoint *e = connect_to(peer);

	if (!is_first(peer))
		return;
	post(e, IBV_WR_RDMA_WRITE, .id = 1, .flags = wrong ? 0 : IBV_SEND_INLINE);
	e->buffer[3] = 1;
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .id = 2);
	expect_if_wrong("error[buffer-changed]", "(wr_id 1)");
	expect_if_wrong("error[buffer-changed]", "offset 3 of 8");
}

TEST_PAIR(an_answer_releases_the_buffer)
{
	struct endpoint *e = connect_to(peer);

	post_receive(e);
	barrier(peer);
	for (uint8_t round = 0; round < 20; round++) {
		if (!is_first(peer)) {
			expect_completion(e->recv_cq, IBV_WC_SUCCESS);
			post_receive(e);
		}
		e->buffer[0]++;
		post(e, IBV_WR_SEND, .flags = 0);
		if (is_first(peer)) {
			expect_completion(e->recv_cq, IBV_WC_SUCCESS);
			post_receive(e);
		}
	}
	expect_silence();
}

static struct ibv_mr *register_heap(struct endpoint *e, size_t size)
{
	return register_memory(e->pd, calloc(1, size), size, FULL_ACCESS);
}

MISTAKE(deregistered_under_a_request)
{
	struct endpoint *e = connect_to(peer);
	struct ibv_mr *mr = register_memory(e->pd, map_pages(64), 64, FULL_ACCESS);
	uint32_t key = mr->lkey;

	post(e, IBV_WR_RDMA_READ, .id = 4, .local = mr->addr, .lkey = key);
	if (!wrong)
		expect_completion(e->send_cq, IBV_WC_SUCCESS);
	assert_ok(ibv_dereg_mr(mr));
	expect_if_wrong("error[region-busy]", "deregistered while RDMA READ (wr_id 4)");
	expect_if_wrong("error[region-busy]", "lkey 0x%x holds 8 bytes", key);
}

MISTAKE(freed_under_a_receive)
{
	struct endpoint *e = connect_to(peer);
	struct ibv_mr *mr = register_heap(e, 100);
	uintptr_t address = (uintptr_t)mr->addr;

	post_receive(e, .id = 6, .local = mr->addr, .length = 100, .lkey = mr->lkey);
	if (!wrong)
		force_state(e->qp, IBV_QPS_ERR);
	free(mr->addr);
	expect_if_wrong("error[memory-busy]", "freed while a receive (wr_id 6)");
	expect_if_wrong("error[memory-busy]", "overlap 100 bytes at 0x%lx", (unsigned long)address);
}

MISTAKE(unmapped_under_a_request)
{
	struct loop loop = open_loop();

	barrier(peer);
	post(loop.a, IBV_WR_RDMA_WRITE);
	if (!wrong)
		expect_completion(loop.a->send_cq, IBV_WC_SUCCESS);
	assert_ok(munmap(loop.a->buffer, loop.a->setup.size));
	if (wrong)
		expect_completion(loop.a->send_cq, IBV_WC_SUCCESS);
	expect_if_wrong("error[memory-busy]", "unmapped while RDMA WRITE");
}

TEST(unmapped_under_a_receive_is_a_bug_once_a_message_lands)
{
	struct loop loop = open_loop();

	post_receive(loop.b, .id = 8);
	assert_ok(munmap(loop.b->buffer, loop.b->setup.size));
	expect_message("warning[memory-busy]", "unmapped while a receive (wr_id 8)");
	assert_int_equal(count_messages("error"), 0);
	perform(loop.a, IBV_WC_SUCCESS, IBV_WR_SEND);
	expect_completion(loop.b->recv_cq, IBV_WC_SUCCESS);
	expect_message("error[stale-region]", "freed while a receive (wr_id 8)");
}

TEST(an_answer_may_overtake_the_completion, .env = "ANYVERBS_FAULT=delay=100ms:qp=1")
{
	struct loop loop = open_loop();

	post_receive(loop.a, .local = loop.a->buffer + 64, .length = 8);
	post(loop.a, IBV_WR_RDMA_WRITE);
	post(loop.b, IBV_WR_SEND);
	expect_completion(loop.a->recv_cq, IBV_WC_SUCCESS);
	loop.a->buffer[0] = 1;
	expect_completion(loop.a->send_cq, IBV_WC_SUCCESS);
	expect_silence();
}

MISTAKE(region_outlives_its_memory)
{
	struct endpoint *e = connect_to(peer);
	void *page = map_pages(page_size());
	struct ibv_mr *mr = register_memory(e->pd, page, 64, FULL_ACCESS);

	assert_ptr_equal(mmap(page, page_size(), PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 page);
	if (!wrong)
		mr = register_memory(e->pd, page, 64, FULL_ACCESS);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .local = page, .lkey = mr->lkey);
	expect_if_wrong("error[stale-region]", "8 bytes at %p were freed", page);
}

MISTAKE(receives_overlap)
{
	struct endpoint *e = connect_to(peer, .with_srq = !is_first(peer));

	post_receive(e, .id = 1, .length = 256);
	post_receive(e, .id = 2, .length = 256, .local = e->buffer + (wrong ? 200 : 256));
	expect_if_wrong("error[receives-overlap]",
			"256 bytes at %p of a receive that is still posted (wr_id 1)",
			(void *)e->buffer);
}

TEST(one_buffer_posted_twice_is_only_a_warning)
{
	struct endpoint *e = open_loop().a;

	post_receive(e);
	post_receive(e);
	expect_message("warning[receives-overlap]", "unless the data is never read");
	assert_int_equal(count_messages("error"), 0);
}

MISTAKE(cq_smaller_than_its_queue)
{
	struct endpoint *e = connect_to(peer, .cq_size = wrong ? 3 : 64);

	expect_if_wrong("warning[cq-too-small]", "made for 3 entries, but 64 completions");
	for (size_t i = 0; i < 5; i++)
		post_receive(e, .local = e->buffer + 8 * i, .length = 8);
	assert_int_equal(count_messages("error"), 0);
}

TEST(cq_smaller_than_its_signalled_requests, .env = "ANYVERBS_FAULT=delay=30s")
{
	struct endpoint *e = open_loop(.cq_size = 3).a;

	for (int i = 0; i < 4; i++)
		post(e, IBV_WR_RDMA_WRITE);
	assert_int_equal(count_messages("error"), 0);
	post(e, IBV_WR_RDMA_WRITE);
	expect_message("error[cq-too-small]", "but 5 completions");
}

static void *sleep_on(void *channel)
{
	struct ibv_cq *cq;
	void *context;

	assert_ok(ibv_get_cq_event(channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

static void wake(struct endpoint *e, pthread_t sleeper)
{
	assert_ok(ibv_req_notify_cq(e->send_cq, 0));
	post(e, IBV_WR_RDMA_WRITE);
	assert_ok(pthread_join(sleeper, NULL));
}

TEST(sleeps)
{
	struct endpoint *unarmed = open_loop(.with_channel = true).a,
			*late = open_loop(.with_channel = true).a;
	struct endpoint *right = open_loop(.with_channel = true).a, *all[] = {right, unarmed, late};
	pthread_t sleepers[3];

	post(unarmed, IBV_WR_RDMA_WRITE);
	/* A ConnectX raises no second event for an entry. */
	assert_ok(ibv_req_notify_cq(late->send_cq, 0));
	post(late, IBV_WR_RDMA_WRITE);
	next_notification(late->channel);
	assert_ok(ibv_req_notify_cq(late->send_cq, 0));
	assert_ok(ibv_req_notify_cq(right->send_cq, 0));
	for (int i = 0; i < 3; i++)
		assert_ok(pthread_create(&sleepers[i], NULL, sleep_on, all[i]->channel));
	expect_message("error[never-armed]", "in CQ %u: 1.", unarmed->send_cq->handle);
	expect_message("error[sleep-unpolled]", "CQ %u holds entries", late->send_cq->handle);
	for (int i = 0; i < 3; i++)
		wake(all[i], sleepers[i]);
	assert_int_equal(count_messages(""), 2);
}

MISTAKE(more_than_hardware_takes)
{
	connect_to(peer, .sges = wrong ? 32 : 30);
	expect_if_wrong("warning[hardware-limit]", "max_send_sge is 32");
}

TEST(the_devices_own_maximum_is_not_too_much)
{
	struct ibv_device_attr limits;

	assert_ok(ibv_query_device(open_device(), &limits));
	open_endpoint(.sges = (uint32_t)limits.max_sge, .with_srq = true);
	expect_silence();
}

TEST(sizes_count_as_they_were_asked_for)
{
	open_endpoint(.depth = 8192, .sges = 1, .inline_size = 0, .cq_size = 32768);
	open_endpoint(.depth = 5461, .sges = 10, .cq_size = 32768);
	expect_silence();
	open_endpoint(.depth = 8192, .sges = 5, .inline_size = 0, .cq_size = 32768);
	expect_message("warning[hardware-limit]", "takes only 6553");
}

TEST(one_buffer_is_not_too_many_for_a_connectx, .env = "ANYVERBS_AS=mlx5")
{
	open_endpoint(.sges = 1);
	expect_silence();
}
