/* The byte stream, and what poll says of it. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "common.h"

TEST_PAIR(stream__keeps_order_across_any_sizes)
{
	enum {
		TOTAL = 2 << 20
	};
	scif_epd_t epd = connect_pair(peer);
	char *bytes = map_pages(TOTAL);

	seed_random(random_number() + is_first(peer));
	if (is_first(peer))
		fill_pattern(bytes, TOTAL, 1);
	for (int done = 0; done < TOTAL;) {
		int size = 1 + (int)random_below(random_below(2) ? 64 : 10000);
		bool blocking = random_below(2);

		size = size < TOTAL - done ? size : TOTAL - done;
		if (!blocking)
			await_events(epd, is_first(peer) ? POLLOUT : POLLIN);

		int moved =
			(is_first(peer) ? scif_send : scif_recv)(epd, bytes + done, size, blocking);

		assert_in_range(moved, blocking ? size : !is_first(peer), size);
		done += moved;
	}
	expect_pattern(bytes, TOTAL, 1);
	barrier(peer);
	assert_int_equal(events_of(epd), POLLOUT);
}

TEST_PAIR(stream__holds_4095_bytes_and_poll_follows)
{
	scif_epd_t epd = connect_pair(peer);
	char bytes[2 * RING_CAPACITY] = {0};

	assert_int_equal(events_of(epd), POLLOUT);
	assert_int_equal(scif_recv(epd, bytes, 1, 0), 0);
	barrier(peer);
	for (int i = 0; i < RING_CAPACITY - 1; i++)
		assert_int_equal(scif_send(epd, bytes, 1, 0), 1);
	barrier(peer);
	assert_int_equal(events_of(epd), POLLIN | POLLOUT);
	assert_int_equal(scif_send(epd, bytes, 10, 0), 1);
	assert_int_equal(scif_send(epd, bytes, 10, 0), 0);
	assert_int_equal(events_of(epd), POLLIN);
	barrier(peer);
	assert_int_equal(scif_recv(epd, bytes, 1, 0), 1);
	barrier(peer);
	assert_int_equal(events_of(epd), POLLIN | POLLOUT);
	assert_int_equal(scif_recv(epd, bytes, sizeof(bytes), 0), RING_CAPACITY - 1);
	assert_int_equal(events_of(epd), POLLOUT);
}

TEST_PAIR(stream__bad_arguments)
{
	scif_epd_t epd = connect_pair(peer);
	char *page = map_pages(PAGE);

	assert_int_equal(scif_send(epd, page, 0, SCIF_SEND_BLOCK), 0);
	assert_int_equal(scif_recv(epd, page, 0, SCIF_RECV_BLOCK), 0);
	assert_explained(scif_send(epd, page, -1, 0), EINVAL, "scif-negative");
	assert_fails(scif_recv(epd, page, -1, 0), EINVAL);
	assert_explained(scif_send(epd, page, 1, 2), EINVAL, "scif-flags");
	assert_fails(scif_recv(epd, page, 1, 2), EINVAL);
	assert_explained(scif_send(epd, NULL, 1, 0), EFAULT, "scif-bad-memory");
	assert_int_equal(scif_send(epd, "x", 1, 0), 1);
	assert_ok(mprotect(page, PAGE, PROT_READ));
	assert_fails(scif_recv(epd, page, 1, SCIF_RECV_BLOCK), EFAULT);
	assert_ok(mprotect(page, PAGE, PROT_READ | PROT_WRITE));
	assert_int_equal(scif_recv(epd, page, 1, SCIF_RECV_BLOCK), 1);
	assert_int_equal(*page, 'x');
}

TEST_PAIR(recv__blocks_by_its_flag_whatever_the_descriptor_says)
{
	scif_epd_t epd = connect_pair(peer);
	char bytes[2];

	if (is_first(peer)) {
		assert_ok(fcntl(epd, F_SETFL, O_NONBLOCK));
		start_signals(SA_RESTART);
		assert_int_equal(scif_recv(epd, bytes, 2, SCIF_RECV_BLOCK), 2);
		stop_signals();
		return;
	}
	for (int i = 0; i < 2; i++) {
		sleep_ms(25);
		assert_int_equal(scif_send(epd, "x", 1, 0), 1);
	}
}

TEST_PAIR(stream__a_signal_gives_the_partial_count)
{
	scif_epd_t epd = connect_pair(peer);
	char bytes[2 * RING_CAPACITY] = {0};

	if (!is_first(peer))
		assert_int_equal(scif_send(epd, bytes, 3, 0), 3);
	barrier(peer);
	if (is_first(peer)) {
		start_signals(0);
		assert_int_equal(scif_recv(epd, bytes, 10, SCIF_RECV_BLOCK), 3);
		assert_fails(scif_recv(epd, bytes, 10, SCIF_RECV_BLOCK), EINTR);
		assert_int_equal(scif_send(epd, bytes, sizeof(bytes), SCIF_SEND_BLOCK),
				 RING_CAPACITY);
		assert_fails(scif_send(epd, bytes, 1, SCIF_SEND_BLOCK), EINTR);
		assert_fails(scif_poll(&(struct scif_pollepd){epd, SCIF_POLLIN, 0}, 1, -1), EINTR);
		stop_signals();
	}
}

TEST_PAIR(recv__gets_what_was_queued_before_a_close)
{
	scif_epd_t epd = connect_pair(peer);
	struct scif_pollepd polled = {epd, SCIF_POLLIN | SCIF_POLLOUT, 0};
	char bytes[10];

	assert_int_equal(scif_send(epd, "hello", 5, 0), 5);
	barrier(peer);
	if (is_first(peer))
		assert_ok(scif_close(epd));
	barrier(peer);
	if (is_first(peer))
		return;
	assert_int_equal(events_of(epd), POLLIN | POLLOUT | POLLHUP);
	assert_int_equal(scif_poll(&polled, 1, 0), 1);
	assert_int_equal(polled.revents, POLLIN | POLLOUT | POLLHUP);
	assert_int_equal(scif_recv(epd, bytes, 2, 0), 2);
	assert_int_equal(scif_recv(epd, bytes + 2, 8, SCIF_RECV_BLOCK), 3);
	assert_memory_equal(bytes, "hello", 5);
	assert_int_equal(scif_poll(&polled, 1, 0), 1);
	assert_int_equal(polled.revents, POLLOUT | POLLHUP);
	assert_fails(scif_recv(epd, bytes, 1, 0), ECONNRESET);
	assert_string_equal(stderr_of(NULL), "");
}

static void *send_until_cut_short(void *epd)
{
	char bytes[2 * RING_CAPACITY] = {0};

	assert_int_equal(scif_send(*(scif_epd_t *)epd, bytes, sizeof(bytes), SCIF_SEND_BLOCK),
			 RING_CAPACITY);
	assert_fails(scif_send(*(scif_epd_t *)epd, bytes, 1, SCIF_SEND_BLOCK), ECONNRESET);
	return NULL;
}

TEST_PAIR(send__cut_short_by_a_death_gives_the_partial_count)
{
	scif_epd_t epd = connect_pair(peer);

	if (!is_first(peer))
		await_events(epd, POLLIN);
	kill_second_during(peer, send_until_cut_short, &epd);
}

static void *receive_until_closed(void *epd)
{
	char byte;

	assert_int_equal(scif_recv(*(scif_epd_t *)epd, &byte, 1, SCIF_RECV_BLOCK), -1);
	return NULL;
}

TEST_PAIR(close__wakes_another_thread)
{
	scif_epd_t epd = connect_pair(peer);
	pthread_t thread;

	if (!is_first(peer))
		return;
	assert_ok(pthread_create(&thread, NULL, receive_until_closed, &epd));
	sleep_ms(20);
	assert_ok(scif_close(epd));
	assert_ok(pthread_join(thread, NULL));
}

static void expect_poll_to_mind_the_descriptor_limit(void)
{
	struct scif_pollepd many[201] = {0};
	struct rlimit limit;

	assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = 200;
	assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
	assert_explained(scif_poll(many, 201, 0), EINVAL, "scif-poll-count");
}

TEST_PAIR(poll__timeouts_errors_and_other_pollers)
{
	scif_epd_t epd = connect_pair(peer);
	struct scif_pollepd polled[] = {{epd, SCIF_POLLIN, 0}, {999, SCIF_POLLIN, 0}};
	struct epoll_event event = {.events = EPOLLIN | EPOLLET};
	int poller = epoll_create1(0);
	uint64_t began = now_ms();
	fd_set readable;

	assert_ok(epoll_ctl(poller, EPOLL_CTL_ADD, epd, &event));
	assert_int_equal(scif_poll(polled, 1, 20), 0);
	assert_true(now_ms() - began >= 19);
	assert_int_equal(scif_poll(polled, 2, -5), 1);
	assert_int_equal(polled[1].revents, SCIF_POLLNVAL);
	assert_fails(scif_poll(NULL, 1, 0), EFAULT);
	expect_poll_to_mind_the_descriptor_limit();
	barrier(peer);
	assert_int_equal(scif_send(epd, "x", 1, 0), 1);
	assert_int_equal(epoll_wait(poller, &event, 1, TIMEOUT_MS), 1);
	FD_ZERO(&readable);
	FD_SET(epd, &readable);
	assert_int_equal(select(epd + 1, &readable, NULL, NULL, NULL), 1);
}
