/* The callee's half of connecting: the engine queues requests, and scif_accept takes them. */
#include "scif/listener.h"

#include "diag/fault.h"
#include "os/descriptor.h"
#include "scif/errors.h"
#include "scif/ports.h"
#include "scif/readiness.h"

/* A message carries one descriptor, so a request takes two. */
struct message {
	enum {
		CHANNEL,
		REQUEST,
		WITHDRAWAL
	} kind;
	struct scif_portID from;
	uint16_t port;
};

/* A futex for all who wait in scif_accept. */
static _Atomic uint32_t arrivals;

static struct link *request_at(struct av_list *node)
{
	return av_container(node, struct link, node);
}

int send_request(struct link *link, uint16_t own_port, int channel_fd, int callee_socket)
{
	struct message message = {CHANNEL, {own_node(), own_port}, link->remote.port};
	int error =
		av_peer_send(link->peer, AV_SERVICE_SCIF, &message, sizeof(message), channel_fd);

	message.kind = REQUEST;
	return error ? error
		     : av_peer_send(link->peer, AV_SERVICE_SCIF, &message, sizeof(message),
				    callee_socket);
}

void announce_withdrawal(struct link *link)
{
	struct message message = {.kind = WITHDRAWAL};

	av_peer_send(link->peer, AV_SERVICE_SCIF, &message, sizeof(message), -1);
}

void withdraw_request(struct link *link)
{
	if (link_decide(link, WITHDRAWN))
		announce_withdrawal(link);
}

static void turn_away(struct link *request, enum verdict why)
{
	if (av_list_linked(&request->node))
		av_list_remove(&request->node);
	link_decide(request, why);

	int socket = request->socket;

	link_shut(request);
	av_descriptor_drop(&socket, AV_FD_ENDPOINT);
	link_put(request);
}

void refuse_requests(struct endpoint *listener)
{
	av_list_each(node, &listener->requests)
		turn_away(request_at(node), NOT_LISTENING);
	if (listener->stage == LISTENING)
		wake_all(&arrivals);
}

void forget_requests(struct endpoint *listener)
{
	av_list_each(node, &listener->requests)
		av_descriptor_drop(&request_at(node)->socket, AV_FD_ENDPOINT);
}

/* Drops the requests that nobody waits for any longer, and returns how many remain. */
static int prune(struct endpoint *listener)
{
	int count = 0;

	av_list_each(node, &listener->requests) {
		struct link *request = request_at(node);

		if (request->channel->verdict != PENDING || request->peer->state == AV_PEER_GONE)
			turn_away(request, NOT_LISTENING);
		else
			count++;
	}
	if (!count)
		show_requests(listener->fd, false);
	return count;
}

static struct endpoint *listener_on(uint16_t port)
{
	av_list_each(node, &endpoints) {
		struct endpoint *endpoint = av_container(node, struct endpoint, node);

		if (endpoint->stage == LISTENING && endpoint->port == port)
			return av_descriptor_is_ours(endpoint->fd, AV_FD_ENDPOINT) ? endpoint
										   : NULL;
	}
	return NULL;
}

static void take_request(struct av_peer *from, const struct message *message, int socket)
{
	av_peer_hold(from);

	struct link *request =
		link_create(from, atomic_exchange(&from->data[AV_SERVICE_SCIF], NULL), false);
	struct endpoint *listener = listener_on(message->port);

	if (!request) {
		av_close(socket);
		return;
	}
	request->remote = message->from;
	request->socket = av_descriptor_claim(socket, AV_FD_ENDPOINT);
	if (!listener) {
		turn_away(request, NOT_LISTENING);
	} else if (request->socket < 0 || prune(listener) >= listener->backlog) {
		turn_away(request, BACKLOG_FULL);
	} else {
		if (av_list_empty(&listener->requests))
			show_requests(listener->fd, true);
		av_list_append(&listener->requests, &request->node);
		wake_all(&arrivals);
	}
}

/* gone is NULL, or a peer that has died. */
static void review_endpoints(const struct av_peer *gone)
{
	av_list_each(node, &endpoints) {
		struct endpoint *endpoint = av_container(node, struct endpoint, node);

		if (endpoint->stage == LISTENING)
			prune(endpoint);
		else if (endpoint->link && endpoint->link->peer == gone)
			link_hang_up(endpoint->link);
	}
}

