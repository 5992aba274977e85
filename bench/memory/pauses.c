/* How long a registration takes among sleeping threads, and what a fork costs the peers. */
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../scale/measure.h"

#define THREADS 16
#define REGIONS 1000
#define POOL ((size_t)1 << 30)

static void *sleep_for_ever(void *unused)
{
	pause();
	return unused;
}

static void start_sleepers(void)
{
	pthread_t thread;

	for (int i = 0; i < THREADS; i++)
		assert_ok(pthread_create(&thread, NULL, sleep_for_ever, NULL));
}

TEST(among_threads)
{
	struct ibv_pd *pd = open_endpoint()->pd;
	size_t page = page_size();
	uint8_t *pages = memset(map_pages(2 * page * REGIONS), 1, 2 * page * REGIONS);

	start_sleepers();

	double start = seconds();

	for (size_t i = 0; i < REGIONS; i++)
		register_memory(pd, pages + 2 * i * page, page, FULL_ACCESS);
	print_figure("time", (seconds() - start) / REGIONS * 1e6);
}

static void fork_with_pool(struct peer *peer, struct endpoint *e)
{
	struct ibv_mr *mr =
		register_memory(e->pd, memset(map_pages(POOL), 1, POOL), POOL, FULL_ACCESS);
	uint64_t stack[1];

	start_sleepers();
	tell(peer, mr, sizeof(*mr));
	tell(peer, register_memory(e->pd, stack, sizeof(stack), FULL_ACCESS), sizeof(*mr));
	barrier(peer);
	if (!fork())
		_exit(0);
	wait(NULL);
	barrier(peer);
}

/* An atomic on the target's stack needs its engine, and a WRITE to the pool does not. */
TEST_PAIR(beside_a_fork)
{
	struct endpoint *e = connect_to(peer);
	struct ibv_mr targets[2];
	double longest[2] = {0, 0};

	if (!is_first(peer)) {
		fork_with_pool(peer, e);
		return;
	}
	hear(peer, targets, sizeof(targets));
	barrier(peer);
	for (int i = 0; !has_spoken(peer); i ^= 1, usleep(200)) {
		double start = seconds();

		perform(e, IBV_WC_SUCCESS, i ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_RDMA_WRITE,
			.remote = (uintptr_t)targets[i].addr, .rkey = targets[i].rkey, .length = 8);

		double took = seconds() - start;

		longest[i] = took > longest[i] ? took : longest[i];
	}
	barrier(peer);
	print_figure("mapped", longest[0] * 1e3);
	print_figure("by_engine", longest[1] * 1e3);
}
