#include "common.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>

scif_epd_t open_endpoint(void)
{
	scif_epd_t epd = scif_open();

	assert_int_not_equal(epd, SCIF_OPEN_FAILED);
	return epd;
}

scif_epd_t listen_on(uint16_t port, int backlog)
{
	scif_epd_t epd = open_endpoint();

	assert_int_equal(scif_bind(epd, port), port);
	assert_ok(scif_listen(epd, backlog));
	return epd;
}

scif_epd_t accept_on(scif_epd_t listener)
{
	struct scif_portID from;
	scif_epd_t epd;

	assert_ok(scif_accept(listener, &from, &epd, SCIF_ACCEPT_SYNC));
	return epd;
}

int connect_to(scif_epd_t epd, uint16_t port)
{
	return scif_connect(epd, &(struct scif_portID){0, port});
}

scif_epd_t begin_connecting(uint16_t port)
{
	scif_epd_t epd = open_endpoint();

	assert_ok(fcntl(epd, F_SETFL, O_NONBLOCK));
	assert_fails(connect_to(epd, port), EINPROGRESS);
	return epd;
}

scif_epd_t connect_pair(struct peer *peer)
{
	scif_epd_t epd = open_endpoint();

	if (!is_first(peer)) {
		assert_true(connect_to(epd, (uint16_t)hear_number(peer)) > 0);
		return epd;
	}

	int port = scif_bind(epd, 0);

	assert_ok(scif_listen(epd, 1));
	tell_number(peer, (uint64_t)port);

	scif_epd_t accepted = accept_on(epd);

	assert_ok(scif_close(epd));
	return accepted;
}

short events_of(scif_epd_t epd)
{
	struct pollfd polled = {.fd = epd, .events = POLLIN | POLLOUT};

	assert_in_range(poll(&polled, 1, 0), 0, 1);
	return polled.revents;
}

short await_events(scif_epd_t epd, short events)
{
	struct pollfd polled = {.fd = epd, .events = events};

	assert_int_equal(poll(&polled, 1, TIMEOUT_MS), 1);
	return polled.revents;
}

struct windows open_windows(struct peer *peer, size_t length, int protection)
{
	struct windows windows = {.epd = connect_pair(peer), .memory = map_pages(length)};

	windows.mine = scif_register(windows.epd, windows.memory, length, 0, protection, 0);
	assert_true(windows.mine > 0);
	windows.theirs = (off_t)exchange_number(peer, (uint64_t)windows.mine);
	return windows;
}

off_t register_at(scif_epd_t epd, void *memory, size_t length, off_t offset, int protection)
{
	return scif_register(epd, memory, length, offset, protection, SCIF_MAP_FIXED);
}

void fence(scif_epd_t epd, int side)
{
	int mark;

	assert_ok(scif_fence_mark(epd, side, &mark));
	assert_ok(scif_fence_wait(epd, mark));
}

void kill_second_during(struct peer *peer, void *(*body)(void *argument), void *argument)
{
	pthread_t thread;

	if (!is_first(peer)) {
		barrier(peer);
		idle_until_joined(peer);
		return;
	}
	assert_ok(pthread_create(&thread, NULL, body, argument));
	barrier(peer);
	kill_peer(peer);
	assert_ok(pthread_join(thread, NULL));
}

static void ignore(__attribute__((unused)) int signal)
{
}

void start_signals(int flags)
{
	struct sigaction action = {.sa_handler = ignore, .sa_flags = flags};
	struct itimerval timer = {{0, 10000}, {0, 10000}};

	assert_ok(sigaction(SIGALRM, &action, NULL));
	assert_ok(setitimer(ITIMER_REAL, &timer, NULL));
}

void stop_signals(void)
{
	assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
}
