/*
 * Servers tell their client to connect, and only then listen. On hardware they get away with it,
 * because the client needs milliseconds to resolve a route and create a QP. So where there is a
 * sign of such a server, a request that finds no listener is repeated for a while.
 */
#include "cm/internal.h"

#define GRACE (250 * AV_MILLISECOND)
#define NEXT_GRACE (5 * AV_SECOND)
#define PORTS 64

/* By destination port, the local id of the last request that was accepted. */
static uint32_t last_accepted[PORTS];

bool av_cm_may_listen_soon(uint16_t space, const struct av_cm_address *address)
{
	static struct grace {
		uint64_t since;
		av_member_id member;
		uint16_t port;
	} graces[PORTS];
	struct grace *grace = &graces[address->port % PORTS];
	av_member_id member = av_cm_port_holder(space, address).member;
	uint64_t now = av_now();

	if (!member)
		return false;
	if (grace->member != member || grace->port != address->port ||
	    now > grace->since + NEXT_GRACE)
		*grace = (struct grace){now, member, address->port};
	return now < grace->since + GRACE;
}

void av_cm_remember_server(const struct av_cm_id *id)
{
	last_accepted[id->destination.port % PORTS] = id->connection.local_id;
}

bool av_cm_may_listen_again(struct av_cm_id *id)
{
	const struct av_cm_address *server = &id->destination;
	const struct av_cm_id *earlier = av_cm_with_local_id(last_accepted[server->port % PORTS]);
	uint64_t now = av_now();

	if (!earlier || earlier->state != AV_CM_ESTABLISHED ||
	    earlier->destination.port != server->port ||
	    !av_gid_equal(&earlier->destination.gid, &server->gid))
		return false;
	if (!id->connection.grace_end)
		id->connection.grace_end = now + GRACE;
	return now < id->connection.grace_end;
}
