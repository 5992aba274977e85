/* The responder's row of checks: state, pairing, PSN, opcode and rights, resources, length, key. */
#include "device/responder.h"

#include "device/transport.h"
#include "topology/ports.h"

static bool check_state(const struct av_record *qp, struct av_cause *cause)
{
	uint8_t state = av_acquire(&qp->state);

	return av_state_receives(state) || av_refuse(cause, PEER_STATE, qp->number, state);
}

static bool check_pairing(const struct av_record *qp, const struct av_message *message,
			  struct av_cause *cause)
{
	const struct av_transport_type *sender = av_transport_type(message->type);

	if (!message->type)
		return true;
	if (qp->type != sender->peer)
		return av_refuse(cause, PEER_TYPE, qp->number, message->type, qp->type);
	if (!sender->connected && message->qkey != qp->qkey)
		return av_refuse(cause, QKEY_MISMATCH, qp->number, message->qkey, qp->qkey);
	if (sender->dynamic)
		return message->dc_key == qp->dc_key ||
		       av_refuse(cause, DC_KEY, qp->number, message->dc_key);
	if (!sender->reliable)
		return true;
	/* The acknowledgements go where the target was told to send them. */
	if (qp->dest_qp != message->source_qp)
		return av_refuse(cause, PEER_ELSEWHERE, qp->number, message->source_qp,
				 qp->dest_qp);
	if (qp->dest_port != message->source_port &&
	    !av_ports_share_address(av_port_by_id(message->source_port), qp->dest_port))
		return av_refuse(cause, PEER_RETURN_PATH, qp->number, message->source_port,
				 qp->dest_port);
	return true;
}

static bool check_psn(const struct av_record *qp, const struct av_message *message,
		      struct av_cause *cause)
{
	uint32_t expected = av_load(&qp->expected_psn);
	int32_t distance = av_psn_distance(message->psn, expected);
	const struct av_transport_type *type = av_transport_type(qp->type);

	if (likely(!distance) || message->replayed || !type->reliable || type->dynamic)
		return true;
	return distance > 0 ? av_refuse(cause, PSN_AHEAD, qp->number, message->psn, expected)
			    : av_refuse(cause, PSN_BEHIND, qp->number, message->psn, expected);
}

/* Each packet but a message's last must fill the path MTU exactly. */
static bool check_format(const struct av_record *qp, const struct av_message *message,
			 struct av_cause *cause)
{
	enum ibv_mtu theirs = message->mtu, ours = qp->mtu % 8;
	uint32_t length = message->request.length;

	if (message->malformed)
		return av_set_cause(cause, *message->malformed);
	if (likely(theirs == ours) || !theirs || length <= av_mtu_bytes(AV_MIN(ours, theirs)))
		return true;
	return av_refuse(cause, MTU_MISMATCH, qp->number, theirs, ours, length);
}

static bool check_rights(const struct av_record *qp, const struct av_request *request,
			 struct av_cause *cause)
{
	if (likely(!(request->access & ~qp->access)))
		return true;
	av_refuse(cause, QP_ACCESS, qp->number, qp->access, request->access, request->rkey);
	if (qp->by_devx)
		cause->code = qp->ignored_access & request->access ? AV_CAUSE_DEVX_ACCESS_IGNORED
								   : AV_CAUSE_DEVX_QP_ACCESS;
	return false;
}

static bool check_srq(struct av_target *target, uint32_t number, struct av_cause *cause)
{
	target->queue = target->qp;
	if (likely(!av_transport_type(target->qp->type)->in_xrc_domain))
		return true;
	if (!target->ops->find_srq(target, number, cause))
		return false;
	const struct av_record *srq = target->queue;

	return (srq && av_acquire(&srq->kind) == AV_RECORD_SRQ && srq->xrcd &&
		srq->xrcd == target->qp->xrcd) ||
	       av_refuse(cause, XRC_SRQ, target->qp->number, number);
}

/* With max_dest_rd_atomic 0 a ConnectX serves no READ and no atomic at all. */
static bool check_read_depth(const struct av_record *qp, const struct av_message *message,
			     struct av_cause *cause)
{
	uint8_t most = qp->max_dest_rd_atomic;

	if (!(message->request.access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)))
		return true;
	return (most && message->in_flight < av_read_depth(most)) ||
	       av_refuse(cause, READ_DEPTH, qp->number, most, message->in_flight + 1);
}

