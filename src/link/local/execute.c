/* Runs a request of a connected QP: finds the target, asks its responder, and does the work. */
#include "link/local/connection.h"
#include "memory/access/revocable.h"
#include "topology/links.h"

/* READs that follow each other this closely would be on a wire together. */
#define FETCH_GAP (20 * AV_MICROSECOND)

void av_local_report(struct av_qp *qp, int kind, const struct ibv_send_wr *wr,
		     const struct av_cause *cause)
{
	av_watch_incident(&(struct av_incident){
		.kind = kind,
		.qp = qp,
		.wr = wr,
		.site = av_container(wr, struct av_wqe, wr)->site,
		.cause = cause,
	});
}

static void return_claim(const struct av_local_qp *connection)
{
	struct av_peer *owner = av_peer_get(connection->claim.owner);

	if (!owner)
		return;
	av_note_send(owner, &(struct av_note){.kind = AV_NOTE_RETURN,
					      .number = connection->claim.srq_number,
					      .slot = connection->claim.slot});
	av_peer_put(owner);
}

static void drop_progress(struct av_local_qp *connection)
{
	if (unlikely(connection->claim.held) && connection->claim.srq_number)
		return_claim(connection);
	av_local_drop_remote_copy(connection);
	connection->claim.held = connection->invalidated = false;
	connection->moved = 0;
}

void av_local_abandon(struct av_local_qp *connection)
{
	drop_progress(connection);
	connection->wait.since = 0;
	connection->wait.forgiven.code = AV_NO_CAUSE;
	connection->served_ahead = 0;
}

static bool find_target(struct av_qp *qp, struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	struct av_remote *target = &connection->target;

	if (!qp->route.dest_port)
		return av_route_refuse(&qp->route, cause);
	/*
	 * While a link is down, that is the reason for silence, whatever has become of the target.
	 */
	if (unlikely(av_link_changes()) &&
	    !av_path_check(qp->port, av_port_by_id(qp->route.dest_port), cause))
		return false;
	return av_remote_find(target, qp->attr.dest_qp_num, &connection->wait.need, cause) &&
	       av_remote_check_path(target, qp->port, &qp->route, cause);
}

struct local_target {
	struct av_target target;
	struct av_qp *requester;
};

static struct av_qp *requester_of(struct av_target *target)
{
	return av_container(target, struct local_target, target)->requester;
}

static bool establish(struct av_target *target)
{
	struct av_remote *remote = &av_local_qp(requester_of(target))->target;
	struct av_hazard *slot = av_hazard_slot();

	if (!av_remote_enter(remote, slot, 0))
		return false;
	bool first = av_record_establish(remote->record);

	av_hazard_leave(slot);
	if (first)
		av_note_send(remote->peer, &(struct av_note){.kind = AV_NOTE_ESTABLISHED,
							     .number = remote->number,
							     .incarnation = remote->incarnation});
	return true;
}

/* Progress belongs to one incarnation of one queue, and is void for any other. */
static void follow_queue(struct av_local_qp *connection)
{
	if (connection->incarnation != connection->queue->incarnation) {
		drop_progress(connection);
		connection->incarnation = connection->queue->incarnation;
	}
}

static bool find_srq(struct av_target *target, uint32_t number, struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(requester_of(target));
	struct av_remote *srq = connection->queue;

	if (srq->number != number && connection->unplaced && srq->known) {
		if (av_remote_find(srq, srq->number, &connection->wait.need, cause) &&
		    !av_local_await_placement(connection, cause))
			return false;
		connection->unplaced = false;
	}
	cause->code = AV_NO_CAUSE;
	target->queue = NULL;
	if (!av_remote_find(srq, number, &connection->wait.need, cause))
		return cause->code != AV_NO_CAUSE && cause->code != AV_CAUSE_PEER_STOPPED;
	follow_queue(connection);
	target->queue = srq->record;
	target->arena = srq->peer->arena;
	return true;
}

