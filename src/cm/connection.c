/*
 * The connection state machine, for both transports. Connecting is REQ, REP, RTU; disconnecting is
 * DREQ, DREP; a datagram id only asks for a QP number, with SIDR_REQ and SIDR_REP.
 *
 * On the wire a message is resent until it is answered, and a repeated one gets its answer again. A
 * local peer loses nothing, and when it dies we act as if its kernel had said goodbye for it.
 */
#include <errno.h>

#include "cm/internal.h"
#include "cm/outages.h"
#include "device/late_side.h"

/*
 * Far sooner than Linux's 4.3 s, towards which it doubles: a UDP socket drops more than a fabric.
 */
#define FIRST_RESEND (100 * AV_MILLISECOND)
#define LISTENER_RESEND AV_MILLISECOND

static void enter(struct av_cm_id *id, enum av_cm_state state)
{
	struct av_cm_connection *connection = &id->connection;

	id->state = state;
	av_cm_update_parting(id);
	connection->resend_at = connection->deadline = AV_NEVER;
	if (state == AV_CM_TIME_WAIT)
		connection->deadline = av_now() + av_cm_duration(av_cm_ack_timeout(id));
	av_cm_schedule(id);
}

static void send_last(struct av_cm_id *id)
{
	struct av_cm_connection *connection = &id->connection;

	if (!connection->last_sent[0])
		return;
	/*
	 * The peer's queue is full, a link is down, or its end has passed us by: look again later.
	 */
	if (!av_cm_transmit(&connection->transport, connection->last_sent))
		connection->resend_at = av_now() + FIRST_RESEND;
}

static void send_and_enter(struct av_cm_id *id, const struct av_cm_message *message,
			   enum av_cm_state state)
{
	enter(id, state);
	av_cm_encode(message, id->connection.last_sent);
	send_last(id);
	av_cm_schedule(id);
}

static void allow_time(struct av_cm_id *id, unsigned timeout)
{
	id->connection.deadline =
		av_now() + av_cm_duration(timeout) * (id->connection.cm_retries + 1U);
	av_cm_schedule(id);
}

/* Sends a message that needs an answer. */
static void send_and_await(struct av_cm_id *id, const struct av_cm_message *message,
			   enum av_cm_state state)
{
	struct av_cm_connection *connection = &id->connection;
	bool local = connection->transport.peer;

	send_and_enter(id, message, state);
	connection->resend_interval = FIRST_RESEND;
	if (!local)
		connection->resend_at = av_now() + FIRST_RESEND;
	/* On hardware the kernel of a slow or stopped peer would ask for more time, with an MRA. */
	bool acknowledged = local && av_cm_is_reachable(&connection->transport) &&
			    (message->kind == AV_CM_REQ || message->kind == AV_CM_REP);

	allow_time(id, acknowledged ? AV_CM_SERVICE_TIMEOUT : connection->response_timeout);
}

static void send_rejection(struct av_cm_id *id, enum av_cm_reason reason)
{
	struct av_cm_message rejection;

	av_cm_make_rejection(id, reason, NULL, &rejection);
	send_and_enter(id, &rejection, AV_CM_CLOSED);
}

static void send_dreq(struct av_cm_id *id)
{
	id->connection.transaction = av_cm_new_transaction(id);
	struct av_cm_message dreq = av_cm_message(id, AV_CM_DREQ);

	dreq.qp_number = id->connection.remote_qp;
	send_and_await(id, &dreq, AV_CM_DREQ_SENT);
}

static void send_plain(struct av_cm_id *id, enum av_cm_kind kind, enum av_cm_state state)
{
	struct av_cm_message message = av_cm_message(id, kind);

	send_and_enter(id, &message, state);
}

static void become_established(struct av_cm_id *id)
{
	enter(id, AV_CM_ESTABLISHED);
	av_cm_raise(id, ESTABLISHED);
	if (id->connection.disconnect_wanted)
		send_dreq(id);
}

static void become_disconnected(struct av_cm_id *id, int status)
{
	enter(id, AV_CM_TIME_WAIT);
	av_cm_raise(id, DISCONNECTED, .status = status);
}

