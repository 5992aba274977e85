/*
 * Usage: on_mpich ROUNDS
 *
 * Small messages between two ranks, and a large allreduce among all. Rank 0 prints the times.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	TRIPS_PER_ROUND = 100,
	ELEMENTS = 1 << 20
};

static int rank, ranks;

static void expect_equal(long found, long wanted)
{
	if (found == wanted)
		return;
	fprintf(stderr, "rank %d has %ld in place of %ld\n", rank, found, wanted);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Seconds for one way. */
static double exchange(long trips)
{
	double start = MPI_Wtime();

	for (long i = 0, word = 0; rank < 2 && i < 2 * trips; i++) {
		if (i % 2 == rank) {
			MPI_Send(&i, 1, MPI_LONG, !rank, 0, MPI_COMM_WORLD);
		} else {
			MPI_Recv(&word, 1, MPI_LONG, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
			expect_equal(word, i);
		}
	}
	return (MPI_Wtime() - start) / (double)(2 * trips);
}

/* Seconds. */
static double allreduce(int *own, int *sums, int round)
{
	for (int i = 0; i < ELEMENTS; i++)
		own[i] = i + round * rank;
	MPI_Barrier(MPI_COMM_WORLD);

	double start = MPI_Wtime();

	MPI_Allreduce(own, sums, ELEMENTS, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

	double seconds = MPI_Wtime() - start;

	for (int i = 0; i < ELEMENTS; i++)
		expect_equal(sums[i], i * ranks + round * ranks * (ranks - 1) / 2);
	return seconds;
}

int main(int argc, char **argv)
{
	int rounds = argc == 2 ? (int)strtol(argv[1], NULL, 10) : 0;
	double seconds = 0;

	if (rounds < 1)
		return 2;
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);

	int *own = malloc(ELEMENTS * sizeof(int)), *sums = malloc(ELEMENTS * sizeof(int));

	if (!own || !sums)
		abort();
	/* The first of each kind connects and registers. */
	exchange(1);
	allreduce(own, sums, 0);

	double latency = exchange((long)rounds * TRIPS_PER_ROUND);

	for (int round = 1; round <= rounds; round++)
		seconds += allreduce(own, sums, round);
	if (!rank)
		printf("latency %f\nallreduce %f\n", latency * 1e6, seconds / rounds * 1e3);
	free(own);
	free(sums);
	return MPI_Finalize();
}
