#include "scif/proxy/connect.h"

#include <stdlib.h>
#include <string.h>

#include "os/clock.h"

#define RESOLVE_MS 2000
#define BACKLOG 128
#define LONGEST_LINGER (5 * AV_SECOND)

enum {
	READS = 16,
	RETRIES = 7,
	RNR_FOR_EVER = 7
};

static bool is_ip(const union address *address)
{
	return address->any.sa_family == AF_INET || address->any.sa_family == AF_INET6;
}

int start_listening(struct session *session, const union address *address)
{
	union address local = *address;
	struct rdma_cm_id *id;

	if (!is_ip(address))
		return EINVAL;
	if (session->listener_count == AVP_MAX_LISTENERS)
		return ENOMEM;
	if (rdma_create_id(session->events, &id, NULL, RDMA_PS_TCP))
		return errno;
	if (rdma_bind_addr(id, &local.any) || rdma_listen(id, BACKLOG)) {
		int error = errno;

		rdma_destroy_id(id);
		return error;
	}
	session->listeners[session->listener_count++] = id;
	return 0;
}

void stop_listening(struct session *session)
{
	while (session->listener_count)
		rdma_destroy_id(session->listeners[--session->listener_count]);
}

/* NULL with errno. */
static struct connection *add_connection(struct session *session, struct rdma_cm_id *id)
{
	uint32_t number = 0;

	while (number < AVP_MAX_CONNECTIONS && session->by_number[number])
		number++;
	errno = ENOMEM;

	struct connection *connection =
		number < AVP_MAX_CONNECTIONS ? calloc(1, sizeof(*connection)) : NULL;

	if (!connection)
		return NULL;
	connection->session = session;
	connection->number = number;
	connection->id = id;
	id->context = session->by_number[number] = connection;
	av_list_append(&session->connections, &connection->node);
	return connection;
}

void abandon(struct connection *connection)
{
	if (connection->abandoned_at)
		return;
	connection->session->by_number[connection->number] = NULL;
	connection->abandoned_at = av_now();
	break_connection(connection, AVP_WR_FLUSH_ERR);
}

bool is_finished(const struct connection *connection)
{
	return connection->abandoned_at &&
	       (connection->phase == CONNECTING || connection->is_disconnected ||
		av_now() - connection->abandoned_at > LONGEST_LINGER);
}

int start_connecting(struct session *session, const union address *address)
{
	union address remote = *address;
	struct rdma_cm_id *id;

	if (!is_ip(address))
		return EINVAL;
	if (rdma_create_id(session->events, &id, NULL, RDMA_PS_TCP))
		return errno;

	struct connection *connection = add_connection(session, id);
	int error = !connection || rdma_resolve_addr(id, NULL, &remote.any, RESOLVE_MS) ? errno : 0;

	if (!connection)
		rdma_destroy_id(id);
	else if (error)
		abandon(connection);
	session->is_connecting = !error;
	return error;
}

static bool greets(const struct rdma_conn_param *theirs)
{
	return theirs->private_data_len >= GREETING_BYTES &&
	       !memcmp(theirs->private_data, GREETING, GREETING_BYTES);
}

static struct rdma_conn_param parameters(bool with_greeting)
{
	return (struct rdma_conn_param){.private_data = with_greeting ? GREETING : NULL,
					.private_data_len = with_greeting ? GREETING_BYTES : 0,
					.responder_resources = with_greeting ? READS : 0,
					.initiator_depth = with_greeting ? READS : 0,
					.retry_count = RETRIES,
					.rnr_retry_count = RNR_FOR_EVER};
}

/* Returns the new id if nobody has taken it. */
static struct rdma_cm_id *take_request(struct session *session, const struct rdma_cm_event *event)
{
	struct connection *connection =
		session->is_over ? NULL : add_connection(session, event->id);
	bool is_proxy = greets(&event->param.conn);
	struct rdma_conn_param ours = parameters(is_proxy);

	if (connection) {
		connection->is_passive = true;
		connection->is_direct = !is_proxy;
		if (!create_queues(connection) && !(is_proxy && post_packet_receives(connection)) &&
		    !rdma_accept(event->id, &ours))
			return NULL;
		abandon(connection);
	}
	rdma_reject(event->id, NULL, 0);
	return connection ? NULL : event->id;
}

/* Only now does the caller learn whether its receives are for packets, so its ACK is the signal. */
static int establish(struct connection *connection, const struct rdma_cm_event *event)
{
	if (!connection->is_passive) {
		connection->is_direct = !greets(&event->param.conn);
		connection->may_send = connection->in.owes_ack = true;
		if (!connection->is_direct && post_packet_receives(connection))
			return EIO;
		connection->session->is_connecting = false;
	}
	connection->may_send |= connection->is_direct;
	connection->phase = ESTABLISHED;
	notify(connection->session, (struct notice){connection->is_passive ? ACCEPTED : REPLY,
						    .subject = connection->number});
	return 0;
}

/* Returns 0 or an errno. */
static int continue_connecting(struct connection *connection, const struct rdma_cm_event *event)
{
	struct rdma_conn_param ours = parameters(true);
	int error;

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return rdma_resolve_route(connection->id, RESOLVE_MS) ? errno : 0;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		error = create_queues(connection);
		return !error && rdma_connect(connection->id, &ours) ? errno : error;
	case RDMA_CM_EVENT_ESTABLISHED:
		return establish(connection, event);
	case RDMA_CM_EVENT_REJECTED:
		return ECONNREFUSED;
	default:
		return event->status < 0 ? -event->status : ECONNABORTED;
	}
}

static void take_event(struct connection *connection, const struct rdma_cm_event *event)
{
	if (connection->phase != CONNECTING) {
		/* What the peer said before it left still counts. */
		advance(connection);
		if (event->event != RDMA_CM_EVENT_ADDR_CHANGE) {
			end_connection(connection, AVP_RETRY_EXC_ERR);
			if (!connection->is_disconnected)
				rdma_disconnect(connection->id);
			connection->is_disconnected = true;
		}
		return;
	}

	int error = connection->abandoned_at ? 0 : continue_connecting(connection, event);

	if (error && !connection->is_passive) {
		connection->session->is_connecting = false;
		reply(connection->session, error, 0);
	}
	if (error)
		abandon(connection);
}

void take_cm_events(struct session *session)
{
	struct rdma_cm_event *event;

	while (!rdma_get_cm_event(session->events, &event)) {
		struct rdma_cm_id *unwanted = NULL;

		if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
			unwanted = take_request(session, event);
		else if (event->id->context)
			take_event(event->id->context, event);
		rdma_ack_cm_event(event);
		if (unwanted)
			rdma_destroy_id(unwanted);
	}
}
