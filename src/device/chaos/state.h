/*
 * A QP under --chaos. The program's requests stay in the send queue, and the link runs *steps* in
 * their place: a whole request, a piece of one, or one whose data lies in a staging buffer. A link
 * runs its steps in order as ever, so all disorder comes from the order in which they are issued,
 * and a peer sees only well-formed traffic. Everything here needs the QP's lock.
 */
#pragma once

#include "device/chaos/atomics.h"
#include "device/chaos/chaos.h"
#include "device/sq.h"
#include "diag/chaos/log.h"

#define AV_CHAOS_STEPS 32
#define AV_LARGEST_STAGED (16U << 20)

/* What is to happen to one request, and how far it has come. Times are av_chaos_now's. */
struct av_plan {
	const struct av_chaos_place *place;
	enum av_liberty start, shape, ending; /* each may be AV_NO_LIBERTY */
	struct av_choice shaping;
	uint64_t posted_at, start_at, ending_hold;
	uint64_t resume_at;   /* of its next phase */
	uint64_t complete_at; /* once its last step is done */
	uint64_t digest;      /* of its buffers at the post, or 0 */
	char *staging;        /* what it has gathered, or has sampled and not yet landed */
	struct av_watchpoint *watchpoint; /* on its buffer, until it begins */
	uint8_t phase, steps_in_flight;
	bool begun, failed;
	struct av_cause cause;
};

struct av_link_step {
	struct av_wqe wqe;
	struct ibv_sge staged;
	uint32_t count, offset; /* of its request, and within it */
	char *orphaned_staging; /* its request has been let go, and the step owns this */
	av_port_id target_port; /* 0 if each request names its own */
	bool counted;           /* as an atomic of the adapter */
};

/* A step that later requests may pass. A QP has one at a time. */
struct av_deferred {
	enum av_liberty kind; /* AV_NO_LIBERTY while there is none */
	const struct av_chaos_place *place;
	uint64_t posted_at, due;
	struct av_link_step step;
};

/* Part of an arriving WRITE that is not in memory yet. */
struct av_kept_payload {
	enum av_liberty kind;
	struct av_request request;
	uint32_t offset, length;
	char *bytes;
	uint64_t due;
	struct av_timer timer;
};

struct av_chaos_qp {
	struct av_qp *qp;
	struct av_chaos_counts counts, arrival_counts;
	struct av_plan *plans;    /* beside the send queue's ring */
	uint32_t cursor;          /* the first request that has steps left to issue in its turn */
	uint32_t fetches;         /* READs and atomics that have begun and not completed */
	uint32_t unlanded;        /* those of them whose results are staged */
	uint64_t hurried_at;      /* what was posted until then is held no longer */
	bool failing, concluding; /* a step has failed; its request is being failed */
	bool in_link;             /* the link is in the middle of its own work */
	bool takes_any_receive;
	struct av_deferred deferred;
	struct av_split_atomic atomic; /* of the request at the cursor */
	struct av_kept_payload kept;
	struct av_link_step *steps; /* from qp->steps.oldest to qp->steps.end */
};

static inline struct av_plan *av_plan_at(const struct av_chaos_qp *chaos, uint32_t count)
{
	return &chaos->plans[count & chaos->qp->sq.mask];
}

static inline bool av_chaos_is_idle(const struct av_chaos_qp *chaos)
{
	return chaos->qp->steps.oldest == chaos->qp->steps.end;
}

static inline bool av_wr_fetches(const struct ibv_send_wr *wr)
{
	return av_opcode_in(wr->opcode, AV_FETCHES);
}

static inline bool av_wr_gathers(const struct ibv_send_wr *wr)
{
	return av_opcode_in(wr->opcode, AV_SENDS | AV_WRITES) &&
	       !(wr->send_flags & IBV_SEND_INLINE);
}

/* plan.c */
/* Cuts a hold down to half of the QP's timeout. */
uint64_t av_chaos_limit(const struct av_qp *qp, uint64_t hold);
/* The key of a WRITE's target, if that is on this host and would let all of it in. Else NULL. */
const struct av_key_entry *av_chaos_target_key(struct av_qp *qp, const struct ibv_send_wr *wr,
					       uint32_t length);

/* queue.c */
/*
 * Whether the time has come for something posted at that time. If not, the queue runs again then.
 */
bool av_chaos_is_time(struct av_chaos_qp *chaos, uint64_t posted_at, uint64_t time);
/* Describes a step for bytes of the request with this count: in its staging, if it has one. */
void av_step_describe(struct av_chaos_qp *chaos, struct av_link_step *step, uint32_t count,
		      uint32_t offset, uint32_t length);
/* There must be room for it. */
void av_step_issue(struct av_chaos_qp *chaos, const struct av_link_step *step);

/* order.c */
/* Whether the rules let the request at the cursor begin. */
bool av_chaos_may_begin(struct av_chaos_qp *chaos, const struct av_wqe *wqe);
/* While the fetch at the cursor is held, later requests read what it has yet to fill. */
void av_chaos_gather_ahead(struct av_chaos_qp *chaos);

/* shapes.c */
/* Gives the request a staging buffer, filled if it sends. False if it cannot have one. */
bool av_chaos_stage(struct av_chaos_qp *chaos, uint32_t count);
/* Issues at most one step for the request at the cursor. True once it has had its turn. */
bool av_chaos_next_phase(struct av_chaos_qp *chaos);

/* witness.c: what is told to `explore`, to --trace and to the record of steps. */
void av_witness_start(void);
void av_witness_posted(struct av_chaos_qp *chaos, uint32_t count);
void av_witness_beginning(struct av_chaos_qp *chaos, uint32_t count);
void av_witness_stopped(struct av_chaos_qp *chaos);
/* step is a constant: gather, place, sample, land or complete. */
void av_witness_step(struct av_chaos_qp *chaos, uint32_t count, const char *step, uint32_t offset,
		     uint32_t length);
bool av_wrs_share_buffers(const struct ibv_send_wr *a, const struct ibv_send_wr *b);

/* arrivals.c */
void av_kept_payload_expired(struct av_timer *timer);

/* entries.c */
void av_chaos_entries_start(void);
