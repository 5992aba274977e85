/* Runs a request of a connected QP: every check that the two adapters would make, then the work. */
#include "link/local/connection.h"
#include "topology/ports.h"

/* READs that follow each other this closely would be on a wire together. */
#define FETCH_GAP (20 * AV_MICROSECOND)
#define HALF_OF_PSNS (1U << 23)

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
	av_local_drop_errand(connection);
	connection->claim.held = connection->invalidated = false;
	connection->moved = 0;
}

void av_local_abandon(struct av_local_qp *connection)
{
	drop_progress(connection);
	connection->wait.since = 0;
	connection->cut_off = false;
}

static bool check_pairing(const struct av_qp *qp, const struct av_remote *target,
			  struct av_cause *cause)
{
	const struct av_record *record = target->record;
	enum ibv_qp_type type = qp->ibv.qp_type;

	if (record->type != (type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : type))
		return av_refuse(cause, PEER_TYPE, target->number, type, record->type);
	if (!av_qp_is_reliable(qp))
		return true;
	/* The acknowledgements go where the target was told to send them. */
	if (record->dest_qp != qp->ibv.qp_num)
		return av_refuse(cause, PEER_ELSEWHERE, target->number, qp->ibv.qp_num,
				 record->dest_qp);
	if (record->dest_port != qp->attr.port_num &&
	    !(record->dest_port && av_port(qp->attr.port_num)->ethernet))
		return av_refuse(cause, PEER_RETURN_PATH, target->number, qp->attr.port_num,
				 record->dest_port);
	return true;
}

static bool find_target(struct av_qp *qp, struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	struct av_remote *target = &connection->target;

	if (!qp->route.dest_port)
		return av_route_refuse(&qp->route, cause);
	if (!av_remote_find(target, qp->attr.dest_qp_num, &connection->wait.need, cause) ||
	    !av_remote_check_path(target, qp, &qp->route, cause) ||
	    !av_rule_ready(target->record, cause) || !check_pairing(qp, target, cause))
		return false;
	if (unlikely(av_load(&target->record->state) == IBV_QPS_RTR)) {
		struct av_hazard *slot = av_hazard_slot();

		if (!av_remote_enter(target, slot, 0))
			return false;
		bool first = av_rule_establishes(target->record);

		av_hazard_leave(slot);
		if (first)
			av_note_send(target->peer,
				     &(struct av_note){.kind = AV_NOTE_ESTABLISHED,
						       .number = target->number,
						       .incarnation = target->incarnation});
	}
	return true;
}

static bool find_xrc_srq(struct av_local_qp *connection, uint32_t number, struct av_cause *cause)
{
	struct av_remote *srq = connection->queue;

	if (srq->number != number && connection->unplaced && srq->known) {
		if (av_remote_find(srq, srq->number, &connection->wait.need, cause) &&
		    !av_local_await_placement(connection, cause))
			return false;
		connection->unplaced = false;
	}
	cause->code = AV_NO_CAUSE;
	bool found = av_remote_find(srq, number, &connection->wait.need, cause);

	if (!found && (cause->code == AV_NO_CAUSE || cause->code == AV_CAUSE_PEER_STOPPED))
		return false;
	return av_rule_xrc(connection->target.record, found ? srq->record : NULL, number, cause);
}

/* *duplicate is set if the target takes the request for one that it has served before. */
static bool check_sequence(const struct av_qp *qp, const struct ibv_send_wr *wr, bool *duplicate,
			   struct av_cause *cause)
{
	const struct av_remote *target = &av_local_qp(qp)->target;
	uint32_t expected = av_load(&target->record->expected_psn);
	uint32_t ahead = (qp->attr.sq_psn - expected) & AV_PSN_MASK;

	*duplicate = false;
	if (likely(!ahead) || !av_qp_is_reliable(qp))
		return true;
	if (ahead < HALF_OF_PSNS)
		return av_refuse(cause, PSN_AHEAD, target->number, qp->attr.sq_psn, expected);
	*duplicate = true;
	av_refuse(cause, PSN_BEHIND, target->number, qp->attr.sq_psn, expected);
	return !av_opcode_in(wr->opcode, AV_ATOMICS);
}

static bool check_mtu(const struct av_qp *qp, uint32_t length, struct av_cause *cause)
{
	const struct av_remote *target = &av_local_qp(qp)->target;
	enum ibv_mtu ours = qp->attr.path_mtu, theirs = target->record->mtu % 8;

	if (likely(ours == theirs) || length <= av_mtu_bytes(AV_MIN(ours, theirs)))
		return true;
	return av_refuse(cause, MTU_MISMATCH, target->number, ours, theirs, length);
}

/* Adapters keep both depths as powers of two, and a requester's is at least 1. */
static uint32_t fetch_depth(const struct av_remote *target)
{
	return av_power_of_two(target->record->max_dest_rd_atomic);
}

static bool may_exceed_depth(const struct av_qp *qp, const struct av_remote *target)
{
	return av_power_of_two(qp->attr.max_rd_atomic) > fetch_depth(target);
}

static bool check_depth(struct av_qp *qp, struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	const struct av_remote *target = &connection->target;

	if (likely(!may_exceed_depth(qp, target)) || connection->moved || connection->errand.parcel)
		return true;
	if (connection->fetches.retired != av_load(&qp->sq.retired) ||
	    av_now() - connection->fetches.last > FETCH_GAP)
		connection->fetches.count = 0;
	return connection->fetches.count < fetch_depth(target) ||
	       av_refuse(cause, READ_DEPTH, target->number, target->record->max_dest_rd_atomic,
			 connection->fetches.count + 1);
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
	if (av_opcode_in(wr->opcode, AV_ATOMICS))
		return (struct av_request){IBV_ACCESS_REMOTE_ATOMIC, wr->wr.atomic.rkey,
					   wr->wr.atomic.remote_addr, length, 0};
	return (struct av_request){wr->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ
								  : IBV_ACCESS_REMOTE_WRITE,
				   wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, length, 0};
}

