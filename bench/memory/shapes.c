/* Times WRITEs to each kind of memory that real programs register. SHAPE names the kind. */
#include <liburing.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../scale/measure.h"
#include "memory/probe.h"

#define LARGE ((size_t)64 << 10)
#define SMALL ((size_t)256)
#define SECONDS 0.05
#define CROWD ((size_t)20000)

static bool is(const char *shape)
{
	return strcmp(getenv("SHAPE"), shape) == 0;
}

static void *sleep_for_ever(void *unused)
{
	pause();
	return unused;
}

static void prepare_process(void)
{
	static struct io_uring ring;
	pthread_t thread;

	if (is("container"))
		refuse_call(SYS_userfaultfd, EPERM);
	if (is("container") || is("forked"))
		assert_ok(pthread_create(&thread, NULL, sleep_for_ever, NULL));
	if (is("io_uring"))
		assert_ok(io_uring_queue_init(4, &ring, 0) ||
			  io_uring_register_buffers(&ring, &(struct iovec){map_pages(LARGE), LARGE},
						    1));
}

static void *map_shared(int file)
{
	assert_ok(file >= 0 && ftruncate(file, LARGE));
	return mmap(NULL, LARGE, PROT_READ | PROT_WRITE,
		    MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
}

static void *attach_segment(void)
{
	int id = shmget(IPC_PRIVATE, LARGE, 0600);
	void *memory = shmat(id, NULL, 0);

	assert_ok(shmctl(id, IPC_RMID, NULL));
	return memory;
}

static void *allocate(size_t length)
{
	if (is("malloc") || is("small"))
		return malloc(length);
	if (is("shared") || is("memfd"))
		return map_shared(is("memfd") ? memfd_create("pool", 0) : -1);
	if (is("file"))
		return map_shared(fileno(tmpfile()));
	return is("sysv") ? attach_segment() : map_pages(length);
}

static void be_target(struct peer *peer)
{
	uint8_t stack[LARGE];
	size_t length = is("small") ? SMALL : LARGE;

	prepare_process();

	struct endpoint *e = connect_to(peer, .size = LARGE);
	uint8_t *crowd = map_pages(2 * CROWD * page_size());

	for (size_t i = 0; is("crowd") && i < CROWD; i++)
		register_memory(e->pd, crowd + 2 * i * page_size(), page_size(), FULL_ACCESS);

	uint8_t *memory = memset(is("stack") ? stack : allocate(length), 1, length);
	struct ibv_mr *mr = register_memory(e->pd, memory, length,
					    FULL_ACCESS | (is("odp") ? IBV_ACCESS_ON_DEMAND : 0));

	if (is("forked") && !fork())
		_exit(0);
	wait(NULL);
	tell(peer, mr, sizeof(*mr));
	barrier(peer);
	expect_filled(memory, length, 7);
}

/* Seconds from post to completion, one request at a time. */
static double time_writes(struct endpoint *e, const struct ibv_mr *target, size_t length)
{
	enum {
		BATCH = 100
	};
	struct ibv_sge sge = {(uintptr_t)e->buffer, (uint32_t)length, e->mr->lkey};
	struct ibv_send_wr *bad, wr = {.sg_list = &sge,
				       .num_sge = 1,
				       .opcode = IBV_WR_RDMA_WRITE,
				       .send_flags = IBV_SEND_SIGNALED,
				       .wr.rdma = {(uintptr_t)target->addr, target->rkey}};
	double start = seconds();
	size_t count = 0;

	for (; seconds() < start + SECONDS; count += BATCH) {
		for (int i = 0; i < BATCH; i++) {
			assert_ok(ibv_post_send(e->qp, &wr, &bad));
			spin_for_completions(e->send_cq, 1);
		}
	}
	return (seconds() - start) / (double)count;
}

TEST_PAIR(shape)
{
	struct ibv_mr target;

	if (!is_first(peer)) {
		be_target(peer);
		return;
	}

	struct endpoint *e = connect_to(peer, .size = LARGE);

	pin_to(0);
	memset(e->buffer, 7, LARGE);
	hear(peer, &target, sizeof(target));
	time_writes(e, &target, 8);
	print_figure("latency", time_writes(e, &target, 8) * 1e6);
	print_figure("bandwidth",
		     (double)target.length / time_writes(e, &target, target.length) / 1e9);
	barrier(peer);
}
