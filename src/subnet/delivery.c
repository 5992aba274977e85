/* The nodes' own agents answer at once, in the sender's process. Programs get a message. */
#include "subnet/delivery.h"

#include <stdlib.h>

#include "diag/counters.h"
#include "ipc/peer.h"
#include "os/scratch.h"
#include "subnet/pma.h"
#include "subnet/sa.h"
#include "subnet/sma.h"
#include "topology/links.h"
#include "wire/management.h"

#define PERMISSIVE_LID 0xffff

struct mad_message {
	struct av_mad_arrival arrival;
	uint8_t mad[AV_LONGEST_TRANSFER];
};

_Static_assert(sizeof(struct mad_message) <= AV_MESSAGE_MAX, "a transfer is one message");

struct datagram {
	const struct av_port *port;
	const struct av_mad_address *destination;
	const uint8_t *mad;
	size_t length;
	struct av_node_port arrival;
};

static av_mad_receiver *_Atomic receive;

static void on_message(struct av_peer *from AV_UNUSED, const void *data, size_t length,
		       int fd AV_UNUSED)
{
	const struct mad_message *message = data;
	size_t header = offsetof(struct mad_message, mad);

	if (length >= header + AV_MAD_BYTES)
		receive(&message->arrival, message->mad, length - header);
}

int av_subnet_start(av_mad_receiver *receiver)
{
	static const struct av_service_ops ops = {.message = on_message};

	receive = receiver;
	av_peer_serve(AV_SERVICE_MAD, &ops);

	int error = av_topology_init() ?: av_fabric_join() ?: av_links_start();

	if (!error)
		av_counters_start();
	return error;
}

static av_agent_id asker_of(const uint8_t *mad)
{
	return (av_agent_id)av_field(mad + AV_MAD_TRANSACTION, sizeof(av_agent_id));
}

static void respond(const struct datagram *request, const uint8_t *mad, size_t length)
{
	receive(&(struct av_mad_arrival){*request->destination, asker_of(mad), request->port->id},
		mad, length);
}

static void forward(const struct datagram *datagram, av_agent_id agent)
{
	av_member_id owner = av_agent_owner(agent);
	struct av_peer *peer = owner ? av_peer_get(owner) : NULL;
	AV_SCRATCH(struct mad_message, message, 1);

	if (!peer)
		return;
	memset(&message->arrival, 0, sizeof(message->arrival));
	message->arrival.source = *datagram->destination;
	message->arrival.source.lid = datagram->port->lid;
	message->arrival.source.gid = datagram->port->ethernet ? datagram->port->address
							       : av_port_gids(datagram->port)->gid;
	message->arrival.agent = agent;
	message->arrival.port = av_node_adapter(datagram->arrival)->id;
	memcpy(message->mad, datagram->mad, datagram->length);
	av_peer_send(peer, AV_SERVICE_MAD, message,
		     offsetof(struct mad_message, mad) + datagram->length, -1);
	av_peer_put(peer);
}

static av_agent_id server_of(const struct datagram *request)
{
	const uint8_t *mad = request->mad;
	struct av_agent_service service = {.port = av_node_adapter(request->arrival)->id,
					   .class = mad[AV_MAD_CLASS],
					   .version = mad[AV_MAD_CLASS_VERSION]};

	if (av_class_has_oui(service.class))
		service.oui = av_field(mad + AV_MAD_OUI, 3);
	service.methods[mad[AV_MAD_METHOD] / 64] = UINT64_C(1) << mad[AV_MAD_METHOD] % 64;
	return av_agent_serving(&service);
}

/* A Get or a Set that nobody serves is refused, as Linux refuses it. */
static void serve_request(const struct datagram *request, uint8_t *mad)
{
	uint8_t class = mad[AV_MAD_CLASS], method = mad[AV_MAD_METHOD];
	bool gets_or_sets = method == AV_METHOD_GET || method == AV_METHOD_SET;
	av_agent_id server;

	if (class == AV_CLASS_ADMINISTRATION && av_node_lid(request->arrival) == AV_SM_LID) {
		size_t length;
		uint8_t *response = av_sa_answer(mad, &length);

		if (response)
			respond(request, response, length);
		free(response);
	} else if (gets_or_sets && av_class_is_subnet(class)) {
		av_sma_answer(mad, request->arrival);
		respond(request, mad, AV_MAD_BYTES);
	} else if (gets_or_sets && class == AV_CLASS_PERFORMANCE) {
		av_pma_answer(mad, request->arrival);
		respond(request, mad, AV_MAD_BYTES);
	} else if (request->arrival.device && (server = server_of(request))) {
		forward(request, server);
	} else if (gets_or_sets) {
		av_mad_make_response(mad, AV_MAD_UNSUPPORTED);
		mad[AV_MAD_RMPP_FLAGS] &= av_class_has_oui(class) ? ~AV_RMPP_ACTIVE : UINT8_MAX;
		respond(request, mad, AV_MAD_BYTES);
	}
}

/* A port answers about itself even while its link is down. */
static bool find_addressee(struct datagram *datagram)
{
	const struct av_port *port = datagram->port;
	struct av_node_port *at = &datagram->arrival;
	uint8_t class = datagram->mad[AV_MAD_CLASS];

	if (datagram->destination->lid == port->lid &&
	    (av_class_is_subnet(class) || class == AV_CLASS_PERFORMANCE))
		return true;
	if (port->ethernet) {
		const struct av_port *other = av_port_by_gid(&datagram->destination->gid, port);

		if (!other)
			return false;
		*at = av_node_of(other);
	} else if (!av_node_at_lid(datagram->destination->lid, at)) {
		return false;
	} else if (!at->device) {
		at->number = av_switch_route(at->switch_index, port->lid);
	}
	return av_nodes_connected(av_node_of(port), *at);
}

void av_subnet_send(const struct av_port *port, const struct av_mad_address *destination,
		    const uint8_t *mad, size_t length)
{
	struct datagram datagram = {port, destination, mad, length, av_node_of(port)};
	bool directed = mad[AV_MAD_CLASS] == AV_CLASS_DIRECTED;
	uint8_t copy[AV_MAD_BYTES];

	memcpy(copy, mad, sizeof(copy));
	if (mad[AV_MAD_BASE_VERSION] != 1 ||
	    destination->qp != (av_class_is_subnet(mad[AV_MAD_CLASS]) ? 0 : AV_MAD_QP))
		return;
	/* A directed route may begin at a LID. */
	if (!(directed && destination->lid == PERMISSIVE_LID) && !find_addressee(&datagram))
		return;
	if (directed && !av_sma_follow_route(copy, &datagram.arrival))
		return;
	if (!av_mad_is_response(mad))
		serve_request(&datagram, copy);
	else if (datagram.arrival.device)
		forward(&datagram, asker_of(mad));
}
