/* Carries out the faults of --fault in the device. */
#include "diag/watch/inject.h"

#include "device/object.h"
#include "diag/counters.h"
#include "diag/fault.h"
#include "diag/names.h"
#include "diag/watch/incident.h"
#include "diag/watch/qp_counters.h"
#include "os/clock.h"

/* For each fault, in the order of av_faults. */
static struct schedule {
	struct av_timer strike, recovery;
	const struct av_fault *fault;
} schedules[AV_MAX_FAULTS];

static struct av_timer failed_receive_timer, late_timer;
static bool has_late;

static void announce(enum av_cause_code code, uint64_t value, const char *what)
{
	av_report(&(struct av_report){.severity = AV_NOTE,
				      .cause = &(struct av_cause){code, {value}},
				      .what = what,
				      .brief = true});
}

static bool selects_port(const struct av_fault *fault, const struct av_port *port)
{
	return av_fault_selects(fault, port->device->index) &&
	       (!fault->value || fault->value == port->number);
}

static void set_ports(const struct av_fault *fault, bool up)
{
	av_each_device(device)
		av_each_port(port, device)
			if (selects_port(fault, port)) {
				av_count(port->id, AV_LINK_DOWNED, !up && av_port_is_up(port));
				av_port_set_down(port, AV_DOWN_BY_FAULT, !up);
			}
}

static void announce_ports(const struct av_fault *fault)
{
	av_port_id first = 0;
	AV_TEXT(what, 512);

	av_each_device(device) {
		av_each_port(port, device) {
			if (!selects_port(fault, port))
				continue;
			av_text_add(&what, "%s port %s", first ? " and" : "--fault took",
				    av_port_name(port->id).text);
			first = first ?: port->id;
		}
	}
	if (!first)
		return;
	av_text_add(&what, " down");
	if (fault->duration) {
		av_text_add(&what, " for ");
		av_text_add_duration(&what, fault->duration);
	}
	av_text_add(&what, " and raised IBV_EVENT_PORT_ERR");
	av_report(&(struct av_report){.severity = AV_NOTE,
				      .cause = &(struct av_cause){AV_CAUSE_PORT_DOWN, {first}},
				      .what = what.data,
				      .brief = true});
}

static void recover(struct av_timer *timer)
{
	set_ports(av_container(timer, struct schedule, recovery)->fault, true);
}

static void strike_device(const struct av_fault *fault)
{
	if (fault->kind == AV_FAULT_FATAL) {
		if (!av_load(&av_device(fault->device ? fault->device - 1 : 0)->failed))
			announce(AV_CAUSE_DEVICE_FATAL, 0, "--fault raised IBV_EVENT_DEVICE_FATAL");
		av_each_device(device)
			if (av_fault_selects(fault, device->index))
				av_device_fail(device);
		return;
	}
	announce_ports(fault);
	set_ports(fault, false);
	if (fault->duration)
		av_timer_arm(&schedules[fault - av_faults()->faults].recovery,
			     av_now() + fault->duration);
}

/* With a fault, the live QPs that it selects; without, those on which a receive has failed. */
static void break_qps(const struct av_fault *fault)
{
	pthread_mutex_lock(&av_device_lock);
	av_list_each(node, &av_objects[AV_QP]) {
		struct av_qp *qp = av_container(node, struct av_qp, object.node);
		struct av_qp_watch *watch = av_qp_watch(qp);

		if (!watch || qp->opened ||
		    (fault && !av_fault_selects(fault, qp->object.context->device->index)) ||
		    (fault ? fault->qp && fault->qp != watch->ordinal
			   : !av_load(&watch->receive_failed)))
			continue;
		av_lock(&qp->lock);
		if (qp->state >= IBV_QPS_RTR && qp->state != IBV_QPS_ERR) {
			if (fault) {
				announce(AV_CAUSE_INJECTED_BREAK, 0,
					 "--fault moved a QP to ERR and raised IBV_EVENT_QP_FATAL");
				av_raise_event(&qp->object, IBV_EVENT_QP_FATAL);
			}
			av_record_note_failure(qp->record, fault ? AV_CAUSE_INJECTED_BREAK
								 : AV_CAUSE_INJECTED_STATUS);
			av_qp_enter_error(qp);
		}
		av_store(&watch->receive_failed, false);
		av_unlock(&qp->lock);
	}
	pthread_mutex_unlock(&av_device_lock);
}

static void strike_on_time(struct av_timer *timer)
{
	const struct av_fault *fault = av_container(timer, struct schedule, strike)->fault;

	if (fault->kind == AV_FAULT_BREAK)
		break_qps(fault);
	else
		strike_device(fault);
}

static void settle_failed_receives(struct av_timer *timer AV_UNUSED)
{
	break_qps(NULL);
}

