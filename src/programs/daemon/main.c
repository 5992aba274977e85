/*
 * anyverbs-keeper holds UDP port 4791 on one interface for all the processes of a fabric, and gives
 * each a socket that the kernel steers its packets to. It is started with its listening socket as
 * stdin. It has the port only while a process uses it, and exits when no program holds it.
 */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "link/roce/udp/udp.h"
#include "os/clock.h"
#include "programs/daemon/daemon.h"

#define BATCH 64
/* An idle daemon checks its holds this often. It also covers the exec after `anyverbs run`. */
#define IDLE_TIME AV_SECOND

struct source {
	int fd;
	void (*ready)(struct source *source);
};

struct client {
	struct source control, relay;
	unsigned index; /* OWN_INDEX until its HELLO has been accepted */
	int arena_fd;   /* -1 until it has told us of its parting packets */
	uint32_t parting_list;
	bool admitted;
};

static int poll_fd;
static unsigned joined_count;
static bool in_the_way; /* of another user or version, while no process has joined */
static bool taken[MAX_CLIENTS];
static struct av_daemon_hello first_hello;
static uint64_t token_in_use;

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

static void take_relayed(struct source *source)
{
	struct av_relayed relayed;
	ssize_t length = recv(source->fd, &relayed, sizeof(relayed), MSG_DONTWAIT);

	if (length > (ssize_t)AV_RELAYED_HEADER)
		route_packet(&relayed, (size_t)length - AV_RELAYED_HEADER);
	else if (!length)
		epoll_ctl(poll_fd, EPOLL_CTL_DEL, source->fd, NULL);
}

static struct source port = {-1, take_packets};

static void close_port(void)
{
	if (port.fd >= 0)
		epoll_ctl(poll_fd, EPOLL_CTL_DEL, port.fd, NULL);
	port.fd = -1;
	group_close();
}

static int open_port(const struct av_daemon_hello *hello)
{
	if (!joined_count)
		first_hello = *hello;
	if (hello->fabric_device != first_hello.fabric_device ||
	    hello->fabric_inode != first_hello.fabric_inode)
		return EXDEV;
	if (port.fd >= 0)
		return 0;
	port.fd = group_socket(OWN_INDEX, hello->interface);
	return port.fd >= 0 && watch(&port) ? 0 : errno;
}

/* Gives the UDP socket and the far end of the relay socket. */
static int join(struct client *client, const struct av_daemon_hello *hello, int fds[2])
{
	int error = open_port(hello), relay[2];
	unsigned index = OWN_INDEX + 1;

	if (error)
		return error;
	while (index < MAX_CLIENTS && taken[index])
		index++;
	if (index == MAX_CLIENTS)
		return EUSERS;
	fds[0] = group_socket(index, hello->interface);
	if (fds[0] < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, relay))
		return errno;
	fds[1] = relay[1];
	client->relay.fd = relay[0];
	client->index = index;
	taken[index] = true;
	joined_count++;
	struct ucred other = {0};

	getsockopt(client->control.fd, SOL_SOCKET, SO_PEERCRED, &other,
		   &(socklen_t){sizeof(other)});
	routing_enter(index, hello->member, other.pid, relay[0]);
	return watch(&client->relay) ? 0 : errno;
}

static int take_fd(int *passed_fd)
{
	int fd = *passed_fd;

	*passed_fd = -1;
	return fd;
}

/* Sets *passed_fd to -1 if it keeps that descriptor. */
static int serve(struct client *client, const struct av_daemon_request *request, int *passed_fd,
		 int fds[2])
{
	bool joined = client->index != OWN_INDEX;

	if (request->version != AV_DAEMON_VERSION) {
		in_the_way = request->version && !joined_count;
		return EPROTO;
	}
	if (!client->admitted &&
	    !admission_check(client->control.fd, request->token, token_in_use)) {
		in_the_way = !joined_count;
		return in_the_way ? EAGAIN : EACCES;
	}
	client->admitted = true;
	if (request->kind == AV_DAEMON_HELLO && !joined_count)
		token_in_use = request->token;
	if (request->kind == AV_DAEMON_HELLO && !joined)
		return join(client, &request->hello, fds);
	if (request->kind == AV_DAEMON_BLOCK && joined)
		return group_assign(request->block, request->adding ? client->index : OWN_INDEX);
	if (request->kind == AV_DAEMON_SERVICE && joined)
		return routing_listen(client->index, &request->service, request->adding);
	if (*passed_fd < 0)
		return EBADF;
	if (request->kind == AV_DAEMON_HOLD) {
		holds_add(take_fd(passed_fd));
		return 0;
	}
	if (request->kind != AV_DAEMON_PARTING || !joined || client->arena_fd >= 0)
		return EPROTO;
	client->arena_fd = take_fd(passed_fd);
	client->parting_list = request->parting_list;
	return 0;
}

