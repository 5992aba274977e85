#include "mad/transport.h"

#include "ipc/message_ring.h"
#include "os/clock.h"
#include "topology/links.h"
#include "wire/gid.h"

/* Long enough for a peer to be woken, create a QP and answer. */
#define WATCH_TIME (200 * AV_MICROSECOND)
#define MOST_SKIPS 64

pthread_mutex_t av_cm_lock = PTHREAD_MUTEX_INITIALIZER;

static const struct av_cm_transport_ops *client;
/* The local peer that we wrote to last, and so the likeliest to write next. */
static struct av_peer *correspondent;

static void from_wire(const struct av_mad_path *path, const uint8_t mad[AV_MAD_BYTES])
{
	struct av_cm_message message;

	if (!av_cm_decode(mad, &message))
		return;
	pthread_mutex_lock(&av_cm_lock);
	client->arrived(&(struct av_cm_transport){NULL, *path}, &message);
	pthread_mutex_unlock(&av_cm_lock);
}

static void read_mad(struct av_peer *peer, const struct av_local_mad *datagram)
{
	struct av_cm_transport from = {peer, {datagram->destination, datagram->source, 0}};
	struct av_cm_message message;

	if (av_cm_decode(datagram->mad, &message))
		(datagram->returned ? client->returned : client->arrived)(&from, &message);
}

static void from_peer(struct av_peer *peer, const void *data, size_t length, AV_UNUSED int fd)
{
	pthread_mutex_lock(&av_cm_lock);
	av_message_ring_rung(peer, data, length, read_mad);
	pthread_mutex_unlock(&av_cm_lock);
}

static void set_correspondent(struct av_peer *peer)
{
	if (peer)
		av_peer_hold(peer);
	if (correspondent)
		av_peer_put(correspondent);
	correspondent = peer;
}

static void peer_gone(struct av_peer *peer)
{
	pthread_mutex_lock(&av_cm_lock);
	av_message_ring_collect(peer, read_mad);
	client->gone(peer);
	if (correspondent == peer)
		set_correspondent(NULL);
	pthread_mutex_unlock(&av_cm_lock);
}

void av_cm_transport_start(const struct av_cm_transport_ops *ops)
{
	static const struct av_service_ops service = {
		.message = from_peer, .gone = peer_gone, .forget = av_message_ring_forget};

	pthread_mutex_lock(&av_cm_lock);
	client = ops;
	pthread_mutex_unlock(&av_cm_lock);
	av_peer_serve(AV_SERVICE_CM, &service);
	av_mad_serve(from_wire);
}

void av_cm_transport_forget_parent(void)
{
	correspondent = NULL;
}

/*
 * Watching in vain costs a CPU that the peer may need, so each miss doubles the waits that skip it.
 */
void av_cm_watch(bool (*done)(void *argument), void *argument)
{
	static unsigned skips, penalty;
	struct av_peer *peer = correspondent;

	if (skips) {
		skips--;
		return;
	}
	if (!peer || peer == av_self || !av_message_ring_start_watching(peer))
		return;
	uint64_t deadline = av_now() + WATCH_TIME;
	bool news;

	av_peer_hold(peer);
	pthread_mutex_unlock(&av_cm_lock);
	while (!(news = av_message_ring_has_news(peer) || done(argument)) && av_now() < deadline)
		av_cpu_relax();
	pthread_mutex_lock(&av_cm_lock);
	av_message_ring_stop_watching(peer);
	av_message_ring_collect(peer, read_mad);
	av_peer_put(peer);
	skips = news ? 0 : penalty;
	penalty = news ? 0 : AV_MIN(2 * penalty + 1, MOST_SKIPS);
}

bool av_cm_is_reachable(const struct av_cm_transport *transport)
{
	return !av_link_changes() || av_path_is_open(av_port_by_gid(&transport->path.local, NULL),
						     av_port_by_gid(&transport->path.remote, NULL));
}

static bool to_peer(const struct av_cm_transport *transport, const uint8_t *mad, bool returned)
{
	struct av_local_mad datagram = {
		transport->path.local, transport->path.remote, returned, {0}};

	memcpy(datagram.mad, mad, AV_MAD_BYTES);
	if (!av_cm_is_reachable(transport) || !av_message_ring_send(transport->peer, &datagram))
		return false;
	set_correspondent(transport->peer);
	return true;
}

bool av_cm_transmit(const struct av_cm_transport *transport, const uint8_t mad[AV_MAD_BYTES])
{
	if (transport->peer)
		return to_peer(transport, mad, false);
	av_mad_send(&transport->path, mad);
	return true;
}

void av_cm_transmit_message(const struct av_cm_transport *transport,
			    const struct av_cm_message *message)
{
	uint8_t mad[AV_MAD_BYTES];

	av_cm_encode(message, mad);
	av_cm_transmit(transport, mad);
}

void av_cm_return(const struct av_cm_transport *transport, const struct av_cm_message *request)
{
	uint8_t mad[AV_MAD_BYTES];

	if (!transport->peer)
		return;
	av_cm_encode(request, mad);
	to_peer(transport, mad, true);
}

bool av_cm_same_remote(const struct av_cm_transport *a, const struct av_cm_transport *b)
{
	return a->peer == b->peer && (a->peer || av_gid_equal(&a->path.remote, &b->path.remote));
}
