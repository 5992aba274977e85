/*
 * Hardware's deadlines, and every wait that the device adds to them. (Moving pages has waits of its
 * own, which lie below the device: see docs/memory.md.)
 *
 * A request arrives here sooner than on any wire, and the other side may have to share its CPU. So
 * a program that wins a race on hardware could lose it here. A tolerance forgives that and no more:
 * time does not count while the late side is ready to run and has no CPU, or is in a call of ours.
 */
#include "device/timing.h"

#include "diag/chaos/choice.h"

#define MS AV_MILLISECOND
#define ENDLESS_RNR_RETRY 7

/* Reading /proc costs microseconds for each thread, so a wait shorter than this is not observed. */
#define SAMPLE_GAP (100 * AV_MICROSECOND)
/* Nor is a long wait, until this near to its end. */
#define OBSERVED_TIME (20 * MS)
/* The kernel adds up a running thread's time once in each tick, which may be this long. */
#define LONGEST_TICK (10 * MS)

static const struct {
	const char *name;
	uint64_t longest; /* beyond hardware's time, whatever the late side does */
	uint64_t margin;  /* of the late side's own time */
	uint64_t blind;   /* instead of both, where the late side cannot be observed */
	bool for_engine;  /* it hides our own slowness, and not the program's */
} tolerances[AV_TOLERANCE_COUNT] = {
	/* A ConnectX has a floor under its timeout, and a peer made of software needs one. */
	[AV_SHORT_TIMEOUT] = {"short-timeout", 50 * MS},
	/* The target is still on its way to RTR. */
	[AV_LATE_RTR] = {"late-rtr", 2000 * MS, 0, 0},
	/* A receiver that keeps pace with a wire may not with us. UC and UD would drop. */
	[AV_LATE_RECEIVE] = {"late-receive", 2000 * MS, 1 * MS, 1 * MS},
	[AV_LATE_UNRELIABLE_RECEIVE] = {"late-unreliable-receive", 250 * MS, 1 * MS, 10 * MS},
	/*
	 * Servers let their client go ahead, and only then listen. On hardware the client needs
	 * milliseconds to resolve a route and create a QP, and the margin models them. The signs of
	 * such a server are a port that is bound, and one to which we are still connected. The port
	 * daemon has no sign, and holds any request from another host for which nobody listens.
	 */
	[AV_LATE_LISTENER] = {"late-listener", 2000 * MS, 10 * MS, 250 * MS},
	[AV_RETURNING_LISTENER] = {"returning-listener", 2000 * MS, 10 * MS, 250 * MS},
	[AV_LISTENER_BEHIND_DAEMON] = {"listener-behind-daemon", 250 * MS, 10 * MS, 250 * MS},
	/*
	 * On hardware a DREQ crosses two kernels, so a program that polls has taken the last
	 * message before it learns of the disconnection, and destroys the QP with the completion.
	 */
	[AV_UNREAD_MESSAGE] = {"unread-message", 2000 * MS, 10 * MS, 100 * MS},
	/* On hardware destroying an id sleeps, so an event thread is back before its channel
	   closes. */
	[AV_CHANNEL_READER] = {"channel-reader", 2 * MS},

	/* RTR waits for the peer's engine, so that a peer that is stopped later can still be
	   served. */
	[AV_HANDSHAKE] = {"handshake", 2000 * MS, 5 * MS, 20 * MS, true},
	/* A first request waits inside the post, as the program may not call us again. */
	[AV_FIRST_REQUEST] = {"first-request", 20 * MS, .for_engine = true},
	/*
	 * An adapter serves a process that is stopped. Where we need that process's engine, RC and
	 * XRC wait for as long as it lives, UC drops the message in the end, and UD queues it.
	 */
	[AV_ENGINE_FOR_RC] = {"engine-for-rc", AV_NEVER, .for_engine = true},
	[AV_ENGINE_FOR_UC] = {"engine-for-uc", 2000 * MS, .for_engine = true},
	[AV_ENGINE_FOR_UD] = {"engine-for-ud", 250 * MS, 5 * MS, 20 * MS, true},
	/* Teardown waits for requests and events that an adapter would have sent by now. */
	[AV_TEARDOWN] = {"teardown", 200 * MS, .for_engine = true},
};

static _Atomic uint64_t uses[AV_TOLERANCE_COUNT];

/*
 * --chaos turns off each tolerance that can save a program. Those that hide our own slowness stay,
 * and so does the floor that a ConnectX has too.
 */
