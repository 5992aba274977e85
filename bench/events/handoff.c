/*
 * As in Ceph, one thread polls and hands each message to a worker that sleeps. Both share one CPU,
 * so the worker runs only when the poller lets it.
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "../scale/measure.h"

#define WORK_SECONDS 50e-6
#define ROUNDS 2000

static sem_t messages;
static atomic_bool finished;

static void *poll_messages(void *endpoint)
{
	const struct endpoint *e = endpoint;
	struct ibv_wc wc;

	while (!finished)
		if (ibv_poll_cq(e->recv_cq, 1, &wc) > 0)
			sem_post(&messages);
	return NULL;
}

static void work(void)
{
	double end = seconds_on(CLOCK_THREAD_CPUTIME_ID) + WORK_SECONDS;

	while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < end)
		;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

TEST_PAIR(handoff)
{
	pin_to(is_first(peer));

	struct endpoint *e = connect_to(peer);
	pthread_t poller;
	static double times[ROUNDS];

	sem_init(&messages, 0, is_first(peer));
	post_receive(e);
	assert_ok(pthread_create(&poller, NULL, poll_messages, e));
	barrier(peer);
	for (size_t round = 0; round < ROUNDS; round++) {
		double start = seconds();

		assert_ok(sem_wait(&messages));
		post_receive(e, .length = 8);
		work();
		perform(e, IBV_WC_SUCCESS, IBV_WR_SEND);
		times[round] = seconds() - start;
	}
	qsort(times, ROUNDS, sizeof(*times), compare);
	if (is_first(peer))
		print_figure("latency", (times[ROUNDS * 9 / 10] / 2 - WORK_SECONDS) * 1e6);
	finished = true;
	assert_ok(pthread_join(poller, NULL));
}
