/* A QP's attributes, and what happens as it changes state. */
#include <errno.h>

#include "device/dc.h"
#include "device/hooks.h"
#include "device/late_side.h"
#include "device/object.h"
#include "device/receive.h"
#include "device/sq.h"
#include "device/transitions.h"

#define HIGHEST_RATE 23 /* 800 Gb/s */

/* Waits for senders that are still acting on the record's old contents. */
static void revoke_record(struct av_qp *qp)
{
	atomic_fetch_add(&qp->record->revocations, 1);
	av_revoke(qp->ibv.qp_num, 0);
}

void av_qp_set_state(struct av_qp *qp, enum ibv_qp_state state)
{
	/* The fast path takes for granted that a request may have one buffer. */
	bool fast = state == IBV_QPS_RTS && !av_load(&av_watching) && qp->attr.cap.max_send_sge;

	qp->fast_path = fast ? qp->link->fast_path : NULL;
	if (fast && qp->type == AV_QPT_DCI)
		qp->fast_path = av_dci_fast_path;
	av_store(&qp->state, state);
}

/* What has arrived by now is completed; nothing arrives or leaves afterwards. */
static void stop(struct av_qp *qp, enum ibv_qp_state state)
{
	bool running = qp->link && av_load(&qp->state) != IBV_QPS_ERR;

	av_qp_set_state(qp, state);
	atomic_store(&qp->record->state, state);
	if (!running)
		return;
	if (qp->link->halt)
		qp->link->halt(qp);
	revoke_record(qp);

	struct av_cq *cq = av_cq(qp->ibv.recv_cq);

	if (cq) {
		av_lock(&cq->lock);
		/* An adapter placed these datagrams long ago. Their buffers may be gone by now. */
		if (state == IBV_QPS_RESET && av_qp_is_datagram(qp))
			av_record_renew(qp->record);
		av_cq_collect(cq);
	}
	qp->failed_incarnation = av_load(&qp->record->incarnation);
	av_record_renew(qp->record);
	if (cq)
		av_unlock(&cq->lock);
}

static void enter_error(struct av_qp *qp, bool failed)
{
	if (av_load(&qp->state) == IBV_QPS_ERR)
		return;
	av_store(&qp->failed, failed);
	stop(qp, IBV_QPS_ERR);
	unsigned sends = av_sq_flush(qp);

	av_watch_flushed(qp, sends, av_rq_flush(qp), failed);
	if (qp->ibv.srq)
		av_raise_event(&qp->object, IBV_EVENT_QP_LAST_WQE_REACHED);
}

void av_qp_enter_error(struct av_qp *qp)
{
	enter_error(qp, true);
}

void av_qp_notice_failure(struct av_qp *qp)
{
	if (unlikely(av_acquire(&qp->record->state) == IBV_QPS_ERR) &&
	    av_load(&qp->state) >= IBV_QPS_RTR)
		enter_error(qp, true);
}

static void purge(struct av_qp *qp, struct ibv_cq *ibv_cq)
{
	struct av_cq *cq = av_cq(ibv_cq);

	if (!cq)
		return;
	av_lock(&cq->lock);
	av_cq_purge(cq, qp->ibv.qp_num);
	if (ibv_cq == qp->ibv.recv_cq) {
		qp->receive_failed = false;
		if (qp->receives == &qp->own_rq)
			av_rq_reset(qp);
	}
	av_unlock(&cq->lock);
}

void av_qp_reset(struct av_qp *qp)
{
	av_lock(&qp->lock);
	enum ibv_qp_state from = av_load(&qp->state);
	const struct av_link *link = qp->link;
	void *link_state = qp->link_state;

	if (from != IBV_QPS_RESET) {
		stop(qp, IBV_QPS_RESET);
		av_watch_resetting(qp);
		purge(qp, qp->ibv.send_cq);
		if (qp->ibv.recv_cq != qp->ibv.send_cq)
			purge(qp, qp->ibv.recv_cq);
		av_sq_reset(qp);
	}
	qp->port = NULL;
	qp->link = NULL;
	qp->link_state = NULL;
	qp->attr = (struct ibv_qp_attr){.cap = qp->attr.cap};
	qp->route = (struct av_route){0};
	qp->ibv.state = IBV_QPS_RESET;
	av_store(&qp->failed, false);
	av_store(&qp->record->announced, 0);
	if (av_load(&av_watching) && av_list_linked(&qp->object.node))
		av_watch_modified(qp, from);
	av_unlock(&qp->lock);
	if (link && link->release)
		link->release(link_state);
}