/* Holds DISCONNECTED back while the last message is unread: see device/timing.c. */
static bool hold_back_dreq(struct av_cm_id *id)
{
	struct av_cm_connection *connection = &id->connection;
	uint64_t now = av_now();

	if (!connection->dreq_held)
		connection->allowance = (struct av_allowance){0};
	connection->dreq_held = true;
	if (!av_cm_has_unread_message(connection->local_qp) ||
	    !av_allowance_left(&connection->allowance, AV_UNREAD_MESSAGE, 0,
			       av_late_program(av_self), now))
		return false;
	connection->resend_at = now;
	av_cm_schedule(id);
	return true;
}

static void deliver_dreq(struct av_cm_id *id)
{
	if (id->state == AV_CM_ESTABLISHED && hold_back_dreq(id))
		return;
	enter(id, AV_CM_DREQ_RECEIVED);
	av_cm_raise(id, DISCONNECTED);
}

/* What the program calls. */

/* If nobody has the port, send the request to ourselves, which rejects it as usual. */
static struct av_peer *listening_peer(const struct av_cm_id *id)
{
	av_member_id member = av_cm_port_holder(id->source.space, &id->destination).member;
	struct av_peer *peer = member ? av_peer_get(member) : NULL;

	return peer ? peer : av_peer_get(av_fabric_self());
}

int av_cm_connect(struct av_cm_id *id, const struct av_cm_terms *terms)
{
	struct av_cm_transport transport = {NULL,
					    {id->path.sgid, id->path.dgid, id->path.traffic_class}};
	struct av_cm_message request;

	if (id->state != AV_CM_ROUTE_RESOLVED)
		return av_cm_wrong_state(id, "rdma_connect");
	int error = av_cm_make_request(id, terms, &request);

	if (error)
		return error;
	if (!id->path.remote)
		transport.peer = listening_peer(id);
	error = av_cm_register(id, &transport, 0);
	if (transport.peer)
		av_peer_put(transport.peer);
	if (error)
		return error;
	id->connection.transaction = av_cm_new_transaction(id);
	request.transaction = id->connection.transaction;
	request.sender_id = id->connection.local_id;
	request.psn = id->connection.receive_psn;
	send_and_await(id, &request, AV_CM_REQ_SENT);
	return 0;
}

int av_cm_accept(struct av_cm_id *id, const struct av_cm_terms *terms)
{
	struct av_cm_message reply;

	if (id->state != (terms ? AV_CM_REQ_RECEIVED : AV_CM_REP_RECEIVED))
		return av_cm_wrong_state(id, terms ? "rdma_accept" : "rdma_establish");
	if (!terms) {
		send_plain(id, AV_CM_RTU, AV_CM_ESTABLISHED);
		return 0;
	}
	int error = av_cm_make_reply(id, terms, &reply);

	/* Like Linux, do not leave the peer waiting for an accept that has failed. */
	if (error)
		send_rejection(id, AV_CM_REJ_CONSUMER);
	else if (av_cm_is_datagram(id))
		send_and_enter(id, &reply, AV_CM_CLOSED);
	else
		send_and_await(id, &reply, AV_CM_REP_SENT);
	return error;
}

static bool is_connecting(const struct av_cm_id *id)
{
	return id->state >= AV_CM_REQ_SENT && id->state < AV_CM_ESTABLISHED;
}

static bool can_reject(const struct av_cm_id *id)
{
	return av_cm_is_datagram(id) ? id->state == AV_CM_REQ_RECEIVED : is_connecting(id);
}

int av_cm_reject(struct av_cm_id *id, enum av_cm_reason reason, const struct av_cm_terms *terms)
{
	struct av_cm_message rejection;

	if (!can_reject(id))
		return av_cm_wrong_state(id, "rdma_reject");
	int error = av_cm_make_rejection(id, reason, terms, &rejection);

	if (!error)
		send_and_enter(id, &rejection, AV_CM_CLOSED);
	return error;
}

