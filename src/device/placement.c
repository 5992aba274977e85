/* Placing what arrives for our own QPs, and completing their receives. */
#include "device/placement.h"

#include "device/chaos/chaos.h"
#include "device/transport.h"
#include "device/window.h"
#include "os/clock.h"

/* The range of a one-sided request, as a list of one buffer. */
struct target {
	struct ibv_sge sge;
	struct av_buffers buffers;
};

static bool aim(struct av_qp *qp, const struct av_request *request, struct target *target,
		struct av_cause *cause)
{
	uint32_t pd = qp->pd_number;

	if (av_transport_type(qp->type)->in_xrc_domain) {
		/* No QP keeps an XRC SRQ alive, so it may have gone since the admission. */
		const struct av_record *srq = av_record_find(av_arena, request->srq_number);

		if (!srq || av_acquire(&srq->kind) != AV_RECORD_SRQ ||
		    srq->xrcd != qp->record->xrcd)
			return av_refuse(cause, XRC_SRQ, qp->ibv.qp_num, request->srq_number);
		pd = srq->pd;
	}
	target->sge = (struct ibv_sge){request->address, request->length, request->rkey};
	target->buffers = (struct av_buffers){
		.sges = &target->sge,
		.count = 1,
		.role = AV_KEY_REMOTE,
		.pd = pd,
		.qp_number = qp->ibv.qp_num,
		.access = request->access,
	};
	return true;
}

bool av_responder_place(struct av_qp *qp, const struct av_request *request, uint32_t offset,
			const void *from, uint32_t length, struct av_cause *cause)
{
	struct target target;

	return aim(qp, request, &target, cause) &&
	       av_buffers_copy_in(&target.buffers, offset, from, length, cause);
}

bool av_responder_write(struct av_qp *qp, const struct av_request *request, uint32_t offset,
			const void *from, uint32_t length, struct av_cause *cause)
{
	uint32_t kept =
		unlikely(qp->chaos) ? av_chaos_keep_payload(qp, request, offset, from, length) : 0;

	return av_responder_place(qp, request, offset + kept, (const char *)from + kept,
				  length - kept, cause);
}

bool av_responder_read(struct av_qp *qp, const struct av_request *request, uint32_t offset,
		       void *to, uint32_t length, struct av_cause *cause)
{
	struct target target;

	return aim(qp, request, &target, cause) &&
	       av_buffers_copy_out(&target.buffers, offset, to, length, cause);
}

bool av_responder_locate(struct av_qp *qp, const struct av_request *request, uint32_t offset,
			 uint32_t length, struct iovec *piece, struct av_cause *cause)
{
	struct target target;

	return aim(qp, request, &target, cause) &&
	       av_buffers_locate(&target.buffers, offset, length, piece, cause);
}

bool av_responder_atomic(struct av_qp *qp, const struct av_request *request,
			 const struct av_atomic *atomic, uint64_t *old_value,
			 struct av_cause *cause)
{
	struct av_hazard *slot = av_hazard_slot();
	struct target target;

	if (!aim(qp, request, &target, cause))
		return false;
	target.sge.length = atomic->size;
	if (unlikely(qp->chaos))
		return av_chaos_atomic(qp, &target.buffers, atomic, old_value, cause);
	av_hazard_enter_own(slot);
	bool done = av_buffers_atomic(&target.buffers, atomic, old_value, cause);

	av_hazard_leave(slot);
	return done;
}

static bool claim_from(struct av_rq *rq, uint32_t *slot)
{
	bool limit_reached = false;
	bool claimed = av_rq_claim(&rq->view, slot, &limit_reached);

	if (limit_reached)
		av_raise_event(rq->owner, IBV_EVENT_SRQ_LIMIT_REACHED);
	return claimed;
}

static bool no_receive(const struct av_qp *qp, const struct av_rq *rq, struct av_cause *cause)
{
	return av_refuse(cause, NO_RECEIVE, qp->ibv.qp_num, 0, qp->attr.min_rnr_timer,
			 rq != &qp->own_rq);
}

struct own_target {
	struct av_target target;
	struct av_qp *qp;
	struct av_claim *claim;
	struct av_srq *srq; /* the XRC SRQ, with a reference */
};

static bool establish(struct av_target *target)
{
	if (av_record_establish(target->qp))
		av_raise_event(&av_container(target, struct own_target, target)->qp->object,
			       IBV_EVENT_COMM_EST);
	return true;
}

static bool find_srq(struct av_target *target, uint32_t number, struct av_cause *cause AV_UNUSED)
{
	struct own_target *own = av_container(target, struct own_target, target);
	struct av_object *object = av_record_get(number, AV_SRQ);

	own->srq = object ? av_container(object, struct av_srq, object) : NULL;
	/* The number may have passed to another SRQ since the message claimed its receive. */
	if (own->srq && (!own->claim->rq || own->claim->rq == &own->srq->rq))
		target->queue = own->srq->record;
	else
		target->queue = NULL;
	return true;
}

