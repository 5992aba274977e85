/* What the device adds to the counts of `anyverbs run --summary`. */
#include "diag/watch/sums.h"

#include "diag/fault_spec.h"
#include "diag/watch/qp_counters.h"
#include "os/clock.h"
#include "os/settings.h"
#include "os/summary.h"

#define LOOK_INTERVAL (20 * AV_MILLISECOND)
#define REST_FOR_EACH_LOOK 50

static void look_for_targets(struct av_timer *timer);

static struct av_timer look_timer = {.expired = look_for_targets};

/* The holder of a lock may be waiting for the engine, so what is locked waits for the next look. */
static void look_at_qps(void)
{
	if (pthread_mutex_trylock(&av_device_lock))
		return;
	av_list_each(node, &av_objects[AV_QP]) {
		struct av_qp *qp = av_container(node, struct av_qp, object.node);

		if (!qp->opened && av_trylock(&qp->lock)) {
			av_sum_if_target(qp);
			av_unlock(&qp->lock);
		}
	}
	pthread_mutex_unlock(&av_device_lock);
}

/*
 * The target of a WRITE runs no code, and may be killed before it destroys its QP. So until the run
 * has had some traffic, the engine looks for it.
 */
static void look_for_targets(struct av_timer *timer)
{
	uint64_t start = av_now();

	if (av_summary_has_traffic(av_load(&av_summary)))
		return;
	look_at_qps();
	av_timer_arm(timer, av_now() + LOOK_INTERVAL + (av_now() - start) * REST_FOR_EACH_LOOK);
}

void av_sum_qp_created(void)
{
	av_sum(AV_SUM_QPS, 1);
	av_timer_arm(&look_timer, av_now() + LOOK_INTERVAL);
}

void av_sum_modified(struct av_qp *qp, enum ibv_qp_state from)
{
	struct av_qp_watch *watch = av_qp_watch(qp);
	enum ibv_qp_state state = av_load(&qp->state);

	if (watch && (state == IBV_QPS_RESET || (state == IBV_QPS_RTR && from == IBV_QPS_INIT))) {
		watch->has_first_psn = state == IBV_QPS_RTR;
		watch->first_psn = qp->attr.rq_psn;
	}
}

void av_sum_if_target(const struct av_qp *qp)
{
	const struct av_qp_watch *watch = av_qp_watch(qp);

	if (watch && watch->has_first_psn &&
	    av_load(&qp->record->expected_psn) != watch->first_psn &&
	    !av_summary_has_traffic(av_load(&av_summary)))
		av_sum(AV_SUM_TARGETS, 1);
}

static bool goes_on_wire(const struct av_qp *qp, const struct ibv_send_wr *wr)
{
	bool datagram = qp->ibv.qp_type == IBV_QPT_UD && wr->wr.ud.ah;

	return av_settings()->net &&
	       !(datagram ? &av_ah(wr->wr.ud.ah)->route : &qp->route)->dest_port;
}

void av_sum_request(const struct av_request_event *event)
{
	const struct av_wqe *wqe = event->wqe;

	/* A bind or an invalidation goes to no peer. */
	if (event->cause || av_operation_of(wqe->wr.opcode) == AV_FAULT_BIND)
		return;
	av_sum(AV_SUM_REQUESTS, 1);
	av_sum(AV_SUM_REQUEST_BYTES, wqe->length);
	if (goes_on_wire(event->qp, &wqe->wr))
		av_sum(AV_SUM_WIRE_BYTES, wqe->length);
	else if (event->qp->ibv.qp_type == IBV_QPT_UD)
		av_sum(AV_SUM_UNMAPPED_BYTES, wqe->length);
}

void av_sum_completion(const struct av_cqe *cqe)
{
	if (cqe->wc.status || !(cqe->wc.opcode & IBV_WC_RECV))
		return;
	av_sum(AV_SUM_RECEIVES, 1);
	av_sum(AV_SUM_RECEIVED_BYTES, cqe->wc.byte_len);
}

void av_sum_incident(const struct av_incident *incident)
{
	bool completes = incident->kind == AV_REQUEST_FAILED ||
			 (incident->kind == AV_RESPONDER_FAILED && incident->has_receive);

	if (completes)
		av_sum(AV_SUM_ERRORS, 1);
}

void av_sums_forget(void)
{
	look_timer = (struct av_timer){.expired = look_for_targets};
}
