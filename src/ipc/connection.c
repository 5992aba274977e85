/* The table of peers: their references, their outboxes, and the services that hear from them. */
#include "ipc/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ipc/arena.h"
#include "os/clock.h"
#include "os/descriptor.h"
#include "os/fork.h"
#include "os/scratch.h"

#define OUTBOX_LIMIT ((size_t)64 << 20)
#define FIRST_RETRY (100 * AV_MICROSECOND)
#define LONGEST_RETRY (200 * AV_MILLISECOND)

struct queued {
	struct av_list link;
	enum av_service service;
	int fd;
	size_t length;
	char data[];
};

pthread_mutex_t av_connections_lock = PTHREAD_MUTEX_INITIALIZER;
struct av_list av_connections = AV_LIST_INIT(av_connections);
int av_own_arena_fd = -1;
struct av_peer *av_self;

static struct av_connection *by_place[AV_MAX_MEMBERS];
static struct av_list inherited = AV_LIST_INIT(inherited); /* the parent's objects point to these */
static const struct av_service_ops *_Atomic services[AV_SERVICE_COUNT];

/*
 * A user may have only `ulimit -n` descriptors in flight, and each hello carries two. When hundreds
 * of processes meet at once, a retry for each pair would starve the readers that make room. So one
 * refusal pauses all of our hellos.
 */
static struct {
	_Atomic uint64_t paused_until, pause;
} hellos;

static struct av_connection *connection_of(struct av_peer *peer)
{
	return av_container(peer, struct av_connection, peer);
}

static const struct av_service_ops *service_ops(uint32_t service)
{
	static const struct av_service_ops none;
	const struct av_service_ops *ops = service < AV_SERVICE_COUNT ? services[service] : NULL;

	return ops ? ops : &none;
}

void av_peer_serve(enum av_service service, const struct av_service_ops *ops)
{
	services[service] = ops;
}

struct av_connection *av_connection_find(av_member_id member)
{
	struct av_connection *connection = by_place[member % AV_MAX_MEMBERS];

	while (connection && connection->peer.id != member)
		connection = connection->same_place;
	return connection;
}

struct av_connection *av_connection_add(av_member_id member)
{
	struct av_connection *connection = calloc(1, sizeof(*connection));

	if (!connection)
		return NULL;
	connection->peer.id = member;
	connection->peer.pages_fd = connection->socket.fd = -1;
	connection->references = 1;
	connection->fork_generation = av_fork_generation;
	pthread_mutex_init(&connection->lock, NULL);
	av_list_init(&connection->outbox);
	av_list_append(&av_connections, &connection->link);
	connection->same_place = by_place[member % AV_MAX_MEMBERS];
	by_place[member % AV_MAX_MEMBERS] = connection;
	return connection;
}

void av_peer_hold(struct av_peer *peer)
{
	connection_of(peer)->references++;
}

void av_peer_put(struct av_peer *peer)
{
	if (!peer)
		return;

	struct av_connection *connection = connection_of(peer);

	if (connection->fork_generation != av_fork_generation || --connection->references)
		return;
	for (uint32_t service = 0; service < AV_SERVICE_COUNT; service++)
		if (service_ops(service)->forget)
			service_ops(service)->forget(peer);
	pthread_mutex_lock(&av_connections_lock);
	av_list_remove(&connection->link);
	av_descriptor_drop(&peer->pages_fd, AV_FD_MEMORY);
	pthread_mutex_unlock(&av_connections_lock);
	av_unmap_shared(peer->arena, AV_ARENA_SIZE);
	pthread_mutex_destroy(&connection->lock);
	free(connection);
}

void av_peer_each(void (*visit)(struct av_peer *peer, void *argument), void *argument)
{
	struct av_peer *previous = NULL;

	pthread_mutex_lock(&av_connections_lock);
	for (struct av_list *node = av_connections.next; node != &av_connections;
	     node = node->next) {
		struct av_connection *connection = av_container(node, struct av_connection, link);

		if (!connection->mapped || connection->peer.state == AV_PEER_GONE)
			continue;
		av_peer_hold(&connection->peer); /* which keeps the node in the list */
		pthread_mutex_unlock(&av_connections_lock);
		av_peer_put(previous);
		previous = &connection->peer;
		visit(previous, argument);
		pthread_mutex_lock(&av_connections_lock);
	}
	pthread_mutex_unlock(&av_connections_lock);
	av_peer_put(previous);
}

