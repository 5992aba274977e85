/* Making and destroying queue pairs. */
#include <errno.h>
#include <stdlib.h>

#include "device/chaos/chaos.h"
#include "device/dc.h"
#include "device/hooks.h"
#include "device/late_side.h"
#include "device/object.h"
#include "device/receive.h"
#include "device/sq.h"
#include "wire/mlx5_wqe.h"

enum {
	INLINE_HEADER = 4,
	WQE_UNIT = 64
};

static int check_limits(const char *call, const struct ibv_qp_cap *cap, bool own_receives)
{
	const struct {
		const char *name;
		uint32_t value, limit;
	} limits[] = {
		{"max_send_wr", cap->max_send_wr, AV_MAX_WR},
		{"max_send_sge", cap->max_send_sge, AV_MAX_SGE},
		{"max_inline_data", cap->max_inline_data, AV_MAX_INLINE},
		{"max_recv_wr", own_receives ? cap->max_recv_wr : 0, AV_MAX_WR},
		{"max_recv_sge", own_receives ? cap->max_recv_sge : 0, AV_MAX_SGE},
	};

	for (size_t i = 0; i < AV_COUNT(limits); i++)
		if (limits[i].value > limits[i].limit)
			return av_fail_call(call, limits[i].name, OVER_LIMIT, limits[i].value,
					    limits[i].limit);
	return 0;
}

static int check_attr(const char *call, const struct av_context *context,
		      const struct av_qp_attr *attr)
{
	const struct ibv_qp_init_attr_ex *init = &attr->init;
	const struct av_transport_type *type = av_transport_type(av_qp_attr_type(attr));

	if (init->qp_type == IBV_QPT_RAW_PACKET || av_qp_attr_type(attr) == IBV_QPT_DRIVER)
		return av_fail_call(call, "qp_type", UNSUPPORTED, init->qp_type);
	if (!type->peer || (type->dynamic && !attr->dc.type))
		return av_fail_call(call, "qp_type", BAD_ARGUMENT, init->qp_type);
	if (type->dynamic && !av_device_has_dc(context->device))
		return av_fail_call(call, NULL, DC_WITH_NET, 0);
	if (attr->dc.type == AV_QPT_DCT && !init->srq)
		return av_fail_call(call, "srq", NULL_ARGUMENT, 0);
	if (type->in_xrc_domain)
		return init->comp_mask & IBV_QP_INIT_ATTR_XRCD && init->xrcd
			       ? av_check_usable(call, context, &av_xrcd(init->xrcd)->object)
			       : av_fail_call(call, "xrcd", BAD_ARGUMENT, 0);
	if (!(init->comp_mask & IBV_QP_INIT_ATTR_PD) || !init->pd)
		return av_fail_call(call, "pd", BAD_ARGUMENT, 0);
	if (!init->send_cq || (type->receives && !init->recv_cq))
		return av_fail_call(call, init->send_cq ? "recv_cq" : "send_cq", BAD_ARGUMENT, 0);
	if (av_check_same_device(call, context, &av_pd(init->pd)->object) ||
	    av_check_usable(call, context, &av_cq(init->send_cq)->object) ||
	    (type->receives && av_check_usable(call, context, &av_cq(init->recv_cq)->object)))
		return errno;
	if (type->receives && init->srq) {
		if (av_check_usable(call, context, &av_srq(init->srq)->object))
			return errno;
		if (av_srq(init->srq)->xrcd)
			return av_fail_call(call, "srq, which is an XRC SRQ", BAD_ARGUMENT,
					    init->srq->handle);
	}
	return check_limits(call, &init->cap, type->receives && !init->srq);
}

static uint32_t granted_depth(uint32_t wanted)
{
	return wanted ? av_power_of_two(wanted) : 0;
}

