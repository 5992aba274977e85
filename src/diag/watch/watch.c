/* Passes each of the device's hooks on to the diagnostics that are switched on. */
#include <stdlib.h>

#include "device/chaos/chaos.h"
#include "diag/capture.h"
#include "diag/counters.h"
#include "diag/fault.h"
#include "diag/site.h"
#include "diag/suppress.h"
#include "diag/watch/check/check.h"
#include "diag/watch/incident.h"
#include "diag/watch/inject.h"
#include "diag/watch/qp_counters.h"
#include "diag/watch/status_query.h"
#include "diag/watch/sums.h"
#include "diag/watch/synthetic_capture.h"
#include "diag/watch/timeline.h"
#include "os/clock.h"
#include "os/settings.h"
#include "os/summary.h"

#define EXIT_TIMEOUT (100 * AV_MILLISECOND)

_Atomic bool av_watching;

static bool checking, injecting, summing;
static _Atomic bool started;
static uint64_t qps_made; /* under av_device_lock */

static void in_child(void)
{
	av_store(&started, false);
	av_qp_counters_forget();
	av_flushes_forget();
	av_overruns_forget();
	av_inject_forget();
	av_status_query_forget();
	av_check_forget();
	av_trace_forget();
	av_sums_forget();
}

int av_watch_start(void)
{
	static const struct av_fork_handlers handlers = {av_check_lock, av_check_unlock, in_child};
	int error = av_fault_start();

	if (!error)
		error = av_chaos_start();
	if (!error)
		error = av_capture_start();
	if (!error)
		error = av_suppress_start();
	if (!error)
		error = av_trace_start();
	if (error || av_load(&started))
		return error;
	checking = av_settings()->check;
	injecting = av_faults()->count;
	av_on_fork(AV_FORK_WATCH, &handlers);
	av_counters_start();
	av_summary_join();
	summing = av_load(&av_summary);
	av_status_query_serve();
	if (checking)
		av_check_start();
	av_inject_start();
	if (av_chaos)
		av_chaos_start_device();
	av_store(&av_watching,
		 av_chaos || checking || injecting || summing || av_capturing() || av_tracing);
	av_store(&started, true);
	return 0;
}

/* Another thread may hold the lock for good, or this one, if it exits from a signal handler. */
__attribute__((destructor)) static void at_exit(void)
{
	if (!av_load(&started))
		return;
	av_overruns_await();
	av_flushes_report();
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline = av_timespec((uint64_t)deadline.tv_sec * AV_SECOND + (uint64_t)deadline.tv_nsec +
			       EXIT_TIMEOUT);
	if (pthread_mutex_timedlock(&av_device_lock, &deadline))
		return;
	av_qp_counters_settle_all();
	if (checking)
		av_check_exiting();
	pthread_mutex_unlock(&av_device_lock);
}

void av_watch_created(struct av_object *object)
{
	object->site = av_site_keep(object->site);
	if (object->kind == AV_QP) {
		struct av_qp *qp = av_container(object, struct av_qp, object);
		struct av_qp_watch *watch = object->watch =
			calloc(1, sizeof(*watch) + (av_tracing ? av_timeline_size(qp) : 0));
		struct av_record *record = qp->record;

		if (watch)
			watch->ordinal = ++qps_made;
		if (watch && av_tracing)
			watch->timeline = (struct av_timeline *)(watch + 1);
		if (summing)
			av_sum_qp_created();
		if (record) {
			av_store(&record->failure, AV_NO_CAUSE);
			av_store(&record->discarded_receives, 0);
		}
	}
	if (av_tracing)
		av_timeline_created(object);
	if (checking)
		av_check_created(object);
}

void av_watch_destroying(struct av_object *object, bool leaked)
{
	if (av_tracing)
		av_timeline_destroying(object);
	if (checking)
		av_check_destroying(object, leaked);
	if (object->kind == AV_CQ)
		av_overrun_destroying(av_container(object, struct av_cq, object));
	if (object->kind != AV_QP)
		return;
	av_qp_counters_settle(av_container(object, struct av_qp, object));
	av_flushes_report();
}

