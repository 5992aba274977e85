/*
 * A notice is the only message on a new connection, and the member hangs up once it has acted. It
 * needs no handshake, so it waits in a stopped member's socket even after its sender has gone.
 */
#include "ipc/notice.h"

#include <poll.h>

#include "ipc/directory.h"
#include "ipc/socket_message.h"
#include "os/clock.h"
#include "os/descriptor.h"
#include "os/scratch.h"

/* Each takes a descriptor while we wait for it. */
#define BATCH 128

static void (*_Atomic notice_handler)(void);

void av_on_notice(void (*handler)(void))
{
	notice_handler = handler;
}

void av_notice_arrived(void)
{
	void (*handler)(void) = notice_handler;

	if (handler)
		handler();
}

/* Returns the socket on which to wait, or -1. */
static int send_notice(av_member_id member)
{
	int fd = member == av_fabric_self() ? -1 : av_message_socket();

	if (fd >= 0 && !av_directory_connect(fd, member) &&
	    !av_socket_message_send(fd, AV_SOCKET_MESSAGE_NOTICE, NULL, 0, NULL, 0))
		return fd;
	av_close(fd);
	return -1;
}

static void await_hang_up(int fd, uint64_t deadline)
{
	uint64_t now = av_now();

	if (fd >= 0 && now < deadline)
		poll(&(struct pollfd){.fd = fd}, 1, (int)((deadline - now) / AV_MILLISECOND) + 1);
	av_close(fd);
}

void av_notify_members(uint64_t timeout)
{
	AV_SCRATCH(av_member_id, members, AV_MAX_MEMBERS);
	size_t count = av_fabric_members(members);
	uint64_t deadline = av_now() + timeout;
	int sockets[BATCH];

	for (size_t first = 0; first < count; first += BATCH) {
		size_t batch = AV_MIN(count - first, (size_t)BATCH);

		for (size_t i = 0; i < batch; i++)
			sockets[i] = send_notice(members[first + i]);
		for (size_t i = 0; i < batch; i++)
			await_hang_up(sockets[i], deadline);
	}
}
