/* What the device holds on to: descriptors, memory, files and the processor. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "verbs/common.h"

#define MANY 10000

TEST_PAIR(scale__ten_thousand_qps_with_1024_descriptors, .each = EACH_MEMORY)
{
	static struct endpoint *all[MANY];
	static struct card ours[MANY], theirs[MANY];

	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}));
	struct endpoint *base = connect_to(peer, .cq_size = MANY, .size = 16 * MANY);
	expect_success(peer, base, REQUEST(base, IBV_WR_RDMA_WRITE));
	size_t before = resident_bytes();

	for (int i = 0; i < MANY; i++) {
		all[i] = open_endpoint(.beside = base, .depth = 1, .sges = 1, .inline_size = 8);
		ours[i] = all[i]->local;
	}
	exchange(peer, ours, theirs, sizeof(ours));
	for (int i = 0; i < MANY; i++) {
		all[i]->remote = theirs[i];
		advance_to(all[i], IBV_QPS_RTS);
		post_receive(all[i], .id = i, .local = words_of(base) + i, .length = 8);
	}
	barrier(peer);
	for (uint64_t i = 0; i < MANY; i++)
		post(all[i], IBV_WR_SEND, .local = &i,
		     .flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED);
	for (int i = 0; i < MANY; i++) {
		struct ibv_wc wc = expect_completion(base->recv_cq, IBV_WC_SUCCESS);

		assert_int_equal(wc.qp_num, all[wc.wr_id]->qp->qp_num);
		assert_int_equal(words_of(base)[wc.wr_id], wc.wr_id);
		expect_completion(base->send_cq, IBV_WC_SUCCESS);
	}
	size_t each = (resident_bytes() - before) / MANY;
	print_error("%zu resident bytes for each QP, with its queues and this test's records\n",
		    each);
	assert_in_range(each, 1, 8192);
	barrier(peer);
	for (int i = 0; i < MANY; i++)
		close_endpoint(all[i]);
}

static uint64_t context_switches(void)
{
	struct rusage usage;

	assert_ok(getrusage(RUSAGE_SELF, &usage));
	return usage.ru_nvcsw;
}

/* Counts wake-ups, which unlike time do not depend on the machine's load. */
TEST_PAIR(idle__device_does_not_wake_up, .each = EACH_MEMORY)
{
	struct endpoint *e = connect_to(peer);

	post_receive(e);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND, .length = 20000));
	sleep_ms(100);
	uint64_t before = context_switches();
	sleep_ms(300);
	assert_in_range(context_switches() - before, 1, 10);
}

static void live_one_life(struct peer *peer, bool tidy)
{
	/* A channel's descriptor is the program's, and outlives the context. */
	struct endpoint *e = connect_to(peer, .with_channel = tidy, .with_srq = true);

	post_receive(e);
	expect_success(peer, e, REQUEST(e, IBV_WR_SEND, .length = 20000));
	expect_success(peer, e, REQUEST(e, IBV_WR_RDMA_WRITE));
	if (tidy) {
		close_endpoint(e);
	} else {
		assert_ok(ibv_close_device(e->context));
		assert_ok(munmap(e->buffer, e->setup.size));
	}
}

TEST_PAIR(leaks__none_over_many_contexts, .each = EACH_MEMORY)
{
	for (int i = 0; i < 10; i++)
		live_one_life(peer, i % 2);
	unsigned descriptors = count_entries("/proc/self/fd"), mappings = count_mappings();

	for (int i = 0; i < 100; i++)
		live_one_life(peer, i % 2);
	assert_in_range(count_entries("/proc/self/fd"), 0, descriptors + 2);
	assert_in_range(count_mappings(), 0, mappings + 20);
}

static void live_until_killed(struct peer *parent)
{
	struct endpoint *e = connect_to(parent);

	post_receive(e);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
	tell_number(parent, 0);
	idle_until_joined(parent);
}

static void outlive_a_peer(const struct endpoint *base)
{
	struct peer *child = spawn(live_until_killed);
	struct endpoint *e = connect_to(child, .beside = base);

	post_receive(e);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .local = e->buffer + 64);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .local = e->buffer + 64);
	hear_number(child);
	kill_peer(child);
	close_endpoint(e);
}

TEST(leaks__none_over_many_dead_peers, .each = EACH_MEMORY)
{
	struct endpoint *base = open_endpoint();

	outlive_a_peer(base);
	unsigned descriptors = count_entries("/proc/self/fd"), mappings = count_mappings();

	for (int i = 0; i < 40; i++)
		outlive_a_peer(base);
	wait_until(count_entries("/proc/self/fd") <= descriptors + 2);
	wait_until(count_mappings() <= mappings + 20);
}

static void expect_nothing_in_dev_shm(void)
{
	char *mappings = read_text("/proc/self/maps");

	assert_null(strstr(mappings, "/dev/shm/"));
	free(mappings);
}

static void use_the_fabric(struct peer *parent)
{
	struct endpoint *e = open_endpoint();

	connect_locally(e, e);
	perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .local = e->buffer + 8);
	expect_nothing_in_dev_shm();
	barrier(parent);
	idle_until_joined(parent);
}

static unsigned files_after_a_clean_run(void)
{
	struct peer *child = spawn(use_the_fabric);
	const char *fabric = getenv("ANYVERBS_FABRIC");

	barrier(child);
	join(child);
	return access(fabric, F_OK) ? 0 : count_entries(fabric);
}

TEST(fabric__is_cleared_by_the_next_run)
{
	unsigned after_one_run = files_after_a_clean_run();
	struct peer *crowd[8];

	for (size_t i = 0; i < COUNT(crowd); i++)
		barrier(crowd[i] = spawn(use_the_fabric));
	for (size_t i = 0; i < COUNT(crowd); i++)
		kill_peer(crowd[i]);
	assert_int_equal(files_after_a_clean_run(), after_one_run);
}