static bool make_queues(struct av_qp *qp, const struct av_qp_attr *attr)
{
	const struct ibv_qp_cap *wanted = &attr->init.cap;
	struct ibv_qp_cap *cap = &qp->attr.cap;

	if (qp->ibv.srq)
		qp->receives = &av_srq(qp->ibv.srq)->rq;
	if (!qp->opcodes)
		return true;
	cap->max_send_wr = wanted->max_send_wr;
	cap->max_send_sge = wanted->max_send_sge;
	cap->max_inline_data = wanted->max_inline_data;
	if (!attr->exact_sizes) {
		cap->max_send_wr = granted_depth(wanted->max_send_wr);
		cap->max_inline_data =
			(uint32_t)av_align_up(wanted->max_inline_data + INLINE_HEADER, WQE_UNIT) -
			INLINE_HEADER;
	}
	if (!qp->ibv.srq && av_transport_type(qp->type)->receives) {
		qp->receives = &qp->own_rq;
		qp->own_rq.refill = attr->refill;
		qp->own_rq.owner = &qp->object;
		if (!av_rq_create(&qp->own_rq, granted_depth(wanted->max_recv_wr),
				  wanted->max_recv_sge, false, qp->pd_number))
			return false;
		/* The queue may have room for more than a ConnectX's. */
		qp->own_rq.max_sge =
			AV_MIN(qp->own_rq.max_sge, av_power_of_two(wanted->max_recv_sge));
		cap->max_recv_wr = qp->own_rq.capacity;
		cap->max_recv_sge = cap->max_recv_wr ? qp->own_rq.max_sge : 0;
	}
	return av_sq_create(qp);
}

static void count_uses(struct av_qp *qp, int change)
{
	struct av_object *used[] = {
		qp->ibv.pd ? &av_pd(qp->ibv.pd)->object : NULL,
		qp->ibv.send_cq ? &av_cq(qp->ibv.send_cq)->object : NULL,
		qp->ibv.recv_cq ? &av_cq(qp->ibv.recv_cq)->object : NULL,
		qp->ibv.srq ? &av_srq(qp->ibv.srq)->object : NULL,
		qp->xrcd ? &qp->xrcd->object : NULL,
	};

	for (size_t i = 0; i < AV_COUNT(used); i++)
		if (used[i])
			used[i]->users += (unsigned)change;
}

static bool enlist(struct av_qp *qp, struct av_context *context)
{
	qp->object.kind = AV_QP;
	pthread_mutex_lock(&av_device_lock);
	av_lock(&qp->lock);
	struct av_record *record = qp->record = av_record_allocate(&qp->object);

	if (record) {
		qp->ibv.handle = qp->ibv.qp_num = record->number;
		record->type = (uint8_t)qp->type;
		record->pd = qp->pd_number;
		record->rq = qp->receives ? av_arena_offset(qp->receives->view.record) : 0;
		record->cq = qp->ibv.recv_cq ? av_arena_offset(av_cq(qp->ibv.recv_cq)->record) : 0;
		record->srq_number = qp->ibv.srq ? qp->ibv.srq->handle : 0;
		if (qp->xrcd)
			record->xrcd = qp->xrcd->id;
		else
			record->dc_key = qp->dc_key;
		av_store(&record->openers, 1);
		av_release(&record->kind, AV_RECORD_QP);
	}
	av_unlock(&qp->lock);
	if (record) {
		count_uses(qp, 1);
		av_object_add(&qp->object, AV_QP, context);
	}
	pthread_mutex_unlock(&av_device_lock);
	return record;
}

static void free_qp(struct av_qp *qp)
{
	if (qp->chaos)
		av_chaos_destroy(qp);
	av_rq_destroy(&qp->own_rq);
	free(qp->sq.ring);
	free(qp->object.watch);
	av_object_free(&qp->object, qp);
}

struct av_qp *av_qp_create(struct av_context *context, struct av_qp_attr *attr)
{
	static const char call[] = "ibv_create_qp";
	struct ibv_qp_init_attr_ex *init = &attr->init;
	const struct av_transport_type *type = av_transport_type(av_qp_attr_type(attr));

