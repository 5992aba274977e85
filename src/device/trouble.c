/* Trouble that reaches many objects: a CQ overrun, a port going down, a fatal error. */
#include "device/hooks.h"
#include "device/object.h"
#include "os/clock.h"
#include "topology/ports.h"

static void settle_trouble(struct av_timer *timer);

static struct av_timer trouble_timer = {.expired = settle_trouble};
static _Atomic uint32_t ports_down;
static _Atomic uint32_t port_changes[AV_MAX_PORTS + 1];
static _Atomic bool failed;

/* Under av_device_lock. */
static uint32_t port_changes_announced[AV_MAX_PORTS + 1];
static bool failure_announced;

void av_trouble_schedule(void)
{
	av_timer_arm(&trouble_timer, av_now());
}

void av_trouble_forget(void)
{
	trouble_timer = (struct av_timer){.expired = settle_trouble};
	av_store(&ports_down, 0);
	av_store(&failed, false);
	failure_announced = false;
	for (unsigned port = 0; port <= AV_MAX_PORTS; port++) {
		av_store(&port_changes[port], 0);
		port_changes_announced[port] = 0;
	}
}

bool av_port_is_up(unsigned port)
{
	return port > AV_MAX_PORTS || !(av_load(&ports_down) & 1U << port);
}

void av_port_set_up(unsigned port, bool up)
{
	if (port > AV_MAX_PORTS)
		return;
	uint32_t bit = 1U << port;
	uint32_t before =
		up ? atomic_fetch_and(&ports_down, ~bit) : atomic_fetch_or(&ports_down, bit);

	if (!(before & bit) != up) {
		atomic_fetch_add(&port_changes[port], 1);
		av_trouble_schedule();
	}
}

void av_device_fail(void)
{
	av_store(&failed, true);
	av_trouble_schedule();
}

bool av_device_failed(void)
{
	return av_load(&failed);
}

static void tell_contexts(enum ibv_event_type type, unsigned port)
{
	av_list_each(node, &av_contexts)
		av_raise_device_event(av_container(node, struct av_context, node), type, port);
}

/* Every QP if cq is NULL. */
static void fail_qps(const struct av_cq *cq)
{
	av_list_each(node, &av_objects[AV_QP]) {
		struct av_qp *qp = av_container(node, struct av_qp, object.node);

		if (qp->opened ||
		    (cq && qp->ibv.send_cq != &cq->ibv && qp->ibv.recv_cq != &cq->ibv))
			continue;
		av_lock(&qp->lock);
		if (qp->state != IBV_QPS_RESET && qp->state != IBV_QPS_ERR) {
			if (cq)
				av_raise_event(&qp->object, IBV_EVENT_QP_FATAL);
			av_qp_enter_error(qp);
		}
		av_unlock(&qp->lock);
	}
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
	fail_qps(cq);
}

static void settle_ports(void)
{
	struct av_directory *directory = av_directory(av_arena);

	if (av_load(&directory->ports_down) != av_load(&ports_down)) {
		av_store(&directory->ports_down, av_load(&ports_down));
		av_revoke(0, 0);
	}
	/* A port begins up, so its odd changes take it down. */
	for (unsigned port = 1; port <= AV_MAX_PORTS; port++)
		while (port_changes_announced[port] != av_load(&port_changes[port]))
			tell_contexts(++port_changes_announced[port] % 2 ? IBV_EVENT_PORT_ERR
									 : IBV_EVENT_PORT_ACTIVE,
				      port);
}

static void settle_trouble(struct av_timer *timer AV_UNUSED)
{
	pthread_mutex_lock(&av_device_lock);
	av_list_each(node, &av_objects[AV_CQ])
		settle_overrun(av_container(node, struct av_cq, object.node));
	settle_ports();
	if (av_load(&failed) && !failure_announced) {
		failure_announced = true;
		tell_contexts(IBV_EVENT_DEVICE_FATAL, 0);
		fail_qps(NULL);
	}
	pthread_mutex_unlock(&av_device_lock);
}
