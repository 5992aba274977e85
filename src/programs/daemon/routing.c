/* Hands packets to processes: management datagrams by the rules in mad.h, others by their block. */
#include <errno.h>
#include <stdlib.h>

#include "device/timing.h"
#include "link/roce/mad.h"
#include "programs/daemon/daemon.h"
#include "wire/bytes.h"

#define MAX_LISTENERS (1 << 20)

/* Requests for which nobody listens yet: see device/timing.c. */
#define RETRY (2 * AV_MILLISECOND)
#define MAX_WAITING 64

static struct {
	av_member_id member; /* 0 while the place is free */
	int pid, relay_fd;
	unsigned listeners;
} clients[MAX_CLIENTS];
static unsigned client_limit;

static struct listener {
	struct av_mad_service service;
	unsigned index;
} * listeners;
static size_t listener_count;

static struct request {
	uint64_t service_id;
	struct av_allowance allowance;
	size_t length;
	struct av_relayed relayed;
} waiting[MAX_WAITING];
static unsigned waiting_count;

void routing_enter(unsigned index, av_member_id member, int pid, int relay_fd)
{
	clients[index].member = member;
	clients[index].pid = pid;
	clients[index].relay_fd = relay_fd;
	client_limit = AV_MAX(client_limit, index + 1);
}

static void remove_listener(size_t index)
{
	clients[listeners[index].index].listeners--;
	listeners[index] = listeners[--listener_count];
}

int routing_listen(unsigned index, const struct av_mad_service *service, bool listening)
{
	struct listener *grown = NULL;

	if (!listening) {
		for (size_t i = 0; i < listener_count; i++)
			if (listeners[i].index == index &&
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
	listeners[listener_count++] = (struct listener){*service, index};
	clients[index].listeners++;
	return 0;
}

void routing_leave(unsigned index)
{
	for (size_t i = listener_count; i-- > 0;)
		if (listeners[i].index == index)
			remove_listener(i);
	clients[index].member = 0;
}

static unsigned client_of_listener(uint64_t id, const union ibv_gid *address)
{
	const struct av_mad_service exact = {id, *address}, anywhere = {.id = id};
	unsigned index = OWN_INDEX;

	for (size_t i = 0; i < listener_count; i++) {
		if (av_same_service(&listeners[i].service, &exact))
			return listeners[i].index;
		if (av_same_service(&listeners[i].service, &anywhere))
			index = listeners[i].index;
	}
	return index;
}

static unsigned client_of_id(uint32_t id)
{
	for (unsigned index = OWN_INDEX + 1; index < client_limit; index++)
		if (clients[index].member &&
		    clients[index].member % AV_MAX_MEMBERS == id % AV_MAX_MEMBERS)
			return index;
	return OWN_INDEX;
}

static unsigned next_in_turn(void)
{
	static unsigned index;

	for (unsigned i = 0; i < client_limit; i++) {
		index = (index + 1) % client_limit;
		if (clients[index].member)
			return index;
	}
	return OWN_INDEX;
}

/* A process that does not keep up loses packets, so a flood costs no memory here. */
static void relay_to(unsigned index, const struct av_relayed *relayed, size_t length)
{
	if (clients[index].member)
		send(clients[index].relay_fd, relayed, AV_RELAYED_HEADER + length,
		     MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Any client may be the late server. The requests of one pass share a sample. */
static bool observe_clients(void *now, struct av_activity *activity)
{
	static struct av_activity sample;
	static uint64_t sampled_at;
	static bool seen;

	if (sampled_at != *(uint64_t *)now) {
		sampled_at = *(uint64_t *)now;
		sample = (struct av_activity){0};
		seen = true;
		for (unsigned i = 0; i < client_limit; i++)
			if (clients[i].member)
				seen &= av_activity_add(&sample, clients[i].pid);
	}
	*activity = sample;
	return seen;
}

/* False if it should go on waiting. */
static bool route_request(struct request *request, uint64_t now)
{
	unsigned index = client_of_listener(request->service_id, &request->relayed.envelope.dest);

	if (index == OWN_INDEX &&
	    av_allowance_left(&request->allowance, AV_LISTENER_BEHIND_DAEMON, 0,
			      (struct av_late_side){observe_clients, &now}, now))
		return false;
	relay_to(index == OWN_INDEX ? next_in_turn() : index, &request->relayed, request->length);
	return true;
}

uint64_t route_waiting_requests(uint64_t now)
{
	unsigned kept = 0;

	for (unsigned i = 0; i < waiting_count; i++)
		if (!route_request(&waiting[i], now) && kept++ != i)
			waiting[kept - 1] = waiting[i];
	waiting_count = kept;
	return kept ? now + RETRY : AV_NEVER;
}

static void take_request(const struct av_relayed *relayed, size_t length, uint64_t service_id)
{
	uint64_t now = av_now();
	struct request request = {
		service_id, {.spent = waiting_count == MAX_WAITING}, length, *relayed};

	if (!route_request(&request, now))
		waiting[waiting_count++] = request;
}

static void route_mad(const struct av_relayed *relayed, size_t length, const uint8_t *mad)
{
	enum av_cm_kind attribute = av_field(mad + MAD_ATTRIBUTE, 2);
	uint32_t id =
		av_field(mad + (attribute == AV_CM_SIDR_REP ? MAD_SENDER_ID : MAD_RECIPIENT_ID), 4);
	unsigned index;

	if (!id && (attribute == AV_CM_REJ || attribute == AV_CM_MRA)) {
		for (index = 0; index < client_limit; index++)
			if (clients[index].listeners)
				relay_to(index, relayed, length);
		return;
	}
	if (attribute == AV_CM_REQ || attribute == AV_CM_SIDR_REQ) {
		take_request(relayed, length, av_field(mad + MAD_SERVICE_ID, 8));
		return;
	}
	if (attribute == AV_CM_DREP)
		parting_take_drep(&relayed->envelope.source, id);
	index = client_of_id(id);
	relay_to(index == OWN_INDEX ? next_in_turn() : index, relayed, length);
}

void route_packet(const struct av_relayed *relayed, size_t length)
{
	struct av_packet packet;

	if (!av_packet_parse(&packet, relayed->bytes, length))
		return;
	if (packet.dest_qp != AV_MAD_QP)
		relay_to(group_owner(packet.dest_qp / AV_NUMBERS_PER_BLOCK), relayed, length);
	else if (packet.length == AV_MAD_BYTES)
		route_mad(relayed, length, packet.payload);
}
