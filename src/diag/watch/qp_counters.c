/* Counting traffic and trouble. */
#include "diag/watch/qp_counters.h"

#include "diag/counters.h"
#include "diag/fault_spec.h"
#include "diag/watch/sums.h"
#include "topology/hosts.h"

#define MTU_BYTES(mtu) (128U << (mtu))

/* Also of the QPs that are gone. */
static struct av_totals process_totals;
static struct av_lock totals_lock;

unsigned av_operation_of(enum ibv_wr_opcode opcode)
{
	switch ((int)opcode) {
	case IBV_WR_SEND:
	case IBV_WR_SEND_WITH_IMM:
	case IBV_WR_SEND_WITH_INV:
		return AV_FAULT_SEND;
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return AV_FAULT_WRITE;
	case IBV_WR_RDMA_READ:
		return AV_FAULT_READ;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
	case AV_WR_MASKED_ATOMIC:
		return AV_FAULT_ATOMIC;
	default:
		return AV_FAULT_BIND;
	}
}

static void count_failed_request(unsigned port, enum ibv_wc_status status)
{
	av_count(port, AV_REQUEST_ERRORS, 1);
	av_count(port, AV_RNR_RETRY_ERRORS, status == IBV_WC_RNR_RETRY_EXC_ERR);
	av_count(port, AV_ACK_TIMEOUT_ERRORS, status == IBV_WC_RETRY_EXC_ERR);
	av_count(port, AV_REQUEST_ACCESS_ERRORS, status == IBV_WC_REM_ACCESS_ERR);
	av_count(port, AV_REQUEST_INVALID_ERRORS, status == IBV_WC_REM_INV_REQ_ERR);
}

void av_count_incident(const struct av_incident *incident)
{
	struct av_qp_watch *watch = av_qp_watch(incident->qp);
	struct av_outcome outcome = av_outcome(incident->cause);
	unsigned port = av_qp_port_id(incident->qp);

	if (!watch || incident->cause->code == AV_CAUSE_FLUSHED)
		return;
	av_sum_incident(incident);
	av_store(&watch->last_cause, incident->cause->code);
	if (incident->kind == AV_REQUEST_FAILED || incident->kind == AV_RESPONDER_FAILED)
		av_record_note_failure(incident->qp->record, incident->cause->code);
	if (incident->kind == AV_REQUEST_FAILED) {
		watch->errors++;
		count_failed_request(port, outcome.status);
	} else if (incident->kind == AV_RESPONDER_FAILED) {
		watch->errors++;
		av_count(port, AV_RESPONDER_ERRORS, incident->has_receive);
		av_count(port, AV_RESPONDER_LENGTH_ERRORS,
			 outcome.receive_status == IBV_WC_LOC_LEN_ERR);
		av_count(port, AV_RESPONDER_ACCESS_ERRORS, outcome.status == IBV_WC_REM_ACCESS_ERR);
	} else if (incident->kind == AV_REQUEST_DROPPED || incident->kind == AV_RESPONDER_DROPPED) {
		enum av_counter other = incident->wr ? AV_XMIT_DISCARDS : AV_RCV_ERRORS;

		watch->drops++;
		av_count(port, outcome.effect == AV_EFFECT_RNR ? AV_OUT_OF_BUFFER : other, 1);
	}
}

void av_watch_rnr(struct av_qp *qp)
{
	if (av_qp_watch(qp))
		av_qp_watch(qp)->rnrs++;
	av_count(qp->route.dest_port, AV_OUT_OF_BUFFER, 1);
}

/* No packets are made on one host, so their number is the least that could have carried this. */
static void count_flow(const struct av_qp *qp, unsigned from, unsigned to, uint64_t bytes,
		       uint64_t messages)
{
	unsigned mtu = MTU_BYTES(qp->attr.path_mtu ? qp->attr.path_mtu : IBV_MTU_4096);
	uint64_t packets = AV_MAX(messages, (bytes + mtu - 1) / mtu);

	av_count(from, AV_XMIT_BYTES, bytes);
	av_count(from, AV_XMIT_PACKETS, packets);
	av_count(to, AV_RCV_BYTES, bytes);
	av_count(to, AV_RCV_PACKETS, packets);
}

