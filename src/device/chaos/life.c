/* Making a QP's state for --chaos, and letting go of what it holds back when the QP or we end. */
#include <stdlib.h>

#include "device/chaos/state.h"

#define LONGEST_HURRY (50 * AV_MILLISECOND)

static _Atomic uint64_t qps_made;
static uint32_t generation;
static _Atomic bool started;

void av_chaos_start_device(void)
{
	av_store(&qps_made, 0);
	generation = av_fork_generation;
	av_atomics_start();
	av_witness_start();
	av_chaos_entries_start();
	av_release(&started, true);
}

bool av_chaos_create(struct av_qp *qp)
{
	struct av_chaos_qp *chaos = qp->chaos = calloc(1, sizeof(*chaos));

	if (!chaos)
		return false;
	chaos->qp = qp;
	chaos->counts.owner = chaos->arrival_counts.owner = atomic_fetch_add(&qps_made, 1) + 1;
	chaos->kept.timer.expired = av_kept_payload_expired;
	chaos->plans = calloc(qp->sq.mask + 1UL, sizeof(*chaos->plans));
	chaos->steps = malloc(AV_CHAOS_STEPS * sizeof(*chaos->steps));
	return chaos->plans && chaos->steps;
}

void av_chaos_destroy(struct av_qp *qp)
{
	struct av_chaos_qp *chaos = qp->chaos;

	av_timer_cancel(&chaos->kept.timer);
	free(chaos->kept.bytes);
	free(chaos->plans);
	free(chaos->steps);
	free(chaos);
}

/* False while a request waits behind the steps that a wire has in flight, or the lock is taken. */
static bool try_to_hurry(struct av_qp *qp)
{
	struct av_chaos_qp *chaos = qp->chaos;

	if (!av_trylock(&qp->lock))
		return false;
	chaos->hurried_at = av_chaos_now();
	av_chaos_place_payload(qp);
	if (qp->sq.completed != qp->sq.posted || chaos->deferred.kind)
		av_sq_resume(qp);

	bool waiting = !av_chaos_is_idle(chaos) && qp->link->transmit &&
		       (chaos->cursor != qp->sq.posted || chaos->deferred.kind);

	av_unlock(&qp->lock);
	return !waiting;
}

static void hurry_until(struct av_qp *qp, uint64_t deadline)
{
	for (unsigned round = 0; !try_to_hurry(qp) && av_now() < deadline;)
		av_back_off(&round);
}

void av_chaos_hurry(struct av_qp *qp)
{
	hurry_until(qp, av_on_engine_thread() ? 0 : av_now() + LONGEST_HURRY);
}

/* Another thread may hold a lock for good, or this one, if it exits from a signal handler. */
__attribute__((destructor)) static void at_exit(void)
{
	if (!av_acquire(&started) || generation != av_fork_generation)
		return;
	uint64_t deadline = av_now() + LONGEST_HURRY;

	for (unsigned round = 0; pthread_mutex_trylock(&av_device_lock); av_back_off(&round))
		if (av_now() >= deadline)
			return;
	av_list_each(node, &av_objects[AV_QP]) {
		struct av_qp *qp = av_container(node, struct av_qp, object.node);

		if (!qp->chaos)
			continue;
		hurry_until(qp, deadline);
		for (unsigned round = 0; av_load(&qp->in_transit) && av_now() < deadline;)
			av_back_off(&round);
	}
	pthread_mutex_unlock(&av_device_lock);
}