/* Programs call this on every path that cleans up, so a refusal needs no explanation. */
int av_cm_disconnect(struct av_cm_id *id)
{
	if (id->state < AV_CM_LISTENING || !id->path.port)
		return EINVAL;
	if (id->state == AV_CM_ESTABLISHED && id->connection.dreq_held) {
		id->connection.allowance.spent = true;
		deliver_dreq(id);
	}
	if (id->state == AV_CM_ESTABLISHED)
		send_dreq(id);
	else if (id->state == AV_CM_DREQ_RECEIVED)
		send_plain(id, AV_CM_DREP, AV_CM_TIME_WAIT);
	else if (id->state == AV_CM_REP_SENT) /* a whole exchange of data can overtake the RTU */
		id->connection.disconnect_wanted = true;
	return 0;
}

int av_cm_data_arrived(struct av_cm_id *id)
{
	if (id->state != AV_CM_REP_SENT)
		return id->state == AV_CM_ESTABLISHED ? EISCONN : EINVAL;
	become_established(id);
	return 0;
}

void av_cm_abandon(struct av_cm_id *id)
{
	if (can_reject(id))
		send_rejection(id, id->state == AV_CM_REQ_SENT ? AV_CM_REJ_TIMEOUT
							       : AV_CM_REJ_CONSUMER);
	else if (id->state == AV_CM_ESTABLISHED || id->state == AV_CM_DREQ_RECEIVED)
		av_cm_disconnect(id);
	else if (id->state == AV_CM_REQ_SENT)
		enter(id, AV_CM_CLOSED);
}

/* What the peer says. */

static void send_mra(struct av_cm_id *id, enum av_cm_subject about)
{
	struct av_cm_message mra = av_cm_message(id, AV_CM_MRA);

	mra.about = about;
	mra.service_timeout = AV_CM_SERVICE_TIMEOUT;
	av_cm_transmit_message(&id->connection.transport, &mra);
}

static void on_request(const struct av_cm_transport *from, const struct av_cm_message *request)
{
	struct av_cm_id *id = from->peer ? NULL : av_cm_find_passive(from, request->sender_id);

	/* A peer that has started afresh may reuse an id, but hardly a transaction with it. */
	if (id && id->state == AV_CM_CLOSED && id->connection.transaction != request->transaction) {
		av_list_remove(&id->connection.by_remote_id);
		id = NULL;
	}
	if (!id)
		av_cm_admit(from, request);
	else if (id->state == AV_CM_REP_SENT || id->state == AV_CM_CLOSED)
		send_last(id);
	else if (id->state == AV_CM_REQ_RECEIVED && request->kind == AV_CM_REQ)
		send_mra(id, AV_CM_ABOUT_REQ);
}

static void on_rep(struct av_cm_id *id, const struct av_cm_message *rep)
{
	if (id->connection.passive)
		return;
	if (id->state == AV_CM_REQ_SENT) {
		id->connection.remote_id = rep->sender_id;
		id->connection.peer_ack_delay = (uint8_t)rep->ack_delay;
		av_cm_remember_server(id);
		enter(id, AV_CM_REP_RECEIVED);
		av_cm_raise(id, CONNECT_RESPONSE, .terms = av_cm_take_terms(id, rep));
	} else if (id->state == AV_CM_REP_RECEIVED) {
		send_mra(id, AV_CM_ABOUT_REP);
	} else if (id->state == AV_CM_ESTABLISHED || id->state == AV_CM_CLOSED) {
		send_last(id);
	}
}

static void on_mra(struct av_cm_id *id, const struct av_cm_message *mra)
{
	if (id->state != (mra->about == AV_CM_ABOUT_REQ ? AV_CM_REQ_SENT : AV_CM_REP_SENT))
		return;
	/* Only the first one counts, or a peer could keep us waiting for ever. */
	if (!id->connection.acknowledged)
		allow_time(id, AV_MIN(mra->service_timeout, AV_CM_SERVICE_TIMEOUT));
	id->connection.acknowledged = true;
}