static void on_message(struct av_peer *from, const void *data, size_t length, int fd)
{
	const struct message *message = data;

	pthread_mutex_lock(&endpoints_lock);
	if (length == sizeof(*message) && message->kind == REQUEST) {
		take_request(from, message, fd);
		fd = -1;
	} else if (length == sizeof(*message) && message->kind == CHANNEL) {
		channel_unmap(atomic_exchange(&from->data[AV_SERVICE_SCIF], channel_map(fd)));
	} else {
		review_endpoints(NULL);
	}
	av_close(fd);
	pthread_mutex_unlock(&endpoints_lock);
}

static void on_gone(struct av_peer *peer)
{
	pthread_mutex_lock(&endpoints_lock);
	review_endpoints(peer);
	pthread_mutex_unlock(&endpoints_lock);
}

static void forget_peer(struct av_peer *peer)
{
	channel_unmap(peer->data[AV_SERVICE_SCIF]);
}

void serve_requests(void)
{
	static const struct av_service_ops ops = {on_message, NULL, on_gone, forget_peer};

	av_peer_serve(AV_SERVICE_SCIF, &ops);
}

static int start_listening(const char *call, struct endpoint *endpoint, int backlog)
{
	if (endpoint->stage == UNBOUND)
		return refuse(call, SCIF_UNBOUND, (uint32_t)endpoint->fd);
	if (endpoint->stage != BOUND)
		return refuse(call, SCIF_IN_USE, (uint32_t)endpoint->fd, endpoint->port);

	int error = replace_descriptor(endpoint->fd, open_listening_descriptor());

	if (error)
		return refuse_for_shortage(call, error);
	endpoint->stage = LISTENING;
	endpoint->backlog = backlog;
	return 0;
}

int scif_listen(scif_epd_t epd, int backlog)
{
	av_note_call_site();

	struct endpoint *endpoint;

	pthread_mutex_lock(&endpoints_lock);

	int error = find_endpoint(__func__, epd, CONFIRMED, &endpoint);

	if (!error)
		error = start_listening(__func__, endpoint, backlog);
	pthread_mutex_unlock(&endpoints_lock);
	return result_of(error);
}

struct acceptance {
	struct scif_portID peer;
	int fd;
	struct link *stale;
};

/* Returns 0, EAGAIN or another errno. */
static int accept_oldest(const char *call, struct endpoint *listener, struct acceptance *accepted)
{
	struct link *request = NULL;

	while (!request && prune(listener))
		if (link_decide(request_at(listener->requests.next), ACCEPTED))
			request = request_at(listener->requests.next);
	if (!request)
		return EAGAIN;
	av_list_remove(&request->node);
	prune(listener);
	tokens_open(request);

	struct endpoint *endpoint = add_endpoint(request->socket, &accepted->stale);

	if (!endpoint) {
		turn_away(request, NOT_LISTENING);
		return refuse_for_shortage(call, ENOMEM);
	}
	/* Without the watcher we still hear of scif_close and of death; only close(2) is missed. */
	link_watch(request);
	share_port(listener->port);
	endpoint->port = listener->port;
	endpoint->link = request;
	endpoint->stage = CONNECTED;
	accepted->peer = request->remote;
	accepted->fd = endpoint->fd;
	return 0;
}

static int try_accept(const char *call, scif_epd_t epd, struct acceptance *accepted)
{
	struct endpoint *listener;

	pthread_mutex_lock(&endpoints_lock);

	int error = find_endpoint(call, epd, CONFIRMED, &listener);

	if (!error && listener->stage != LISTENING)
		error = refuse(call, SCIF_NOT_LISTENER, (uint32_t)epd);
	if (!error)
		error = accept_oldest(call, listener, accepted);
	pthread_mutex_unlock(&endpoints_lock);
	return error;
}

int scif_accept(scif_epd_t epd, struct scif_portID *peer, scif_epd_t *newepd, int flags)
{
	av_note_call_site();

	struct acceptance accepted = {0};
	int error;

	if (!peer || !newepd)
		return result_of(
			refuse_argument(__func__, peer ? "newepd" : "peer", NULL_ARGUMENT, 0));
	if (flags & ~SCIF_ACCEPT_SYNC)
		return result_of(refuse(__func__, SCIF_FLAGS, (unsigned)flags, SCIF_ACCEPT_SYNC));
	if ((error = av_fault_call(__func__)))
		return result_of(error);
	do {
		uint32_t seen = arrivals;

		error = try_accept(__func__, epd, &accepted);
		if (error == EAGAIN && flags && !sleep_on(&arrivals, seen))
			error = EINTR;
	} while (error == EAGAIN && flags);
	if (accepted.stale)
		finish_closing(accepted.stale);
	if (!error) {
		*peer = accepted.peer;
		*newepd = accepted.fd;
	}
	return result_of(error);
}