static bool claim(struct av_target *target, struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(requester_of(target));

	if (!av_local_claim(requester_of(target), cause))
		return false;
	target->rq = &connection->queue->rq;
	target->slot = connection->claim.slot;
	return true;
}

static bool may_exceed_depth(const struct av_qp *qp, const struct av_remote *target)
{
	return av_read_depth(qp->attr.max_rd_atomic) >
	       av_read_depth(target->record->max_dest_rd_atomic);
}

/* READs complete one by one here, so count those that a wire would have carried together. */
static unsigned fetches_in_flight(struct av_qp *qp, const struct ibv_send_wr *wr)
{
	struct av_local_qp *connection = av_local_qp(qp);

	if (likely(!may_exceed_depth(qp, &connection->target)) || connection->moved ||
	    connection->remote_copy.buffer)
		return 0;
	if (wr->send_flags & IBV_SEND_FENCE ||
	    connection->fetches.retired != av_load(&qp->sq.retired) ||
	    av_now() - connection->fetches.last > FETCH_GAP)
		connection->fetches.count = 0;
	return connection->fetches.count;
}

static void count_fetch(struct av_qp *qp)
{
	struct av_local_qp *connection = av_local_qp(qp);

	if (likely(!may_exceed_depth(qp, &connection->target)))
		return;
	connection->fetches.count++;
	connection->fetches.retired = av_load(&qp->sq.retired);
	connection->fetches.last = av_now();
}

static struct av_request request_of(const struct ibv_send_wr *wr, uint32_t length)
{
	uint32_t srq = wr->qp_type.xrc.remote_srqn;

	if (av_opcode_in(wr->opcode, AV_SENDS))
		return (struct av_request){0, wr->invalidate_rkey, 0, length, srq};
	if (av_opcode_in(wr->opcode, AV_ATOMICS))
		return (struct av_request){IBV_ACCESS_REMOTE_ATOMIC, wr->wr.atomic.rkey,
					   wr->wr.atomic.remote_addr, length, srq};
	return (struct av_request){wr->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ
								  : IBV_ACCESS_REMOTE_WRITE,
				   wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, length, srq};
}

static struct av_message message_of(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length)
{
	return (struct av_message){
		.request = request_of(wr, length),
		.type = qp->type,
		.source_qp = qp->ibv.qp_num,
		.source_port = qp->port->id,
		.psn = qp->attr.sq_psn,
		.dc_key = qp->dc_key,
		.mtu = qp->attr.path_mtu,
		.in_flight = av_opcode_in(wr->opcode, AV_FETCHES) ? fetches_in_flight(qp, wr) : 0,
		.takes_receive = av_opcode_in(wr->opcode,
					      AV_SENDS | AV_OPCODE_BIT(IBV_WR_RDMA_WRITE_WITH_IMM)),
		.invalidates = wr->opcode == IBV_WR_SEND_WITH_INV && !av_local_qp(qp)->invalidated,
	};
}

static bool access_memory(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
			  const struct av_admission *admission, struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	uint64_t old_value;

	if (!av_local_await_placement(connection, cause))
		return false;
	if (av_opcode_in(wr->opcode, AV_ATOMICS))
		return av_local_atomic(qp, wr, admission, &old_value, cause) &&
		       av_wr_store_result(qp, wr, old_value, cause);
	if (connection->moved < length && !av_local_transfer(qp, wr, admission, 0, cause))
		return false;
	if (wr->opcode != IBV_WR_RDMA_WRITE_WITH_IMM)
		return true;
	struct av_entry_head head =
		av_entry_for(qp, connection->queue, wr, length, connection->claim.slot);

	return av_local_complete_receive(qp, &head, NULL, cause);
}

void av_local_publish_psn(struct av_qp *qp)
{
	struct av_remote *target = &av_local_qp(qp)->target;
	struct av_hazard *slot = av_hazard_slot();
	bool stored = !target->peer || !target->record;

	while (!stored && ((target->known && av_remote_enter(target, slot, 0)) ||
			   av_remote_enter_record(target, slot))) {
		stored = av_revocable_store(slot, &target->record->expected_psn, &qp->attr.sq_psn);
		av_hazard_leave(slot);
	}
}