static void on_rej(struct av_cm_id *id, const struct av_cm_message *rej)
{
	/* The peer closed before our RTU reached it, so treat its REJ as a DREQ. */
	if (id->state == AV_CM_ESTABLISHED || id->state == AV_CM_DREQ_SENT)
		become_disconnected(id, 0);
	if (!is_connecting(id))
		return;
	if (rej->reason == AV_CM_REJ_NO_LISTENER)
		av_cm_explain_no_listener(id);
	else if (rej->reason != AV_CM_REJ_CONSUMER && rej->reason != AV_CM_REJ_TIMEOUT)
		av_cm_report(AV_NOTE, "A connection was rejected", &id->destination, CM_REJECTED,
			     rej->reason);
	enter(id, AV_CM_CLOSED);
	memset(id->connection.last_sent, 0, AV_MAD_BYTES);
	av_cm_raise(id, REJECTED, .status = (int)rej->reason,
		    .terms = {.private_data = rej->private_data,
			      .private_length = av_cm_private_size(AV_CM_REJ)});
}

static void answer_dreq(const struct av_cm_transport *from, const struct av_cm_message *dreq)
{
	av_cm_transmit_message(from, &(struct av_cm_message){.kind = AV_CM_DREP,
							     .transaction = dreq->transaction,
							     .sender_id = dreq->recipient_id,
							     .recipient_id = dreq->sender_id});
}

/* As on Linux, the DREP waits until the program disconnects or destroys its id. */
static void on_dreq(struct av_cm_id *id, const struct av_cm_message *dreq)
{
	struct av_cm_connection *connection = &id->connection;

	if (dreq->qp_number != connection->local_qp || id->state == AV_CM_DREQ_RECEIVED)
		return;
	if (id->state >= AV_CM_DREQ_SENT || connection->disconnect_wanted) {
		answer_dreq(&connection->transport, dreq);
		if (id->state <= AV_CM_DREQ_SENT)
			become_disconnected(id, 0);
	} else if (id->state >= AV_CM_REP_SENT) {
		connection->transaction = dreq->transaction;
		deliver_dreq(id);
	}
}

static void on_sidr_rep(struct av_cm_id *id, const struct av_cm_message *rep)
{
	if (id->state != AV_CM_REQ_SENT)
		return;
	struct av_cm_event event = {.type = AV_CM_EVENT_ESTABLISHED,
				    .status = (int)rep->reason,
				    .terms = av_cm_take_terms(id, rep),
				    .ah = av_cm_ah_attr(&id->path)};

	if (rep->reason == AV_CM_SIDR_NO_LISTENER)
		av_cm_explain_no_listener(id);
	if (rep->reason != AV_CM_SIDR_VALID)
		event.type = AV_CM_EVENT_UNREACHABLE;
	enter(id, AV_CM_CLOSED);
	av_cm_notify(id, &event);
}

static struct av_cm_id *recipient(const struct av_cm_transport *from,
				  const struct av_cm_message *message)
{
	/* A requester that gives up before our reply does not know our id. */
	struct av_cm_id *id = message->kind == AV_CM_REJ && !message->recipient_id
				      ? av_cm_find_passive(from, message->sender_id)
				      : av_cm_find_local(from, message->recipient_id);

	if (!id || av_cm_is_datagram(id) != (message->kind == AV_CM_SIDR_REP))
		return NULL;
	return !id->connection.remote_id || id->connection.remote_id == message->sender_id ? id
											   : NULL;
}

static void ask_again(struct av_cm_id *id, uint64_t pause)
{
	id->connection.resend_at = av_now() + pause;
	av_cm_schedule(id);
}

static bool says_no_listener(const struct av_cm_message *message)
{
	return (message->kind == AV_CM_REJ && message->reason == AV_CM_REJ_NO_LISTENER) ||
	       (message->kind == AV_CM_SIDR_REP && message->reason == AV_CM_SIDR_NO_LISTENER);
}

static void dispatch(struct av_cm_id *id, const struct av_cm_message *message)
{
	if (id->state == AV_CM_REQ_SENT && says_no_listener(message) &&
	    av_cm_awaits_listener(id, av_now())) {
		ask_again(id, id->connection.transport.peer ? LISTENER_RESEND : FIRST_RESEND);
		return;
	}
	switch (message->kind) {
	case AV_CM_REP:
		on_rep(id, message);
		break;
	case AV_CM_RTU:
		av_cm_data_arrived(id);
		break;
	case AV_CM_MRA:
		on_mra(id, message);
		break;
	case AV_CM_REJ:
		on_rej(id, message);
		break;
	case AV_CM_DREQ:
		on_dreq(id, message);
		break;
	case AV_CM_DREP:
		if (id->state == AV_CM_DREQ_SENT)
			become_disconnected(id, 0);
		break;
	default:
		on_sidr_rep(id, message);
	}
}

