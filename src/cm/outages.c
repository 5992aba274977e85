#include "cm/outages.h"

#include <errno.h>

#include "cm/internal.h"
#include "topology/links.h"

/* How often to look whether the goodbye of an ended peer's kernel could pass now. */
#define RETRY (100 * AV_MILLISECOND)

int av_cm_check_path(const struct av_port *from, const struct av_port *to)
{
	struct av_cause cause;

	if (av_path_check(from, to, &cause))
		return 0;
	av_report(
		&(struct av_report){.severity = AV_NOTE,
				    .cause = &cause,
				    .what = "rdma_resolve_addr ended in RDMA_CM_EVENT_ADDR_ERROR"});
	/* The far end does not answer ARP. */
	return from && !av_link_is_up(from) ? ENETUNREACH : ETIMEDOUT;
}

void av_cm_note_peer_host(struct av_cm_id *id)
{
	struct av_cm_connection *connection = &id->connection;

	connection->peer_host = av_fabric_host(connection->transport.peer->id);
	connection->peer_crashes = av_host_state(connection->peer_host).crashes;
}

bool av_cm_loss_is_unheard(struct av_cm_id *id)
{
	struct av_cm_connection *connection = &id->connection;

	if (!connection->transport.peer)
		return false;
	if (id->state == AV_CM_ESTABLISHED &&
	    av_host_state(connection->peer_host).crashes != connection->peer_crashes)
		return true;
	if (av_cm_is_reachable(&connection->transport))
		return false;
	connection->resend_at = av_now() + RETRY;
	av_cm_schedule(id);
	return true;
}

struct av_cm_id *av_cm_remove(struct av_cm_id *id)
{
	struct av_cm_id *remains = av_cm_create(id->source.space, id->qp_type, id->owner);

	if (!remains)
		return id;
	remains->state = AV_CM_CLOSED;
	remains->source.address = id->source.address;
	remains->destination = id->destination;
	av_cm_destroy(id);
	return remains;
}