static void answer(struct client *client, const struct av_daemon_request *request, int *passed_fd)
{
	int fds[2] = {-1, -1};
	struct av_daemon_reply reply = {request->serial, serve(client, request, passed_fd, fds)};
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

static void remove_client(struct client *client)
{
	/* Another user, who does not trust us, hangs up without a word. */
	if (!client->admitted && !joined_count && av_peer_user(client->control.fd) != geteuid())
		in_the_way = true;
	admission_end(client->control.fd);
	if (client->arena_fd >= 0) {
		parting_start(client->arena_fd, client->parting_list, first_hello.interface);
		close(client->arena_fd);
	}
	if (client->index != OWN_INDEX) {
		routing_leave(client->index);
		group_vacate(client->index);
		taken[client->index] = false;
		joined_count--;
		close(client->relay.fd);
	}
	close(client->control.fd);
	free(client);
}

static void take_request(struct source *source)
{
	struct client *client = av_container(source, struct client, control);
	struct av_daemon_request request = {0};
	union av_daemon_control control;
	struct msghdr message = {.msg_iov = &(struct iovec){&request, sizeof(request)},
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = CMSG_LEN(sizeof(int))};
	ssize_t length = recvmsg(source->fd, &message, MSG_DONTWAIT);
	int passed_fd = -1;

	if (length >= 0 && message.msg_controllen >= CMSG_LEN(sizeof(int)))
		memcpy(&passed_fd, CMSG_DATA(&control.header), sizeof(int));
	if (length > 0)
		answer(client, &request, &passed_fd);
	else if (!length || errno != EAGAIN)
		remove_client(client);
	if (passed_fd >= 0)
		close(passed_fd);
}

static void accept_client(struct source *listener)
{
	int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK);
	struct client *client;

	if (fd < 0)
		return;
	client = malloc(sizeof(*client));
	if (client) {
		*client = (struct client){
			{fd, take_request}, {-1, take_relayed}, OWN_INDEX, .arena_fd = -1};
		if (watch(&client->control)) {
			admission_begin(fd);
			return;
		}
	}
	free(client);
	close(fd);
}

/* Keeps nothing of the starting program's: whoever reads its pipes would wait for us. */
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

/* Handles one event at a time, so that no event can refer to a client that has been freed. */
static void run(void)
{
	uint64_t idle_until = av_now() + IDLE_TIME;

	while (!in_the_way) {
		uint64_t now = av_now(), request_due = route_waiting_requests(now);
		uint64_t deadline = parting_send_due(now);
		struct epoll_event event;

		/* With no process left, a closed port makes ICMP refuse a new connection. */
		if (!joined_count && (!parting_is_pending() || request_due != AV_NEVER))
			close_port();
		if (joined_count || parting_is_pending() || (now >= idle_until && holds_remain()))
			idle_until = now + IDLE_TIME;
		if (now >= idle_until)
			return;
		deadline = AV_MIN(deadline, request_due);
		if (!joined_count)
			deadline = AV_MIN(deadline, idle_until);

		int timeout = deadline == AV_NEVER
				      ? -1
				      : (int)((AV_MAX(deadline, now) - now) / AV_MILLISECOND) + 1;

		if (epoll_wait(poll_fd, &event, 1, timeout) > 0) {
			((struct source *)event.data.ptr)->ready(event.data.ptr);
			idle_until = av_now() + IDLE_TIME;
		}
	}
}

int main(void)
{
	static struct source listener = {STDIN_FILENO, accept_client};
	int listening = 0;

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
	run();
	close_port(); /* before the next daemon can take our name */
	return EXIT_SUCCESS;
}
