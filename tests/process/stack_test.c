/* How much of the caller's stack the device takes. */
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include "cm/common.h"
#include "process/loop.h"

/* What a thread of PTHREAD_STACK_MIN has left. The loader, libc and the case take their share. */
#define LIMIT (12 << 10)
#define ROOM (1 << 20)
#define PAINT 0xa5

static struct peer *other;

static void in_coroutine(void (*body)(void), struct peer *peer)
{
	uint8_t *stack = memset(map_pages(ROOM), PAINT, ROOM);
	ucontext_t caller, coroutine;
	size_t untouched = 0;

	other = peer;
	assert_ok(getcontext(&coroutine));
	coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = ROOM};
	coroutine.uc_link = &caller;
	makecontext(&coroutine, body, 0);
	assert_ok(swapcontext(&caller, &coroutine));
	while (stack[untouched] == PAINT)
		untouched++;
	(void)fprintf(stderr, "%zu bytes of stack\n", ROOM - untouched);
	assert_in_range(ROOM - untouched, 1, LIMIT);
}

static void transfer_and_fail(void)
{
	struct endpoint *e = connect_to(other);

	post_receive(e);
	barrier(other);
	perform(e, IBV_WC_SUCCESS, IBV_WR_SEND, .local = e->buffer + 30000, .length = 100);
	expect_completion(e->recv_cq, IBV_WC_SUCCESS);
	barrier(other);
	if (is_first(other)) {
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE, .length = 20000);
		perform(e, IBV_WC_SUCCESS, IBV_WR_RDMA_READ, .length = 20000);
		perform(e, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_WRITE, .rkey = 0x12345);
	}
	assert_int_equal(ibv_dealloc_pd(e->pd), EBUSY);
	barrier(other);
	close_endpoint(e);
}

TEST_PAIR(stack__verbs, .each = EACH_MEMORY | EACH_LINK)
{
	in_coroutine(transfer_and_fail, peer);
}

TEST_PAIR(stack__mlx5, .env = "ANYVERBS_AS=mlx5")
{
	in_coroutine(transfer_and_fail, peer);
}

TEST_PAIR(stack__diagnostics,
	  .env = "ANYVERBS_CHECK=1 ANYVERBS_PCAP=stack.pcap ANYVERBS_REPORT=stack.json")
{
	in_coroutine(transfer_and_fail, peer);
}

static void connect_and_part(void)
{
	struct rdma_cm_id *id = connect_pair(other);

	barrier(other);
	assert_ok(rdma_disconnect(id));
	await_event(id->channel, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_PAIR(stack__rdma_cm)
{
	in_coroutine(connect_and_part, peer);
}

static void read_counter(void)
{
	int fd = open("/sys/class/infiniband/anyverbs0/ports/1/counters/port_xmit_data", O_RDONLY);

	assert_true(fd >= 0);
	close(fd);
}

TEST(stack__sysfs)
{
	in_coroutine(read_counter, NULL);
}