static bool check_range(int mask, int attribute, uint64_t value, uint64_t lowest, uint64_t highest,
			struct av_cause *cause)
{
	return !(mask & attribute) || (value >= lowest && value <= highest) ||
	       av_refuse(cause, ATTRIBUTE_RANGE, (unsigned)attribute, value, highest);
}

static bool check_rate(const struct ibv_ah_attr *address, int attribute, struct av_cause *cause)
{
	return address->static_rate == IBV_RATE_MAX ||
	       check_range(attribute, attribute, address->static_rate, IBV_RATE_2_5_GBPS,
			   HIGHEST_RATE, cause);
}

static bool check_alternate_path(const struct av_device *device, const struct ibv_qp_attr *attr,
				 struct av_cause *cause)
{
	const struct av_port *port = av_port(device, attr->alt_port_num);
	struct av_route unused;

	if (!port || port->ethernet || attr->alt_ah_attr.port_num != attr->alt_port_num)
		return av_refuse(cause, ALTERNATE_PATH, attr->alt_port_num,
				 attr->alt_ah_attr.port_num);
	return av_route_resolve(device, &attr->alt_ah_attr, &unused, cause) &&
	       check_rate(&attr->alt_ah_attr, IBV_QP_ALT_PATH, cause);
}

static bool check_values(const struct av_qp *qp, const struct ibv_qp_attr *attr, int mask,
			 struct av_route *route, struct av_cause *cause)
{
	const struct av_device *device = qp->object.context->device;
	unsigned port = mask & IBV_QP_PORT ? attr->port_num : qp->attr.port_num;

	if (mask & IBV_QP_PORT && !av_port(device, port))
		return av_refuse(cause, NO_SUCH_PORT, port, device->port_count);
	if (mask & IBV_QP_AV && !av_route_resolve(device, &attr->ah_attr, route, cause))
		return false;
	if (mask & IBV_QP_AV && attr->ah_attr.port_num != port)
		return av_refuse(cause, ADDRESS_PORT, attr->ah_attr.port_num, port);
	if ((mask & IBV_QP_AV && !check_rate(&attr->ah_attr, IBV_QP_AV, cause)) ||
	    (mask & IBV_QP_ALT_PATH && !check_alternate_path(device, attr, cause)))
		return false;
	if (mask & IBV_QP_CUR_STATE && attr->cur_qp_state != av_load(&qp->state))
		return av_refuse(cause, CURRENT_STATE, attr->cur_qp_state, av_load(&qp->state));
	/* A connection cannot move between this host and the wire. */
	if (mask & IBV_QP_AV && qp->link && route->link != qp->link)
		return av_refuse(cause, UNSUPPORTED, IBV_QP_AV);
	return check_range(mask, IBV_QP_PKEY_INDEX, attr->pkey_index, 0, 0, cause) &&
	       check_range(mask, IBV_QP_PATH_MTU, attr->path_mtu, IBV_MTU_256, IBV_MTU_4096,
			   cause) &&
	       check_range(mask, IBV_QP_MAX_QP_RD_ATOMIC, attr->max_rd_atomic, 0, AV_MAX_RD_ATOMIC,
			   cause) &&
	       check_range(mask, IBV_QP_MAX_DEST_RD_ATOMIC, attr->max_dest_rd_atomic, 0,
			   AV_MAX_RD_ATOMIC, cause);
}

