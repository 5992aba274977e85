/*
 * anyverbs-keeper holds UDP port 4791 on one interface for all the processes of a fabric, and gives
 * each a socket that the kernel steers its packets to. The first of them starts it, with the
 * listening socket as stdin, and it exits when the last has gone.
 */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "link/roce/udp/udp.h"
#include "programs/daemon/daemon.h"

#define BATCH 64
/* A caller that never says hello must not keep us alive. */
#define LONELY_MS 5000

struct source {
	int fd;
	void (*ready)(struct source *source);
};

struct client {
	struct source control, mail;
	unsigned client_index; /* OWN_SEAT until it is welcome */
};

static int poll_fd;
static unsigned client_count, welcomed_count;
static bool taken[MAX_CLIENTS];
static struct av_daemon_hello founder;

static bool watch(struct source *source)
{
	return !epoll_ctl(poll_fd, EPOLL_CTL_ADD, source->fd,
			  &(struct epoll_event){EPOLLIN, {.ptr = source}});
}

static void take_packets(struct source *source)
{
	struct av_relayed relayed;
	struct av_udp_slot slot;
	struct msghdr message;

	for (unsigned i = 0; i < BATCH; i++) {
		av_udp_prepare(&message, &slot, relayed.bytes, sizeof(relayed.bytes));
		ssize_t length = recvmsg(source->fd, &message, 0);

		if (length < 0)
			return;
		av_udp_envelope(&message, &relayed.envelope);
		/* Every socket of the group has its own copy of a multicast packet. */
		if (!av_gid_is_multicast(&relayed.envelope.dest))
			route_packet(&relayed, (size_t)length);
	}
}

static void take_mail(struct source *source)
{
	struct av_relayed relayed;
	ssize_t length = recv(source->fd, &relayed, sizeof(relayed), MSG_DONTWAIT);

	if (length > (ssize_t)AV_RELAYED_HEADER)
		route_packet(&relayed, (size_t)length - AV_RELAYED_HEADER);
	else if (!length)
		epoll_ctl(poll_fd, EPOLL_CTL_DEL, source->fd, NULL);
}

static int open_port(const struct av_daemon_hello *hello)
{
	static struct source port = {-1, take_packets};

	if (!welcomed_count)
		founder = *hello;
	if (hello->fabric_device != founder.fabric_device ||
	    hello->fabric_inode != founder.fabric_inode)
		return EXDEV;
	if (port.fd >= 0)
		return 0;
	port.fd = group_socket(OWN_INDEX, hello->interface);
	return port.fd >= 0 && watch(&port) ? 0 : errno;
}

/* Gives the UDP socket and the far end of the mail socket. */
static int welcome(struct client *client, const struct av_daemon_hello *hello, int fds[2])
{
	int error = open_port(hello), mail[2];
	unsigned client_index = OWN_INDEX + 1;

	if (error)
		return error;
	while (client_index < MAX_CLIENTS && taken[client_index])
		client_index++;
	if (client_index == MAX_CLIENTS)
		return EUSERS;
	fds[0] = group_socket(client_index, hello->interface);
	if (fds[0] < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, mail))
		return errno;
	fds[1] = mail[1];
	client->mail.fd = mail[0];
	client->client_index = client_index;
	taken[client_index] = true;
	welcomed_count++;
	routing_enter(client_index, hello->member, mail[0]);
	return watch(&client->mail) ? 0 : errno;
}

static int serve(struct client *client, const struct av_daemon_request *request, int fds[2])
{
	if (request->version != AV_DAEMON_VERSION ||
	    (request->kind == AV_DAEMON_HELLO) != (client->client_index == OWN_INDEX))
		return EPROTO;
	if (request->kind == AV_DAEMON_HELLO)
		return welcome(client, &request->hello, fds);
	if (request->kind == AV_DAEMON_BLOCK)
		return group_assign(request->block,
				    request->adding ? client->client_index : OWN_INDEX);
	return routing_listen(client->client_index, &request->service, request->adding);
}

static void answer(struct client *client, const struct av_daemon_request *request)
{
	int fds[2] = {-1, -1};
	struct av_daemon_reply reply = {request->serial, serve(client, request, fds)};
	struct msghdr message = {.msg_iov = &(struct iovec){&reply, sizeof(reply)},
				 .msg_iovlen = 1};
	union av_daemon_control control = {.header = {.cmsg_len = CMSG_LEN(sizeof(fds)),
						      .cmsg_level = SOL_SOCKET,
						      .cmsg_type = SCM_RIGHTS}};

	if (fds[1] >= 0) {
		memcpy(CMSG_DATA(&control.header), fds, sizeof(fds));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	sendmsg(client->control.fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
	if (fds[1] >= 0)
		close(fds[1]);
}

static void dismiss(struct client *client)
{
	if (client->client_index != OWN_INDEX) {
		routing_leave(client->client_index);
		group_vacate(client->client_index);
		taken[client->client_index] = false;
		welcomed_count--;
		close(client->mail.fd);
	}
	close(client->control.fd);
	client_count--;
	free(client);
}

static void take_request(struct source *source)
{
	struct client *client = av_container(source, struct client, control);
	struct av_daemon_request request = {0};
	ssize_t length = recv(source->fd, &request, sizeof(request), MSG_DONTWAIT);

	if (length > 0)
		answer(client, &request);
	else if (!length || errno != EAGAIN)
		dismiss(client);
}

static void take_caller(struct source *listener)
{
	int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK);
	struct client *client;

	if (fd < 0)
		return;
	client = av_is_own_user(fd) ? malloc(sizeof(*client)) : NULL;
	if (client) {
		*client = (struct client){{fd, take_request}, {-1, take_mail}, OWN_INDEX};
		if (watch(&client->control)) {
			client_count++;
			return;
		}
	}
	free(client);
	close(fd);
}

/* We must hold nothing of the program that started us: not its pipes, nor its directory. */
static void detach(void)
{
	struct rlimit files;
	sigset_t none;

	closefrom(STDIN_FILENO + 1);
	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
	if (chdir("/"))
		exit(EXIT_FAILURE);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

int main(void)
{
	static struct source listener = {STDIN_FILENO, take_caller};
	struct epoll_event event;
	int listening = 0, count;

	getsockopt(listener.fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){sizeof(int)});
	if (!listening) {
		fputs(AV_DAEMON_PROGRAM
		      ": programs under `anyverbs run --net` start this themselves\n",
		      stderr);
		return EXIT_FAILURE;
	}
	detach();
	poll_fd = epoll_create1(0);
	if (!watch(&listener))
		return EXIT_FAILURE;
	/* One event at a time, so that none can outlive its client. */
	do {
		count = epoll_wait(poll_fd, &event, 1,
				   welcomed_count ? route_waiting_requests() : LONELY_MS);
		if (count > 0)
			((struct source *)event.data.ptr)->ready(event.data.ptr);
	} while (client_count && (count || welcomed_count));
	group_close(); /* before our name is free for the next port daemon */
	return EXIT_SUCCESS;
}
