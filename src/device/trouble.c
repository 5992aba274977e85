/* Trouble that reaches many objects: a CQ overrun, a port going down, a fatal error. */
#include "device/hooks.h"
#include "device/object.h"
#include "device/outages.h"
#include "os/clock.h"
#include <string.h>

static void settle_trouble(struct av_timer *timer);

static struct av_timer trouble_timer = {.expired = settle_trouble};

/* What the contexts of each device have yet to hear of. */
static struct news {
	_Atomic uint32_t downs[AV_MAX_PORTS], ups[AV_MAX_PORTS];
	bool failure_announced; /* under av_device_lock */
} news[AV_MAX_DEVICES];

void av_trouble_schedule(void)
{
	av_timer_arm(&trouble_timer, av_now());
}

void av_trouble_forget(void)
{
	trouble_timer = (struct av_timer){.expired = settle_trouble};
	memset(news, 0, sizeof(news));
	av_each_device(device) {
		av_store(&device->failed, false);
		av_each_port(port, device)
			port->down &= ~AV_DOWN_BY_FAULT;
	}
}

void av_port_set_down(struct av_port *port, enum av_down_reason reason, bool down)
{
	struct news *ours = &news[port->device->index];
	unsigned before = down ? atomic_fetch_or(&port->down, reason)
			       : atomic_fetch_and(&port->down, ~reason);

	if (before == (down ? 0 : reason))
		(down ? ours->downs : ours->ups)[port->number - 1]++;
	av_trouble_schedule();
}

void av_device_fail(struct av_device *device)
{
	av_store(&device->failed, true);
	av_trouble_schedule();
}

/* Every QP of the device if cq is NULL. */
static void fail_qps(const struct av_device *device, const struct av_cq *cq,
		     enum av_cause_code cause)
{
	av_list_each(node, &av_objects[AV_QP]) {
		struct av_qp *qp = av_container(node, struct av_qp, object.node);

		if (qp->opened || qp->object.context->device != device ||
		    (cq && qp->ibv.send_cq != &cq->ibv && qp->ibv.recv_cq != &cq->ibv))
			continue;
		av_lock(&qp->lock);
		av_record_note_failure(qp->record, cause);
		if (qp->state != IBV_QPS_RESET && qp->state != IBV_QPS_ERR) {
			if (cq)
				av_raise_event(&qp->object, IBV_EVENT_QP_FATAL);
			av_qp_enter_error(qp);
		}
		av_unlock(&qp->lock);
	}
}

void av_fail_device_qps(const struct av_device *device, enum av_cause_code cause)
{
	fail_qps(device, NULL, cause);
}

static void settle_overrun(struct av_cq *cq)
{
	av_lock(&cq->lock);
	bool fresh = cq->overrun && !cq->overrun_settled;

	cq->overrun_settled = cq->overrun;
	av_unlock(&cq->lock);
	if (!fresh)
		return;
	av_watch_overrun_settled(cq, &(struct av_cause){AV_CAUSE_CQ_OVERRUN,
							{cq->ibv.handle, (uint64_t)cq->ibv.cqe}});
	av_raise_event(&cq->object, IBV_EVENT_CQ_ERR);
	fail_qps(cq->object.context->device, cq, AV_CAUSE_CQ_OVERRUN);
}

/* Peers read this when they check a path, which the revocation makes them do again. */
static void publish_ports(void)
{
	const unsigned seen_by_all = AV_DOWN_BY_COMMAND | AV_DOWN_REMOVED;
	uint32_t ports_down = 0;

	av_each_device(device)
		av_each_port(port, device)
			ports_down |= port->down & ~seen_by_all ? av_port_bit(port->id) : 0;
	if (atomic_exchange(&av_directory(av_arena)->ports_down, ports_down) != ports_down)
		av_revoke(0, 0);
}

/* Down and up events alternate, so the more numerous kind comes first and last. */
static void announce_port(const struct av_port *port)
{
	struct news *ours = &news[port->device->index];
	uint32_t downs = atomic_exchange(&ours->downs[port->number - 1], 0);
	uint32_t ups = atomic_exchange(&ours->ups[port->number - 1], 0);
	bool down = downs == ups ? av_port_is_up(port) : downs > ups;

	for (uint32_t i = 0; i < downs + ups; i++, down = !down)
		av_raise_device_event(port->device,
				      down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE,
				      port->number);
}

void av_announce_ports(struct av_device *device)
{
	av_each_port(port, device)
		announce_port(port);
}

static void settle_trouble(struct av_timer *timer AV_UNUSED)
{
	pthread_mutex_lock(&av_device_lock);
	av_list_each(node, &av_objects[AV_CQ])
		settle_overrun(av_container(node, struct av_cq, object.node));
	publish_ports();
	av_each_device(device) {
		av_announce_ports(device);
		if (av_load(&device->failed) && !news[device->index].failure_announced) {
			news[device->index].failure_announced = true;
			av_raise_device_event(device, IBV_EVENT_DEVICE_FATAL, 0);
			av_fail_device_qps(device, AV_CAUSE_DEVICE_FATAL);
		}
	}
	pthread_mutex_unlock(&av_device_lock);
}