static bool is_on(enum av_tolerance tolerance)
{
	enum av_liberty kind = tolerance == AV_UNREAD_MESSAGE ? AV_EARLY_DISCONNECT : AV_DEADLINES;

	return tolerances[tolerance].for_engine || tolerance == AV_SHORT_TIMEOUT ||
	       !av_chaos_applies(kind, tolerances[tolerance].name);
}

uint64_t av_tolerate(enum av_tolerance tolerance)
{
	if (!is_on(tolerance))
		return 0;
	atomic_fetch_add_explicit(&uses[tolerance], 1, memory_order_relaxed);
	return tolerances[tolerance].longest;
}

const char *av_tolerance_name(enum av_tolerance tolerance)
{
	return tolerances[tolerance].name;
}

uint64_t av_tolerance_uses(enum av_tolerance tolerance)
{
	return av_load(&uses[tolerance]);
}

/* The floor is for all tries together, and none of them gets less than a third of it. */
uint64_t av_ack_timeout(const struct ibv_qp_attr *attr)
{
	uint64_t timeout = attr->timeout % 32 ? UINT64_C(4096) << attr->timeout % 32 : AV_NEVER;
	uint64_t floor = tolerances[AV_SHORT_TIMEOUT].longest / AV_MIN(attr->retry_cnt + 1U, 3U);

	return timeout < floor && av_tolerate(AV_SHORT_TIMEOUT) ? floor : timeout;
}

uint64_t av_rnr_delay(uint8_t min_rnr_timer)
{
	unsigned step = min_rnr_timer % 32 ? min_rnr_timer % 32 : 32;

	if (step == 1)
		return 10 * AV_MICROSECOND;
	return (step % 2 ? 15 : 10) * AV_MICROSECOND << step / 2;
}

uint64_t av_rnr_timeout(uint8_t rnr_retry, uint8_t min_rnr_timer)
{
	return rnr_retry == ENDLESS_RNR_RETRY ? AV_NEVER : rnr_retry * av_rnr_delay(min_rnr_timer);
}

static uint64_t minus(uint64_t a, uint64_t b)
{
	return a > b ? a - b : 0;
}

/* How much of the time between two samples was the late side's own. A doubt is in its favour. */
static uint64_t own_time(const struct av_activity *before, const struct av_activity *after,
			 uint64_t elapsed)
{
	if (before->in_call || after->in_call)
		return 0;
	if (!after->runnable)
		return minus(elapsed, minus(after->delayed, before->delayed));
	if (after->runnable_id != before->runnable_id)
		return 0;
	/* The same threads want a CPU: take off the time for which any of them had none. */
	return minus(minus(after->ran, before->ran), (after->runnable - 1U) * elapsed);
}

static bool is_spent(struct av_allowance *allowance, enum av_tolerance tolerance,
		     uint64_t hardware_time, struct av_late_side late, uint64_t now)
{
	uint64_t waited = now - allowance->since,
		 own = hardware_time + tolerances[tolerance].margin;
	struct av_activity activity = {0};

	if (waited >= hardware_time + tolerances[tolerance].longest)
		return true;
	if (waited < AV_MAX(minus(hardware_time, OBSERVED_TIME), SAMPLE_GAP) ||
	    now < allowance->sampled_at + SAMPLE_GAP * allowance->last.threads)
		return false;
	bool seen = late.observe(late.subject, &activity);

	if (activity.stopped && tolerances[tolerance].for_engine)
		return true;
	if (!seen)
		return waited >= hardware_time + tolerances[tolerance].blind;
	if (allowance->sampled_at)
		allowance->charged +=
			own_time(&allowance->last, &activity, now - allowance->sampled_at);
	else
		allowance->charged = minus(hardware_time, OBSERVED_TIME);
	allowance->sampled_at = now;
	allowance->last = activity;
	return !activity.in_call && waited >= own &&
	       allowance->charged >= own + (activity.runnable ? LONGEST_TICK : 0);
}

bool av_allowance_left(struct av_allowance *allowance, enum av_tolerance tolerance,
		       uint64_t hardware_time, struct av_late_side late, uint64_t now)
{
	if (!allowance->since)
		allowance->since = now;
	if (hardware_time == AV_NEVER)
		return true;
	bool overtime = now - allowance->since >= hardware_time;

	if (!is_on(tolerance))
		return !overtime;
	if (allowance->spent)
		return false;
	if (overtime && !allowance->counted)
		av_tolerate(tolerance);
	allowance->counted = overtime;
	allowance->spent = is_spent(allowance, tolerance, hardware_time, late, now);
	return true;
}
