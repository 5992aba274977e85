/*
 * How two members come to share one socket, and how they notice the end.
 *
 *   caller: HELLO ->    callee: maps, HELLO ->    caller: maps, READY, is up ->    callee: is up
 *
 * So a side is up, and may touch the other's memory, only after the other has mapped its arena and
 * can see its hazards. When both have said hello at once, the call of the lower member id stands.
 *
 * A hang-up alone is not death, since the program may have closed its descriptors and still use our
 * memory. A peer is gone when the roster says so too.
 */
#include "ipc/handshake.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ipc/arena.h"
#include "ipc/connection.h"
#include "ipc/directory.h"
#include "ipc/notice.h"
#include "os/clock.h"
#include "os/descriptor.h"
#include "os/say.h"
#include "os/scratch.h"

#define SHORTAGE_PAUSE (50 * AV_MILLISECOND)

enum {
	PACKETS_PER_TURN = 64
};

/* An accepted socket whose hello has not been taken yet. */
struct stranger {
	struct av_list link;
	struct av_watcher socket;
};

static struct av_watcher listener = {.fd = -1};
static struct av_list strangers = AV_LIST_INIT(strangers);

static void resume_listening(struct av_timer *timer AV_UNUSED)
{
	pthread_mutex_lock(&av_connections_lock);
	if (av_descriptor_is_ours(listener.fd, AV_FD_SOCKET)) {
		av_engine_watch(&listener, EPOLLIN);
		av_list_each(node, &strangers)
			av_engine_watch(&av_container(node, struct stranger, link)->socket,
					EPOLLIN);
	}
	pthread_mutex_unlock(&av_connections_lock);
}

static void warn_of_shortage(int error)
{
	static atomic_flag warned = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&warned))
		av_say(AV_WARNING,
		       "a connection to another process has to wait: %s. Each peer takes 2 descriptors (ulimit -n) and 4 GiB of address space (ulimit -v)",
		       strerror(error));
}

/* A socket that we cannot serve now stays readable, and would keep the engine spinning. */
static void pause_listening(struct av_watcher *watcher, int error)
{
	static struct av_timer pause = {.expired = resume_listening};

	warn_of_shortage(error);
	av_engine_unwatch(watcher);
	av_timer_arm(&pause, av_now() + SHORTAGE_PAUSE);
}

static void close_socket(struct av_connection *connection)
{
	av_engine_unwatch(&connection->socket);
	av_descriptor_drop(&connection->socket.fd, AV_FD_SOCKET);
	connection->watched_events = 0;
	connection->owes_hello = connection->owes_ready = false;
}

static void lock_both(struct av_connection *connection)
{
	pthread_mutex_lock(&av_connections_lock);
	pthread_mutex_lock(&connection->lock);
}

static void unlock_both(struct av_connection *connection)
{
	pthread_mutex_unlock(&connection->lock);
	pthread_mutex_unlock(&av_connections_lock);
}

static void use_socket(struct av_connection *connection, int fd, bool dialled)
{
	connection->socket.fd = fd;
	connection->dialled = dialled;
	connection->owes_hello = true;
	av_connection_flush(connection);
}

static void dial(struct av_connection *connection)
{
	/* Once the program has closed our files there is nothing to offer. */
	if (!av_descriptor_is_ours(av_own_arena_fd, AV_FD_MEMORY)) {
		av_connection_retry_later(connection);
		return;
	}

	int fd = av_message_socket();
	int error = fd < 0 ? errno : av_directory_connect(fd, connection->peer.id);

	if (!error) {
		use_socket(connection, fd, true);
		return;
	}
	if (error == EMFILE || error == ENFILE)
		warn_of_shortage(error);
	av_close(fd);
	av_connection_retry_later(connection);
}

/*
 * Maps what a hello carries. It was only peeked at, so after a shortage it can be taken again.
 * Returns 0, EPROTO, or the errno of the shortage.
 */
static int take_hello(struct av_connection *connection, int socket_fd,
		      struct av_socket_message *hello)
{
	struct ucred credentials = {0};
	socklen_t size = sizeof(credentials);
	struct stat arena;

	if (hello->header.kind != AV_SOCKET_MESSAGE_HELLO ||
	    hello->header.sender != connection->peer.id)
		return EPROTO;
	if (!connection->mapped) {
		hello->fds[1] = av_descriptor_claim(hello->fds[1], AV_FD_MEMORY);
		if (hello->fds[1] < 0)
			return EMFILE;
		if (syscall(SYS_fstat, hello->fds[0], &arena) ||
		    (uint64_t)arena.st_size != AV_ARENA_SIZE)
			return EPROTO;
		connection->peer.arena = av_map_shared(hello->fds[0], AV_ARENA_SIZE);
		if (!connection->peer.arena)
			return errno;
		syscall(SYS_getsockopt, socket_fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size);
		connection->peer.pid = credentials.pid;
		connection->peer.pages_fd = hello->fds[1];
		hello->fds[1] = -1;
		connection->mapped = true;
	}
	av_socket_message_skip(socket_fd);
	return 0;
}

