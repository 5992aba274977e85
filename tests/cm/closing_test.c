/* A channel that is closed after a call on it has begun, as by rping's main thread. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "common.h"

static _Thread_local struct rdma_event_channel *closing;
static _Thread_local bool freeing;

/* The device calls this once it has recognised the descriptor, and before it takes its lock. */
void pthread_testcancel(void)
{
	struct rdma_event_channel *channel = closing;

	closing = NULL;
	if (channel) {
		struct rdma_cm_id *bystander = new_id(NULL, RDMA_PS_TCP);

		assert_ok(close(channel->fd));
		/* A bind first frees the channels that were closed. */
		if (freeing)
			assert_ok(rdma_bind_addr(bystander, address(host(), 0)));
	}
	((void (*)(void))dlsym(RTLD_NEXT, __func__))();
}

static struct rdma_event_channel *closing_channel(int flags, bool freed)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	assert_ok(fcntl(channel->fd, F_SETFL, flags));
	freeing = freed;
	return closing = channel;
}

TEST(ours__a_wait_outlasts_the_closing_of_its_channel)
{
	struct rdma_cm_event *event;

	for (int freed = 0; freed < 2; freed++) {
		assert_errno(rdma_get_cm_event(closing_channel(O_NONBLOCK, freed), &event), EAGAIN);
		assert_null(closing);

		struct rdma_event_channel *channel = closing_channel(0, freed);

		interrupt_every_ms(50);
		assert_errno(rdma_get_cm_event(channel, &event), EINTR);
		interrupt_every_ms(0);
		assert_null(closing);
	}
}

TEST(ours__a_command_on_a_channel_that_has_just_gone_gets_ebadf)
{
	struct rdma_cm_id *id;

	destroy_id(new_id(NULL, RDMA_PS_TCP)); /* librdmacm's first call sends other commands */
	assert_errno(rdma_create_id(closing_channel(0, true), &id, NULL, RDMA_PS_TCP), EBADF);
}

static void *take_one_event(void *channel)
{
	struct rdma_cm_event *event;

	assert_ok(rdma_get_cm_event(channel, &event));
	assert_ok(rdma_ack_cm_event(event));
	return NULL;
}

/* This reader never comes back, so the whole of its 2 ms is spent. */
TEST(ours__the_last_destroy_gives_an_event_thread_time_to_return)
{
	for (int i = 0; i < 5; i++) {
		struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);
		pthread_t reader;

		assert_ok(rdma_resolve_addr(id, NULL, address(host(), PORT), TIMEOUT_MS));
		assert_ok(pthread_create(&reader, NULL, take_one_event, id->channel));
		assert_ok(pthread_join(reader, NULL));
		uint64_t begun = now_ms();

		assert_ok(rdma_destroy_id(id));
		assert_true(now_ms() - begun >= 2);
	}
}