static void advance_psn(struct av_qp *qp, uint32_t length, bool served)
{
	qp->attr.sq_psn = (qp->attr.sq_psn + av_packets(length, qp->attr.path_mtu)) & AV_PSN_MASK;
	if (served)
		av_local_publish_psn(qp);
}

static bool allows_fast_path(const struct av_qp *qp)
{
	const struct av_local_qp *connection = av_local_qp(qp);
	const struct av_remote *target = &connection->target;

	return connection->queue == target && target->known &&
	       qp->attr.path_mtu == target->record->mtu;
}

static bool admit_and_run(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
			  struct av_cause *cause)
{
	static const struct av_target_ops ops = {establish, find_srq, claim};
	struct av_local_qp *connection = av_local_qp(qp);
	bool fetching = av_opcode_in(wr->opcode, AV_FETCHES);
	struct av_admission admission;

	/* As on hardware, a source's key is checked first, and a destination's last. */
	if ((!fetching && !av_wr_check(qp, wr, false, cause)) || !find_target(qp, cause))
		return false;
	if (connection->queue == &connection->target)
		follow_queue(connection);

	const struct av_remote *remote = &connection->target;
	struct local_target local = {
		{.ops = &ops, .arena = remote->peer->arena, .qp = remote->record}, qp};
	struct av_message message = message_of(qp, wr, length);

	/* The target acknowledges a duplicate, serves a READ again, and has no result for an
	 * atomic. */
	while (!av_responder_admit(&local.target, &message, &admission, cause)) {
		if (cause->code != AV_CAUSE_PSN_BEHIND || av_opcode_in(wr->opcode, AV_ATOMICS))
			return false;
		if (!fetching) {
			av_local_report(qp, AV_REQUEST_DROPPED, wr, cause);
			advance_psn(qp, length, false);
			return true;
		}
		message.replayed = true;
		cause->code = AV_NO_CAUSE;
	}
	if (unlikely(connection->returning) && !av_local_recall_payloads(connection, cause))
		return false;
	if (!(message.request.access ? access_memory(qp, wr, length, &admission, cause)
				     : av_local_send(qp, wr, length, &local.target, cause)))
		return false;
	advance_psn(qp, length, !message.replayed);
	if (fetching)
		count_fetch(qp);
	connection->target.starved = false;
	connection->fast = !message.replayed && allows_fast_path(qp);
	connection->plain_entry = av_entry_for(qp, &connection->target,
					       &(struct ibv_send_wr){.opcode = IBV_WR_SEND}, 0, 0);
	connection->fast_fetches = connection->fast &&
				   connection->target.record->max_dest_rd_atomic &&
				   !may_exceed_depth(qp, &connection->target);
	return true;
}

/*
 * A target that has seen a request take effect may destroy its QP or its key at once. So one that
 * its engine has carried out is not checked again, and a failed check counts only if it has not.
 */
static bool run(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
		struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	uint64_t old_value = 0;

	if (!av_local_was_served(connection, &old_value)) {
		if (admit_and_run(qp, wr, length, cause))
			return true;
		if (!av_local_was_served(connection, &old_value))
			return false;
	}
	cause->code = AV_NO_CAUSE;
	if (av_opcode_in(wr->opcode, AV_ATOMICS) && !av_wr_store_result(qp, wr, old_value, cause))
		return false;
	advance_psn(qp, length, true);
	return true;
}

static void announce_refusal(struct av_remote *target, struct av_hazard *slot,
			     const struct av_note *note)
{
	av_record_fail(target->record);
	av_hazard_leave(slot);
	av_note_send(target->peer, note);
}

