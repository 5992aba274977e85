/* Each rank must be alone on its node. A checked all-to-all, then checked one-sided calls. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

/* A mebibyte for each other rank. */
#define WORDS (1 << 18)

static int rank, ranks;

static void check(int holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "rank %d: %s is wrong\n", rank, what);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static int word(int from, int to, int index)
{
	return (from * ranks + to) * WORDS + index;
}

static void check_alone(void)
{
	MPI_Comm node;
	int neighbours;

	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
	MPI_Comm_size(node, &neighbours);
	check(neighbours == 1, "the size of its node");
	MPI_Comm_free(&node);
}

static void exchange(int *sent, int *received)
{
	for (int i = 0; i < ranks * WORDS; i++)
		sent[i] = word(rank, i / WORDS, i % WORDS);
	MPI_Alltoall(sent, WORDS, MPI_INT, received, WORDS, MPI_INT, MPI_COMM_WORLD);
	for (int i = 0; i < ranks * WORDS; i++)
		check(received[i] == word(i / WORDS, rank, i % WORDS), "the all-to-all");
}

/* The window has a block for the previous rank's put, and then a counter. */
static void reach_in(const int *sent, int *fetched)
{
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks, one = 1, before,
	    *exposed;
	MPI_Win window;

	MPI_Win_allocate((WORDS + 4) * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD,
			 (void *)&exposed, &window);
	exposed[WORDS] = 0;
	MPI_Win_fence(0, window);
	MPI_Put(sent, WORDS, MPI_INT, next, 0, WORDS, MPI_INT, window);
	MPI_Fetch_and_op(&one, &before, MPI_INT, 0, WORDS, MPI_SUM, window);
	MPI_Win_fence(0, window);
	MPI_Get(fetched, WORDS, MPI_INT, next, 0, WORDS, MPI_INT, window);
	MPI_Win_fence(0, window);
	for (int i = 0; i < WORDS; i++) {
		check(exposed[i] == word(previous, 0, i), "a put");
		check(fetched[i] == word(rank, 0, i), "a get");
	}
	check(before >= 0 && before < ranks && (rank || exposed[WORDS] == ranks), "the counter");
	MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
	char name[MPI_MAX_PROCESSOR_NAME];
	int length;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Get_processor_name(name, &length);

	int *sent = calloc((size_t)ranks * WORDS, sizeof(int));
	int *received = calloc((size_t)ranks * WORDS, sizeof(int));

	check_alone();
	exchange(sent, received);
	reach_in(sent, received);
	printf("rank %d of %d on %s\n", rank, ranks, name);
	MPI_Finalize();
	free(sent);
	free(received);
	return 0;
}
