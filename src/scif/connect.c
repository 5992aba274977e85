/* The caller's half of connecting. */
#include <fcntl.h>

#include "diag/fault.h"
#include "os/clock.h"
#include "os/descriptor.h"
#include "scif/errors.h"
#include "scif/listener.h"
#include "scif/ports.h"
#include "scif/readiness.h"

#define ACCEPT_SECONDS 10

static const char call[] = "scif_connect";

static void time_out(struct av_timer *timer)
{
	struct link *link = av_container(timer, struct link, timeout);

	if (link_decide(link, TIMED_OUT)) {
		tokens_give_up(link);
		announce_withdrawal(link);
	}
}

/* Even a request that nobody can take gets a link, so that poll announces its refusal. */
static int request(struct endpoint *endpoint, struct scif_portID to)
{
	av_member_id owner = port_owner(to.node, to.port);
	struct av_peer *callee = owner ? av_peer_get(owner) : NULL;
	struct av_peer *peer = callee ? callee : av_peer_get(av_fabric_self());
	int file = channel_create(), callee_end = -1;
	struct link *link = link_create(peer, file < 0 ? NULL : channel_map(file), true);
	int error =
		link ? replace_descriptor(endpoint->fd, open_token_sockets(&callee_end)) : errno;

	if (link && !error) {
		link->remote = to;
		link->socket = endpoint->fd;
		link->timeout.expired = time_out;
		endpoint->link = link;
		endpoint->stage = CONNECTING;
		link_watch(link);
		av_timer_arm(&link->timeout, av_now() + ACCEPT_SECONDS * AV_SECOND);
		if (!callee || send_request(link, endpoint->port, file, callee_end))
			link_decide(link, NOT_LISTENING);
	} else {
		link_put(link);
		error = refuse_for_shortage(call, error);
	}
	av_close(file);
	av_close(callee_end);
	return error;
}

static int begin(struct endpoint *endpoint, struct scif_portID to)
{
	if (endpoint->stage == LISTENING)
		return refuse(call, SCIF_LISTENER, (uint32_t)endpoint->fd);
	if (endpoint->stage == CONNECTED)
		return refuse(call, SCIF_IN_USE, (uint32_t)endpoint->fd, endpoint->port);
	if (!to.port)
		return refuse_argument(call, "dst->port", SCIF_ZERO, 0);
	if (!node_is_online(to.node))
		return refuse(call, SCIF_NO_NODE, to.node);
	if (endpoint->stage == UNBOUND && claim_port(call, &endpoint->port))
		return ENOSPC;
	endpoint->stage = BOUND;
	return request(endpoint, to);
}

static bool is_decided(const struct link *link, uint32_t unused AV_UNUSED)
{
	return link->channel->verdict != PENDING;
}

static int explain_refusal(const struct link *link)
{
	struct scif_portID to = link->remote;

	switch (atomic_load(&link->channel->verdict)) {
	case WITHDRAWN:
		return EINTR;
	case BACKLOG_FULL:
		return note(call, SCIF_BACKLOG, to.node, to.port, link_peer_pid(link));
	case TIMED_OUT:
		return refuse(call, SCIF_NOT_ACCEPTED, to.node, to.port, link_peer_pid(link),
			      ACCEPT_SECONDS);
	default:
		return note(call, SCIF_NO_LISTENER, to.node, to.port, own_node());
	}
}

static int conclude(struct endpoint *endpoint)
{
	struct link *link = endpoint->link;

	if (link_is_broken(link))
		link_decide(link, NOT_LISTENING);
	if (!is_decided(link, 0))
		return EINPROGRESS;
	if (link->channel->verdict == ACCEPTED) {
		av_timer_cancel(&link->timeout);
		endpoint->stage = CONNECTED;
		return 0;
	}

	int error = explain_refusal(link);

	link_shut(link);
	link_put(link);
	endpoint->link = NULL;
	endpoint->stage = BOUND;
	replace_descriptor(endpoint->fd, open_idle_descriptor());
	return error;
}

/* Lets go of the lock meanwhile, so another thread may close the endpoint or learn the outcome. */
static int await_outcome(struct endpoint **endpoint)
{
	struct link *link = (*endpoint)->link;
	int epd = (*endpoint)->fd;

	link_hold(link);
	pthread_mutex_unlock(&endpoints_lock);
	if (!link_await(link, is_decided, 0))
		withdraw_request(link);
	if (link->channel->verdict == ACCEPTED)
		tokens_await_open(epd);
	pthread_mutex_lock(&endpoints_lock);

	int error = find_endpoint(call, epd, QUICK, endpoint);

	if (!error)
		error = (*endpoint)->link == link ? conclude(*endpoint) : ECONNREFUSED;
	link_put(link);
	return error;
}

int scif_connect(scif_epd_t epd, struct scif_portID *dst)
{
	av_note_call_site();

	struct endpoint *endpoint;

	if (!dst)
		return result_of(refuse_argument(call, "dst", NULL_ARGUMENT, 0));
	pthread_mutex_lock(&endpoints_lock);

	int error = find_endpoint(call, epd, CONFIRMED, &endpoint);
	bool is_new = !error && endpoint->stage != CONNECTING;

	if (is_new && !(error = av_fault_call(call)))
		error = begin(endpoint, *dst);
	if (!error && fcntl(epd, F_GETFL) & O_NONBLOCK)
		error = is_new ? EINPROGRESS : conclude(endpoint);
	else if (!error)
		error = await_outcome(&endpoint);

	int port = error ? 0 : endpoint->port;

	pthread_mutex_unlock(&endpoints_lock);
	return error ? result_of(error) : port;
}