static struct av_note refusal_note(const struct av_remote *target, const struct av_cause *cause)
{
	return (struct av_note){.kind = AV_NOTE_REFUSED,
				.number = target->number,
				.incarnation = target->incarnation,
				.cause = *cause};
}

/* Does to the target what its adapter would. False, as a step, if that cannot be done yet. */
static bool fail_responder(struct av_qp *qp, const struct ibv_send_wr *wr, struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	struct av_remote *target = &connection->target, *queue = connection->queue;
	struct av_note note = refusal_note(target, cause);
	struct av_hazard *slot = av_hazard_slot();

	/* An unreliable responder just drops the message, unless its own receive is at fault. */
	if (!av_qp_is_reliable(qp) &&
	    !(connection->claim.held && av_opcode_in(wr->opcode, AV_SENDS)))
		return true;
	/* A DCT stays in service, and only the receive fails. */
	bool spared = qp->type == AV_QPT_DCI;

	cause->code = AV_NO_CAUSE;
	if (connection->claim.held && queue->known && queue->rq.record) {
		struct av_entry_head head = av_entry_for(qp, queue, wr, 0, connection->claim.slot);

		head.flags = AV_ENTRY_FAILED;
		head.immediate = note.cause.code;
		note.has_receive = true;
		note.wr_id = av_receive_at(&queue->rq, head.slot)->wr_id;
		if (!av_local_complete_receive(qp, &head, NULL, cause))
			return false;
		if (!spared && av_remote_enter_record(target, slot))
			announce_refusal(target, slot, &note);
		else if (!spared)
			av_note_send(target->peer, &note);
	} else if (!spared) {
		if (!av_remote_enter(target, slot, 0))
			return false;
		announce_refusal(target, slot, &note);
	}
	*cause = note.cause;
	return true;
}

void av_local_fail_responder(struct av_qp *qp, const struct av_cause *cause)
{
	struct av_remote *target = &av_local_qp(qp)->target;
	struct av_hazard *slot = av_hazard_slot();
	struct av_cause silence;

	if (qp->type != AV_QPT_DCI && find_target(qp, &silence) &&
	    av_remote_enter_record(target, slot)) {
		struct av_note note = refusal_note(target, cause);

		announce_refusal(target, slot, &note);
	}
}

/* Decides about a run that has failed. AV_STEP_DONE means: run it again. */
static enum av_step recover(struct av_qp *qp, const struct ibv_send_wr *wr, unsigned *changes,
			    struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);

	if (av_outcome(cause).effect == AV_EFFECT_NAK && fail_responder(qp, wr, cause)) {
		if (av_outcome(cause).status != IBV_WC_RETRY_EXC_ERR || qp->type == AV_QPT_DCI)
			return AV_STEP_FAILED;
		/* The responder sends no NAK for this, so only the timeout ends the request. */
		connection->refusal = *cause;
	}
	enum av_step step = av_local_wait(qp, connection->queue, wr, changes, cause);

	if (step == AV_STEP_FAILED && connection->refusal.code != AV_NO_CAUSE &&
	    av_outcome(cause).effect != AV_EFFECT_LOCAL)
		*cause = connection->refusal;
	return step;
}

enum av_step av_local_execute(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
			      struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	enum av_step step = AV_STEP_DONE;
	unsigned changes = 0;

	if (!av_transport_type(qp->type)->connected)
		return av_local_send_datagram(qp, wr, length, cause);
	connection->fast = false;
	do {
		cause->code = AV_NO_CAUSE;
		connection->wait.need = AV_NEED_NOTHING;
	} while (!run(qp, wr, length, cause) &&
		 (step = recover(qp, wr, &changes, cause)) == AV_STEP_DONE);
	if (step == AV_STEP_WAIT)
		return step;
	if (step == AV_STEP_FAILED && !av_qp_is_reliable(qp))
		advance_psn(qp, length, false);
	drop_progress(connection);
	av_local_end_wait(qp, wr, step == AV_STEP_DONE);
	connection->refusal.code = AV_NO_CAUSE;
	return step;
}