void av_cm_receive(const struct av_cm_transport *from, const struct av_cm_message *message)
{
	if (message->kind == AV_CM_REQ || message->kind == AV_CM_SIDR_REQ) {
		on_request(from, message);
		return;
	}
	struct av_cm_id *id = recipient(from, message);

	if (id)
		dispatch(id, message);
	else if (message->kind == AV_CM_DREQ)
		answer_dreq(from, message);
	else if (message->kind == AV_CM_REP)
		av_cm_turn_away(from, message, AV_CM_REJ_UNKNOWN_ID);
}

/* What time and death bring. */

void av_cm_request_returned(const struct av_cm_transport *from, const struct av_cm_message *request)
{
	struct av_cm_id *id = av_cm_find_local(from, request->sender_id);

	if (id && id->state == AV_CM_REQ_SENT)
		ask_again(id, FIRST_RESEND);
}

void av_cm_peer_lost(struct av_cm_id *id)
{
	struct av_cm_message last = {.qp_number = id->connection.local_qp};

	if (av_cm_loss_is_unheard(id))
		return;
	if (av_cm_is_datagram(id)) {
		last.reason = AV_CM_SIDR_NO_LISTENER;
		on_sidr_rep(id, &last);
	} else if (is_connecting(id)) {
		last.reason =
			id->state == AV_CM_REQ_SENT ? AV_CM_REJ_NO_LISTENER : AV_CM_REJ_CONSUMER;
		on_rej(id, &last);
	} else if (id->state == AV_CM_DREQ_SENT) {
		become_disconnected(id, 0);
	} else if (id->state == AV_CM_ESTABLISHED) {
		on_dreq(id, &last);
	}
}

static void follow_port(struct av_cm_id *id)
{
	struct av_peer *holder = listening_peer(id);

	if (!holder)
		return;
	av_peer_put(id->connection.transport.peer);
	id->connection.transport.peer = holder;
	av_cm_note_peer_host(id);
}

void av_cm_resend(struct av_cm_id *id, uint64_t now)
{
	struct av_cm_connection *connection = &id->connection;
	const struct av_cm_transport *transport = &connection->transport;

	connection->resend_at = AV_NEVER;
	if (id->state == AV_CM_ESTABLISHED && connection->dreq_held) {
		deliver_dreq(id);
		return;
	}
	/*
	 * A host on which no process uses the device has nobody to reject us, and says so by ICMP.
	 */
	if (transport->peer ? transport->peer->state == AV_PEER_GONE
			    : av_mad_refused(&transport->path.remote)) {
		av_cm_peer_lost(id);
		return;
	}
	if (!transport->peer) {
		connection->resend_interval = AV_MIN(2 * connection->resend_interval,
						     av_cm_duration(AV_CM_RESPONSE_TIMEOUT));
		connection->resend_at = now + connection->resend_interval;
	} else if (id->state == AV_CM_REQ_SENT && connection->allowance.since) {
		follow_port(id);
	}
	send_last(id);
}

void av_cm_time_out(struct av_cm_id *id)
{
	if (id->state == AV_CM_TIME_WAIT) {
		enter(id, AV_CM_CLOSED);
		av_cm_raise(id, TIMEWAIT_EXIT);
	} else if (id->state == AV_CM_DREQ_SENT) {
		av_cm_report(AV_WARNING, "rdma_disconnect timed out", &id->destination,
			     CM_DISCONNECT_UNANSWERED, 0);
		become_disconnected(id, -ETIMEDOUT);
	} else {
		av_cm_report(AV_WARNING, "A connection ended in RDMA_CM_EVENT_UNREACHABLE",
			     &id->destination, CM_UNANSWERED, 0);
		if (can_reject(id))
			send_rejection(id, AV_CM_REJ_TIMEOUT);
		else
			enter(id, AV_CM_CLOSED);
		av_cm_raise(id, UNREACHABLE, .status = -ETIMEDOUT);
	}
}