/* Hardware keeps only as many bits as a field has. */
#define TAKE(attribute, field, bits) \
	(void)(mask & (attribute) && (to->field = from->field & (bits)))

static void take_attributes(struct ibv_qp_attr *to, const struct ibv_qp_attr *from, int mask)
{
	TAKE(IBV_QP_ACCESS_FLAGS, qp_access_flags, AV_REMOTE_ACCESS | IBV_ACCESS_LOCAL_WRITE);
	TAKE(IBV_QP_PORT, port_num, UINT8_MAX);
	TAKE(IBV_QP_QKEY, qkey, UINT32_MAX);
	TAKE(IBV_QP_PATH_MTU, path_mtu, 7);
	TAKE(IBV_QP_TIMEOUT, timeout, 31);
	TAKE(IBV_QP_RETRY_CNT, retry_cnt, 7);
	TAKE(IBV_QP_RNR_RETRY, rnr_retry, 7);
	TAKE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer, 31);
	TAKE(IBV_QP_RQ_PSN, rq_psn, AV_PSN_MASK);
	TAKE(IBV_QP_SQ_PSN, sq_psn, AV_PSN_MASK);
	TAKE(IBV_QP_DEST_QPN, dest_qp_num, AV_NUMBER_MASK);
	TAKE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, UINT8_MAX);
	TAKE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, UINT8_MAX);
	TAKE(IBV_QP_PATH_MIG_STATE, path_mig_state, 3);
	TAKE(IBV_QP_ALT_PATH, alt_pkey_index, UINT16_MAX);
	TAKE(IBV_QP_ALT_PATH, alt_port_num, UINT8_MAX);
	TAKE(IBV_QP_ALT_PATH, alt_timeout, 31);
	if (mask & IBV_QP_AV)
		to->ah_attr = from->ah_attr;
	if (mask & IBV_QP_ALT_PATH)
		to->alt_ah_attr = from->alt_ah_attr;
}

/* True if something changed. Equal values are not stored, since senders may be reading them. */
#define PUBLISH(field, value) (record->field != (value) && (record->field = (value), true))

static bool publish_attributes(struct av_qp *qp)
{
	struct av_record *record = qp->record;
	const struct ibv_qp_attr *attr = &qp->attr;
	bool changed = PUBLISH(port, av_qp_port_id(qp));

	changed |= PUBLISH(dest_port, qp->route.dest_port);
	changed |= PUBLISH(mtu, (uint8_t)attr->path_mtu);
	changed |= PUBLISH(max_dest_rd_atomic, attr->max_dest_rd_atomic);
	changed |= PUBLISH(min_rnr_timer, attr->min_rnr_timer);
	changed |= PUBLISH(access, attr->qp_access_flags & AV_REMOTE_ACCESS);
	changed |= PUBLISH(qkey, attr->qkey);
	changed |= PUBLISH(dest_qp, attr->dest_qp_num);
	return changed;
}

static int connect_link(struct av_qp *qp)
{
	bool datagrams = av_qp_is_datagram(qp);

	if (datagrams)
		qp->attr.path_mtu = qp->port->mtu;
	if (qp->type == AV_QPT_DCT)
		qp->attr.max_dest_rd_atomic = AV_MAX_RD_ATOMIC;
	qp->link = qp->route.link ? qp->route.link : qp->port->device->local_link;
	av_store(&qp->record->expected_psn, qp->attr.rq_psn);
	return qp->link->connect ? qp->link->connect(qp) : 0;
}

