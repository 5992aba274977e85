/* The three access methods together, and what happens when the kernel closes one. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include "probe.h"
#include "rig.h"
#include "writer.h"

#define LENGTH (256 * KIB)

enum way {
	MAPPED,
	ATTACH,
	COPY
};

static void expect_way(struct rig rig, enum way way)
{
	struct ibv_mr *mr = share(rig, map_pages(LENGTH), LENGTH);

	assert_int_equal(adopted_bytes(mr->addr, LENGTH), way == MAPPED ? LENGTH : 0);
	assert_int_equal(remote_write(rig, mr).attach_calls != 0, way == ATTACH);
	expect_reachable(rig, mr);
	assert_ok(ibv_dereg_mr(mr));
}

static void expect_way_beside_a_thread(struct rig rig, enum way way)
{
	struct writer writer;

	start_writer(&writer, map_pages(page_size()), page_size());
	expect_way(rig, way);
	stop_writer(&writer);
}

TEST(option__chooses_the_way, .each = EACH_MEMORY)
{
	const char *name = getenv("ANYVERBS_MEMORY");

	expect_way(start_rig(NULL), *name == 'm' ? MAPPED : *name == 'a' ? ATTACH : COPY);
}

TEST(seccomp__without_ptrace_threads_mean_attach)
{
	refuse_call(SYS_ptrace, EPERM);

	struct rig rig = start_rig(NULL);

	expect_way(rig, is_alone() ? MAPPED : ATTACH);
	expect_way_beside_a_thread(rig, ATTACH);
}

TEST(seccomp__without_userfaultfd_and_attach_pages_are_still_mapped)
{
	refuse_call(SYS_userfaultfd, EPERM);
	refuse_attach();

	struct rig rig = start_rig(NULL);

	expect_way_beside_a_thread(rig, MAPPED);
	expect_reachable(rig, share(rig, (uint8_t *)map_pages(LENGTH) + 3, LENGTH - 8));
}

TEST(seccomp__without_ptrace_and_attach_threads_mean_copy)
{
	refuse_call(SYS_ptrace, EPERM);
	refuse_attach();
	expect_way_beside_a_thread(start_rig(NULL), COPY);
}

TEST(file_size_limit__means_attach_and_no_signal)
{
	assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1ULL << 40, 1ULL << 40}));
	expect_way(start_rig(NULL), ATTACH);
}

TEST(ps__lists_the_largest_region_first_and_says_why_it_is_not_mapped)
{
	struct ibv_pd *pd = open_endpoint()->pd;
	uint8_t stack[LENGTH];

	register_memory(pd, stack, sizeof(stack), FULL_ACCESS);
	/* NOLINTNEXTLINE(cert-env33-c) */
	assert_ok(system("anyverbs ps | grep -A2 LKEY | tail -1 | grep -q 'not mapped: .*stack' &&"
			 "anyverbs ps --json | grep -q '\"reason\":\"stack\".*\"reason\":null'"));
}

TEST(counter__incremented_through_every_way_at_once)
{
	static const char *const ways[] = {"ANYVERBS_MEMORY=mapped", "ANYVERBS_MEMORY=attach",
					   "ANYVERBS_MEMORY=copy"};
	struct rig rigs[] = {start_rig(ways[0]), add_rig(rigs[0], ways[1]),
			     add_rig(rigs[0], ways[2])};
	_Atomic uint64_t *counter = map_pages(LENGTH);
	struct ibv_mr *mr = share(rigs[0], (void *)counter, LENGTH);
	uint64_t count = 0, sum = 0;

	assert_int_equal(adopted_bytes(mr->addr, LENGTH), LENGTH);
	for (int i = 0; i < 3; i++)
		give_order(rigs[i], ORDER(mr, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8,
					  .until_told = true, .at_least = 100));
	for (uint64_t end = now_ms() + 300; now_ms() < end; sleep_ms(1))
		for (int i = 0; i < 5000; i++, count++)
			sum += atomic_fetch_add(counter, 1);
	for (int i = 0; i < 3; i++) {
		struct outcome outcome = call_off(rigs[i]);

		count += outcome.count;
		sum += outcome.sum;
	}
	assert_int_equal(*counter, count);
	/* Each value was fetched once. */
	assert_int_equal(sum, count * (count - 1) / 2);
}

/* Free in every process, whatever its layout and its sanitizer. */
#define FIXED_ADDRESS ((void *)0x30000000)
#define SUCCESSOR "TEST_SUCCESSOR"

static uint8_t *map_fixed(void)
{
	assert_ptr_equal(mmap(FIXED_ADDRESS, LENGTH, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
			 FIXED_ADDRESS);
	return FIXED_ADDRESS;
}

/* The image that follows exec: the same pid, with other memory at the same address. */
__attribute__((constructor)) static void be_successor(void)
{
	const char *socket = getenv(SUCCESSOR);

	if (!socket)
		return;

	struct peer parent = {.pid = getppid(), .socket = (int)strtol(socket, NULL, 10)};
	uint8_t *pages = map_fixed();

	barrier(&parent);
	barrier(&parent);
	expect_filled(pages, LENGTH, 0);
	_exit(0);
}

static void lend_and_exec(struct peer *parent)
{
	struct endpoint *e = connect_to(parent);
	char socket[16];

	tell_number(parent, register_memory(e->pd, map_fixed(), LENGTH, FULL_ACCESS)->rkey);
	hear_number(parent);
	snprintf(socket, sizeof(socket), "%d", dup(parent->socket));
	setenv(SUCCESSOR, socket, 1);
	execl("/proc/self/exe", "successor", NULL);
	fail_with("exec: %m");
}

static struct peer *lender;

static void have_lender_exec(void)
{
	tell_number(lender, 0);
	barrier(lender);
}

TEST(attach__writes_nothing_into_the_image_after_exec, .env = "ANYVERBS_MEMORY=attach")
{
	lender = spawn(lend_and_exec);

	struct endpoint *e = connect_to(lender, .size = LENGTH, SHORT_TIMEOUT);
	uint32_t key = (uint32_t)hear_number(lender);

	memset(e->buffer, 1, LENGTH);
	before_call(SYS_process_vm_writev, have_lender_exec);
	perform(e, IBV_WC_RETRY_EXC_ERR, IBV_WR_RDMA_WRITE, .remote = (uintptr_t)FIXED_ADDRESS,
		.rkey = key, .length = e->setup.size);
	barrier(lender);
}
