/* The RoCEv2 link's table of operations. */
#include "link/roce/link.h"

#include <errno.h>

#include "link/roce/allow.h"
#include "link/roce/datagrams.h"
#include "link/roce/diagnosis.h"
#include "link/roce/dispatch.h"
#include "link/roce/monitor.h"
#include "link/roce/receiver.h"
#include "link/roce/udp/daemon_client.h"
#include "link/roce/udp/groups.h"
#include "link/roce/udp/parting.h"
#include "link/roce/udp/sender.h"

#define LONGEST_BATCH (500 * AV_MICROSECOND)

/* A disconnection must not overtake the data that was sent before it. */
static void take_relayed(struct av_envelope *envelope, const uint8_t *bytes, size_t length)
{
	av_receiver_drain();

	struct av_dispatch dispatch = {.now = av_now(), .relayed = true};

	av_dispatch_packets(&dispatch, envelope, bytes, length, length);
	av_dispatch_finish(&dispatch);
}

static void forget_parent(void)
{
	av_receiver_forget();
	av_daemon_client_forget();
	av_senders_forget();
	av_groups_forget();
	av_parting_forget();
	av_hosts_forget();
	av_monitor_forget();
}

static int start(void)
{
	static const struct av_fork_handlers handlers = {.child = forget_parent};
	static const struct av_daemon_client_ops user = {av_receiver_use, take_relayed};

	av_on_fork(AV_FORK_ROCE, &handlers);
	return av_allow_start() ?: av_monitor_start() ?: av_daemon_client_start(&user);
}

/* In a stream the deadline has nearly always moved on, and the QP's lock is seldom free. */
static void expire(struct av_timer *timer)
{
	struct av_session *session = av_container(timer, struct av_session, timer);
	struct av_qp *qp = session->flow.qp;
	uint64_t now = av_now(), deadline = atomic_load(&session->deadline);

	if (deadline <= now && av_receiver_is_busy())
		deadline += LONGEST_BATCH; /* which may be about to move it */
	if (deadline > now) {
		av_timer_arm(timer, deadline);
		return;
	}
	av_receiver_drain(); /* an answer that is waiting in the socket is no silence */
	av_lock(&qp->lock);
	av_session_expire(session);
	av_unlock(&qp->lock);
}

static int connect_qp(struct av_qp *qp)
{
	struct av_session *session = av_session_create(qp, expire);

	if (!session)
		return ENOMEM;
	session->flow.diagnose = av_diagnose_silence;
	qp->link_state = session;
	return 0;
}

/* The peer's buffer is unknown, and most likely the same as ours. */
static void modified(struct av_qp *qp, enum ibv_qp_state from, int mask AV_UNUSED)
{
	struct av_session *session = qp->link_state;

	if (session && from == IBV_QPS_RTR && av_load(&qp->state) == IBV_QPS_RTS)
		av_session_start_sending(session, av_receiver_capacity(session->flow.mtu));
}

static void halt(struct av_qp *qp)
{
	if (qp->link_state)
		av_session_halt(qp->link_state);
}

static void release(void *link_state)
{
	if (link_state)
		av_session_destroy(link_state);
}

static void transmit(struct av_qp *qp)
{
	av_session_transmit(qp->link_state);
}

static int group_changed(struct av_qp *qp, const union ibv_gid *group, bool member)
{
	return av_group_change(qp->object.context->device->ports, group, member);
}

const struct av_link av_roce_link = {
	.start = start,
	.catch_up = av_receiver_drain,
	.connect = connect_qp,
	.modified = modified,
	.halt = halt,
	.release = release,
	.execute = av_datagram_send,
	.transmit = transmit,
	.poll = av_receiver_poll,
	.arming = av_receiver_arming,
	.describe_path = av_describe_path,
	.block_changed = av_daemon_client_want_block,
	.group_changed = group_changed,
};