static bool access_memory(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
			  struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	struct av_request request = request_of(wr, length);
	struct av_key_use use =
		av_request_use(&request, connection->queue->record->pd, connection->target.number);
	bool immediate = wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	uint64_t old_value;

	if (!av_rule_request(connection->target.record, &request, cause) ||
	    (request.access != IBV_ACCESS_REMOTE_WRITE && !check_depth(qp, cause)))
		return false;
	if ((immediate && !av_local_claim(qp, cause)) ||
	    !av_local_await_placement(connection, cause))
		return false;
	if (request.access == IBV_ACCESS_REMOTE_ATOMIC)
		return av_local_atomic(qp, wr, &use, &old_value, cause) &&
		       av_wr_store_result(qp, wr, old_value, cause);
	if (connection->moved < length && !av_local_transfer(qp, wr, &use, 0, cause))
		return false;
	if (!immediate)
		return true;
	struct av_entry_head head =
		av_entry_for(qp, connection->queue, wr, length, connection->claim.slot);

	return av_local_complete_receive(qp, &head, NULL, cause);
}

static void advance_psn(struct av_qp *qp, uint32_t length, bool served)
{
	struct av_remote *target = &av_local_qp(qp)->target;
	struct av_hazard *slot = av_hazard_slot();

	qp->attr.sq_psn = (qp->attr.sq_psn + av_packets(length, qp->attr.path_mtu)) & AV_PSN_MASK;
	if (served && (av_remote_enter(target, slot, 0) || av_remote_enter_record(target, slot))) {
		av_store(&target->record->expected_psn, qp->attr.sq_psn);
		av_hazard_leave(slot);
	}
}

static bool allows_fast_path(const struct av_qp *qp)
{
	const struct av_local_qp *connection = av_local_qp(qp);
	const struct av_remote *target = &connection->target;

	return connection->queue == target && target->known &&
	       qp->attr.path_mtu == target->record->mtu;
}

static bool run(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
		struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	bool fetching = av_opcode_in(wr->opcode, AV_FETCHES), duplicate;

	if (unlikely(connection->cut_off))
		return av_refuse(cause, CUT_OFF, connection->target.number);
	/* What is sent is read first; what is fetched is stored last. */
	if ((!fetching && !av_wr_check(qp, wr, false, cause)) || !find_target(qp, cause) ||
	    !check_sequence(qp, wr, &duplicate, cause))
		return false;
	if (unlikely(duplicate) && !fetching) {
		av_local_report(qp, AV_REQUEST_DROPPED, wr, cause);
		advance_psn(qp, length, false);
		return true;
	}
	cause->code = AV_NO_CAUSE;
	if (!check_mtu(qp, length, cause) ||
	    (connection->others && !find_xrc_srq(connection, wr->qp_type.xrc.remote_srqn, cause)))
		return false;
	if (connection->incarnation != connection->queue->incarnation) {
		drop_progress(connection);
		connection->incarnation = connection->queue->incarnation;
	}
	if (!(av_opcode_in(wr->opcode, AV_SENDS) ? av_local_send : access_memory)(qp, wr, length,
										  cause))
		return false;
	advance_psn(qp, length, !duplicate);
	if (fetching)
		count_fetch(qp);
	connection->target.starved = false;
	connection->fast = !duplicate && allows_fast_path(qp);
	connection->plain_entry = av_entry_for(qp, &connection->target,
					       &(struct ibv_send_wr){.opcode = IBV_WR_SEND}, 0, 0);
	connection->fast_fetches = connection->fast &&
				   connection->target.record->max_dest_rd_atomic &&
				   !may_exceed_depth(qp, &connection->target);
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
	cause->code = AV_NO_CAUSE;
	if (connection->claim.held && queue->known && queue->rq.record) {
		struct av_entry_head head = av_entry_for(qp, queue, wr, 0, connection->claim.slot);

		head.flags = AV_ENTRY_FAILED;
		head.immediate = note.cause.code;
		note.has_receive = true;
		note.wr_id = av_receive_at(&queue->rq, head.slot)->wr_id;
		if (!av_local_complete_receive(qp, &head, NULL, cause))
			return false;
		if (av_remote_enter_record(target, slot))
			announce_refusal(target, slot, &note);
		else
			av_note_send(target->peer, &note);
	} else if (av_remote_enter(target, slot, 0)) {
		announce_refusal(target, slot, &note);
	} else {
		return false;
	}
	*cause = note.cause;
	return true;
}

void av_local_fail_responder(struct av_qp *qp, const struct av_cause *cause)
{
	struct av_remote *target = &av_local_qp(qp)->target;
	struct av_hazard *slot = av_hazard_slot();
	struct av_cause silence;

	if (target->peer && !av_on_engine_thread())
		av_peer_await(target->peer, av_now() + 20 * AV_MILLISECOND);
	if (find_target(qp, &silence) && av_remote_enter_record(target, slot)) {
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
		if (av_outcome(cause).status != IBV_WC_RETRY_EXC_ERR)
			return AV_STEP_FAILED;
		connection->refusal =
			*cause; /* it has sent no NAK, so only the timeout will tell */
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

	if (qp->ibv.qp_type == IBV_QPT_UD)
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
	av_local_abandon(connection);
	connection->refusal.code = AV_NO_CAUSE;
	return step;
}
