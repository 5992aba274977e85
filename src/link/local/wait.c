/* How long a request waits for its target, and what it does meanwhile. */
#include "link/local/connection.h"

/* Waits this short are spent in the call. Hardware takes longer than this to notice anything. */
#define SPIN (20 * AV_MICROSECOND)
#define STREAM_PAUSE (3 * AV_MICROSECOND)
/* The first request of a connection waits in the call, as the program may not call us again. */
#define INTRODUCTION (20 * AV_MILLISECOND)
#define SHORTEST_RETRY (200 * AV_MICROSECOND)
#define LONGEST_RETRY (10 * AV_MILLISECOND)

/* Adapters have a floor under their timeout. */
#define SHORTEST_TIMEOUT (50 * AV_MILLISECOND)
/* A process that is slow or swapped out is no failure of the network. */
#define SHORTEST_FOR_ENGINE (2 * AV_SECOND)
/* A timeout of 0 is endless, but nobody's peers wait for the dead for ever. */
#define LONGEST_FOR_DEAD (4 * AV_SECOND)
/* We outrun a receiver that would keep pace with a wire. */
#define SHORTEST_RNR (100 * AV_MICROSECOND)
#define UNRELIABLE_RNR (10 * AV_MILLISECOND)
#define LAZY_RNR (100 * AV_MILLISECOND)
#define ENDLESS_RNR_RETRY 7
/* A target whose epoch moves this often in a row is waited for, like a busy one. */
#define MAX_CHANGES 64

static uint64_t timeout_of(const struct av_qp *qp)
{
	uint64_t once = av_ack_timeout(qp->attr.timeout);

	return once == AV_NEVER ? AV_NEVER
				: AV_MAX(once * (qp->attr.retry_cnt + 1U), SHORTEST_TIMEOUT);
}

static uint64_t rnr_timeout(const struct av_qp *qp, const struct av_local_qp *connection)
{
	uint64_t floor = connection->wait.need == AV_NEED_COLLECTION ? LAZY_RNR : SHORTEST_RNR;

	if (!av_qp_is_reliable(qp))
		return AV_MAX(floor, UNRELIABLE_RNR);
	if (qp->attr.rnr_retry == ENDLESS_RNR_RETRY)
		return AV_NEVER;
	return AV_MAX(floor,
		      qp->attr.rnr_retry * av_rnr_delay(connection->target.record->min_rnr_timer));
}

static uint64_t time_limit(const struct av_qp *qp, const struct av_remote *remote,
			   const struct av_cause *cause)
{
	bool reliable = av_qp_is_reliable(qp);

	if (!reliable && remote->starved)
		return 0;
	switch (cause->code) {
	case AV_CAUSE_NO_RECEIVE:
		return rnr_timeout(qp, av_local_qp(qp));
	case AV_CAUSE_PEER_STOPPED:
		return reliable ? AV_MAX(timeout_of(qp), SHORTEST_FOR_ENGINE) : SHORTEST_FOR_ENGINE;
	case AV_CAUSE_PEER_EXITED:
		return reliable ? AV_MIN(timeout_of(qp), LONGEST_FOR_DEAD) : 0;
	case AV_CAUSE_CUT_OFF:
		return 0;
	default:
		return reliable ? timeout_of(qp) : 0;
	}
}

/* The reasons for silence may change while one timeout runs. */
static enum av_cause_code kind_of_wait(const struct av_cause *cause)
{
	return cause->code == AV_CAUSE_NO_RECEIVE || cause->code == AV_CAUSE_PEER_STOPPED
		       ? cause->code
		       : AV_CAUSE_PEER_STATE;
}

static bool spins(const struct av_local_qp *connection, uint64_t waited)
{
	if (connection->wait.code == AV_CAUSE_PEER_STATE ||
	    connection->wait.need == AV_NEED_ANSWER || av_on_engine_thread())
		return false;
	return waited < (connection->wait.need == AV_NEED_INTRODUCTION ? INTRODUCTION : SPIN);
}

/* Polling the line that a streaming receiver is refilling would slow it down further. */
static void leave_alone(const struct av_remote *remote, uint64_t now)
{
	bool streaming = remote->producer && av_load(&remote->producer->streaming);

	do
		av_cpu_relax();
	while (streaming && av_now() < now + STREAM_PAUSE);
}

static void nudge(struct av_qp *qp, const struct av_remote *remote, const struct av_cause *cause)
{
	if (av_local_qp(qp)->wait.need == AV_NEED_COLLECTION)
		av_note_send(remote->peer,
			     &(struct av_note){.kind = AV_NOTE_COLLECT, .number = remote->number});
	else if (cause->code == AV_CAUSE_NO_RECEIVE && av_qp_is_reliable(qp))
		av_watch_rnr(qp);
}

static enum av_step wait_for(struct av_qp *qp, struct av_remote *remote,
			     const struct ibv_send_wr *wr, const struct av_cause *cause)
{
	struct av_local_qp *connection = av_local_qp(qp);
	uint64_t now = av_now(), limit = time_limit(qp, remote, cause);

	if (!connection->wait.since || connection->wait.code != kind_of_wait(cause)) {
		connection->wait.code = kind_of_wait(cause);
		connection->wait.since = connection->wait.next_nudge = now;
		connection->wait.rounds = 0;
		connection->wait.reported = false;
	}
	uint64_t waited = now - connection->wait.since;

	if (waited < limit && spins(connection, waited)) {
		if (connection->wait.need == AV_NEED_INTRODUCTION)
			av_back_off(&connection->wait.rounds);
		else
			leave_alone(remote, now);
		return AV_STEP_DONE;
	}
	uint64_t pause = AV_MIN(AV_MAX(waited / 2, SHORTEST_RETRY), LONGEST_RETRY);
	bool asked = connection->wait.next_nudge != connection->wait.since;

	if (now >= connection->wait.next_nudge) {
		nudge(qp, remote, cause);
		connection->wait.next_nudge =
			now + AV_MAX(pause, connection->wait.need ? waited : 0);
	}
	/* If we were stopped ourselves, the time is up before the target has been asked. */
	if (waited >= limit && (asked || !limit || !connection->wait.need)) {
		remote->starved |= connection->wait.code != AV_CAUSE_PEER_STATE;
		return AV_STEP_FAILED;
	}
	if (limit == AV_NEVER && waited >= AV_SECOND && !connection->wait.reported) {
		connection->wait.reported = true;
		av_local_report(qp, AV_REQUEST_WAITING, wr, cause);
	}
	/* Hardware never holds back what is unreliable, so that too counts as sent. */
	av_store(&qp->in_transit, cause->code == AV_CAUSE_PEER_STOPPED || connection->wait.need ||
					  !av_qp_is_reliable(qp));
	av_sq_stall(qp, now + (waited < limit ? AV_MIN(pause, limit - waited) : LONGEST_RETRY));
	return AV_STEP_WAIT;
}

enum av_step av_local_wait(struct av_qp *qp, struct av_remote *remote, const struct ibv_send_wr *wr,
			   unsigned *changes, struct av_cause *cause)
{
	if (cause->code == AV_NO_CAUSE) {
		if (++*changes < MAX_CHANGES)
			return AV_STEP_DONE;
		av_remote_busy(remote, cause);
	}
	return av_outcome(cause).effect == AV_EFFECT_LOCAL ? AV_STEP_FAILED
							   : wait_for(qp, remote, wr, cause);
}
