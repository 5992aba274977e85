/* An event channel behaves as the kernel's descriptor does. */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

/* Returns an id for which RDMA_CM_EVENT_ADDR_RESOLVED is on its way. */
static struct rdma_cm_id *cause_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);

	assert_ok(rdma_resolve_addr(id, NULL, address(host(), PORT), TIMEOUT_MS));
	return id;
}

TEST(channel__readable_only_while_an_event_waits)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;
	struct stat status;

	assert_ok(fstat(channel->fd, &status));
	assert_true(S_ISCHR(status.st_mode));
	assert_ok(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	assert_errno(rdma_get_cm_event(channel, &event), EAGAIN);
	cause_event(channel);
	cause_event(channel);
	await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	expect_quiet(channel);

	struct rdma_cm_id *id = cause_event(channel);

	assert_true(is_readable(channel->fd, TIMEOUT_MS));
	destroy_id(id);
	expect_quiet(channel);
}

TEST(channel__each_event_is_an_edge)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct epoll_event event = {.events = EPOLLIN | EPOLLET};
	int set = epoll_create1(0);

	assert_ok(epoll_ctl(set, EPOLL_CTL_ADD, channel->fd, &event));
	for (int i = 0; i < 3; i++) {
		assert_int_equal(epoll_wait(set, &event, 1, 0), 0);
		cause_event(channel);
		assert_int_equal(epoll_wait(set, &event, 1, TIMEOUT_MS), 1);
	}
}

TEST(channel__lives_on_in_a_duplicate)
{
	struct rdma_event_channel *channel = cause_event(NULL)->channel;
	int original = channel->fd, ends[2];
	char byte;

	channel->fd = dup(original);
	assert_ok(pipe(ends));
	assert_int_equal(dup2(ends[1], original), original);
	assert_int_equal(write(original, "x", 1), 1);
	assert_int_equal(read(ends[0], &byte, 1), 1);
	assert_errno(write(ends[0], "x", 1) < 0, EBADF);
	await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
}

TEST(channel__migration_takes_events_along)
{
	struct rdma_cm_id *id = cause_event(NULL);
	struct rdma_event_channel *old = id->channel, *new = rdma_create_event_channel();

	assert_true(is_readable(old->fd, TIMEOUT_MS));
	assert_ok(rdma_migrate_id(id, new));
	expect_quiet(old);
	rdma_destroy_event_channel(old);
	assert_ptr_equal(await_event(new, RDMA_CM_EVENT_ADDR_RESOLVED).cm.id, id);
}

#ifndef __SANITIZE_THREAD__ /* which loses sight of a thread that is cancelled in its sleep */
static void *sleep_for_event(void *channel)
{
	struct rdma_cm_event *event;

	assert_ok(rdma_get_cm_event(channel, &event));
	assert_ok(rdma_ack_cm_event(event));
	return channel;
}

TEST(channel__a_sleeper_can_be_cancelled_or_woken)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	pthread_t threads[2];
	void *result;

	for (int i = 0; i < 2; i++)
		assert_ok(pthread_create(&threads[i], NULL, sleep_for_event, channel));
	sleep_ms(20);
	assert_ok(pthread_cancel(threads[0]));
	assert_ok(pthread_join(threads[0], &result));
	assert_ptr_equal(result, PTHREAD_CANCELED);
	cause_event(channel);
	assert_ok(pthread_join(threads[1], &result));
	assert_ptr_equal(result, channel);
}
#endif

TEST(channel__a_signal_interrupts_the_sleep)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;

	interrupt_every_ms(10);
	assert_errno(rdma_get_cm_event(channel, &event), EINTR);
	interrupt_every_ms(0);
}

#ifndef __SANITIZE_THREAD__ /* which forbids threads in a forked child */
TEST(fork__the_child_connects_on_a_channel_of_its_own)
{
	struct rdma_cm_id *listener = listen_on("0.0.0.0", RDMA_PS_TCP, 1), *id;
	int status;
	pid_t child = fork();

	if (!child) {
		assert_errno(rdma_create_id(listener->channel, &id, NULL, RDMA_PS_TCP), EACCES);
		connect_one(host());
		_exit(0);
	}
	await_event(accept_one(listener)->channel, RDMA_CM_EVENT_DISCONNECTED);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_ok(status);
}
#endif

static void cycle(struct rdma_cm_id *listener, int times)
{
	while (times--) {
		struct rdma_cm_id *id = listener ? accept_one(listener) : connect_one(host());
		struct rdma_event_channel *channel = id->channel;

		if (listener)
			await_event(channel, RDMA_CM_EVENT_DISCONNECTED);
		assert_ok(rdma_disconnect(id));
		if (!listener)
			await_event(channel, RDMA_CM_EVENT_DISCONNECTED);
		destroy_id(id);
		if (!listener)
			rdma_destroy_event_channel(channel);
	}
}

/* An id without a channel blocks in each call, where the cases above wait in poll. */
TEST_PAIR(ours__blocking_calls)
{
	struct rdma_addrinfo *place, hints = {.ai_flags = is_first(peer) ? RAI_PASSIVE : 0,
					      .ai_port_space = RDMA_PS_TCP};
	struct ibv_qp_init_attr attributes = {.cap = {1, 1, 1, 1, 0}};
	struct rdma_cm_id *listener = NULL, *id;

	assert_ok(rdma_getaddrinfo(host(), "7471", &hints, &place));
	if (is_first(peer)) {
		assert_ok(rdma_create_ep(&listener, place, NULL, &attributes));
		assert_ok(rdma_listen(listener, 1));
	}
	barrier(peer);
	for (int i = 0; i < 300; i++) {
		attributes.send_cq = attributes.recv_cq = NULL; /* librdmacm leaves its own here */
		assert_ok(listener ? rdma_get_request(listener, &id)
				   : rdma_create_ep(&id, place, NULL, &attributes));
		assert_ok(listener ? rdma_accept(id, NULL) : rdma_connect(id, NULL));
		assert_ok(rdma_disconnect(id));
		assert_int_equal(id->event->event, RDMA_CM_EVENT_DISCONNECTED);
		rdma_destroy_ep(id);
	}
}

TEST_PAIR(ours__cycles_leave_nothing_behind)
{
	struct rdma_cm_id *listener = is_first(peer) ? listen_on(host(), RDMA_PS_TCP, 1) : NULL;

	barrier(peer);
	cycle(listener, 100);
	unsigned descriptors = count_entries("/proc/self/fd");
	size_t heap = mallinfo2().uordblks;

	cycle(listener, 1000);
	wait_until(count_entries("/proc/self/fd") <= descriptors);
	assert_in_range(mallinfo2().uordblks, 0, heap + 16000);
}
