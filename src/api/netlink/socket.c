/* Addresses and datagrams. Each request is answered before its send returns, as in the kernel. */
#include "api/netlink/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api/netlink/commands.h"

#define BUFFER_BYTES 212992 /* Linux's default */

struct netlink {
	struct av_file file;
	_Atomic uint32_t port_id;
};

static const struct av_file_ops ops;

/* A socket that is not bound gets an id when it first needs one. */
static uint32_t port_id_of(struct av_file *file, uint32_t proposal)
{
	uint32_t id = 0;

	proposal = proposal ?: (uint32_t)getpid();
	return atomic_compare_exchange_strong(&av_container(file, struct netlink, file)->port_id,
					      &id, proposal)
		       ? proposal
		       : id;
}

static void give(void *to, socklen_t *room, const void *value, socklen_t size)
{
	memcpy(to, value, AV_MIN(*room, size));
	*room = size;
}

int av_netlink_bind(struct av_file *file, const struct sockaddr *address, socklen_t length)
{
	const struct sockaddr_nl *wanted = (const void *)address;

	if (!wanted || length < sizeof(*wanted) || wanted->nl_family != AF_NETLINK)
		return -EINVAL;
	return port_id_of(file, wanted->nl_pid) == wanted->nl_pid || !wanted->nl_pid ? 0 : -EINVAL;
}

int av_netlink_name(struct av_file *file, struct sockaddr *address, socklen_t *length)
{
	struct sockaddr_nl name = {.nl_family = AF_NETLINK,
				   .nl_pid = av_container(file, struct netlink, file)->port_id};

	if (!address || !length)
		return -EFAULT;
	give(address, length, &name, sizeof(name));
	return 0;
}

int av_netlink_option(int level, int name, void *value, socklen_t *length)
{
	static const int options[][2] = {
		{SO_TYPE, SOCK_RAW}, {SO_DOMAIN, AF_NETLINK},   {SO_PROTOCOL, NETLINK_RDMA},
		{SO_ERROR, 0},       {SO_RCVBUF, BUFFER_BYTES}, {SO_SNDBUF, BUFFER_BYTES},
	};

	if (!value || !length)
		return -EFAULT;
	for (size_t i = 0; level == SOL_SOCKET && i < AV_COUNT(options); i++) {
		if (options[i][0] == name) {
			give(value, length, &options[i][1], sizeof(int));
			return 0;
		}
	}
	return -ENOPROTOOPT;
}

ssize_t av_netlink_send(struct av_file *file, const struct msghdr *message)
{
	size_t length = 0;

	for (size_t i = 0; i < message->msg_iovlen; i++) {
		if (message->msg_iov[i].iov_len > BUFFER_BYTES - length)
			return -EMSGSIZE;
		length += message->msg_iov[i].iov_len;
	}

	char *datagram = malloc(length + 1), *end = datagram;
	int left = (int)length;

	if (!datagram)
		return -ENOBUFS;
	for (size_t i = 0; i < message->msg_iovlen; i++)
		if (message->msg_iov[i].iov_len)
			end = mempcpy(end, message->msg_iov[i].iov_base,
				      message->msg_iov[i].iov_len);
	for (struct nlmsghdr *request = (void *)datagram;
	     left >= (int)sizeof(*request) && NLMSG_OK(request, (unsigned)left);
	     request = NLMSG_NEXT(request, left))
		av_netlink_run(file, port_id_of(file, 0), request);
	free(datagram);
	return (ssize_t)length;
}

ssize_t av_netlink_receive(struct av_file *file, struct msghdr *message, int flags)
{
	static const struct sockaddr_nl kernel = {.nl_family = AF_NETLINK};
	const struct av_file_message *datagram = av_file_oldest(file);
	size_t length = datagram->length, copied = 0;

	for (size_t i = 0; i < message->msg_iovlen; i++) {
		size_t part = AV_MIN(message->msg_iov[i].iov_len, length - copied);

		if (part)
			memcpy(message->msg_iov[i].iov_base, datagram->bytes + copied, part);
		copied += part;
	}
	av_file_return_token(file, !(flags & MSG_PEEK));
	if (message->msg_name)
		give(message->msg_name, &message->msg_namelen, &kernel, sizeof(kernel));
	message->msg_controllen = 0;
	message->msg_flags = copied < length ? MSG_TRUNC : 0;
	return (ssize_t)(flags & MSG_TRUNC ? length : copied);
}

static ssize_t write_datagram(struct av_file *file, const void *data, size_t length)
{
	struct iovec piece = {(void *)data, length};

	return av_netlink_send(file, &(struct msghdr){.msg_iov = &piece, .msg_iovlen = 1});
}

static ssize_t read_datagram(struct av_file *file, void *buffer, size_t size)
{
	struct iovec piece = {buffer, size};

	return av_netlink_receive(file, &(struct msghdr){.msg_iov = &piece, .msg_iovlen = 1}, 0);
}

static void destroy(struct av_file *file)
{
	free(av_container(file, struct netlink, file));
}

static const struct av_file_ops ops = {write_datagram, read_datagram, NULL, destroy};

int av_netlink_open(int type)
{
	int kind = type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (kind != SOCK_RAW && kind != SOCK_DGRAM) {
		errno = ESOCKTNOSUPPORT;
		return -1;
	}

	struct netlink *netlink = calloc(1, sizeof(*netlink));
	int flags = (type & SOCK_CLOEXEC ? O_CLOEXEC : 0) | (type & SOCK_NONBLOCK ? O_NONBLOCK : 0);

	return netlink ? av_file_open(&netlink->file, &ops, flags) : -1;
}

struct av_file *av_netlink_get(int fd)
{
	struct av_file *file = av_file_get(fd);

	if (!file || file->ops == &ops)
		return file;
	av_file_put(file);
	return NULL;
}
