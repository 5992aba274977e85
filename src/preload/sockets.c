/*
 * The calls of libc on a NETLINK_RDMA socket. Ours is a pipe, so each call goes to libc first, and
 * only ENOTSOCK leads here. Other sockets stay as safe and as fast as they were.
 */
#include <errno.h>
#include <linux/netlink.h>

#include "api/netlink/socket.h"
#include "preload/interpose.h"

AV_INTERPOSE(int, socket, int domain, int type, int protocol)
{
	if (unlikely(domain == AF_NETLINK && protocol == NETLINK_RDMA))
		return av_netlink_open(type);
	return AV_NEXT(socket)(domain, type, protocol);
}

/* emulated may use `file`, which it must put. */
#define SOCKET_CALL(type, name, parameters, arguments, emulated)                               \
	AV_INTERPOSE(type, name, int fd, AV_UNWRAP parameters)                                 \
	{                                                                                      \
		type result = AV_NEXT(name)(fd, AV_UNWRAP arguments);                          \
		struct av_file *file =                                                         \
			unlikely(result < 0 && errno == ENOTSOCK) ? av_netlink_get(fd) : NULL; \
                                                                                               \
		return unlikely(file) ? (type)(emulated) : result;                             \
	}

static ssize_t send_bytes(struct av_file *file, const void *data, size_t length)
{
	return av_file_finish(file, file->ops->write(file, data, length));
}

/* The wait may be cancelled, so the file is not held meanwhile. */
static ssize_t receive(struct av_file *file, int fd, struct msghdr *message, int flags)
{
	av_file_put(file);

	int error = message ? av_file_await_token(fd, !(flags & MSG_DONTWAIT)) : EFAULT;

	file = error ? NULL : av_netlink_get(fd);
	if (file)
		return av_file_finish(file, av_netlink_receive(file, message, flags));
	errno = error ?: EBADF;
	return -1;
}

static ssize_t receive_bytes(struct av_file *file, int fd, struct iovec buffer, int flags,
			     struct sockaddr *source, socklen_t *length)
{
	struct msghdr message = {.msg_name = length ? source : NULL,
				 .msg_namelen = length ? *length : 0,
				 .msg_iov = &buffer,
				 .msg_iovlen = 1};
	ssize_t result = receive(file, fd, &message, flags);

	if (message.msg_name)
		*length = message.msg_namelen;
	return result;
}

/* clang-format off */
#define BUFFER ((struct iovec){buffer, size})

SOCKET_CALL(int, bind, (const struct sockaddr *address, socklen_t length), (address, length),
	    av_file_finish(file, av_netlink_bind(file, address, length)))
SOCKET_CALL(int, getsockname, (struct sockaddr *address, socklen_t *length), (address, length),
	    av_file_finish(file, av_netlink_name(file, address, length)))
SOCKET_CALL(int, getsockopt, (int level, int name, void *value, socklen_t *length),
	    (level, name, value, length),
	    av_file_finish(file, av_netlink_option(level, name, value, length)))
/* There is one peer, no event, and no buffer to run out of. So these two change nothing. */
SOCKET_CALL(int, connect, (const struct sockaddr *address, socklen_t length), (address, length),
	    av_file_finish(file, 0))
SOCKET_CALL(int, setsockopt, (int level, int name, const void *value, socklen_t length),
	    (level, name, value, length), av_file_finish(file, 0))

SOCKET_CALL(ssize_t, send, (const void *data, size_t length, int flags), (data, length, flags),
	    send_bytes(file, data, length))
SOCKET_CALL(ssize_t, sendto,
	    (const void *data, size_t length, int flags, const struct sockaddr *to, socklen_t size),
	    (data, length, flags, to, size), send_bytes(file, data, length))
SOCKET_CALL(ssize_t, sendmsg, (const struct msghdr *message, int flags), (message, flags),
	    av_file_finish(file, message ? av_netlink_send(file, message) : -EFAULT))

SOCKET_CALL(ssize_t, recvmsg, (struct msghdr *message, int flags), (message, flags),
	    receive(file, fd, message, flags))
SOCKET_CALL(ssize_t, recv, (void *buffer, size_t size, int flags), (buffer, size, flags),
	    receive_bytes(file, fd, BUFFER, flags, NULL, NULL))
SOCKET_CALL(ssize_t, __recv_chk, (void *buffer, size_t size, size_t room, int flags),
	    (buffer, size, room, flags), receive_bytes(file, fd, BUFFER, flags, NULL, NULL))
SOCKET_CALL(ssize_t, recvfrom,
	    (void *buffer, size_t size, int flags, struct sockaddr *from, socklen_t *length),
	    (buffer, size, flags, from, length), receive_bytes(file, fd, BUFFER, flags, from, length))
SOCKET_CALL(ssize_t, __recvfrom_chk,
	    (void *buffer, size_t size, size_t room, int flags, struct sockaddr *from,
	     socklen_t *length),
	    (buffer, size, room, flags, from, length),
	    receive_bytes(file, fd, BUFFER, flags, from, length))
/* clang-format on */