static void release_late(struct av_timer *timer)
{
	pthread_mutex_lock(&av_device_lock);
	av_list_each(node, &av_objects[AV_CQ]) {
		struct av_cq *cq = av_container(node, struct av_cq, object.node);

		av_lock(&cq->lock);
		uint64_t next = av_cq_release(cq, av_now());

		av_unlock(&cq->lock);
		if (next != AV_NEVER)
			av_timer_arm(timer, next);
	}
	pthread_mutex_unlock(&av_device_lock);
}

void av_inject_start(void)
{
	const struct av_fault_spec *spec = av_faults();

	failed_receive_timer.expired = settle_failed_receives;
	late_timer.expired = release_late;
	for (unsigned i = 0; i < spec->count; i++) {
		const struct av_fault *fault = schedules[i].fault = &spec->faults[i];

		schedules[i].strike.expired = strike_on_time;
		schedules[i].recovery.expired = recover;
		has_late |= fault->kind == AV_FAULT_LATE;
		if (fault->timed)
			av_timer_arm(&schedules[i].strike, av_now() + fault->after);
	}
}

void av_inject_forget(void)
{
	failed_receive_timer = late_timer = (struct av_timer){0};
	for (unsigned i = 0; i < AV_MAX_FAULTS; i++)
		schedules[i] = (struct schedule){0};
}

void av_inject_request(struct av_qp *qp, struct av_wqe *wqe)
{
	const struct av_qp_watch *watch = av_qp_watch(qp);
	const struct av_fault_target target = {av_operation_of(wqe->wr.opcode),
					       watch ? watch->ordinal : 0, wqe->length, NULL,
					       qp->object.context->device->index + 1};
	const struct av_fault *fault;
	uint64_t value;

	if (qp->state == IBV_QPS_ERR)
		return;
	if (av_fault_strikes(AV_FAULT_DELAY, &target, &value))
		wqe->schedule.not_before[AV_STARTS] = av_now() + value;
	if (av_fault_strikes(AV_FAULT_FAIL, &target, &value) && !wqe->deferred_error.code)
		av_refuse(&wqe->deferred_error, INJECTED_STATUS, value);
	if (av_fault_strikes(AV_FAULT_BREAK, &target, &value) && !wqe->deferred_error.code)
		av_refuse(&wqe->deferred_error, INJECTED_BREAK, 0);
	if ((fault = av_fault_strikes(AV_FAULT_PORT_DOWN, &target, &value)))
		strike_device(fault);
	if ((fault = av_fault_strikes(AV_FAULT_FATAL, &target, &value))) {
		strike_device(fault);
		av_refuse(&wqe->deferred_error, FLUSHED, 0);
	}
}

/*
 * The QP's lock cannot be taken here, so the engine moves it to ERR; until then its receives flush.
 */
static void fail_receive(struct av_qp *qp, struct av_cqe *cqe, const struct av_fault_target *target)
{
	struct av_qp_watch *watch = av_qp_watch(qp);
	uint64_t status;

	if (av_load(&watch->receive_failed)) {
		cqe->wc.status = IBV_WC_WR_FLUSH_ERR;
	} else if (av_fault_strikes(AV_FAULT_FAIL, target, &status)) {
		AV_TEXT(what, 128);

		cqe->wc.status = (enum ibv_wc_status)status;
		av_store(&watch->receive_failed, true);
		watch->errors++;
		av_text_add_request(&what, "a receive", cqe->wc.wr_id, qp->ibv.qp_num);
		av_text_add(&what, " failed with %s", av_name(AV_NAMES_STATUS, status));
		announce(AV_CAUSE_INJECTED_STATUS, status, what.data);
		av_timer_arm(&failed_receive_timer, av_now());
	}
}

void av_inject_completion(struct av_cq *cq, struct av_cqe *cqe)
{
	bool receive = cqe->wc.opcode & IBV_WC_RECV;
	struct av_qp *qp =
		cqe->wc.status || (!receive && !has_late) ? NULL : av_qp_get(cqe->wc.qp_num);
	uint64_t delay;

	if (!qp)
		return;
	if (av_qp_watch(qp)) {
		const struct av_fault_target target = {receive ? AV_FAULT_RECV
							       : av_operation_of(cqe->wr_opcode),
						       av_qp_watch(qp)->ordinal, cqe->wc.byte_len,
						       NULL, qp->object.context->device->index + 1};

		if (receive)
			fail_receive(qp, cqe, &target);
		if (!cq->sink && av_fault_strikes(AV_FAULT_LATE, &target, &delay)) {
			cqe->held = true;
			cqe->timestamp = av_now() + delay;
			av_timer_arm(&late_timer, cqe->timestamp);
		}
	}
	av_qp_put(qp);
}
