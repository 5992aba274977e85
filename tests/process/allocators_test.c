/*
 * Forks while other threads allocate, register and free. An allocator that locks itself around fork
 * deadlocks with a handler or a hook of ours that allocates, or waits for a thread that does.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cm/common.h"
#include "process/loop.h"

#define FORKS 60
#define LARGE (2 << 20)

static _Atomic bool finished;
static struct ibv_pd *pd;

/* Large blocks go back to the kernel, through our hooks and under the allocator's locks. */
static void free_blocks(unsigned round)
{
	size_t size = round % 4 ? (size_t)64 << round % 8 : LARGE;
	char *volatile block = malloc(size);

	block[size - 1] = 1;
	free(block);
}

static void register_blocks(unsigned round)
{
	size_t size = round % 2 ? 100 : 40000;
	void *block = calloc(1, size);

	assert_ok(ibv_dereg_mr(register_memory(pd, block, size, FULL_ACCESS)));
	free(block);
}

static void make_objects(unsigned round)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);
	struct rdma_event_channel *channel = id->channel;

	if (round % 2)
		use_device();
	destroy_id(id);
	rdma_destroy_event_channel(channel);
}

static struct worker {
	void (*work)(unsigned round);
	pthread_t thread;
	_Atomic unsigned rounds;
} workers[] = {{.work = free_blocks}, {.work = register_blocks}, {.work = make_objects}};

#define each_worker(w) \
	for (struct worker *w = workers; w < workers + sizeof(workers) / sizeof(*workers); w++)

static void *keep_working(void *argument)
{
	struct worker *worker = argument;

	while (!finished)
		worker->work(worker->rounds++);
	return NULL;
}

TEST(fork__among_threads_that_free, .seconds = 60)
{
	/* Each allocator has a symbol of its own, which shows that it is the one in use. */
	assert_non_null(dlsym(RTLD_DEFAULT, getenv("TEST_ALLOCATOR_SYMBOL")));
	pd = open_endpoint()->pd;
	each_worker(worker)
	{
		assert_ok(pthread_create(&worker->thread, NULL, keep_working, worker));
		wait_until(worker->rounds > 1);
	}
	for (unsigned i = 0; i < FORKS; i++) {
		pid_t child = fork();

		if (!child) {
			if (i % 10 == 0)
				use_device();
			_exit(0);
		}
		assert_int_equal(await_child(child), 0);
	}
	finished = true;
	each_worker(worker) assert_ok(pthread_join(worker->thread, NULL));
	use_device();
}
