/* What a responder allows, decided from what it publishes. */
#include "device/responder.h"

bool av_rule_ready(const struct av_record *record, struct av_cause *cause)
{
	uint8_t state = av_acquire(&record->state);

	if (state < IBV_QPS_RTR || state >= IBV_QPS_ERR)
		return av_refuse(cause, PEER_STATE, record->number, state);
	return true;
}

bool av_rule_establishes(struct av_record *record)
{
	return av_load(&record->state) == IBV_QPS_RTR && record->type != IBV_QPT_UD &&
	       !av_load(&record->announced) && !atomic_exchange(&record->announced, 1);
}

bool av_rule_request(const struct av_record *record, const struct av_request *request,
		     struct av_cause *cause)
{
	if (request->access & ~record->access) {
		av_refuse(cause, QP_ACCESS, record->number, record->access, request->access,
			  request->rkey);
		if (record->by_devx)
			cause->code = record->ignored_access & request->access
					      ? AV_CAUSE_DEVX_ACCESS_IGNORED
					      : AV_CAUSE_DEVX_QP_ACCESS;
		return false;
	}
	if (request->access != IBV_ACCESS_REMOTE_WRITE && !record->max_dest_rd_atomic)
		return av_refuse(cause, READ_DEPTH, record->number, 0, 1);
	if (request->access == IBV_ACCESS_REMOTE_ATOMIC &&
	    request->address % AV_MAX(request->length, 4U))
		return av_refuse(cause, ATOMIC_ALIGNMENT, request->address, request->length);
	return true;
}

bool av_rule_datagram(const struct av_record *record, uint32_t qkey, struct av_cause *cause)
{
	if (record->type != IBV_QPT_UD)
		return av_refuse(cause, PEER_TYPE, record->number, IBV_QPT_UD, record->type);
	if (!av_rule_ready(record, cause))
		return false;
	return qkey == record->qkey ||
	       av_refuse(cause, QKEY_MISMATCH, record->number, qkey, record->qkey);
}

bool av_rule_xrc(const struct av_record *record, const struct av_record *srq, uint32_t srq_number,
		 struct av_cause *cause)
{
	if (!srq || av_acquire(&srq->kind) != AV_RECORD_SRQ || !srq->xrcd ||
	    srq->xrcd != record->xrcd)
		return av_refuse(cause, XRC_SRQ, record->number, srq_number);
	return true;
}

bool av_rule_fits(const struct av_rq_view *view, uint32_t slot, uint32_t length, bool datagram,
		  struct av_cause *cause)
{
	const struct av_receive *receive = av_receive_at(view, slot);
	uint64_t capacity = 0;

	for (uint32_t i = 0; i < av_receive_sge_count(view, receive); i++)
		capacity += receive->sges[i].length;
	if (length <= capacity)
		return true;
	return datagram ? av_refuse(cause, UD_RECV_TOO_SMALL, length, capacity)
			: av_refuse(cause, RECV_TOO_SMALL, length, capacity);
}
