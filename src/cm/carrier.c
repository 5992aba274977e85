#include "cm/carrier.h"

#include "fabric/gid.h"

/* What a local peer gets in place of a packet. */
struct envelope {
	union ibv_gid source, destination;
	uint64_t returned;
	uint8_t mad[AV_MAD_BYTES];
};

static const struct av_cm_carrier_ops *_Atomic client;

static void from_wire(const struct av_mad_path *path, const uint8_t mad[AV_MAD_BYTES])
{
	struct av_cm_message message;

	if (av_cm_decode(mad, &message))
		av_load(&client)->arrived(&(struct av_cm_carrier){NULL, *path}, &message);
}

static void from_peer(struct av_peer *peer, const void *data, size_t length, AV_UNUSED int fd)
{
	const struct envelope *envelope = data;
	struct av_cm_message message;

	if (length != sizeof(*envelope) || !av_cm_decode(envelope->mad, &message))
		return;
	struct av_cm_carrier from = {peer, {envelope->destination, envelope->source, 0}};

	if (envelope->returned)
		av_load(&client)->returned(&from, &message);
	else
		av_load(&client)->arrived(&from, &message);
}

static void peer_gone(struct av_peer *peer)
{
	av_load(&client)->gone(peer);
}

void av_cm_carrier_start(const struct av_cm_carrier_ops *ops)
{
	static const struct av_service_ops service = {.message = from_peer, .gone = peer_gone};

	client = ops;
	av_peer_serve(AV_SERVICE_CM, &service);
	av_mad_serve(from_wire);
}

static bool to_peer(const struct av_cm_carrier *carrier, const uint8_t *mad, bool returned)
{
	struct envelope envelope = {carrier->path.local, carrier->path.remote, returned, {0}};

	memcpy(envelope.mad, mad, AV_MAD_BYTES);
	return !av_peer_send(carrier->peer, AV_SERVICE_CM, &envelope, sizeof(envelope), -1);
}

bool av_cm_carry(const struct av_cm_carrier *carrier, const uint8_t mad[AV_MAD_BYTES])
{
	if (carrier->peer)
		return to_peer(carrier, mad, false);
	av_mad_send(&carrier->path, mad);
	return true;
}

void av_cm_carry_message(const struct av_cm_carrier *carrier, const struct av_cm_message *message)
{
	uint8_t mad[AV_MAD_BYTES];

	av_cm_encode(message, mad);
	av_cm_carry(carrier, mad);
}

void av_cm_return(const struct av_cm_carrier *carrier, const struct av_cm_message *request)
{
	uint8_t mad[AV_MAD_BYTES];

	if (!carrier->peer)
		return;
	av_cm_encode(request, mad);
	to_peer(carrier, mad, true);
}

bool av_cm_same_remote(const struct av_cm_carrier *a, const struct av_cm_carrier *b)
{
	return a->peer == b->peer && (a->peer || av_gid_equal(&a->path.remote, &b->path.remote));
}
