/* Requests to the port daemon. They are remembered, and repeated to its successor if it dies. */
#include "link/roce/udp/daemon_client.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/syscall.h>

#include "ipc/connection.h"
#include "link/roce/udp/launch.h"
#include "link/roce/udp/parting.h"
#include "os/clock.h"
#include "os/descriptor.h"
#include "os/engine.h"
#include "os/say.h"
#include "os/scratch.h"
#include "topology/ports.h"

#define REPLY_TIMEOUT (5 * AV_SECOND)
#define REFUSAL_TIMEOUT (200 * AV_MILLISECOND)
#define PAUSE (10 * AV_MILLISECOND)
#define LONGEST_PAUSE (2 * AV_SECOND)
#define RELAY_BATCH 32

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct client {
	const struct av_daemon_client_ops *ops;
	int control_fd;
	uint32_t serial;
	struct av_watcher relay;
	struct av_timer retry;
	uint64_t pause;
	struct av_mad_service *services;
	size_t service_count;
} client = {.control_fd = -1, .relay.fd = -1};
static _Atomic uint8_t blocks[AV_NUMBER_BLOCKS / 8];

static int await_reply(int fds[2])
{
	uint64_t deadline = av_now() + REPLY_TIMEOUT, now;

	while ((now = av_now()) < deadline) {
		struct av_daemon_reply reply;
		union av_daemon_control control;
		struct msghdr message = {.msg_iov = &(struct iovec){&reply, sizeof(reply)},
					 .msg_iovlen = 1,
					 .msg_control = &control,
					 .msg_controllen = fds ? sizeof(control) : 0};

		poll(&(struct pollfd){.fd = client.control_fd, .events = POLLIN}, 1,
		     (int)((deadline - now) / AV_MILLISECOND) + 1);
		ssize_t length = recvmsg(client.control_fd, &message, MSG_CMSG_CLOEXEC);

		if (length != sizeof(reply) && (length >= 0 || errno != EAGAIN))
			return EPIPE;
		if (length < 0 || reply.serial != client.serial)
			continue;
		if (fds && message.msg_controllen)
			memcpy(fds, CMSG_DATA(&control.header),
			       control.header.cmsg_len - CMSG_LEN(0));
		return message.msg_flags & MSG_CTRUNC ? EMFILE : reply.error;
	}
	return ETIMEDOUT;
}

/* EPIPE if there is no port daemon. */
static int ask(struct av_daemon_request request, int passed_fd, int fds[2])
{
	int error = EPIPE, cancel_state;

	request.serial = ++client.serial;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	if (av_descriptor_is_ours(client.control_fd, AV_FD_SOCKET) &&
	    av_daemon_send(client.control_fd, request, passed_fd))
		error = await_reply(fds);
	pthread_setcancelstate(cancel_state, NULL);
	return error;
}

static int ask_for_block(uint32_t block, bool adding)
{
	return ask((struct av_daemon_request){.kind = AV_DAEMON_BLOCK,
					      .adding = adding,
					      .block = block},
		   -1, NULL);
}

static int ask_for_service(const struct av_mad_service *service, bool adding)
{
	return ask((struct av_daemon_request){.kind = AV_DAEMON_SERVICE,
					      .adding = adding,
					      .service = *service},
		   -1, NULL);
}

static int say_hello(int fds[2])
{
	const struct av_port *port = av_device(0)->ports;
	struct av_daemon_request request = {.kind = AV_DAEMON_HELLO};
	int error = av_fabric_identify(&request.hello.fabric_device, &request.hello.fabric_inode);

	if (!error)
		error = av_daemon_connect(av_device(1) ? 0 : av_port_gids(port)[0].ifindex,
					  &client.control_fd);
	if (error)
		return error;
	request.hello.member = av_fabric_self();
	if (!av_device(1))
		memcpy(request.hello.interface, port->netdev, IF_NAMESIZE);
	error = ask(request, -1, fds);
	for (uint32_t block = 0; !error && block < AV_NUMBER_BLOCKS; block++)
		if (av_daemon_client_has_block(block))
			error = ask_for_block(block, true);
	for (size_t i = 0; !error && i < client.service_count; i++)
		error = ask_for_service(&client.services[i], true);
	/* This comes last, because from here on the daemon takes a hang-up for our end. */
	if (!error && av_descriptor_is_ours(av_own_arena_fd, AV_FD_MEMORY))
		error = ask((struct av_daemon_request){.kind = AV_DAEMON_PARTING,
						       .parting_list = av_parting_list()},
			    av_own_arena_fd, NULL);
	return error;
}

static int join_daemon(void)
{
	int fds[2] = {-1, -1}, error;

	pthread_mutex_lock(&lock);
	error = say_hello(fds);
	if (error) {
		av_close(fds[0]);
		av_close(fds[1]);
		av_descriptor_drop(&client.control_fd, AV_FD_SOCKET);
	}
	pthread_mutex_unlock(&lock);
	if (error)
		return error;
	client.relay.fd = av_descriptor_claim(fds[1], AV_FD_SOCKET);
	client.ops->use_socket(av_descriptor_claim(fds[0], AV_FD_SOCKET));
	return av_engine_watch(&client.relay, EPOLLIN);
}

static const char *explain(int error)
{
	switch (error) {
	case EADDRINUSE:
		return "another program or the kernel's Soft-RoCE has it (see `ss -ulpn` and `rdma link`)";
	case EACCES:
		return "another user's anyverbs has it; share a fabric with --group, or use another interface or network namespace";
	case EXDEV:
		return "anyverbs has it for another fabric; give both programs the same --fabric";
	case EPROTO:
		return "another version of anyverbs has it";
	case ENOEXEC:
		return "cannot run " AV_DAEMON_PROGRAM ", which belongs beside libanyverbs.so";
	case EPERM:
		return "the " AV_DAEMON_PROGRAM
		       " process has gone, and this program's seccomp filter "
		       "may forbid starting another; any other program under --net starts one";
	case EPIPE:
	case EAGAIN:
	case ETIMEDOUT:
		return "the " AV_DAEMON_PROGRAM " process that holds it does not answer";
	default:
		return strerror(error);
	}
}

