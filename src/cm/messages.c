/* Between an id and the fields of its messages. */
#include <errno.h>

#include "cm/internal.h"

#define MAX_RETRY_COUNT 7
#define PERMISSIVE_LID 0xffff
#define RATE_100_GBPS 16

uint64_t av_cm_new_transaction(const struct av_cm_id *id)
{
	return (uint64_t)av_cm_random() << 32 | id->connection.local_id;
}

struct av_cm_message av_cm_message(const struct av_cm_id *id, enum av_cm_kind kind)
{
	const struct av_cm_address *listener =
		id->connection.passive ? &id->source.address : &id->destination;

	return (struct av_cm_message){.kind = kind,
				      .transaction = id->connection.transaction,
				      .sender_id = id->connection.local_id,
				      .recipient_id = id->connection.remote_id,
				      .space = id->source.space,
				      .port = listener->port,
				      .pkey = AV_DEFAULT_PKEY,
				      .guid = id->path.port ? id->path.port->device->guid : 0};
}

static bool is_request(enum av_cm_kind kind)
{
	return kind == AV_CM_REQ || kind == AV_CM_SIDR_REQ;
}

static unsigned header_size(const struct av_cm_id *id, enum av_cm_kind kind)
{
	return is_request(kind) && id->source.address.family != AF_IB ? AV_CM_IP_HEADER_BYTES : 0;
}

static int put_private_data(const struct av_cm_id *id, const struct av_cm_terms *terms,
			    struct av_cm_message *message, const char *failure)
{
	unsigned header = header_size(id, message->kind);
	unsigned room = av_cm_private_size(message->kind) - header;

	if (terms->private_length > room)
		return av_cm_report(AV_ERROR, failure, &id->destination, CM_PRIVATE_DATA,
				    terms->private_length, room);
	if (header)
		av_cm_put_ip_header(message->private_data, &id->source.address, &id->destination);
	if (terms->private_length)
		memcpy(message->private_data + header, terms->private_data, terms->private_length);
	return 0;
}

static void put_terms(struct av_cm_id *id, const struct av_cm_terms *terms,
		      struct av_cm_message *message)
{
	struct av_cm_connection *connection = &id->connection;

	if (terms->qkey && id->source.address.family == AF_IB)
		id->qkey = terms->qkey;
	connection->local_qp = message->qp_number = terms->qp_number & 0xffffff;
	connection->responder_resources = message->responder_resources = terms->responder_resources;
	connection->initiator_depth = message->initiator_depth = terms->initiator_depth;
	message->qkey = av_cm_is_datagram(id) ? id->qkey : 0;
	message->psn = connection->receive_psn;
	message->rnr_retry_count = AV_MIN(terms->rnr_retry_count, MAX_RETRY_COUNT);
	message->flow_control = terms->flow_control;
	message->srq = terms->srq;
	message->ece_vendor = terms->ece_vendor;
	message->ece_options = terms->ece_options;
}

static void put_path(const struct av_cm_id *id, struct av_cm_message *request)
{
	const struct av_cm_path *path = &id->path;
	bool routed = path->hop_limit > 1;

	request->sender_gid = path->sgid;
	request->recipient_gid = path->dgid;
	request->sender_lid = routed ? PERMISSIVE_LID : path->port->lid;
	request->recipient_lid = routed ? PERMISSIVE_LID : av_cm_ah_attr(path).dlid;
	request->subnet_local = !routed;
	request->mtu = path->mtu;
	request->rate = RATE_100_GBPS;
	request->flow_label = path->flow_label;
	request->traffic_class = path->traffic_class;
	request->hop_limit = path->hop_limit;
	request->service_level = path->service_level;
	request->ack_timeout = av_cm_path_timeout(id, AV_ACK_DELAY);
}

int av_cm_make_request(struct av_cm_id *id, const struct av_cm_terms *terms,
		       struct av_cm_message *request)
{
	struct av_cm_connection *connection = &id->connection;

	*request = av_cm_message(id, av_cm_is_datagram(id) ? AV_CM_SIDR_REQ : AV_CM_REQ);
	int error = put_private_data(id, terms, request, "rdma_connect failed with EINVAL");

