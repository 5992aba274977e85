/* Packets with descriptors. The calls are raw, so that none is a cancellation point. */
#include "ipc/socket_message.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/descriptor.h"

union control {
	struct cmsghdr header;
	char space[CMSG_SPACE(2 * sizeof(int))];
};

int av_message_socket(void)
{
	return av_descriptor_claim(
		(int)syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
		AV_FD_SOCKET);
}

int av_socket_message_send(int socket_fd, uint32_t kind, const void *data, size_t length,
			   const int *fds, size_t fd_count)
{
	struct av_socket_message_header header = {kind, av_fabric_self()};
	struct iovec parts[] = {{&header, sizeof(header)}, {(void *)data, length}};
	struct msghdr message = {.msg_iov = parts, .msg_iovlen = AV_COUNT(parts)};
	union control control = {.space = {0}};

	if (!av_descriptor_is_ours(socket_fd, AV_FD_SOCKET))
		return EBADF;
	if (fd_count) {
		control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), fds, fd_count * sizeof(int));
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
	}
	return syscall(SYS_sendmsg, socket_fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? errno
											  : 0;
}

int av_socket_message_receive(int socket_fd, struct av_socket_message *packet, bool peek)
{
	struct iovec parts[] = {{&packet->header, sizeof(packet->header)},
				{packet->data, sizeof(packet->data)}};
	union control control;
	struct msghdr message = {.msg_iov = parts,
				 .msg_iovlen = AV_COUNT(parts),
				 .msg_control = &control,
				 .msg_controllen = sizeof(control)};
	int flags = MSG_DONTWAIT | MSG_CMSG_CLOEXEC | (peek ? MSG_PEEK : 0);
	long length;

	packet->fds[0] = packet->fds[1] = -1;
	/*
	 * A side that closes with messages unread causes one ECONNRESET, ahead of what it had sent.
	 * gVisor goes on giving that in place of the end of the stream.
	 */
	length = syscall(SYS_recvmsg, socket_fd, &message, flags);
	if (length < 0 && errno == ECONNRESET)
		length = syscall(SYS_recvmsg, socket_fd, &message, flags);
	if (length < 0)
		return errno == EAGAIN || errno == ENOMEM ? EAGAIN : EPIPE;
	if (message.msg_controllen >= CMSG_LEN(0) && control.header.cmsg_type == SCM_RIGHTS)
		memcpy(packet->fds, CMSG_DATA(&control.header),
		       AV_MIN(control.header.cmsg_len - CMSG_LEN(0), sizeof(packet->fds)));
	if ((size_t)length < sizeof(packet->header)) {
		av_socket_message_close_fds(packet);
		return EPIPE;
	}
	packet->length = (size_t)length - sizeof(packet->header);
	return 0;
}

void av_socket_message_skip(int socket_fd)
{
	char byte; /* gVisor takes nothing off the socket for an empty buffer */

	for (int attempt = 0; attempt < 2; attempt++)
		if (syscall(SYS_recvfrom, socket_fd, &byte, 1L, MSG_DONTWAIT, NULL, NULL) >= 0 ||
		    errno != ECONNRESET)
			return;
}

void av_socket_message_close_fds(struct av_socket_message *packet)
{
	for (size_t i = 0; i < AV_COUNT(packet->fds); i++) {
		av_close(packet->fds[i]);
		packet->fds[i] = -1;
	}
}
