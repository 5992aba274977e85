/* Hands packets to processes: management datagrams by the rules in mad.h, others by their block. */
#include <errno.h>
#include <stdlib.h>

#include "link/roce/mad.h"
#include "os/clock.h"
#include "programs/daemon/daemon.h"
#include "wire/bytes.h"

#define MAX_LISTENERS (1 << 20)

/*
 * Servers such as perftest's let their client go ahead just before they listen, and only the
 * slowness of hardware hides that. So a request for which nobody listens waits a little.
 */
#define GRACE (250 * AV_MILLISECOND)
#define MAX_WAITING 64

/* Offsets in a MAD. */
#define ATTRIBUTE 16
#define SENDER_ID 24
#define RECIPIENT_ID 28
#define SERVICE_ID 32

enum attribute {
	REQ = 0x10,
	MRA = 0x11,
	REJ = 0x12,
	SIDR_REQ = 0x17,
	SIDR_REP = 0x18
};

static struct {
	av_member_id member; /* 0 while the place is free */
	int mail_fd;
	unsigned listeners;
} clients[MAX_CLIENTS];
static unsigned client_limit;

static struct listener {
	struct av_mad_service service;
	unsigned client_index;
} * listeners;
static size_t listener_count;

static struct request {
	uint64_t service_id, deadline;
	size_t length;
	struct av_relayed relayed;
} waiting[MAX_WAITING];
static unsigned waiting_count;

void routing_enter(unsigned client_index, av_member_id member, int mail_fd)
{
	clients[client_index].member = member;
	clients[client_index].mail_fd = mail_fd;
	client_limit = AV_MAX(client_limit, client_index + 1);
}

static void remove_listener(size_t index)
{
	clients[listeners[index].client_index].listeners--;
	listeners[index] = listeners[--listener_count];
}

int routing_listen(unsigned client_index, const struct av_mad_service *service, bool listening)
{
	struct listener *grown = NULL;

	if (!listening) {
		for (size_t i = 0; i < listener_count; i++)
			if (listeners[i].client_index == client_index &&
			    av_same_service(&listeners[i].service, service)) {
				remove_listener(i);
				break;
			}
		return 0;
	}
	if (listener_count < MAX_LISTENERS)
		grown = reallocarray(listeners, listener_count + 1, sizeof(*grown));
	if (!grown)
		return ENOMEM;
	listeners = grown;
	listeners[listener_count++] = (struct listener){*service, client_index};
	clients[client_index].listeners++;
	return 0;
}

void routing_leave(unsigned client_index)
{
	for (size_t i = listener_count; i-- > 0;)
		if (listeners[i].client_index == client_index)
			remove_listener(i);
	clients[client_index].member = 0;
}

static unsigned client_of_listener(uint64_t id, const union ibv_gid *address)
{
	const struct av_mad_service exact = {id, *address}, anywhere = {.id = id};
	unsigned client_index = OWN_INDEX;

	for (size_t i = 0; i < listener_count; i++) {
		if (av_same_service(&listeners[i].service, &exact))
			return listeners[i].client_index;
		if (av_same_service(&listeners[i].service, &anywhere))
			client_index = listeners[i].client_index;
	}
	return client_index;
}

static unsigned client_of_id(uint32_t id)
{
	for (unsigned client_index = OWN_INDEX + 1; client_index < client_limit; client_index++)
		if (clients[client_index].member &&
		    clients[client_index].member % AV_MAX_MEMBERS == id % AV_MAX_MEMBERS)
			return client_index;
	return OWN_INDEX;
}

static unsigned next_in_turn(void)
{
	static unsigned client_index;

	for (unsigned i = 0; i < client_limit; i++) {
		client_index = (client_index + 1) % client_limit;
		if (clients[client_index].member)
			return client_index;
	}
	return OWN_INDEX;
}

/* A process that does not keep up loses packets, so a flood costs no memory here. */
static void hand_to(unsigned client_index, const struct av_relayed *relayed, size_t length)
{
	if (clients[client_index].member)
		send(clients[client_index].mail_fd, relayed, AV_RELAYED_HEADER + length,
		     MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* False if it should go on waiting. */
static bool route_request(const struct request *request, uint64_t now)
{
	unsigned client_index =
		client_of_listener(request->service_id, &request->relayed.envelope.dest);

	if (client_index == OWN_INDEX && now < request->deadline)
		return false;
	hand_to(client_index == OWN_INDEX ? next_in_turn() : client_index, &request->relayed,
		request->length);
	return true;
}

int route_waiting_requests(void)
{
	uint64_t now = av_now();
	unsigned kept = 0;

	for (unsigned i = 0; i < waiting_count; i++)
		if (!route_request(&waiting[i], now) && kept++ != i)
			waiting[kept - 1] = waiting[i];
	waiting_count = kept;
	return kept ? (int)((waiting[0].deadline - now) / AV_MILLISECOND) + 1 : -1;
}

static void take_request(const struct av_relayed *relayed, size_t length, uint64_t service_id)
{
	uint64_t now = av_now();
	struct request request = {service_id, waiting_count < MAX_WAITING ? now + GRACE : 0, length,
				  *relayed};

	if (!route_request(&request, now))
		waiting[waiting_count++] = request;
}

static void route_mad(const struct av_relayed *relayed, size_t length, const uint8_t *mad)
{
	enum attribute attribute = av_field(mad + ATTRIBUTE, 2);
	uint32_t id = av_field(mad + (attribute == SIDR_REP ? SENDER_ID : RECIPIENT_ID), 4);
	unsigned client_index;

	if (!id && (attribute == REJ || attribute == MRA)) {
		for (client_index = 0; client_index < client_limit; client_index++)
			if (clients[client_index].listeners)
				hand_to(client_index, relayed, length);
		return;
	}
	if (attribute == REQ || attribute == SIDR_REQ) {
		take_request(relayed, length, av_field(mad + SERVICE_ID, 8));
		return;
	}
	client_index = client_of_id(id);
	hand_to(client_index == OWN_INDEX ? next_in_turn() : client_index, relayed, length);
}

void route_packet(const struct av_relayed *relayed, size_t length)
{
	struct av_packet packet;

	if (!av_packet_parse(&packet, relayed->bytes, length))
		return;
	if (packet.dest_qp != AV_MAD_QP)
		hand_to(group_owner(packet.dest_qp / AV_NUMBERS_PER_BLOCK), relayed, length);
	else if (packet.length == AV_MAD_BYTES)
		route_mad(relayed, length, packet.payload);
}
