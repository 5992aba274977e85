/* A session's loop, and the client's commands. Nothing that a client sends is trusted. */
#include "scif/proxy/session.h"

#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "os/clock.h"
#include "scif/proxy/connect.h"

/* For a client that does not read, no further command is taken beyond this. */
#define NOTICE_BYTES (4096 * sizeof(struct notice))
/* How long to keep looking before sleeping, and how long to sleep when no descriptor will tell. */
#define SPIN_TIME (50 * AV_MICROSECOND)
#define SIGNAL_NAP (100 * AV_MICROSECOND)
#define LINGER_NAP (100 * AV_MILLISECOND)

static struct connection *connection_at(struct av_list *node)
{
	return av_container(node, struct connection, node);
}

void remark(const struct session *session, const char *format, ...)
{
	char text[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "anyverbs: warning: the proxy's client on port %u of node %u: %s\n",
		session->client.port, session->client.node, text);
}

void notify(struct session *session, struct notice notice)
{
	if (!session->is_over && !queue_push(&session->notices, &notice, sizeof(notice))) {
		remark(session, "out of memory");
		session->is_over = true;
	}
}

void reply(struct session *session, int error, uint32_t subject)
{
	notify(session, (struct notice){REPLY, .error = error, .subject = subject});
}

void await_transfers(struct session *session)
{
	int mark;

	if (session->epd != SCIF_OPEN_FAILED &&
	    !scif_fence_mark(session->epd, SCIF_FENCE_INIT_SELF, &mark))
		scif_fence_wait(session->epd, mark);
}

/* NULL, or why the command makes no sense. */
static const char *obey_for_connection(struct session *session, const struct command *command)
{
	struct connection *connection = command->subject < AVP_MAX_CONNECTIONS
						? session->by_number[command->subject]
						: NULL;

	if (!connection || connection->phase == CONNECTING)
		return "no such connection";
	if (command->kind == DISCONNECT) {
		abandon(connection);
		reply(session, 0, 0);
		return NULL;
	}
	if (command->request.sge_count > AVP_MAX_SGE)
		return "too many SGEs";
	return add_request(connection, command->kind == POST_SEND ? AVP_SENT : AVP_RECEIVED,
			   &command->request)
		       ? NULL
		       : "a full queue";
}

static const char *obey(struct session *session, const struct command *command)
{
	uint32_t key = 0;
	int error = 0;

	if (session->greeted == (command->kind == HELLO))
		return "a greeting must come first, and once";
	switch (command->kind) {
	case HELLO:
		session->greeted = command->subject == PROTOCOL_VERSION;
		error = session->greeted ? 0 : EPROTO;
		break;
	case REGISTER:
		error = add_region(&session->regions, &command->registration, &key);
		break;
	case DEREGISTER:
		error = remove_region(&session->regions, command->subject);
		await_transfers(session);
		break;
	case LISTEN:
		error = start_listening(session, &command->address);
		break;
	case CONNECT:
		error = start_connecting(session, &command->address);
		if (!error)
			return NULL;
		break;
	case DISCONNECT:
	case POST_SEND:
	case POST_RECV:
		return obey_for_connection(session, command);
	default:
		return "no such command";
	}
	reply(session, error, key);
	return NULL;
}

static bool takes_commands(const struct session *session)
{
	return !session->is_over && !session->is_connecting &&
	       queue_size(&session->notices) < NOTICE_BYTES;
}

static bool wants_bytes(const struct session *session)
{
	return takes_commands(session) && queue_size(&session->commands) < sizeof(struct command);
}

static bool take_commands(struct session *session, short events)
{
	struct command command;
	bool busy = false;

	if (events & (POLLHUP | POLLERR) ||
	    (events & POLLIN && queue_receive(&session->commands, session->epd) < 0))
		session->is_over = true;
	while (takes_commands(session) &&
	       queue_pop(&session->commands, &command, sizeof(command))) {
		const char *nonsense = obey(session, &command);

		if (nonsense) {
			remark(session, "dropped after command %u: %s", command.kind, nonsense);
			session->is_over = true;
		}
		busy = true;
	}
	return busy;
}

