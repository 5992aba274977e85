/*
 * UD on the local link. A datagram always rides in the completion ring, and the consumer claims its
 * receive: a queue with many senders then needs no claim to be recovered. A datagram that needs
 * the engine of a stopped process goes into a backlog, so that it delays no other.
 */
#include "link/local/backlog.h"
#include "link/local/connection.h"
#include "link/local/groups.h"
#include "wire/envelope.h"

enum {
	HEADER_BYTES = 12 + 8, /* the base and the datagram transport headers */
	IMMEDIATE_BYTES = 4,
	NEXT_HEADER_INFINIBAND = 0x1b,
	/* On Ethernet, the service level of a completion tells the kind of packet. */
	SL_ROCE_V1 = 0,
	SL_IPV6 = 1,
	SL_IPV4 = 2,
};

#define QKEY_OF_QP (1U << 31)

static bool is_roce_v2(const struct av_route *route)
{
	return route->port->ethernet &&
	       av_port_gids(route->port)[route->attr.grh.sgid_index].type == IBV_GID_TYPE_ROCE_V2;
}

static void build_grh(const struct av_route *route, const struct ibv_send_wr *wr, uint32_t length,
		      bool roce_v2, struct ibv_grh *grh)
{
	const struct ibv_global_route *global = &route->attr.grh;
	size_t packet = HEADER_BYTES + (wr->opcode == IBV_WR_SEND_WITH_IMM ? IMMEDIATE_BYTES : 0) +
			av_align_up(length, 4) + AV_ICRC_BYTES;

	if (roce_v2) {
		av_envelope_grh(&(struct av_envelope){.source = route->sgid,
						      .dest = global->dgid,
						      .traffic_class = global->traffic_class,
						      .hop_limit = global->hop_limit
									   ? global->hop_limit
									   : AV_DEFAULT_HOP_LIMIT},
				packet, grh);
		return;
	}
	*grh = (struct ibv_grh){
		.version_tclass_flow = htobe32(6U << 28 | (uint32_t)global->traffic_class << 20 |
					       (global->flow_label & 0xfffff)),
		.paylen = htobe16((uint16_t)packet),
		.next_hdr = NEXT_HEADER_INFINIBAND,
		.hop_limit = global->hop_limit,
		.sgid = route->sgid,
		.dgid = global->dgid,
	};
}

/* Whether a receive is left for one more datagram, once those in the completion ring have had
 * theirs. */
static bool has_credit(struct av_remote *remote, enum av_need *need, struct av_cause *cause)
{
	if (likely(remote->credit))
		return true;
	const struct av_rq_record *rq = remote->rq.record;
	uint32_t backlog = av_producer_backlog(remote->producer), head = av_acquire(&rq->head);
	int32_t left = (int32_t)(av_acquire(&rq->tail) - head - backlog);

	if (left > 0) {
		remote->credit = (uint32_t)left;
		return true;
	}
	if (backlog || rq->lazy)
		*need = AV_NEED_COLLECTION;
	return backlog ? av_remote_busy(remote, cause)
		       : av_refuse(cause, NO_RECEIVE, remote->number, 0, 0,
				   remote->rq.tickets != NULL);
}

static bool publish(struct av_local_datagram *datagram, struct av_remote *remote,
		    enum av_need *need, struct av_cause *cause)
{
	struct av_entry_head *head = &datagram->head;
	struct av_hazard *slot = av_hazard_slot();

	head->number = remote->number;
	head->incarnation = remote->incarnation;
	if (!av_remote_enter(remote, slot, 0))
		return false;
	bool done = av_producer_publish(remote->producer, head,
					head->flags & AV_ENTRY_GRH ? &datagram->grh : NULL,
					&datagram->payload, cause);

	av_hazard_leave(slot);
	if (done) {
		remote->credit--;
		av_producer_wake(remote->producer, remote->peer, head);
	} else if (cause->code == AV_NO_CAUSE) {
		*need = AV_NEED_COLLECTION;
		av_remote_busy(remote, cause);
	}
	return done;
}