bool av_peer_await(struct av_peer *peer, uint64_t deadline)
{
	struct timespec until = av_timespec(deadline);

	while (peer->state == AV_PEER_CONNECTING && av_now() < deadline)
		syscall(SYS_futex, &peer->state, FUTEX_WAIT_BITSET_PRIVATE, AV_PEER_CONNECTING,
			deadline == AV_NEVER ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY);
	return peer->state == AV_PEER_UP;
}

static void set_state(struct av_connection *connection, enum av_peer_state state)
{
	connection->peer.state = state;
	syscall(SYS_futex, &connection->peer.state, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static uint64_t longer(uint64_t delay)
{
	return AV_MIN(AV_MAX(2 * delay, FIRST_RETRY), LONGEST_RETRY);
}

void av_connection_retry_later(struct av_connection *connection)
{
	connection->retry_delay = longer(connection->retry_delay);
	av_timer_arm(&connection->retry, av_now() + connection->retry_delay);
}

bool av_connection_defer_hello(struct av_connection *connection)
{
	uint64_t until = av_load(&hellos.paused_until);

	if (av_now() >= until)
		return false;
	av_timer_arm(&connection->retry, until);
	return true;
}

static struct queued *first_queued(struct av_connection *connection)
{
	return av_list_empty(&connection->outbox)
		       ? NULL
		       : av_container(connection->outbox.next, struct queued, link);
}

static void discard(struct av_connection *connection, struct queued *queued)
{
	connection->outbox_bytes -= sizeof(*queued) + queued->length;
	av_list_remove(&queued->link);
	av_close(queued->fd);
	free(queued);
}

void av_connection_empty_outbox(struct av_connection *connection)
{
	av_list_each(node, &connection->outbox)
		discard(connection, av_container(node, struct queued, link));
}

static int send_hello(struct av_connection *connection)
{
	int files[] = {av_own_arena_fd, av_self->pages_fd};

	if (av_connection_defer_hello(connection))
		return EINPROGRESS;
	if (!av_descriptor_is_ours(files[0], AV_FD_MEMORY) ||
	    !av_descriptor_is_ours(files[1], AV_FD_MEMORY))
		return EBADF;

	int error = av_socket_message_send(connection->socket.fd, AV_SOCKET_MESSAGE_HELLO, NULL, 0,
					   files, AV_COUNT(files));
	uint64_t pause = av_load(&hellos.pause);

	av_store(&hellos.pause, error == ETOOMANYREFS ? longer(pause) : pause - pause / 8);
	if (error != ETOOMANYREFS)
		return error;
	av_store(&hellos.paused_until, av_now() + longer(pause));
	return av_connection_defer_hello(connection) ? EINPROGRESS : error;
}

static int send_what_is_owed(struct av_connection *connection)
{
	int fd = connection->socket.fd;
	int error = 0;

	if (connection->owes_hello) {
		error = send_hello(connection);
		connection->owes_hello = error;
	}
	if (!error && connection->owes_ready) {
		error = av_socket_message_send(fd, AV_SOCKET_MESSAGE_READY, NULL, 0, NULL, 0);
		connection->owes_ready = error;
	}
	av_list_each(node, &connection->outbox) {
		struct queued *queued = av_container(node, struct queued, link);

		if (error || connection->peer.state != AV_PEER_UP)
			break;
		error = av_socket_message_send(fd, queued->service, queued->data, queued->length,
					       &queued->fd, queued->fd >= 0);
		if (!error)
			discard(connection, queued);
	}
	return error;
}

void av_connection_flush(struct av_connection *connection)
{
	if (connection->socket.fd < 0)
		return;

	int error = send_what_is_owed(connection);
	uint32_t events = error == EAGAIN ? EPOLLIN | EPOLLOUT : EPOLLIN;

	if (error == EPIPE || error == ECONNRESET || error == EBADF) {
		/*
		 * The peer is declared gone only by the reader, once it has had the last message.
		 */
		if (connection->peer.state == AV_PEER_UP) {
			connection->deaf = true;
			av_connection_empty_outbox(connection);
		}
	} else if (error && error != EAGAIN && error != EINPROGRESS) {
		av_connection_retry_later(connection);
	}
	if (error == EBADF || events == connection->watched_events)
		return;
	if (av_engine_watch(&connection->socket, events))
		av_connection_retry_later(connection);
	else
		connection->watched_events = events;
}

static int enqueue(struct av_connection *connection, enum av_service service, const void *data,
		   size_t length, int fd)
{
	struct queued *queued =
		connection->outbox_bytes < OUTBOX_LIMIT ? malloc(sizeof(*queued) + length) : NULL;

	if (!queued)
		return ENOBUFS;
	queued->service = service;
	queued->length = length;
	queued->fd = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	if (fd >= 0 && queued->fd < 0) {
		free(queued);
		return ENOBUFS;
	}
	if (length)
		memcpy(queued->data, data, length);
	av_list_append(&connection->outbox, &queued->link);
	connection->outbox_bytes += sizeof(*queued) + length;
	return 0;
}

static int send_or_enqueue(struct av_connection *connection, enum av_service service,
			   const void *data, size_t length, int fd)
{
	bool first = av_list_empty(&connection->outbox);
	bool open = connection->peer.state == AV_PEER_UP && connection->socket.fd >= 0;

	if (connection->deaf)
		return ECONNRESET;
	if (first && open && !connection->owes_ready &&
	    !av_socket_message_send(connection->socket.fd, service, data, length, &fd, fd >= 0))
		return 0;

	int error = enqueue(connection, service, data, length, fd);

	if (&connection->peer == av_self)
		av_timer_arm(&connection->retry, 1);
	else if (first && open)
		av_connection_flush(connection);
	return connection->deaf ? ECONNRESET : error;
}

int av_peer_send(struct av_peer *peer, enum av_service service, const void *data, size_t length,
		 int fd)
{
	struct av_connection *connection = connection_of(peer);

	if (length > AV_MESSAGE_MAX)
		return EMSGSIZE;
	if (peer->state == AV_PEER_GONE)
		return ECONNRESET;
	pthread_mutex_lock(&connection->lock);

	int error = send_or_enqueue(connection, service, data, length, fd);

	pthread_mutex_unlock(&connection->lock);
	return error;
}

void av_connection_deliver(struct av_connection *connection, struct av_socket_message *packet)
{
	const struct av_service_ops *ops = service_ops(packet->header.kind);

	if (ops->message) {
		ops->message(&connection->peer, packet->data, packet->length, packet->fds[0]);
		packet->fds[0] = -1;
	}
	av_socket_message_close_fds(packet);
}

void av_connection_deliver_own(struct av_connection *self)
{
	AV_SCRATCH(struct av_socket_message, packet, 1);

	pthread_mutex_lock(&self->lock);

	struct queued *queued = first_queued(self);

	if (queued) {
		packet->header.kind = queued->service;
		packet->length = queued->length;
		packet->fds[0] = queued->fd;
		packet->fds[1] = queued->fd = -1;
		memcpy(packet->data, queued->data, queued->length);
		discard(self, queued);
	}
	if (self->outbox_bytes)
		av_timer_arm(&self->retry, 1);
	pthread_mutex_unlock(&self->lock);
	if (queued)
		av_connection_deliver(self, packet);
}

void av_connection_came_up(struct av_connection *connection)
{
	pthread_mutex_lock(&connection->lock);
	connection->retry_delay = 0;
	set_state(connection, AV_PEER_UP);
	av_connection_flush(connection);
	pthread_mutex_unlock(&connection->lock);
	for (uint32_t service = 0; service < AV_SERVICE_COUNT; service++)
		if (service_ops(service)->up)
			service_ops(service)->up(&connection->peer);
}

void av_connection_went(struct av_connection *connection)
{
	struct av_connection **link = &by_place[connection->peer.id % AV_MAX_MEMBERS];

	pthread_mutex_lock(&av_connections_lock);
	while (*link != connection)
		link = &(*link)->same_place;
	*link = connection->same_place;
	pthread_mutex_lock(&connection->lock);
	connection->deaf = true;
	av_connection_empty_outbox(connection);
	set_state(connection, AV_PEER_GONE);
	pthread_mutex_unlock(&connection->lock);
	pthread_mutex_unlock(&av_connections_lock);
	av_timer_cancel(&connection->retry);
	for (uint32_t service = 0; service < AV_SERVICE_COUNT; service++)
		if (service_ops(service)->gone)
			service_ops(service)->gone(&connection->peer);
	av_peer_put(&connection->peer);
}

void av_connections_forget(void)
{
	av_list_each(node, &av_connections) {
		struct av_connection *connection = av_container(node, struct av_connection, link);

		av_descriptor_drop(&connection->socket.fd, AV_FD_SOCKET);
		av_descriptor_drop(&connection->peer.pages_fd, AV_FD_MEMORY);
		av_list_each(entry, &connection->outbox)
			av_close(av_container(entry, struct queued, link)->fd);
		pthread_mutex_init(&connection->lock, NULL);
		connection->deaf = true;
		connection->peer.state = AV_PEER_GONE;
		by_place[connection->peer.id % AV_MAX_MEMBERS] = NULL;
		av_list_append(&inherited, node);
	}
	av_list_init(&av_connections);
	av_descriptor_drop(&av_own_arena_fd, AV_FD_MEMORY);
	av_self = NULL;
}
