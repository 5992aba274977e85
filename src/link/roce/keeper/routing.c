/* Hands packets to processes: management datagrams by the rules in mad.h, others by their block. */
#include <errno.h>
#include <stdlib.h>

#include "fabric/wire/bytes.h"
#include "link/roce/keeper/keeper.h"
#include "link/roce/mad.h"
#include "os/clock.h"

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
	av_member_id member; /* 0 while the seat is free */
	int mail_fd;
	unsigned listeners;
} seats[MAX_SEATS];
static unsigned seat_limit;

static struct listener {
	struct av_mad_service service;
	unsigned seat;
} * listeners;
static size_t listener_count;

static struct request {
	uint64_t service_id, deadline;
	size_t length;
	struct av_relayed relayed;
} waiting[MAX_WAITING];
static unsigned waiting_count;

void routing_enter(unsigned seat, av_member_id member, int mail_fd)
{
	seats[seat].member = member;
	seats[seat].mail_fd = mail_fd;
	seat_limit = AV_MAX(seat_limit, seat + 1);
}

static void remove_listener(size_t index)
{
	seats[listeners[index].seat].listeners--;
	listeners[index] = listeners[--listener_count];
}

int routing_listen(unsigned seat, const struct av_mad_service *service, bool listening)
{
	struct listener *grown = NULL;

	if (!listening) {
		for (size_t i = 0; i < listener_count; i++)
			if (listeners[i].seat == seat &&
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
	listeners[listener_count++] = (struct listener){*service, seat};
	seats[seat].listeners++;
	return 0;
}

void routing_leave(unsigned seat)
{
	for (size_t i = listener_count; i-- > 0;)
		if (listeners[i].seat == seat)
			remove_listener(i);
	seats[seat].member = 0;
}

static unsigned seat_of_listener(uint64_t id, const union ibv_gid *address)
{
	const struct av_mad_service exact = {id, *address}, anywhere = {.id = id};
	unsigned seat = OWN_SEAT;

	for (size_t i = 0; i < listener_count; i++) {
		if (av_same_service(&listeners[i].service, &exact))
			return listeners[i].seat;
		if (av_same_service(&listeners[i].service, &anywhere))
			seat = listeners[i].seat;
	}
	return seat;
}

static unsigned seat_of_id(uint32_t id)
{
	for (unsigned seat = OWN_SEAT + 1; seat < seat_limit; seat++)
		if (seats[seat].member &&
		    seats[seat].member % AV_MAX_MEMBERS == id % AV_MAX_MEMBERS)
			return seat;
	return OWN_SEAT;
}

static unsigned next_in_turn(void)
{
	static unsigned seat;

	for (unsigned i = 0; i < seat_limit; i++) {
		seat = (seat + 1) % seat_limit;
		if (seats[seat].member)
			return seat;
	}
	return OWN_SEAT;
}

/* A process that does not keep up loses packets, so a flood costs no memory here. */
static void hand_to(unsigned seat, const struct av_relayed *relayed, size_t length)
{
	if (seats[seat].member)
		send(seats[seat].mail_fd, relayed, AV_RELAYED_HEADER + length,
		     MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* False if it should go on waiting. */
static bool route_request(const struct request *request, uint64_t now)
{
	unsigned seat = seat_of_listener(request->service_id, &request->relayed.envelope.dest);

	if (seat == OWN_SEAT && now < request->deadline)
		return false;
	hand_to(seat == OWN_SEAT ? next_in_turn() : seat, &request->relayed, request->length);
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
	unsigned seat;

	if (!id && (attribute == REJ || attribute == MRA)) {
		for (seat = 0; seat < seat_limit; seat++)
			if (seats[seat].listeners)
				hand_to(seat, relayed, length);
		return;
	}
	if (attribute == REQ || attribute == SIDR_REQ) {
		take_request(relayed, length, av_field(mad + SERVICE_ID, 8));
		return;
	}
	seat = seat_of_id(id);
	hand_to(seat == OWN_SEAT ? next_in_turn() : seat, relayed, length);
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
