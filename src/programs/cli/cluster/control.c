#include "programs/cli/cluster/control.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "os/descriptor.h"
#include "topology/hosts.h"

static const struct sockaddr_un address = {AF_UNIX, AV_CLUSTER_DIRECTORY "/control"};

union descriptors {
	struct cmsghdr header;
	char space[CMSG_SPACE(AV_CONTROL_FDS * sizeof(int))];
};

/* Commands run as the cluster's user, so only that user may ask for one. */
int av_control_listen(void)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd >= 0 && !bind(fd, (const struct sockaddr *)&address, sizeof(address)) &&
	    !chmod(address.sun_path, 0600))
		return fd;
	av_close(fd);
	return -1;
}

int av_control_send(struct av_control_request request, int fds[AV_CONTROL_FDS])
{
	size_t size = (fds ? AV_CONTROL_FDS : 1) * sizeof(int);
	union descriptors control = {.header = {.cmsg_len = CMSG_LEN(size),
						.cmsg_level = SOL_SOCKET,
						.cmsg_type = SCM_RIGHTS}};
	struct msghdr message = {.msg_name = (void *)&address,
				 .msg_namelen = sizeof(address),
				 .msg_iov = &(struct iovec){&request, sizeof(request)},
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = CMSG_SPACE(size)};
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -1;
	request.from_host = av_own_host();
	if (fds)
		fds[AV_CONTROL_REPLY_FD] = ends[1];
	memcpy(CMSG_DATA(&control.header), fds ?: &ends[1], size);

	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool sent = fd >= 0 && TEMP_FAILURE_RETRY(sendmsg(fd, &message, 0)) > 0;

	av_close(fd);
	av_close(ends[1]);
	if (!sent)
		av_close(ends[0]);
	return sent ? ends[0] : -1;
}

bool av_control_receive(int listener, struct av_control_request *request, int fds[AV_CONTROL_FDS])
{
	union descriptors control;
	struct msghdr message = {.msg_iov = &(struct iovec){request, sizeof(*request)},
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = CMSG_LEN(AV_CONTROL_FDS * sizeof(int))};
	ssize_t length = recvmsg(listener, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	memset(fds, -1, AV_CONTROL_FDS * sizeof(int));
	if (length >= 0 && message.msg_controllen)
		memcpy(fds, CMSG_DATA(&control.header), control.header.cmsg_len - CMSG_LEN(0));
	if (length == sizeof(*request) && request->host < av_host_count() &&
	    request->from_host < av_host_count() &&
	    fds[request->kind == AV_CONTROL_RUN ? AV_CONTROL_FDS - 1 : 0] >= 0)
		return true;
	for (unsigned i = 0; i < AV_CONTROL_FDS; i++)
		av_close(fds[i]);
	return false;
}

void av_control_reply(int fd, struct av_control_reply reply)
{
	send(fd, &reply, sizeof(reply), MSG_DONTWAIT | MSG_NOSIGNAL);
	close(fd);
}

struct av_control_reply av_control_await(int fd)
{
	struct av_control_reply reply;

	if (TEMP_FAILURE_RETRY(recv(fd, &reply, sizeof(reply), 0)) != sizeof(reply))
		reply = (struct av_control_reply){.error = EPIPE};
	close(fd);
	return reply;
}