static void hang_up(struct av_connection *connection)
{
	bool alive = av_fabric_alive(connection->peer.id);

	lock_both(connection);
	close_socket(connection);
	if (connection->peer.state == AV_PEER_UP) {
		connection->deaf = true;
		av_connection_empty_outbox(connection);
	}
	if (alive)
		av_connection_retry_later(connection);
	unlock_both(connection);
	if (!alive)
		av_connection_went(connection);
}

/* Returns 0 if the connection is now up, EAGAIN, or EPIPE. */
static int continue_handshake(struct av_connection *connection)
{
	AV_SCRATCH(struct av_socket_message, packet, 1);

	lock_both(connection);

	int error = av_socket_message_receive(connection->socket.fd, packet, connection->dialled);

	if (!error && !connection->dialled) {
		error = packet->header.kind == AV_SOCKET_MESSAGE_READY ? 0 : EPIPE;
	} else if (!error) {
		error = take_hello(connection, connection->socket.fd, packet);
		if (!error) {
			connection->owes_ready = true;
			av_connection_flush(connection);
		} else if (error != EPROTO) {
			warn_of_shortage(error);
			av_engine_unwatch(&connection->socket);
			connection->watched_events = 0;
			av_connection_retry_later(connection);
			error = EAGAIN;
		}
	}
	av_socket_message_close_fds(packet);
	unlock_both(connection);
	if (!error)
		av_connection_came_up(connection);
	return error == EPROTO ? EPIPE : error;
}

static void socket_ready(struct av_watcher *watcher, uint32_t events)
{
	struct av_connection *connection = av_container(watcher, struct av_connection, socket);
	AV_SCRATCH(struct av_socket_message, packet, 1);
	int error = av_descriptor_is_ours(watcher->fd, AV_FD_SOCKET) ? 0 : EPIPE;

	if (events & EPOLLOUT) {
		pthread_mutex_lock(&connection->lock);
		av_connection_flush(connection);
		pthread_mutex_unlock(&connection->lock);
	}
	if (!error && connection->peer.state == AV_PEER_CONNECTING)
		error = continue_handshake(connection);
	for (int turn = 0; !error && turn < PACKETS_PER_TURN; turn++) {
		error = av_socket_message_receive(watcher->fd, packet, false);
		if (!error)
			av_connection_deliver(connection, packet);
	}
	if (error == EPIPE)
		hang_up(connection);
}

static void retry(struct av_timer *timer)
{
	struct av_connection *connection = av_container(timer, struct av_connection, retry);
	bool dead = false;

	if (connection->peer.state == AV_PEER_CONNECTING && av_connection_defer_hello(connection))
		return;
	lock_both(connection);
	if (connection->socket.fd >= 0)
		av_connection_flush(connection);
	else if (!av_fabric_alive(connection->peer.id))
		dead = true;
	else if (connection->peer.state == AV_PEER_CONNECTING)
		dial(connection);
	else
		av_connection_retry_later(connection);
	unlock_both(connection);
	if (dead)
		av_connection_went(connection);
}

static struct av_connection *add_living(av_member_id member)
{
	struct av_connection *connection =
		av_fabric_alive(member) ? av_connection_add(member) : NULL;

	if (connection) {
		connection->socket.ready = socket_ready;
		connection->retry.expired = retry;
	}
	return connection;
}

struct av_peer *av_peer_get(av_member_id member)
{
	pthread_mutex_lock(&av_connections_lock);

	struct av_connection *connection = av_connection_find(member);

	if (!connection && av_self && (connection = add_living(member))) {
		pthread_mutex_lock(&connection->lock);
		if (!av_connection_defer_hello(connection))
			dial(connection);
		pthread_mutex_unlock(&connection->lock);
	}
	if (connection)
		av_peer_hold(&connection->peer);
	pthread_mutex_unlock(&av_connections_lock);
	return connection ? &connection->peer : NULL;
}

static bool wants_call(const struct av_connection *connection)
{
	if (connection->peer.state != AV_PEER_CONNECTING)
		return false;
	if (connection->socket.fd < 0)
		return true;
	return connection->dialled &&
	       (connection->owes_hello || connection->peer.id < av_fabric_self());
}

