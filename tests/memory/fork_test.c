/* fork, with memory registered and in use. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"
#include "rig.h"
#include "writer.h"

#define LENGTH (256 * KIB)

/* The child runs only once the parent has called finish. */
struct child {
	pid_t pid;
	int go;
};

static struct child fork_to(void (*body)(uint8_t *pages), uint8_t *pages)
{
	int ends[2];
	char byte;

	assert_ok(pipe(ends));

	struct child child = {fork(), ends[1]};

	assert_true(child.pid >= 0);
	if (!child.pid) {
		assert_int_equal(read(ends[0], &byte, 1), 1);
		body(pages);
		_exit(0);
	}
	close(ends[0]);
	return child;
}

static void finish(struct child child)
{
	int status;

	assert_int_equal(write(child.go, "", 1), 1);
	close(child.go);
	assert_int_equal(waitpid(child.pid, &status, 0), child.pid);
	assert_int_equal(status, 0);
}

static void check_and_spoil(uint8_t *pages)
{
	expect_pattern(pages, LENGTH, 1);
	memset(pages, 0xee, LENGTH);
}

static void expect_a_snapshot(struct rig rig, struct ibv_mr *mr)
{
	remote_write(rig, mr, .seed = 1);

	struct child child = fork_to(check_and_spoil, mr->addr);

	expect_reachable(rig, mr);
	remote_write(rig, mr, .seed = 2);
	finish(child);
	expect_pattern(mr->addr, LENGTH, 2);
}

TEST(fork__gives_the_child_a_snapshot, .each = EACH_MEMORY)
{
	struct rig rig = start_rig(NULL);
	struct ibv_mr *mr = share(rig, map_pages(LENGTH), LENGTH);
	size_t adopted = adopted_bytes(mr->addr, LENGTH);

	expect_a_snapshot(rig, mr);
	expect_a_snapshot(rig, mr);
	assert_int_equal(adopted_bytes(mr->addr, LENGTH), adopted);
}

TEST(fork__beside_a_thread_loses_none_of_its_writes)
{
	struct rig rig = start_rig(NULL);
	uint8_t *pages = map_pages(2 * LENGTH);
	struct writer writer;

	start_writer(&writer, pages + LENGTH, LENGTH);
	for (int round = 0; round < 5; round++) {
		struct ibv_mr *whole = share(rig, pages, 2 * LENGTH),
			      *mr = share(rig, pages, LENGTH);

		assert_int_equal(adopted_bytes(pages, 2 * LENGTH), 2 * LENGTH);
		expect_a_snapshot(rig, mr);
		assert_ok(ibv_dereg_mr(mr));
		assert_ok(ibv_dereg_mr(whole));
	}
	stop_writer(&writer);
}

TEST(fork__on_an_old_kernel_without_userfaultfd)
{
	imitate_old_kernel();
	refuse_call(SYS_userfaultfd, ENOSYS);

	struct rig rig = start_rig(NULL);

	expect_a_snapshot(rig, share(rig, map_pages(LENGTH), LENGTH));
}

static void do_nothing(uint8_t *pages)
{
	(void)pages;
}

TEST(fork__under_traffic_loses_no_write_and_no_increment, .each = EACH_MEMORY)
{
	struct rig writing = start_rig(NULL), adding = add_rig(writing, NULL);
	struct ibv_mr *mr = share(writing, map_pages(LENGTH), LENGTH);
	struct ibv_mr *counter = share(writing, map_pages(LENGTH), LENGTH);

	give_order(writing, ORDER(mr, .until_told = true));
	give_order(adding, ORDER(counter, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8,
				 .until_told = true));
	for (int round = 0; round < 10; round++)
		finish(fork_to(do_nothing, NULL));

	uint64_t increments = call_off(adding).count;

	assert_int_equal(*(uint64_t *)counter->addr, increments);
	expect_pattern(mr->addr, LENGTH, call_off(writing).count - 1);
}

static void expect_zeros(uint8_t *pages)
{
	expect_filled(pages, LENGTH, 0);
}

static void expect_absence(uint8_t *pages)
{
	assert_errno(msync(pages, LENGTH, MS_ASYNC), ENOMEM);
}

static void expect_advice_to_hold(int advice, void (*in_child)(uint8_t *pages))
{
	struct rig rig = start_rig(NULL);

	for (int advise_first = 0; advise_first < 2; advise_first++) {
		uint8_t *pages = map_pages(LENGTH);

		assert_ok(advise_first && madvise(pages, LENGTH, advice));

		struct ibv_mr *mr = share(rig, pages, LENGTH);

		assert_ok(!advise_first && madvise(pages, LENGTH, advice));
		remote_write(rig, mr, .seed = 1);
		finish(fork_to(in_child, pages));
		finish(fork_to(in_child, pages));
		expect_pattern(pages, LENGTH, 1);
		expect_reachable(rig, mr);
		assert_ok(ibv_dereg_mr(mr));
		finish(fork_to(in_child, pages));
	}
}

TEST(fork__honours_wipeonfork)
{
	expect_advice_to_hold(MADV_WIPEONFORK, expect_zeros);
}

TEST(fork__honours_dontfork)
{
	expect_advice_to_hold(MADV_DONTFORK, expect_absence);
}

TEST(system__leaves_pages_adopted)
{
	struct rig rig = start_rig(NULL);
	struct ibv_mr *mr = share(rig, map_pages(LENGTH), LENGTH);

	/* NOLINTNEXTLINE(cert-env33-c) */
	assert_ok(system("! ls -l /proc/self/fd | grep -q anyverbs-"));
	assert_int_equal(adopted_bytes(mr->addr, LENGTH), LENGTH);
	expect_reachable(rig, mr);
}

/* TSan does not let a child start threads. */
#ifndef __SANITIZE_THREAD__
static struct endpoint *inherited;

static void use_the_device(uint8_t *pages)
{
	assert_int_equal(try_post(inherited, IBV_WR_RDMA_WRITE), EINVAL);

	struct endpoint *a = open_endpoint(), *b = open_endpoint();
	struct ibv_mr *mr = register_memory(b->pd, pages, LENGTH, FULL_ACCESS);

	assert_non_null(ibv_alloc_pd(inherited->context));
	assert_int_equal(adopted_bytes(pages, LENGTH), LENGTH);
	connect_locally(a, b);
	perform(a, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .remote = (uintptr_t)pages, .rkey = mr->rkey);
	expect_filled(pages, 8, 0);
}

TEST(fork__lets_the_child_register_the_same_addresses)
{
	struct rig rig = start_rig(NULL);
	struct ibv_mr *mr = share(rig, map_pages(LENGTH), LENGTH);

	inherited = rig.end;
	remote_write(rig, mr, .seed = 1);
	finish(fork_to(use_the_device, mr->addr));
	expect_stderr(NULL, "made before fork");
	expect_pattern(remote_read(rig, mr, mr->addr, LENGTH), LENGTH, 1);
}
#endif
