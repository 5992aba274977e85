/* Whether threads that share a context and a PD, but no queue, hold each other up. */
#include <pthread.h>

#include "measure.h"

#define MAX_THREADS 2
#define WRITES 8000000

struct writer {
	pthread_t thread;
	unsigned number;
	struct endpoint *endpoint;
};

static void *write_flat_out(void *argument)
{
	const struct writer *writer = argument;

	pin_to(writer->number);
	write_rate(writer->endpoint, WRITES);
	return NULL;
}

static double total_rate(struct writer *writers, unsigned count)
{
	double start = seconds();

	for (unsigned i = 0; i < count; i++)
		assert_ok(pthread_create(&writers[i].thread, NULL, write_flat_out, &writers[i]));
	for (unsigned i = 0; i < count; i++)
		assert_ok(pthread_join(writers[i].thread, NULL));
	return count * WRITES / (seconds() - start) * 1e-6;
}

/* A QP with its own send CQ, and its own page of the shared region. */
static struct endpoint *connect_writer(struct peer *peer, struct endpoint shared, unsigned number)
{
	shared.send_cq = ibv_create_cq(shared.context, (int)shared.setup.cq_size, NULL, NULL, 0);
	assert_non_null(shared.send_cq);
	shared.buffer += number * page_size();
	shared.local.address = (uintptr_t)shared.buffer;
	return connect_to(peer, .beside = &shared);
}

TEST_PAIR(threads)
{
	struct endpoint *shared = open_endpoint(.size = MAX_THREADS * page_size());
	struct writer writers[MAX_THREADS];

	for (unsigned i = 0; i < MAX_THREADS; i++)
		writers[i] =
			(struct writer){.number = i, .endpoint = connect_writer(peer, *shared, i)};
	if (is_first(peer)) {
		print_figure("one", total_rate(writers, 1));
		print_figure("two", total_rate(writers, 2));
	}
}
