/* Chooses how to hold the other threads. */
#include "memory/adopt/hold.h"

#include "memory/adopt/budget.h"
#include "memory/adopt/tracer.h"
#include "os/clock.h"
#include "os/engine.h"
#include "os/seccomp.h"
#include "os/valgrind.h"

/* The engine may be waiting for a lock that our caller holds. */
#define ENGINE_TIMEOUT (100 * AV_MILLISECOND)

static _Atomic bool has_sharer;

void av_note_sharer(void)
{
	has_sharer = true;
}

void av_hold_forget(void)
{
	has_sharer = false;
}

/* With both of them inside this function or asleep, no third can be started. */
static bool freeze_if_alone(unsigned long threads)
{
	return threads == 2 && av_own_threads() == 1 && !av_on_engine_thread() &&
	       av_engine_freeze(av_now() + ENGINE_TIMEOUT);
}

static enum av_reason hold_others(struct av_hold *hold, enum av_hold_purpose purpose)
{
	const char *status = av_own_status();
	bool traced = av_status_field(status, "\nTracerPid:");

	if (purpose == AV_HOLD_TO_MOVE && freeze_if_alone(av_status_field(status, "\nThreads:"))) {
		/* The engine may have started a thread before it slept. */
		if (av_own_threads() == 1)
			return AV_NO_REASON;
		av_engine_thaw();
	}
	if (traced || av_valgrind(AV_VALGRIND_IS_RUNNING, 0, 0))
		return AV_REASON_NO_PTRACE;
	if (!(hold->safe_calls & AV_CALL_PTRACE))
		return AV_REASON_SECCOMP;
	hold->by_tracer = true;
	return av_tracer_start(purpose == AV_HOLD_TO_FORK);
}

enum av_reason av_hold_threads(struct av_hold *hold, enum av_hold_purpose purpose)
{
	if (has_sharer)
		return AV_REASON_NO_PTRACE;
	*hold = (struct av_hold){.safe_calls = av_safe_calls(), .began = av_now()};
	/* valgrind would end the program for the one, and complain of the other. */
	if (av_valgrind(AV_VALGRIND_IS_RUNNING, 0, 0))
		hold->safe_calls &= ~(unsigned)(AV_CALL_CLONE | AV_CALL_USERFAULTFD);
	hold->signals = av_block_signals();

	enum av_reason reason = hold_others(hold, purpose);

	if (reason) {
		av_restore_signals(hold->signals);
		av_budget_charge_hold(av_now() - hold->began);
	}
	return reason;
}

void av_release_threads(const struct av_hold *hold)
{
	if (hold->by_tracer)
		av_tracer_end();
	else
		av_engine_thaw();
	av_restore_signals(hold->signals);
}

enum av_reason av_run_aside(const struct av_hold *hold, int (*work)(void *argument), void *argument)
{
	static _Alignas(16) char stack[32 << 10];

	if (!(hold->safe_calls & AV_CALL_CLONE))
		return AV_REASON_SECCOMP;

	int child = av_may_clone() ? av_clone(work, stack + sizeof(stack), AV_ASIDE_FLAGS, argument)
				   : -1;

	if (child < 0)
		return AV_REASON_NO_PTRACE;
	av_await_exit(child);
	return AV_NO_REASON;
}
