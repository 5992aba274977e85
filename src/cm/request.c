/* A new request finds its listener, and becomes an id. Whatever is refused here leaves no state. */
#include "cm/internal.h"

struct admission {
	struct av_cm_id *listener;
	struct av_cm_address ours, theirs;
};

static bool find_listener(const struct av_cm_transport *from, const struct av_cm_message *request,
			  struct admission *admission)
{
	struct av_cm_address *ours = &admission->ours, *theirs = &admission->theirs;

	if (request->service_prefix)
		return false;
	/* Another host reaches only the address that it sent its packet to, whatever it claims. */
	if (av_cm_get_ip_header(request->private_data, theirs, ours) &&
	    (from->peer || av_gid_equal(&ours->gid, &from->path.local))) {
		ours->port = request->port;
		admission->listener = av_cm_find_listener(request->space, ours);
	}
	if (!admission->listener) {
		*ours = (struct av_cm_address){from->path.local, 0, AF_IB, request->port};
		*theirs = (struct av_cm_address){from->path.remote, 0, AF_IB, 0};
		admission->listener = av_cm_find_listener(request->space, ours);
	}
	return admission->listener != NULL;
}

/* 0 for a transport that we do not have. */
static enum ibv_qp_type requested_type(const struct av_cm_message *request)
{
	if (request->kind == AV_CM_SIDR_REQ)
		return IBV_QPT_UD;
	switch (request->transport) {
	case AV_CM_RC:
		return IBV_QPT_RC;
	case AV_CM_UC:
		return IBV_QPT_UC;
	case AV_CM_EXTENDED:
		return request->extended_transport == AV_CM_EXTENDED_XRC ? IBV_QPT_XRC_RECV : 0;
	default:
		return 0;
	}
}

/* The far end is where the request came from, and not a GID that it merely names. */
static enum av_cm_reason take_path(struct av_cm_id *id, const struct av_cm_transport *from,
				   const struct av_cm_message *request)
{
	struct av_cm_path *path = &id->path;

	if (!av_cm_locate(&(struct av_cm_address){.gid = from->path.local, .family = AF_IB}, path))
		return AV_CM_REJ_GID;
	path->dgid = from->path.remote;
	path->remote = !from->peer;
	av_cm_complete_path(id);
	if (request->kind == AV_CM_SIDR_REQ)
		return 0;
	if (request->mtu < IBV_MTU_256 || request->mtu > path->port->mtu)
		return AV_CM_REJ_MTU;
	path->mtu = request->mtu;
	path->flow_label = request->flow_label;
	path->traffic_class = request->traffic_class;
	path->hop_limit = request->hop_limit;
	path->service_level = request->service_level;
	path->packet_lifetime = request->ack_timeout - (request->ack_timeout > 0);
	return 0;
}

static struct av_cm_id *create_id(const struct admission *admission, enum ibv_qp_type type)
{
	const struct av_cm_id *listener = admission->listener;
	struct av_cm_id *id = av_cm_create(listener->source.space, type, NULL);

	if (!id)
		return NULL;
	id->state = AV_CM_REQ_RECEIVED;
	id->source.address = admission->ours;
	id->destination = admission->theirs;
	id->type_of_service = listener->type_of_service;
	id->ack_timeout = listener->ack_timeout;
	id->ack_timeout_chosen = listener->ack_timeout_chosen;
	return id;
}

static bool offer(struct av_cm_id *listener, struct av_cm_id *id,
		  const struct av_cm_transport *from, const struct av_cm_message *request)
{
	struct av_cm_connection *connection = &id->connection;

	if (av_cm_register(id, from, request->sender_id))
		return false;
	connection->transaction = request->transaction;
	connection->retry_count = request->retry_count;
	connection->cm_retries = request->cm_retries;
	connection->response_timeout = AV_MIN(request->sender_timeout, AV_CM_SERVICE_TIMEOUT);
	av_cm_update_parting(id);
	return av_cm_client->request(listener, id,
				     &(struct av_cm_event){.type = AV_CM_EVENT_CONNECT_REQUEST,
							   .terms = av_cm_take_terms(id, request)});
}

void av_cm_admit(const struct av_cm_transport *from, const struct av_cm_message *request)
{
	enum ibv_qp_type type = requested_type(request);
	struct admission admission = {0};

	if (!request->sender_id)
		return;
	if (!find_listener(from, request, &admission)) {
		av_cm_turn_away(from, request, AV_CM_REJ_NO_LISTENER);
		return;
	}
	if (!type || (admission.listener->qp_type && admission.listener->qp_type != type)) {
		av_cm_turn_away(from, request, AV_CM_REJ_TRANSPORT);
		return;
	}
	struct av_cm_id *id = create_id(&admission, type);
	enum av_cm_reason reason = id ? take_path(id, from, request) : 0;

	if (id && !reason && offer(admission.listener, id, from, request))
		return;
	if (reason)
		av_cm_turn_away(from, request, reason);
	else
		av_cm_return(from, request);
	if (id)
		av_cm_free(id);
}
