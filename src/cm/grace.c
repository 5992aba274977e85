/* Whether a request that found no listener is repeated. device/timing.c gives the reason. */
#include "cm/internal.h"
#include "device/late_side.h"
#include "os/settings.h"

#define PORTS 64

/* By destination port, the local id of the last request that was accepted. */
static uint32_t last_accepted[PORTS];

void av_cm_remember_server(const struct av_cm_id *id)
{
	last_accepted[id->destination.port % PORTS] = id->connection.local_id;
	if (id->connection.allowance.counted && av_settings()->check)
		av_cm_explain(AV_WARNING,
			      "rdma_connect works here, but may be rejected on hardware",
			      &id->destination, &(struct av_cause){.code = AV_CAUSE_LATE_LISTENER});
}

static const struct av_cm_id *connection_to(const struct av_cm_address *server)
{
	const struct av_cm_id *id = av_cm_with_local_id(last_accepted[server->port % PORTS]);

	return id && id->state == AV_CM_ESTABLISHED && id->destination.port == server->port &&
			       av_gid_equal(&id->destination.gid, &server->gid)
		       ? id
		       : NULL;
}

bool av_cm_awaits_listener(struct av_cm_id *id, uint64_t now)
{
	struct av_allowance *allowance = &id->connection.allowance;
	const struct av_cm_id *earlier = connection_to(&id->destination);
	av_member_id member =
		id->path.remote ? 0 : av_cm_port_holder(id->source.space, &id->destination).member;
	struct av_peer *holder = member ? av_peer_get(member) : NULL;

	if (!holder)
		return earlier &&
		       av_allowance_left(allowance, AV_RETURNING_LISTENER, 0,
					 av_late_program(earlier->connection.transport.peer), now);
	bool left = av_allowance_left(allowance, AV_LATE_LISTENER, 0, av_late_program(holder), now);

	av_peer_put(holder);
	return left;
}
