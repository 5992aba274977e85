/* Messages between the processes of a case, and bounded waits. */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "support/launch.h"

#define SPIN_ROUNDS 200
#define YIELD_ROUNDS 220
#define NAP_US 100
#define BARRIER_WORD 0xba441e4ba441e4ULL

uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void sleep_ms(unsigned milliseconds)
{
	usleep(milliseconds * 1000);
}

bool is_readable(int descriptor, int milliseconds)
{
	return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, milliseconds) > 0;
}

void keep_waiting(struct wait *wait, const char *what)
{
	if (++wait->rounds < SPIN_ROUNDS)
		return;
	if (wait->rounds < YIELD_ROUNDS) {
		sched_yield();
		return;
	}
	if (!wait->deadline_ms)
		wait->deadline_ms = now_ms() + TIMEOUT_MS;
	if (now_ms() > wait->deadline_ms)
		fail_with("gave up waiting for: %s", what);
	if (wait->rounds % 64 == 0)
		check_children();
	usleep(NAP_US);
}

static _Noreturn void fail_without(const struct peer *peer)
{
	sleep_ms(100); /* a child's descriptors close before its status is known */
	check_children();
	fail_with("process %d has gone", peer->pid);
}

void tell(struct peer *peer, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t sent =
			send(peer->socket, (const char *)data + done, size - done, MSG_NOSIGNAL);

		if (sent < 0 && errno != EINTR)
			fail_without(peer);
		done += sent > 0 ? sent : 0;
	}
}

/* Has no deadline of its own: the peer may have long work to do, and the case has one. */
void hear(struct peer *peer, void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		while (!is_readable(peer->socket, 100))
			check_children();
		ssize_t received = recv(peer->socket, (char *)data + done, size - done, 0);
		if (received <= 0)
			fail_without(peer);
		done += received;
	}
}

bool has_spoken(struct peer *peer)
{
	return is_readable(peer->socket, 0);
}

void tell_number(struct peer *peer, uint64_t number)
{
	tell(peer, &number, sizeof(number));
}

uint64_t hear_number(struct peer *peer)
{
	uint64_t number;

	hear(peer, &number, sizeof(number));
	return number;
}

void exchange(struct peer *peer, const void *ours, void *theirs, size_t size)
{
	const size_t piece = 4096; /* fits the socket's buffer while both sides send */

	for (size_t done = 0; done < size; done += piece) {
		size_t length = size - done < piece ? size - done : piece;

		tell(peer, (const char *)ours + done, length);
		hear(peer, (char *)theirs + done, length);
	}
}

uint64_t exchange_number(struct peer *peer, uint64_t ours)
{
	tell_number(peer, ours);
	return hear_number(peer);
}

void barrier(struct peer *peer)
{
	if (exchange_number(peer, BARRIER_WORD) != BARRIER_WORD)
		fail_with("process %d is not at a barrier", peer->pid);
}