static void complain(enum av_severity severity, int error)
{
	av_say(severity, "--net %s: cannot use UDP port %d: %s", av_settings()->net, AV_ROCE_PORT,
	       explain(error));
}

/* The port is free for a new port daemon only when every process has closed its old socket. */
static void try_again(struct av_timer *timer)
{
	int error = join_daemon();

	if (!error)
		return;
	if (client.pause < LONGEST_PAUSE && (client.pause *= 2) >= LONGEST_PAUSE)
		complain(AV_WARNING, error);
	av_timer_arm(timer, av_now() + client.pause);
}

static void lose_daemon(void)
{
	client.ops->use_socket(-1);
	av_engine_unwatch(&client.relay);
	av_descriptor_drop(&client.relay.fd, AV_FD_SOCKET);
	pthread_mutex_lock(&lock);
	av_descriptor_drop(&client.control_fd, AV_FD_SOCKET);
	pthread_mutex_unlock(&lock);
	client.pause = AV_MILLISECOND;
	av_timer_arm(&client.retry, av_now() + client.pause);
}

static void take_relayed(struct av_watcher *watcher, uint32_t events AV_UNUSED)
{
	AV_SCRATCH(struct av_relayed, relayed, 1);

	for (unsigned i = 0; i < RELAY_BATCH; i++) {
		ssize_t length = av_descriptor_is_ours(watcher->fd, AV_FD_SOCKET)
					 ? recv(watcher->fd, relayed, sizeof(*relayed), 0)
					 : 0;

		if (length <= (ssize_t)AV_RELAYED_HEADER) {
			if (length >= 0 || errno != EAGAIN)
				lose_daemon();
			return;
		}
		client.ops->relayed(&relayed->envelope, relayed->bytes,
				    (size_t)length - AV_RELAYED_HEADER);
	}
}

/* A daemon that is exiting, or a port that is just being closed, fails only for a moment. */
static uint64_t timeout_for(int error)
{
	return error == EPIPE || error == EAGAIN ? REPLY_TIMEOUT : REFUSAL_TIMEOUT;
}

int av_daemon_client_start(const struct av_daemon_client_ops *ops)
{
	uint64_t start = av_now();
	int error, cancel_state;

	client.ops = ops;
	client.relay.ready = take_relayed;
	client.retry.expired = try_again;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	error = join_daemon();
	while (error && av_now() < start + timeout_for(error)) {
		usleep(PAUSE / AV_MICROSECOND);
		error = join_daemon();
	}
	pthread_setcancelstate(cancel_state, NULL);
	if (error)
		complain(AV_ERROR, error);
	return error == EXDEV || error == EACCES ? EADDRINUSE : error;
}

void av_daemon_client_forget(void)
{
	av_descriptor_drop(&client.control_fd, AV_FD_SOCKET);
	av_descriptor_drop(&client.relay.fd, AV_FD_SOCKET);
	client = (struct client){.control_fd = -1, .relay.fd = -1, .services = client.services};
	memset((void *)blocks, 0, sizeof(blocks));
	pthread_mutex_init(&lock, NULL);
}

/* A port daemon that is gone or stopped learns of the change later. */
static int unless_postponed(int error)
{
	if (error == ETIMEDOUT)
		complain(AV_WARNING, error);
	return error == EPIPE || error == ETIMEDOUT ? 0 : error;
}

bool av_daemon_client_has_block(uint32_t block)
{
	return av_load(&blocks[block / 8]) >> block % 8 & 1;
}

int av_daemon_client_want_block(uint32_t block, bool wanted)
{
	int error;

	pthread_mutex_lock(&lock);
	if (wanted != av_daemon_client_has_block(block))
		blocks[block / 8] ^= 1U << block % 8;
	error = ask_for_block(block, wanted);
	pthread_mutex_unlock(&lock);
	return unless_postponed(error);
}

static bool remember(const struct av_mad_service *service, bool wanted)
{
	struct av_mad_service *grown;

	if (!wanted) {
		for (size_t i = 0; i < client.service_count; i++)
			if (av_same_service(&client.services[i], service)) {
				client.services[i] = client.services[--client.service_count];
				break;
			}
		return true;
	}
	grown = reallocarray(client.services, client.service_count + 1, sizeof(*grown));
	if (!grown)
		return false;
	client.services = grown;
	client.services[client.service_count++] = *service;
	return true;
}

int av_daemon_client_want_service(const struct av_mad_service *service, bool wanted)
{
	int error;

	pthread_mutex_lock(&lock);
	error = remember(service, wanted) ? unless_postponed(ask_for_service(service, wanted))
					  : ENOMEM;
	if (error)
		remember(service, false);
	pthread_mutex_unlock(&lock);
	return error;
}

/* The relay socket changes only while there is no UDP socket, so this needs no lock. */
void av_daemon_client_pass_on(const struct av_envelope *envelope, const uint8_t *bytes,
			      size_t length)
{
	struct iovec parts[] = {{(void *)envelope, AV_RELAYED_HEADER}, {(void *)bytes, length}};

	if (av_descriptor_is_ours(client.relay.fd, AV_FD_SOCKET))
		syscall(SYS_sendmsg, client.relay.fd,
			&(struct msghdr){.msg_iov = parts, .msg_iovlen = AV_COUNT(parts)},
			MSG_DONTWAIT | MSG_NOSIGNAL);
}