static bool claim_receive(struct av_target *target, struct av_cause *cause)
{
	struct own_target *own = av_container(target, struct own_target, target);
	struct av_rq *rq = own->srq ? &own->srq->rq : own->qp->receives;
	struct av_claim *claim = own->claim;
	bool claimed = claim->rq || (rq && claim_from(rq, &claim->slot));

	if (!claimed && rq && rq->refill) {
		rq->refill(rq->owner);
		claimed = claim_from(rq, &claim->slot);
	}
	if (!claimed)
		return rq ? no_receive(own->qp, rq, cause)
			  : av_refuse(cause, XRC_SRQ, own->qp->ibv.qp_num, 0);
	claim->rq = rq;
	claim->srq_number = own->srq ? own->srq->ibv.handle : 0;
	target->rq = &rq->view;
	target->slot = claim->slot;
	return true;
}

static bool check_port(const struct av_qp *qp, struct av_cause *cause)
{
	return !qp->port || av_port_is_up(qp->port) || av_refuse(cause, PORT_DOWN, qp->port->id);
}

bool av_responder_admit_packet(struct av_qp *qp, const struct av_message *message,
			       struct av_claim *claim, struct av_cause *cause)
{
	static const struct av_target_ops ops = {establish, find_srq, claim_receive};
	struct own_target own = {
		{.ops = &ops, .arena = av_arena, .qp = qp->record}, qp, claim, NULL};
	struct av_admission admission;

	if (unlikely(qp->chaos) && message->request.access != IBV_ACCESS_REMOTE_WRITE)
		av_chaos_place_payload(qp);

	bool admitted = check_port(qp, cause) &&
			av_responder_admit(&own.target, message, &admission, cause);

	if (unlikely(av_load(&av_watching)) && admitted && message->request.access &&
	    message->request.length && !message->continues && !message->replayed) {
		admission.use.qp_number = qp->attr.dest_qp_num;
		av_watch_serving(&admission.use);
	}
	if (own.srq)
		av_record_put(message->request.srq_number);
	return admitted;
}

/* No QP keeps an XRC SRQ alive, so it may have gone since the claim. */
static bool hold(const struct av_claim *claim)
{
	struct av_object *object =
		claim->srq_number ? av_record_get(claim->srq_number, AV_SRQ) : NULL;

	if (object && &av_container(object, struct av_srq, object)->rq != claim->rq) {
		av_record_put(claim->srq_number);
		return false;
	}
	return object || !claim->srq_number;
}

static void let_go(const struct av_claim *claim)
{
	if (claim->srq_number)
		av_record_put(claim->srq_number);
}

static struct av_cq *cq_of(struct av_qp *qp, const struct av_claim *claim)
{
	return claim->srq_number ? av_container(claim->rq, struct av_srq, rq)->cq
				 : av_cq(qp->ibv.recv_cq);
}

bool av_responder_scatter(const struct av_claim *claim, uint32_t offset, const void *from,
			  uint32_t length, struct av_cause *cause)
{
	if (!hold(claim))
		return av_refuse(cause, XRC_SRQ, 0, claim->srq_number);
	struct av_buffers buffers = av_receive_buffers(claim->rq, claim->slot, NULL);
	bool done = av_buffers_copy_in(&buffers, offset, from, length, cause);

	let_go(claim);
	return done;
}

bool av_responder_invalidate(struct av_qp *qp, uint32_t key, struct av_cause *cause)
{
	return av_window_invalidate(qp, AV_KEY_REMOTE, key, cause);
}

void av_responder_complete(struct av_qp *qp, const struct av_claim *claim,
			   const struct av_arrival *arrival)
{
	if (unlikely(qp->chaos))
		av_chaos_place_payload(qp);
	if (!hold(claim))
		return;
	struct av_cq *cq = cq_of(qp, claim);
	struct av_origin origin = av_connected_origin(qp);

	av_rq_consume(&claim->rq->view, claim->slot);
	av_lock(&cq->lock);
	av_responder_deliver(cq, qp, claim->rq, claim->slot, arrival, &origin);
	av_unlock(&cq->lock);
	let_go(claim);
}

void av_responder_abandon(struct av_qp *qp AV_UNUSED, const struct av_claim *claim)
{
	if (!hold(claim))
		return;
	if (claim->rq->view.tickets)
		av_srq_recover(claim->rq, av_self->id, claim->slot);
	let_go(claim);
}

static void report_failure(struct av_qp *qp, const struct av_cause *cause, const uint64_t *wr_id)
{
	av_watch_incident(&(struct av_incident){
		.kind = AV_RESPONDER_FAILED,
		.qp = qp,
		.cause = cause,
		.has_receive = wr_id,
		.wr_id = wr_id ? *wr_id : 0,
	});
}

