/*
 * The bytes of the stream travel in shared memory. The socket only mirrors each ring's level, with
 * no token for an empty ring, two for a full one, and one in between. Its send buffer is sized so
 * that two tokens end POLLOUT.
 *
 * Each side changes the count of bytes by one atomic operation, and then sends or takes the
 * difference in level. So a token never comes before its bytes, and POLLIN is never false; a reader
 * that overtakes a token waits the moment for it.
 */
#include "scif/readiness.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include "os/clock.h"
#include "os/descriptor.h"

/* For a peer that is between two instructions. Only a stopped one takes this long. */
#define TIMEOUT (100 * AV_MILLISECOND)

enum {
	FULL = 2
};

int open_idle_descriptor(void)
{
	static const char filling[4096];
	int ends[2];

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK))
		return -1;
	fcntl(ends[1], F_SETPIPE_SZ, 1);
	while (syscall(SYS_write, ends[1], filling, sizeof(filling)) > 0)
		continue;
	fcntl(ends[1], F_SETFL, 0);
	av_close(ends[0]);
	return av_descriptor_claim(ends[1], AV_FD_ENDPOINT);
}

int open_listening_descriptor(void)
{
	return av_descriptor_claim(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), AV_FD_ENDPOINT);
}

static void send_tokens(int socket, uint32_t count)
{
	while (count--)
		syscall(SYS_sendto, socket, "", 1L, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0L);
}

static void set_send_buffer(int socket, int bytes)
{
	setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof(bytes));
}

int open_token_sockets(int *callee_end)
{
	int ends[2], charged = 0;

	*callee_end = -1;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -1;
	send_tokens(ends[0], FULL);
	ioctl(ends[0], SIOCOUTQ, &charged);
	/* The kernel doubles the size, and reports POLLOUT up to a quarter of it: 1.5 tokens. */
	set_send_buffer(ends[0], charged * 3 / 2);
	set_send_buffer(ends[1], charged * 3 / 2);
	*callee_end = ends[1];
	return av_descriptor_claim(ends[0], AV_FD_ENDPOINT);
}

int replace_descriptor(int epd, int with)
{
	if (with < 0)
		return errno;

	int inherit = fcntl(epd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0;
	bool failed = fcntl(with, F_SETFL, fcntl(epd, F_GETFL) & O_NONBLOCK) ||
		      dup3(with, epd, inherit) < 0;

	av_close(with);
	return failed ? errno : 0;
}

void show_requests(int epd, bool waiting)
{
	struct itimerspec setting = {.it_value.tv_nsec = waiting};

	if (av_descriptor_is_ours(epd, AV_FD_ENDPOINT))
		timerfd_settime(epd, TFD_TIMER_ABSTIME, &setting, NULL);
}

static bool shows(int socket, short events, uint64_t within)
{
	struct pollfd watched = {.fd = socket, .events = events};
	struct timespec timeout = av_timespec(within);
	long ready;

	do
		ready = syscall(SYS_ppoll, &watched, 1L, &timeout, NULL, 0L);
	while (ready < 0 && errno == EINTR);
	return ready > 0;
}

bool shows_hang_up(int epd)
{
	return shows(epd, 0, 0);
}

static void take_tokens(struct link *link, uint32_t count)
{
	char token;

	pthread_mutex_lock(&link->socket_lock);
	link->tokens_owed += count;
	while (link->tokens_owed && link->socket >= 0) {
		long got =
			syscall(SYS_recvfrom, link->socket, &token, 1L, MSG_DONTWAIT, NULL, NULL);

		if (got > 0)
			link->tokens_owed--;
		else if (!got || errno != EAGAIN || !count || !shows(link->socket, POLLIN, TIMEOUT))
			break;
	}
	pthread_mutex_unlock(&link->socket_lock);
}

void tokens_open(struct link *link)
{
	take_tokens(link, FULL);
}

void tokens_await_open(int epd)
{
	shows(epd, POLLOUT, TIMEOUT);
}

void tokens_give_up(struct link *link)
{
	pthread_mutex_lock(&link->socket_lock);
	if (av_descriptor_is_ours(link->socket, AV_FD_ENDPOINT))
		set_send_buffer(link->socket, 1 << 16);
	pthread_mutex_unlock(&link->socket_lock);
}

static uint32_t level_of(uint32_t queued)
{
	return queued >= RING_CAPACITY ? FULL : queued > 0;
}

void tokens_after_send(struct link *link, uint32_t from, uint32_t to)
{
	if (level_of(to) <= level_of(from))
		return;
	pthread_mutex_lock(&link->socket_lock);
	send_tokens(link->socket, level_of(to) - level_of(from));
	pthread_mutex_unlock(&link->socket_lock);
}

void tokens_after_receive(struct link *link, uint32_t from, uint32_t to)
{
	if (level_of(from) > level_of(to))
		take_tokens(link, level_of(from) - level_of(to));
	else if (link->tokens_owed)
		take_tokens(link, 0);
}
