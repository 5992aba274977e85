/* What is counted for each QP and for the process, and how it reaches the port counters. */
#pragma once

#include "device/hooks.h"

struct av_totals {
	uint64_t requests, receives;
	uint64_t sent_bytes, read_bytes, received_bytes;
	uint64_t errors, drops, rnrs;
};

/* A QP's object.watch. The device frees it with the QP. */
struct av_qp_watch {
	uint64_t ordinal; /* its place among the process's QPs, from 1 */
	_Atomic uint64_t errors, drops, rnrs;
	_Atomic enum av_cause_code last_cause;
	_Atomic bool receive_failed; /* by injection; the QP is on its way to ERR */
	_Atomic uint32_t finished;   /* under --check: sq.completed, for those without the lock */
	struct av_checked_qp *checked;
	struct av_timeline *timeline; /* under --trace; it follows in the same block */
	bool has_first_psn;           /* under --summary, from RTR until RESET */
	uint32_t first_psn;

	/* As of the last av_qp_counters_settle; under the QP's lock. */
	struct av_totals totals;
	uint32_t completed_requests, completed_receives;
};

/* NULL if memory ran out. */
static inline struct av_qp_watch *av_qp_watch(const struct av_qp *qp)
{
	return qp->object.watch;
}

void av_count_incident(const struct av_incident *incident);

/* The data path counts only in its QP. Settling passes that on, and takes the QP's lock. */
void av_qp_counters_settle(struct av_qp *qp);
/* With the QP's lock held, just before RESET. */
void av_qp_counters_reset(struct av_qp *qp);
/* Under av_device_lock. Gives the process's totals. */
struct av_totals av_qp_counters_settle_all(void);
void av_qp_counters_forget(void);

/* Those that a message could still take. With the QP's lock held; it must have a receive queue. */
uint32_t av_waiting_receives(struct av_qp *qp);

/* One flag of enum av_fault_operation. */
unsigned av_operation_of(enum ibv_wr_opcode opcode);