/* To any state but RESET and ERR. */
static int advance(struct av_qp *qp, const struct ibv_qp_attr *attr, int mask,
		   const struct av_route *route, enum ibv_qp_state to)
{
	enum ibv_qp_state from = av_load(&qp->state);
	struct ibv_qp_attr before = qp->attr;
	uint8_t published = (uint8_t)from;

	take_attributes(&qp->attr, attr, mask);
	qp->port = av_port(qp->object.context->device, qp->attr.port_num);
	/* The address vector of a DC QP gives only fields of headers, and leads nowhere. */
	if (mask & IBV_QP_AV && !av_transport_type(qp->type)->dynamic)
		qp->route = *route;
	int error = from == IBV_QPS_INIT && to == IBV_QPS_RTR ? connect_link(qp) : 0;

	if (error) {
		qp->attr = before;
		qp->link = NULL;
		return errno = error;
	}
	if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) {
		qp->attr.en_sqd_async_notify =
			mask & IBV_QP_EN_SQD_ASYNC_NOTIFY && attr->en_sqd_async_notify;
		qp->sq.drain_at = qp->sq.posted;
	}
	if (from != to)
		qp->sq.draining = to == IBV_QPS_SQD;
	if (publish_attributes(qp) && from >= IBV_QPS_RTR)
		revoke_record(qp);
	if (to == IBV_QPS_RTR)
		av_show_to_collectors(av_cq(qp->ibv.recv_cq));
	av_qp_set_state(qp, to);
	/* A sender may have stored ERR meanwhile, and that stands. */
	atomic_compare_exchange_strong(&qp->record->state, &published, (uint8_t)to);
	if (qp->link && qp->link->modified)
		qp->link->modified(qp, from, mask);
	return 0;
}

/* A packet that came before RTR, or for the QP's last connection, must not be taken afterwards. */
static void catch_up(void)
{
	for (unsigned i = 0; i < av_link_count; i++)
		if (av_links[i]->catch_up)
			av_links[i]->catch_up();
}

int av_qp_modify(struct av_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	static const char call[] = "ibv_modify_qp";
	AV_SLOW_CALL;
	struct av_cause cause;
	struct av_route route;
	int error = 0;

	if (av_check_own(call, &qp->object) || av_begin_call(call, qp->object.context))
		return errno;
	if (qp->opened)
		return av_qp_modify_handle(qp, attr, mask);
	if (mask & IBV_QP_STATE &&
	    (attr->qp_state == IBV_QPS_ERR || attr->qp_state == IBV_QPS_RESET))
		av_qp_linger(qp);
	if (mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RTR)
		catch_up();

	av_lock(&qp->lock);
	av_qp_notice_failure(qp);
	enum ibv_qp_state from = av_load(&qp->state),
			  to = mask & IBV_QP_STATE ? attr->qp_state : from;

	if (!av_transition_check(qp->type, from, to, mask, &cause) ||
	    !check_values(qp, attr, mask, &route, &cause))
		error = av_report_call(call, "QP", &cause);
	else if (to == IBV_QPS_ERR)
		enter_error(qp, false);
	else if (to != IBV_QPS_RESET)
		error = advance(qp, attr, mask, &route, to);
	if (!error && to != IBV_QPS_RESET) {
		qp->ibv.state = to;
		if (av_load(&av_watching))
			av_watch_modified(qp, from);
		av_sq_resume(qp);
	}
	av_unlock(&qp->lock);
	if (!error && to == IBV_QPS_RESET)
		av_qp_reset(qp);
	return error;
}

int av_qp_query(struct av_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init)
{
	if (av_check_own("ibv_query_qp", &qp->object))
		return errno;
	av_lock(&qp->lock);
	*init = (struct ibv_qp_init_attr){
		.qp_context = qp->ibv.qp_context,
		.send_cq = qp->ibv.send_cq,
		.recv_cq = qp->ibv.recv_cq,
		.srq = qp->ibv.srq,
		.cap = qp->attr.cap,
		.qp_type = qp->ibv.qp_type,
		.sq_sig_all = qp->signal_all,
	};
	if (qp->opened) {
		av_qp_query_handle(qp, attr);
	} else {
		av_qp_notice_failure(qp);
		*attr = qp->attr;
		qp->ibv.state = attr->qp_state = attr->cur_qp_state = av_load(&qp->state);
		attr->sq_draining = qp->sq.draining;
		if (qp->link)
			attr->rq_psn = av_load(&qp->record->expected_psn);
	}
	av_unlock(&qp->lock);
	return 0;
}
