#include "topology/outages.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define IN_FLIGHT 16

struct stream {
	struct endpoint *e;
	pthread_t thread;
	_Atomic uint64_t completed;
	_Atomic bool stopping;
	enum ibv_wc_status failure;
};

void anyverbs(const char *words)
{
	char command[256];

	snprintf(command, sizeof(command), "unset LD_PRELOAD; exec anyverbs %s", words);
	if (system(command))
		fail_with("failed: anyverbs %s", words);
}

static void *run_stream(void *argument)
{
	struct stream *stream = argument;
	uint64_t posted = 0;

	do {
		while (!stream->stopping && !stream->failure &&
		       posted - stream->completed < IN_FLIGHT)
			post(stream->e, IBV_WR_RDMA_WRITE, .length = 4096, .id = posted++);
		if (posted == stream->completed)
			break;

		struct ibv_wc wc = next_completion(stream->e->send_cq);

		assert_int_equal(wc.wr_id, stream->completed);
		if (stream->failure)
			assert_int_equal(wc.status, IBV_WC_WR_FLUSH_ERR);
		else
			stream->failure = wc.status;
	} while (++stream->completed);
	return NULL;
}

struct stream *start_stream(struct endpoint *e)
{
	struct stream *stream = calloc(1, sizeof(*stream));

	stream->e = e;
	assert_ok(pthread_create(&stream->thread, NULL, run_stream, stream));
	expect_progress(stream, 100);
	return stream;
}

void expect_progress(struct stream *stream, unsigned count)
{
	uint64_t goal = stream->completed + count;

	wait_until(stream->completed >= goal);
}

enum ibv_wc_status await_failure(struct stream *stream)
{
	assert_ok(pthread_join(stream->thread, NULL));

	enum ibv_wc_status failure = stream->failure;

	free(stream);
	return failure;
}

void stop_stream(struct stream *stream)
{
	stream->stopping = true;
	assert_int_equal(await_failure(stream), IBV_WC_SUCCESS);
}

enum ibv_port_state port_state(const struct endpoint *e)
{
	struct ibv_port_attr port;

	assert_ok(ibv_query_port(e->context, e->setup.port, &port));
	return port.state;
}

void expect_file(const char *path, const char *text)
{
	char *found = read_text(path);

	assert_string_equal(found, text);
	free(found);
}