/* A cluster's hosts share their counters, even where the wire joins them. */
static av_port_id far_port(const struct av_route *route)
{
	const struct av_port *port =
		route->dest_port ? NULL : av_cluster_port_at(&route->attr.grh.dgid);

	return port ? port->id : route->dest_port;
}

/* A target in this fabric is passive, so its requester counts for both ends. */
static void count_traffic(const struct av_qp *qp, const struct av_totals *news)
{
	unsigned ours = av_qp_port_id(qp);
	unsigned theirs = qp->ibv.qp_type == IBV_QPT_UD ? 0 : far_port(&qp->route);

	count_flow(qp, ours, theirs, news->sent_bytes, news->requests);
	count_flow(qp, theirs, ours, news->read_bytes, 0);
	if (!theirs && qp->type != AV_QPT_DCT)
		count_flow(qp, 0, ours, news->received_bytes, news->receives);
}

static uint64_t advance(uint64_t *total, uint64_t *process_total, uint64_t now)
{
	uint64_t news = now - *total;

	*total = now;
	*process_total += news;
	return news;
}

#define ADVANCE(field, now) .field = advance(&watch->totals.field, &process_totals.field, now)

static void settle_locked(struct av_qp *qp)
{
	struct av_qp_watch *watch = av_qp_watch(qp);
	uint32_t receives = 0;

	if (!watch || qp->opened)
		return;
	if (qp->ibv.recv_cq) {
		av_lock(&av_cq(qp->ibv.recv_cq)->lock);
		receives = qp->own_rq.completed;
		av_unlock(&av_cq(qp->ibv.recv_cq)->lock);
	}
	av_lock(&totals_lock);
	struct av_totals news = {
		ADVANCE(requests,
			watch->totals.requests + (qp->sq.completed - watch->completed_requests)),
		ADVANCE(receives, watch->totals.receives + (receives - watch->completed_receives)),
		ADVANCE(sent_bytes, av_load(&qp->request_bytes) - av_load(&qp->read_bytes)),
		ADVANCE(read_bytes, av_load(&qp->read_bytes)),
		ADVANCE(received_bytes, av_load(&qp->received_bytes)),
		ADVANCE(errors, av_load(&watch->errors)),
		ADVANCE(drops, av_load(&watch->drops)),
		ADVANCE(rnrs, av_load(&watch->rnrs)),
	};

	av_unlock(&totals_lock);
	watch->completed_requests = qp->sq.completed;
	watch->completed_receives = receives;
	count_traffic(qp, &news);
	av_sum_if_target(qp);
}

void av_qp_counters_settle(struct av_qp *qp)
{
	av_lock(&qp->lock);
	settle_locked(qp);
	av_unlock(&qp->lock);
}

void av_watch_rerouting(struct av_qp *qp)
{
	settle_locked(qp);
}

uint32_t av_waiting_receives(struct av_qp *qp)
{
	struct av_rq *rq = qp->receives;

	av_lock(&rq->lock);
	/* A flush completes the receives without claiming them, so head stays behind. */
	uint32_t head = av_load(&rq->view.record->head);
	uint32_t count = rq->flushing ? 0 : av_load(&rq->view.record->tail) - head;

	av_unlock(&rq->lock);
	return count;
}

void av_qp_counters_reset(struct av_qp *qp)
{
	struct av_qp_watch *watch = av_qp_watch(qp);

	av_store(&qp->record->failure, AV_NO_CAUSE);
	if (qp->receives == &qp->own_rq && av_load(&qp->own_rq.view.record->tail))
		av_store(&qp->record->discarded_receives, av_waiting_receives(qp));
	settle_locked(qp);
	if (watch)
		watch->completed_requests = watch->completed_receives = 0;
}

struct av_totals av_qp_counters_settle_all(void)
{
	av_list_each(node, &av_objects[AV_QP])
		av_qp_counters_settle(av_container(node, struct av_qp, object.node));
	av_lock(&totals_lock);
	struct av_totals totals = process_totals;

	av_unlock(&totals_lock);
	return totals;
}

void av_qp_counters_forget(void)
{
	process_totals = (struct av_totals){0};
	totals_lock = (struct av_lock){0};
}