static void part_from_client(struct session *session)
{
	scif_close(session->epd);
	session->epd = SCIF_OPEN_FAILED;
	stop_listening(session);
	av_list_each(node, &session->connections)
		abandon(connection_at(node));
}

static void take_cq_events(struct session *session)
{
	struct ibv_cq *cq;
	void *connection;

	while (!ibv_get_cq_event(session->completions, &cq, &connection)) {
		((struct connection *)connection)->is_armed = false;
		ibv_ack_cq_events(cq, 1);
	}
}

static bool advance_all(struct session *session)
{
	bool busy = false;

	av_list_each(node, &session->connections) {
		busy |= advance(connection_at(node));
		if (is_finished(connection_at(node)))
			destroy_connection(connection_at(node));
	}
	return busy;
}

/* A CQ that has just been armed must be polled once more, so then the time is 0. */
static uint64_t prepare_to_sleep(struct session *session)
{
	uint64_t time = AV_NEVER;

	av_list_each(node, &session->connections) {
		struct connection *connection = connection_at(node);

		if (connection->phase != CONNECTING && !connection->is_armed) {
			ibv_req_notify_cq(connection->cq, false);
			connection->is_armed = true;
			time = 0;
		}
		if (awaits_signal(connection))
			time = AV_MIN(time, SIGNAL_NAP);
		if (connection->abandoned_at)
			time = AV_MIN(time, LINGER_NAP);
	}
	return time;
}

/* Waits for at most that long, and then does all there is to do. Returns whether there was any. */
static bool take_turn(struct session *session, uint64_t wait)
{
	struct timespec timeout = av_timespec(wait);
	struct pollfd sources[] = {
		{session->epd,
		 (wants_bytes(session) ? POLLIN : 0) |
			 (queue_size(&session->notices) ? POLLOUT : 0),
		 0},
		{session->events->fd, POLLIN, 0},
		{session->completions ? session->completions->fd : -1, POLLIN, 0},
	};
	bool busy = ppoll(sources, AV_COUNT(sources), wait == AV_NEVER ? NULL : &timeout, NULL) > 0;

	if (sources[1].revents)
		take_cm_events(session);
	if (sources[2].revents)
		take_cq_events(session);
	busy |= take_commands(session, sources[0].revents);
	if (session->is_over && session->epd != SCIF_OPEN_FAILED)
		part_from_client(session);
	busy |= advance_all(session);
	if (!session->is_over && queue_send(&session->notices, session->epd) < 0)
		session->is_over = true;
	return busy || (session->is_over && session->epd != SCIF_OPEN_FAILED);
}

static void serve(struct session *session)
{
	uint64_t busy_at = av_now();

	while (session->epd != SCIF_OPEN_FAILED || !av_list_empty(&session->connections)) {
		bool is_idle = av_now() - busy_at > SPIN_TIME;

		if (take_turn(session, is_idle ? prepare_to_sleep(session) : 0))
			busy_at = av_now();
		else if (!is_idle)
			sched_yield();
	}
}

void run_session(scif_epd_t epd, struct scif_portID client)
{
	struct session *session = calloc(1, sizeof(*session));

	if (!session || !(session->events = rdma_create_event_channel())) {
		perror("anyverbs: warning: the proxy turns a client away");
		scif_close(epd);
		free(session);
		return;
	}
	session->epd = epd;
	session->client = client;
	av_list_init(&session->connections);
	fcntl(session->events->fd, F_SETFL, O_NONBLOCK);
	serve(session);
	if (session->completions)
		ibv_destroy_comp_channel(session->completions);
	rdma_destroy_event_channel(session->events);
	queue_free(&session->commands);
	queue_free(&session->notices);
	free(session);
}