	if (av_begin_call(call, context) || check_attr(call, context, attr))
		return NULL;
	if (type->in_xrc_domain)
		av_qp_reap_orphans(NULL);
	struct av_qp *qp = av_object_new(call, AV_QP, struct av_qp, AV_MAX_QPS);

	if (!qp)
		return NULL;
	qp->ibv = (struct ibv_qp){
		.context = &context->verbs.context,
		.qp_context = init->qp_context,
		.pd = type->in_xrc_domain ? NULL : init->pd,
		.send_cq = type->opcodes ? init->send_cq : NULL,
		.recv_cq = type->receives ? init->recv_cq : NULL,
		.srq = type->receives ? init->srq : NULL,
		.qp_type = init->qp_type,
	};
	qp->xrcd = type->in_xrc_domain ? av_xrcd(init->xrcd) : NULL;
	qp->pd_number = qp->ibv.pd ? qp->ibv.pd->handle : 0;
	qp->type = av_qp_attr_type(attr);
	qp->dc_key = attr->dc.key;
	qp->opcodes = type->opcodes;
	qp->signal_all = init->sq_sig_all;
	qp->blocks_own_multicast = init->create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
	qp->self_retiring = attr->self_retiring;
	qp->timer.expired = av_sq_expired;
	qp->object.provider = attr->provider;
	av_list_init(&qp->groups);
	if (!make_queues(qp, attr) || (av_chaos && !av_chaos_create(qp)) || !enlist(qp, context)) {
		free_qp(qp);
		av_fail_call(call, "QP", EXHAUSTED, AV_MAX_QPS);
		return NULL;
	}
	if (av_load(&av_watching) && !attr->exact_sizes)
		av_watch_sizes(&qp->object, &init->cap, av_wqe_header_bytes(init));
	init->cap = qp->attr.cap;
	return qp;
}

void av_qp_dismantle(struct av_qp *qp)
{
	av_qp_reset(qp);
	av_release(&qp->record->kind, AV_RECORD_DESTROYED);
	av_record_withdraw(qp->record);
	if (qp->ibv.recv_cq) {
		/* Whoever collects finds a QP without a reference, but under this lock. */
		av_lock(&av_cq(qp->ibv.recv_cq)->lock);
		av_unlock(&av_cq(qp->ibv.recv_cq)->lock);
	}
	av_timer_cancel(&qp->timer);
	av_object_await_events("ibv_destroy_qp", &qp->object);
	pthread_mutex_lock(&av_device_lock);
	av_record_free(qp->record);
	count_uses(qp, -1);
	pthread_mutex_unlock(&av_device_lock);
	free_qp(qp);
}

/* Under av_device_lock. An XRC target outlives its maker's handle while others are open. */
static bool becomes_orphan(struct av_qp *qp)
{
	if (!qp->xrcd || atomic_fetch_sub(&qp->record->openers, 1) == 1)
		return false;
	qp->xrcd->object.users--;
	qp->xrcd = NULL;
	av_qp_keep_orphan(qp);
	return true;
}

int av_qp_destroy(struct av_qp *qp)
{
	AV_SLOW_CALL;

	if (av_inherited(&qp->object))
		return 0;
	if (qp->opened)
		return av_qp_close_handle(qp);
	av_qp_linger(qp);
	pthread_mutex_lock(&av_device_lock);
	if (!av_list_empty(&qp->groups)) {
		pthread_mutex_unlock(&av_device_lock);
		return av_fail_call("ibv_destroy_qp", NULL, STILL_ATTACHED, 0);
	}
	av_object_remove(&qp->object);
	bool kept = becomes_orphan(qp);

	pthread_mutex_unlock(&av_device_lock);
	if (!kept)
		av_qp_dismantle(qp);
	return 0;
}
