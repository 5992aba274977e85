/*
 * What the peer on another host must hear if this process ends now, as Linux's kernel would say it.
 */
#include "cm/internal.h"

/* False if there is nothing to say. It follows av_cm_abandon. */
static bool make_parting(const struct av_cm_id *id, struct av_cm_message *message)
{
	switch (id->state) {
	case AV_CM_REQ_SENT:
		return !av_cm_is_datagram(id) &&
		       !av_cm_make_rejection(id, AV_CM_REJ_TIMEOUT, NULL, message);
	case AV_CM_REQ_RECEIVED:
	case AV_CM_REP_SENT:
	case AV_CM_REP_RECEIVED:
		return !av_cm_make_rejection(id, AV_CM_REJ_CONSUMER, NULL, message);
	case AV_CM_ESTABLISHED:
	case AV_CM_DREQ_SENT:
		*message = av_cm_message(id, AV_CM_DREQ);
		message->qp_number = id->connection.remote_qp;
		if (id->state == AV_CM_ESTABLISHED)
			message->transaction = av_cm_new_transaction(id);
		return true;
	case AV_CM_DREQ_RECEIVED:
		*message = av_cm_message(id, AV_CM_DREP);
		return true;
	default:
		return false;
	}
}

void av_cm_update_parting(struct av_cm_id *id)
{
	struct av_cm_connection *connection = &id->connection;
	struct av_cm_message message;
	uint8_t mad[AV_MAD_BYTES];

	if (connection->transport.peer)
		return; /* a local peer sees our end for itself */
	bool needed = make_parting(id, &message);

	if (needed)
		av_cm_encode(&message, mad);
	av_mad_set_parting(&connection->parting, &connection->transport.path, needed ? mad : NULL);
}