bool av_responder_admit_buffer(const struct av_target *target, uint32_t index, uint32_t length,
			       struct av_admission *admission, struct av_cause *cause)
{
	struct ibv_sge sge = av_receive_at(target->rq, target->slot)->sges[index];

	/* The owner can change the receive meanwhile, so the compiler must not read it again. */
	atomic_signal_fence(memory_order_acquire);
	admission->use = (struct av_key_use){AV_KEY_RECEIVE,
					     sge.lkey,
					     target->rq->pd,
					     target->queue->number,
					     IBV_ACCESS_LOCAL_WRITE,
					     sge.addr,
					     AV_MIN(sge.length, length)};
	return !admission->use.length ||
	       av_key_check(target->arena, &admission->use, &admission->grant, cause);
}

/*
 * A long SEND is refused at the packet that overflows the receive, or at its last. If a packet
 * before that one meets a bad key in the receive, that refusal comes first and replaces the cause.
 */
static AV_COLD bool refuse_send(const struct av_target *target, const struct av_message *message,
				uint64_t capacity, struct av_cause *cause)
{
	uint32_t count = av_receive_sge_count(target->rq, av_receive_at(target->rq, target->slot));
	uint32_t length = message->request.length, left = 0;
	struct av_admission part;

	if (message->mtu && length)
		left = (uint32_t)AV_MIN(capacity, (uint64_t)length - 1) &
		       -av_mtu_bytes(message->mtu);
	for (uint32_t i = 0;
	     i < count && left && av_responder_admit_buffer(target, i, left, &part, cause); i++)
		left -= (uint32_t)part.use.length;
	return false;
}

static bool check_send(const struct av_target *target, const struct av_message *message,
		       struct av_cause *cause)
{
	const struct av_request *request = &message->request;
	uint64_t capacity = av_receive_capacity(target->rq, target->slot);

	if (request->length > capacity)
		av_refuse(cause, RECV_TOO_SMALL, request->length, capacity);
	else if (!message->invalidates ||
		 av_key_check_invalidate(target->arena, AV_KEY_REMOTE, request->rkey,
					 target->qp->number, cause))
		return true;
	return refuse_send(target, message, capacity, cause);
}

static bool check_alignment(const struct av_request *request, struct av_cause *cause)
{
	return request->access != IBV_ACCESS_REMOTE_ATOMIC ||
	       !(request->address % AV_MAX(request->length, 4U)) ||
	       av_refuse(cause, ATOMIC_ALIGNMENT, request->address, request->length);
}

/* Adapters do not look at the key of a request without bytes. */
static bool check_rkey(const struct av_target *target, const struct av_request *request,
		       struct av_admission *admission, struct av_cause *cause)
{
	admission->use = (struct av_key_use){AV_KEY_REMOTE,      request->rkey,   target->queue->pd,
					     target->qp->number, request->access, request->address,
					     request->length};
	return !request->length ||
	       av_key_check(target->arena, &admission->use, &admission->grant, cause);
}

/*
 * A WRITE's key travels in its first packet, and its immediate in its last. So a WRITE of one
 * packet takes its receive before the key is checked, and a longer one afterwards.
 */
static bool claims_last(const struct av_message *message)
{
	return message->request.access && message->mtu &&
	       message->request.length > av_mtu_bytes(message->mtu);
}

bool av_responder_admit(struct av_target *target, const struct av_message *message,
			struct av_admission *admission, struct av_cause *cause)
{
	const struct av_record *qp = target->qp;
	const struct av_request *request = &message->request;
	bool claims_first = message->takes_receive && !claims_last(message);

	if (!check_state(qp, cause) || !check_pairing(qp, message, cause))
		return false;
	/* A datagram's receive is claimed where it is placed. */
	if (!target->ops)
		return true;
	if (unlikely(av_load(&qp->state) == IBV_QPS_RTR) && qp->type != AV_QPT_DCT &&
	    !target->ops->establish(target))
		return false;
	if (!check_psn(qp, message, cause) || !check_format(qp, message, cause) ||
	    !check_rights(qp, request, cause) || !check_srq(target, request->srq_number, cause) ||
	    !check_read_depth(qp, message, cause) ||
	    (claims_first && !target->ops->claim(target, cause)))
		return false;
	if (!request->access)
		return check_send(target, message, cause);
	if (message->continues)
		return true;
	return check_alignment(request, cause) && check_rkey(target, request, admission, cause) &&
	       (!message->takes_receive || claims_first || target->ops->claim(target, cause));
}