void av_responder_refused(struct av_qp *qp, const struct av_cause *cause, const uint64_t *wr_id)
{
	int event = av_outcome(cause).event;

	report_failure(qp, cause, wr_id);
	if (event != AV_NO_EVENT)
		av_raise_event(&qp->object, (enum ibv_event_type)event);
	av_qp_enter_error(qp);
}

void av_responder_fail(struct av_qp *qp, const struct av_claim *claim, const struct av_cause *cause)
{
	bool has_receive = claim && hold(claim);
	uint64_t wr_id = 0;

	if (has_receive) {
		struct av_cq *cq = cq_of(qp, claim);

		wr_id = av_receive_at(&claim->rq->view, claim->slot)->wr_id;
		av_rq_consume(&claim->rq->view, claim->slot);
		av_lock(&cq->lock);
		av_receive_fail(cq, claim->rq, claim->slot, qp->ibv.qp_num, cause);
		av_unlock(&cq->lock);
		let_go(claim);
	}
	av_responder_refused(qp, cause, has_receive ? &wr_id : NULL);
}

void av_responder_fail_receive(struct av_qp *qp, uint32_t slot, const struct av_cause *cause,
			       bool report)
{
	if (report)
		report_failure(qp, cause, &av_receive_at(&qp->receives->view, slot)->wr_id);
	av_receive_fail(av_cq(qp->ibv.recv_cq), qp->receives, slot, qp->ibv.qp_num, cause);
	if (qp->type == AV_QPT_DCT)
		return;
	qp->receive_failed = true;
	av_record_fail(qp->record);
	av_timer_arm(&qp->timer, av_now());
}

static void report_drop(struct av_qp *qp, const struct av_cause *cause)
{
	av_watch_incident(
		&(struct av_incident){.kind = AV_RESPONDER_DROPPED, .qp = qp, .cause = cause});
}

static bool place(struct av_qp *qp, uint32_t slot, const struct av_datagram *datagram,
		  struct av_cause *cause)
{
	struct av_buffers buffers =
		av_receive_buffers(qp->receives, slot, &av_cq(qp->ibv.recv_cq)->placing);
	uint32_t length = datagram->arrival.length;
	uint64_t capacity = av_receive_capacity(&qp->receives->view, slot);

	buffers.late = av_on_engine_thread();
	if (AV_GRH_BYTES + length > capacity)
		return av_refuse(cause, UD_RECV_TOO_SMALL, AV_GRH_BYTES + length, capacity);
	return (!datagram->grh ||
		av_buffers_copy_in(&buffers, 0, datagram->grh, AV_GRH_BYTES, cause)) &&
	       av_buffers_copy_in(&buffers, AV_GRH_BYTES, datagram->payload, length, cause);
}

void av_responder_place_datagram(struct av_qp *qp, const struct av_datagram *datagram,
				 uint64_t timestamp)
{
	struct av_origin origin = {qp->ibv.qp_num, datagram->source_qp, datagram->source_lid,
				   datagram->sl, timestamp};
	struct av_arrival arrival = datagram->arrival;
	struct av_cause cause;
	uint32_t slot;

	if (qp->receive_failed)
		return;
	if (!claim_from(qp->receives, &slot)) {
		no_receive(qp, qp->receives, &cause);
		report_drop(qp, &cause);
		return;
	}
	av_rq_consume(&qp->receives->view, slot);
	if (unlikely(av_load(&av_watching)))
		av_watch_datagram(qp, datagram->source_qp, datagram->psn);
	if (!place(qp, slot, datagram, &cause)) {
		av_responder_fail_receive(qp, slot, &cause, true);
		return;
	}
	arrival.length += AV_GRH_BYTES;
	arrival.wc_flags |= datagram->grh ? IBV_WC_GRH : 0;
	av_responder_deliver(av_cq(qp->ibv.recv_cq), qp, qp->receives, slot, &arrival, &origin);
}

void av_responder_datagram(uint32_t qp_number, const struct av_datagram *datagram)
{
	struct av_qp *qp = av_qp_get(qp_number);
	struct av_cause cause;

	if (!qp)
		return;
	av_lock(&qp->lock);
	struct av_target target = {.qp = qp->record};
	struct av_message message = {.type = IBV_QPT_UD, .qkey = datagram->qkey};

	if (av_responder_admit(&target, &message, NULL, &cause) && check_port(qp, &cause)) {
		struct av_cq *cq = av_cq(qp->ibv.recv_cq);

		if (qp->receives->refill)
			qp->receives->refill(qp->receives->owner);
		av_lock(&cq->lock);
		av_responder_place_datagram(qp, datagram, 0);
		av_unlock(&cq->lock);
	} else {
		report_drop(qp, &cause);
	}
	av_unlock(&qp->lock);
	av_qp_put(qp);
}