/* Returns 0 if a connection took over the socket, EPROTO to turn it away, or a shortage. */
static int answer(struct stranger *stranger, struct av_socket_message *hello)
{
	struct av_connection *connection = av_connection_find(hello->header.sender);

	if (!connection)
		connection = add_living(hello->header.sender);
	if (!connection)
		return EPROTO;
	pthread_mutex_lock(&connection->lock);

	int error = wants_call(connection) ? take_hello(connection, stranger->socket.fd, hello)
					   : EPROTO;

	if (!error) {
		close_socket(connection);
		av_engine_unwatch(&stranger->socket);
		use_socket(connection, stranger->socket.fd, false);
		stranger->socket.fd = -1;
	} else if (connection->socket.fd < 0) {
		av_connection_retry_later(connection);
	}
	pthread_mutex_unlock(&connection->lock);
	return error;
}

static void dismiss(struct stranger *stranger)
{
	av_descriptor_drop(&stranger->socket.fd, AV_FD_SOCKET);
	av_list_remove(&stranger->link);
	free(stranger);
}

static void stranger_ready(struct av_watcher *watcher, uint32_t events AV_UNUSED)
{
	struct stranger *stranger = av_container(watcher, struct stranger, socket);
	AV_SCRATCH(struct av_socket_message, hello, 1);

	pthread_mutex_lock(&av_connections_lock);

	int error = av_socket_message_receive(watcher->fd, hello, true);

	if (!error && hello->header.kind == AV_SOCKET_MESSAGE_NOTICE) {
		/* Only this thread dismisses strangers, so the lock can go meanwhile. */
		pthread_mutex_unlock(&av_connections_lock);
		av_notice_arrived();
		pthread_mutex_lock(&av_connections_lock);
	} else if (!error) {
		error = answer(stranger, hello);
	}
	av_socket_message_close_fds(hello);
	if (!error || error == EPIPE || error == EPROTO) {
		av_engine_unwatch(watcher);
		dismiss(stranger);
	} else if (error != EAGAIN) {
		pause_listening(watcher, error);
	}
	pthread_mutex_unlock(&av_connections_lock);
}

static int accept_stranger(void)
{
	struct stranger *stranger = calloc(1, sizeof(*stranger));

	if (!stranger)
		return ENOMEM;
	av_list_append(&strangers, &stranger->link);
	stranger->socket.ready = stranger_ready;
	stranger->socket.fd = av_descriptor_claim(
		(int)syscall(SYS_accept4, listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK),
		AV_FD_SOCKET);

	int error = stranger->socket.fd < 0 ? errno : av_engine_watch(&stranger->socket, EPOLLIN);

	if (error)
		dismiss(stranger);
	return error;
}

static void listener_ready(struct av_watcher *watcher, uint32_t events AV_UNUSED)
{
	pthread_mutex_lock(&av_connections_lock);

	int error = av_descriptor_is_ours(watcher->fd, AV_FD_SOCKET) ? accept_stranger() : EBADF;

	if (error && error != EAGAIN && error != ECONNABORTED)
		pause_listening(watcher, error);
	pthread_mutex_unlock(&av_connections_lock);
}

static void loop_back(struct av_timer *timer)
{
	av_connection_deliver_own(av_container(timer, struct av_connection, retry));
}

int av_handshake_start(int pages_fd)
{
	struct av_connection *self = av_connection_add(av_fabric_self());

	if (!self) {
		av_close(pages_fd);
		return ENOMEM;
	}
	self->peer.arena = av_arena;
	self->peer.pages_fd = pages_fd;
	self->peer.pid = getpid();
	self->peer.state = AV_PEER_UP;
	self->mapped = true;
	self->retry.expired = loop_back;
	av_self = &self->peer;

	listener = (struct av_watcher){av_message_socket(), listener_ready};

	int error = listener.fd < 0 ? errno : av_directory_bind(listener.fd, av_fabric_self());

	if (!error && syscall(SYS_listen, listener.fd, AV_MAX_MEMBERS))
		error = errno;
	return error ? error : av_engine_watch(&listener, EPOLLIN);
}

void av_handshake_forget(void)
{
	/* A fork handler may not free them. */
	static struct av_list abandoned = AV_LIST_INIT(abandoned);

	av_engine_unwatch(&listener);
	av_descriptor_drop(&listener.fd, AV_FD_SOCKET);
	av_list_each(node, &strangers) {
		av_descriptor_drop(&av_container(node, struct stranger, link)->socket.fd,
				   AV_FD_SOCKET);
		av_list_append(&abandoned, node);
	}
	av_list_init(&strangers);
	av_connections_forget();
}
