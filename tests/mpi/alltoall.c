/*
 * All-to-all exchanges of buffers from malloc, which UCX registers rounded to pages and keeps in a
 * cache. Meanwhile a thread uses the same heap, buffers are reallocated, and the ranks fork.
 */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "memory/probe.h"

enum {
	ROUNDS = 16,
	ROUNDS_PER_FORK = 4,
	BLOCKS = 64
};

static int rank, ranks;
static _Atomic bool finished;
/* Small blocks on both sides of the buffers, in the pages that registration rounds up to. */
static uint64_t *_Atomic neighbours[2 * ROUNDS];

static void count_in_neighbours(uint64_t counts[2 * ROUNDS])
{
	for (int i = 0; i < 2 * ROUNDS; i++) {
		volatile uint64_t *neighbour = neighbours[i];

		if (neighbour && (*neighbour)++ != counts[i]++)
			fail_with("rank %d lost a write next to a buffer", rank);
	}
}

static void *churn(void *unused)
{
	static uint64_t counts[2 * ROUNDS];
	static void *blocks[BLOCKS];
	static size_t sizes[BLOCKS];

	while (!finished) {
		size_t i = random_below(BLOCKS), size = 1 + random_below(20000);

		blocks[i] = realloc(blocks[i], size);
		expect_pattern(blocks[i], size < sizes[i] ? size : sizes[i], i);
		fill_pattern(blocks[i], sizes[i] = size, i);
		count_in_neighbours(counts);
		usleep(100);
	}
	return unused;
}

static uint64_t seed_of(int round, int from, int to)
{
	return ((uint64_t)round * ranks + from) * ranks + to;
}

static void expect_received(const char *received, size_t size, int round)
{
	for (int from = 0; from < ranks; from++)
		expect_pattern(received + from * size, size, seed_of(round, from, rank));
}

static void fork_and_check(char *received, size_t size, int round)
{
	pid_t child = fork();
	int status;

	if (!child) {
		expect_received(received, size, round);
		memset(received, 0, size * ranks);
		_exit(0);
	}
	if (waitpid(child, &status, 0) != child || status)
		fail_with("the child of rank %d saw the wrong bytes", rank);
	expect_received(received, size, round);
}

/* Returns how many bytes were adopted. */
static size_t exchange_all(char *sent, char *received, size_t size, int round)
{
	for (int to = 0; to < ranks; to++)
		fill_pattern(sent + to * size, size, seed_of(round, rank, to));
	memset(received, 0, size * ranks);
	MPI_Alltoall(sent, (int)size, MPI_BYTE, received, (int)size, MPI_BYTE, MPI_COMM_WORLD);
	expect_received(received, size, round);
	return adopted_bytes(sent, size * ranks) + adopted_bytes(received, size * ranks);
}

static uint64_t run_rounds(void)
{
	static const size_t sizes[] = {9001, 13, 40003, 15011, 150001, 70001, 300007};
	char *sent = NULL, *received = NULL;
	uint64_t adopted = 0;

	for (size_t round = 0; round < ROUNDS; round++) {
		size_t size = sizes[round % (sizeof(sizes) / sizeof(*sizes))];

		sent = realloc(sent, size * ranks);
		neighbours[2 * round] = calloc(1, 2000);
		free(received);
		received = malloc(size * ranks);
		neighbours[2 * round + 1] = calloc(1, 2000);
		adopted += exchange_all(sent, received, size, (int)round);
		if (round % ROUNDS_PER_FORK == (size_t)rank % ROUNDS_PER_FORK)
			fork_and_check(received, size, (int)round);
		/* Again, through the registrations in the cache. */
		exchange_all(sent, received, size, (int)round + ROUNDS);
	}
	free(sent);
	free(received);
	return adopted;
}

int main(int argc, char **argv)
{
	pthread_t thread;
	int level;

	MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (pthread_create(&thread, NULL, churn, NULL))
		fail_with("cannot start a thread");

	uint64_t adopted = run_rounds();

	finished = true;
	pthread_join(thread, NULL);
	if (!adopted)
		fail_with("rank %d adopted nothing, so nothing was tested", rank);
	printf("rank %d of %d is right, with %llu KiB adopted\n", rank, ranks,
	       (unsigned long long)adopted >> 10);
	return MPI_Finalize();
}