void av_watch_resetting(struct av_qp *qp)
{
	if (av_tracing)
		av_timeline_resetting(qp);
	if (checking)
		av_check_resetting(qp);
	av_qp_counters_reset(qp);
}

void av_watch_event(const struct av_object *object, const struct ibv_async_event *event)
{
	if (av_tracing)
		av_timeline_event(object, event);
}

int av_watch_call(const char *call)
{
	return injecting ? av_fault_call(call) : 0;
}

int av_watch_argument(const char *call, const void *pointer)
{
	return checking ? av_check_alive(call, pointer) : 0;
}

bool av_watch_keeps(struct av_object *object, void *block)
{
	if (checking)
		av_check_keep_destroyed(object, block);
	return checking;
}

void av_watch_queried(const void *site)
{
	if (checking)
		av_check_queried(site);
}

void av_watch_sizes(const struct av_object *object, const struct ibv_qp_cap *asked,
		    uint32_t header_bytes)
{
	if (checking)
		av_check_sizes(object, asked, header_bytes);
}

void av_watch_serving(const struct av_key_use *use)
{
	if (checking)
		av_check_remote_use(av_arena, use, 0);
}

void av_watch_modified(struct av_qp *qp, enum ibv_qp_state from)
{
	if (summing)
		av_sum_modified(qp, from);
	if (av_tracing)
		av_timeline_modified(qp);
	if (checking)
		av_check_modified(qp);
}

void av_watch_inlined(struct av_qp *qp, const struct ibv_send_wr *wr, const void *site)
{
	if (checking)
		av_check_inlined(qp, wr, site);
}

void av_watch_posting(struct av_qp *qp, struct av_wqe *wqe)
{
	if (av_tracing)
		av_timeline_posting(qp, wqe);
	if (injecting)
		av_inject_request(qp, wqe);
	if (checking)
		av_check_posting(qp, wqe);
}

void av_watch_moment(const struct av_request_event *event)
{
	if (av_tracing)
		av_timeline_moment(event);
	if (event->moment == AV_TAKES_EFFECT && av_capturing())
		av_capture_synthetic(event->qp, event->wqe, event->cause);
	if (event->moment == AV_TAKES_EFFECT && summing)
		av_sum_request(event);
	if (event->moment == AV_STARTS && checking)
		av_check_starting(event->qp, event->wqe);
	if (event->moment == AV_TAKES_EFFECT && checking)
		av_check_took_effect(event);
	if (event->moment == AV_COMPLETES && checking)
		av_check_finished(event->qp, event->cause);
}

void av_watch_step(struct av_qp *qp, uint32_t count, const char *name)
{
	if (av_tracing)
		av_timeline_step(qp, count, name);
}

void av_watch_receive_posted(struct av_object *owner, const struct ibv_recv_wr *wr,
			     const void *site)
{
	if (av_tracing)
		av_timeline_receive_posted(owner, wr, site);
	if (checking)
		av_check_receive_posted(owner, wr, site);
}

void av_watch_datagram(struct av_qp *qp, uint32_t source_qp, uint32_t psn)
{
	if (av_tracing)
		av_timeline_datagram(qp, source_qp, psn);
}

void av_watch_pushed(struct av_cq *cq, struct av_cqe *cqe)
{
	if (injecting)
		av_inject_completion(cq, cqe);
	if (summing)
		av_sum_completion(cqe);
	if (av_tracing && cqe->wc.opcode & IBV_WC_RECV)
		av_timeline_received(cq, cqe);
	if (checking && cqe->wc.opcode & IBV_WC_RECV)
		av_check_received(cqe);
}

void av_watch_polled(struct av_cq *cq, const struct av_cqe *cqe)
{
	if (av_tracing)
		av_timeline_polled(cq, cqe);
	if (checking)
		av_check_polled(cq, cqe);
}

void av_watch_fired_at_arming(struct av_cq *cq)
{
	if (checking)
		av_check_fired_at_arming(cq);
}

void av_watch_sleeping(struct av_channel *channel)
{
	if (checking)
		av_check_sleeping(channel, true);
}

void av_watch_woke(struct av_channel *channel, struct av_cq *cq)
{
	if (checking && cq)
		av_check_event_taken(cq);
	if (checking)
		av_check_sleeping(channel, false);
}
