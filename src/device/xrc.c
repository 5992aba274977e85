/* Handles to an XRC target QP, which may live in another process. */
#include <errno.h>
#include <stdlib.h>

#include "device/object.h"
#include "os/clock.h"

/* Under av_device_lock. Those of an earlier generation were the parent's. */
static struct av_list orphans = AV_LIST_INIT(orphans);

void av_qp_keep_orphan(struct av_qp *qp)
{
	av_list_append(&orphans, &qp->object.node);
}

static struct av_qp *take_orphan(const struct av_context *closing)
{
	struct av_qp *found = NULL;

	pthread_mutex_lock(&av_device_lock);
	av_list_each(node, &orphans) {
		struct av_qp *qp = av_container(node, struct av_qp, object.node);

		if (!found && !av_inherited(&qp->object) &&
		    (qp->object.context == closing || !av_load(&qp->record->openers))) {
			av_list_remove(node);
			found = qp;
		}
	}
	pthread_mutex_unlock(&av_device_lock);
	return found;
}

void av_qp_reap_orphans(struct av_context *closing)
{
	for (struct av_qp *qp; (qp = take_orphan(closing));)
		av_qp_dismantle(qp);
}

static struct av_record *target_record(struct av_peer *peer, uint32_t number,
				       const struct av_xrcd *xrcd)
{
	struct av_record *record =
		av_load(&peer->state) == AV_PEER_UP ? av_record_find(peer->arena, number) : NULL;

	return record && av_acquire(&record->kind) == AV_RECORD_QP &&
			       record->type == IBV_QPT_XRC_RECV && record->xrcd == xrcd->id
		       ? record
		       : NULL;
}

/* False if the QP is gone, or its last handle has been closed. */
static bool count_opener(struct av_peer *peer, uint32_t number, const struct av_xrcd *xrcd,
			 int change)
{
	struct av_hazard *slot = av_hazard_slot();
	struct av_record *record;
	uint32_t epoch;

	do {
		epoch = av_epoch(peer);
		record = target_record(peer, number, xrcd);
	} while (record && !av_hazard_enter(slot, peer, epoch, number, 0));
	if (!record)
		return false;
	uint32_t openers = av_load(&record->openers);

	while (openers && !atomic_compare_exchange_weak(&record->openers, &openers,
							openers + (uint32_t)change))
		;
	av_hazard_leave(slot);
	return openers;
}

struct av_qp *av_qp_open(struct av_context *context, const struct ibv_qp_open_attr *attr)
{
	static const char call[] = "ibv_open_qp";
	const uint32_t needed =
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;

	if (av_begin_call(call, context))
		return NULL;
	if ((attr->comp_mask & needed) != needed || !attr->xrcd ||
	    attr->qp_type != IBV_QPT_XRC_RECV) {
		av_fail_call(call, "comp_mask, xrcd or qp_type", BAD_ARGUMENT, attr->comp_mask);
		return NULL;
	}
	struct av_qp *handle = av_object_new(call, AV_QP, struct av_qp, AV_MAX_QPS);

	if (!handle)
		return NULL;
	av_member_id owner = attr->qp_num <= AV_NUMBER_MASK
				     ? av_block_owner(attr->qp_num / AV_NUMBERS_PER_BLOCK)
				     : 0;
	struct av_peer *peer = owner ? av_peer_get(owner) : NULL;

	if (!peer || !av_peer_await(peer, av_now() + 2 * AV_SECOND) ||
	    !count_opener(peer, attr->qp_num, av_xrcd(attr->xrcd), 1)) {
		if (peer)
			av_peer_put(peer);
		free(handle);
		av_fail_call(call, "qp_num, which is no target QP of this XRC domain", BAD_ARGUMENT,
			     attr->qp_num);
		return NULL;
	}
	handle->ibv = (struct ibv_qp){
		.context = &context->verbs.context,
		.qp_context = attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL,
		.handle = attr->qp_num,
		.qp_num = attr->qp_num,
		.qp_type = IBV_QPT_XRC_RECV,
	};
	handle->type = IBV_QPT_XRC_RECV;
	handle->opened = true;
	handle->opened_in = peer;
	handle->xrcd = av_xrcd(attr->xrcd);
	av_list_init(&handle->groups);
	pthread_mutex_lock(&av_device_lock);
	handle->xrcd->object.users++;
	av_object_add(&handle->object, AV_QP, context);
	pthread_mutex_unlock(&av_device_lock);
	return handle;
}

int av_qp_close_handle(struct av_qp *handle)
{
	count_opener(handle->opened_in, handle->ibv.qp_num, handle->xrcd, -1);
	av_peer_put(handle->opened_in);
	pthread_mutex_lock(&av_device_lock);
	av_object_remove(&handle->object);
	handle->xrcd->object.users--;
	pthread_mutex_unlock(&av_device_lock);
	free(handle->object.watch);
	av_object_free(&handle->object, handle);
	av_qp_reap_orphans(NULL);
	return 0;
}

int av_qp_query_handle(struct av_qp *handle, struct ibv_qp_attr *attr)
{
	const struct av_record *record =
		target_record(handle->opened_in, handle->ibv.qp_num, handle->xrcd);

	*attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_ERR};
	if (record)
		*attr = (struct ibv_qp_attr){
			.qp_state = av_acquire(&record->state),
			.path_mtu = record->mtu,
			.rq_psn = av_load(&record->expected_psn),
			.dest_qp_num = record->dest_qp,
			.qp_access_flags = record->access,
			.max_dest_rd_atomic = record->max_dest_rd_atomic,
			.min_rnr_timer = record->min_rnr_timer,
			.port_num = av_port_by_id(record->port)
					    ? av_port_by_id(record->port)->number
					    : 0,
		};
	handle->ibv.state = attr->cur_qp_state = attr->qp_state;
	return 0;
}

int av_qp_modify_handle(struct av_qp *handle, const struct ibv_qp_attr *attr, int mask)
{
	struct av_qp *qp = handle->opened_in == av_self ? av_qp_get(handle->ibv.qp_num) : NULL;

	if (!qp)
		return av_fail_call("ibv_modify_qp", "modifying a QP that another process made",
				    UNSUPPORTED, handle->ibv.qp_num);
	int error = av_qp_modify(qp, attr, mask);

	handle->ibv.state = qp->ibv.state;
	av_qp_put(qp);
	return error;
}