bool av_datagram_offer(struct av_local_datagram *datagram, struct av_remote *remote,
		       uint32_t number, enum av_need *need, struct av_cause *cause)
{
	struct av_message message = {.type = IBV_QPT_UD, .qkey = datagram->qkey};

	cause->code = AV_NO_CAUSE;
	*need = AV_NEED_NOTHING;
	return av_remote_find(remote, number, need, cause) &&
	       av_remote_check_path(remote, datagram->source, datagram->route, cause) &&
	       av_responder_admit(&(struct av_target){.qp = remote->record}, &message, NULL,
				  cause) &&
	       av_remote_open(remote, need, cause) && has_credit(remote, need, cause) &&
	       publish(datagram, remote, need, cause);
}

static void describe(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
		     struct av_local_datagram *datagram)
{
	const struct av_route *route = datagram->route = &av_ah(wr->wr.ud.ah)->route;
	struct av_entry_head *head = &datagram->head;

	datagram->source = qp->port;
	datagram->qkey = wr->wr.ud.remote_qkey & QKEY_OF_QP ? qp->attr.qkey : wr->wr.ud.remote_qkey;
	datagram->payload = av_wr_buffers(qp, wr, false);
	/* The consumer claims the receive, so the slot is free to carry the PSN. */
	*head = av_entry_for(qp, &av_local_qp(qp)->target, wr, length, qp->attr.sq_psn);
	head->other = qp->ibv.qp_num;
	head->flags |= AV_ENTRY_DATAGRAM | AV_ENTRY_CARRIES;
	head->sl = route->attr.sl;
	if (route->attr.is_global) {
		head->flags |= AV_ENTRY_GRH;
		build_grh(route, wr, length, is_roce_v2(route), &datagram->grh);
	}
	if (is_roce_v2(route))
		head->sl = av_gid_is_ipv4(&route->sgid) ? SL_IPV4 : SL_IPV6;
	else if (route->port->ethernet)
		head->sl = SL_ROCE_V1;
}

static enum av_step send_to(struct av_qp *qp, uint32_t number, const struct ibv_send_wr *wr,
			    uint32_t length, struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	uint32_t hash = number + number / AV_NUMBERS_PER_BLOCK;
	uint32_t *starved = &connection->datagrams->starved[hash % AV_STARVED_TARGETS];
	struct av_remote *remote = &connection->others[hash % AV_DATAGRAM_REMOTES];
	struct av_local_datagram datagram;
	bool queueing = av_backlog_holds(number);
	enum av_step step = AV_STEP_DONE;
	unsigned changes = 0;

	describe(qp, wr, length, &datagram);
	while (!queueing && step == AV_STEP_DONE &&
	       !av_datagram_offer(&datagram, remote, number, &connection->wait.need, cause)) {
		remote->starved = *starved == number;
		step = av_local_wait(qp, remote, wr, &changes, cause);
		queueing = step == AV_STEP_FAILED && cause->code == AV_CAUSE_PEER_STOPPED;
	}
	if (step == AV_STEP_WAIT)
		return step;
	av_local_end_wait(qp, wr, step == AV_STEP_DONE);
	if (queueing)
		return av_backlog_add(number, &datagram, cause) ? AV_STEP_DONE : AV_STEP_FAILED;
	if (step == AV_STEP_FAILED && cause->code == AV_CAUSE_NO_RECEIVE)
		*starved = number;
	else if (*starved == number)
		*starved = 0;
	return step;
}

/* If one member misses its copy, the send still succeeds. */
static enum av_step send_to_group(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
				  struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	const union ibv_gid *group = &av_ah(wr->wr.ud.ah)->route.attr.grh.dgid;

	for (uint32_t number; (number = av_group_next(group, &connection->moved));
	     connection->moved++)
		if (!(qp->blocks_own_multicast && number == qp->ibv.qp_num) &&
		    send_to(qp, number, wr, length, cause) == AV_STEP_WAIT)
			return AV_STEP_WAIT;
	connection->moved = 0;
	return AV_STEP_DONE;
}

enum av_step av_local_send_datagram(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
				    struct av_cause *cause)
{
	const struct av_route *route = &av_ah(wr->wr.ud.ah)->route;

	if (route->multicast)
		return send_to_group(qp, wr, length, cause);
	if (route->dest_port)
		return send_to(qp, wr->wr.ud.remote_qpn & AV_NUMBER_MASK, wr, length, cause);
	av_route_refuse(route, cause);
	return AV_STEP_FAILED;
}
