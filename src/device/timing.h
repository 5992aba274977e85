/*
 * When things happen: hardware's deadlines, the waits that we add to them, and a request's moments.
 */
#pragma once

#include <infiniband/verbs.h>

#include "os/activity.h"
#include "os/clock.h"

/* How long one try waits for its ACK, or AV_NEVER. */
uint64_t av_ack_timeout(const struct ibv_qp_attr *attr);
/* The pause after one RNR NAK, and after all that a request may have, or AV_NEVER. */
uint64_t av_rnr_delay(uint8_t min_rnr_timer);
uint64_t av_rnr_timeout(uint8_t rnr_retry, uint8_t min_rnr_timer);

/* A wait that hardware would not make. timing.c gives each one's reason and limits. */
enum av_tolerance {
	AV_SHORT_TIMEOUT,
	AV_LATE_RTR,
	AV_LATE_RECEIVE,
	AV_LATE_UNRELIABLE_RECEIVE,
	AV_LATE_LISTENER,
	AV_RETURNING_LISTENER,
	AV_LISTENER_BEHIND_DAEMON,
	AV_UNREAD_MESSAGE,
	AV_CHANNEL_READER,
	AV_HANDSHAKE,
	AV_FIRST_REQUEST,
	AV_ENGINE_FOR_RC,
	AV_ENGINE_FOR_UC,
	AV_ENGINE_FOR_UD,
	AV_TEARDOWN,
	AV_TOLERANCE_COUNT
};

/* Counts a use, and returns how long it may last at most. */
uint64_t av_tolerate(enum av_tolerance tolerance);
const char *av_tolerance_name(enum av_tolerance tolerance);
uint64_t av_tolerance_uses(enum av_tolerance tolerance);

/* The side that a wait is for. observe adds to the activity, and is false if it cannot. */
struct av_late_side {
	bool (*observe)(void *subject, struct av_activity *activity);
	void *subject;
};

/* How much of one wait was the late side's own time. Zero it before the wait. */
struct av_allowance {
	uint64_t since, sampled_at, charged;
	struct av_activity last;
	bool counted, spent;
};

/*
 * Whether to try once more. It is true until the late side has had hardware_time and the
 * tolerance's margin to itself, and then one last time, since that side may have acted while we
 * looked.
 */
bool av_allowance_left(struct av_allowance *allowance, enum av_tolerance tolerance,
		       uint64_t hardware_time, struct av_late_side late, uint64_t now);

enum av_moment {
	AV_STARTS,       /* the request leaves the queue */
	AV_TAKES_EFFECT, /* its link has run it, or it has failed */
	AV_COMPLETES,    /* its completion can be polled */
	AV_MOMENT_COUNT
};

/*
 * The earliest time of each moment. All are 0 by default, so that they fall inside the post. A QP's
 * requests pass each moment in order, and a failure completes those before it at once.
 */
struct av_schedule {
	uint64_t not_before[AV_MOMENT_COUNT];
	bool started;
};