	if (error)
		return error;
	if (id->qp_type == IBV_QPT_XRC_SEND) {
		request->transport = AV_CM_EXTENDED;
		request->extended_transport = AV_CM_EXTENDED_XRC;
	} else if (id->qp_type == IBV_QPT_UC) {
		request->transport = AV_CM_UC;
	} else if (id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_UD) {
		return EINVAL;
	}
	put_terms(id, terms, request);
	put_path(id, request);
	connection->retry_count = request->retry_count =
		AV_MIN(terms->retry_count, MAX_RETRY_COUNT);
	connection->response_timeout = AV_CM_RESPONSE_TIMEOUT;
	request->sender_timeout = request->recipient_timeout = AV_CM_RESPONSE_TIMEOUT;
	connection->cm_retries = request->cm_retries = AV_CM_RETRIES;
	return 0;
}

int av_cm_make_reply(struct av_cm_id *id, const struct av_cm_terms *terms,
		     struct av_cm_message *reply)
{
	*reply = av_cm_message(id, av_cm_is_datagram(id) ? AV_CM_SIDR_REP : AV_CM_REP);
	int error = put_private_data(id, terms, reply, "rdma_accept failed with EINVAL");

	if (error)
		return error;
	put_terms(id, terms, reply);
	reply->ack_delay = AV_ACK_DELAY;
	/* The number of an XRC target travels in the field of an end-to-end context. */
	if (id->qp_type == IBV_QPT_XRC_RECV) {
		reply->eec_number = reply->qp_number;
		reply->qp_number = 0;
	}
	return 0;
}

static void put_reason(struct av_cm_message *rejection, enum av_cm_reason reason)
{
	if (rejection->kind == AV_CM_SIDR_REP) {
		rejection->reason = reason == AV_CM_REJ_NO_LISTENER ? AV_CM_SIDR_NO_LISTENER
								    : AV_CM_SIDR_REJECTED;
		return;
	}
	rejection->reason = reason;
	/* Linux finds a connection that has timed out by its peer's GUID. */
	if (reason == AV_CM_REJ_TIMEOUT)
		rejection->info_length = sizeof(rejection->guid);
	else
		rejection->guid = 0;
}

int av_cm_make_rejection(const struct av_cm_id *id, enum av_cm_reason reason,
			 const struct av_cm_terms *terms, struct av_cm_message *rejection)
{
	*rejection = av_cm_message(id, av_cm_is_datagram(id) ? AV_CM_SIDR_REP : AV_CM_REJ);
	rejection->about = id->state == AV_CM_REQ_RECEIVED   ? AV_CM_ABOUT_REQ
			   : id->state == AV_CM_REP_RECEIVED ? AV_CM_ABOUT_REP
							     : AV_CM_ABOUT_OTHER;
	put_reason(rejection, reason);
	return terms ? put_private_data(id, terms, rejection, "rdma_reject failed with EINVAL") : 0;
}

void av_cm_turn_away(const struct av_cm_transport *from, const struct av_cm_message *message,
		     enum av_cm_reason reason)
{
	struct av_cm_message rejection = {
		.kind = message->kind == AV_CM_SIDR_REQ ? AV_CM_SIDR_REP : AV_CM_REJ,
		.transaction = message->transaction,
		.sender_id = message->recipient_id,
		.recipient_id = message->sender_id,
		.service_prefix = message->service_prefix,
		.space = message->space,
		.port = message->port,
		.about = message->kind == AV_CM_REP ? AV_CM_ABOUT_REP : AV_CM_ABOUT_REQ,
	};

	put_reason(&rejection, reason);
	av_cm_transmit_message(from, &rejection);
}

struct av_cm_terms av_cm_take_terms(struct av_cm_id *id, const struct av_cm_message *message)
{
	struct av_cm_connection *connection = &id->connection;
	unsigned header = header_size(id, message->kind);
	struct av_cm_terms terms = {
		.qp_number =
			id->qp_type == IBV_QPT_XRC_SEND ? message->eec_number : message->qp_number,
		.qkey = message->qkey,
		.responder_resources = message->initiator_depth,
		.initiator_depth = message->responder_resources,
		.retry_count = message->retry_count,
		.rnr_retry_count = message->rnr_retry_count,
		.flow_control = message->flow_control,
		.srq = message->srq,
		.ece_vendor = message->ece_vendor,
		.ece_options = message->ece_options,
		.private_data = message->private_data + header,
		.private_length = av_cm_private_size(message->kind) - header,
	};

	connection->remote_qp = terms.qp_number;
	connection->send_psn = message->psn;
	connection->responder_resources = terms.responder_resources;
	connection->initiator_depth = terms.initiator_depth;
	connection->rnr_retry_count = terms.rnr_retry_count;
	return terms;
}
