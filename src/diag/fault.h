/* Which of this process's operations the faults of --fault strike. Any lock may be held. */
#pragma once

#include "diag/fault_spec.h"

/* Reads the setting once. Returns 0, or EINVAL after saying what is wrong. */
int av_fault_start(void);
/* The faults that apply to this process; none if the setting is wrong. */
const struct av_fault_spec *av_faults(void);

struct av_fault_target {
	unsigned operation; /* enum av_fault_operation, or 0 for a call */
	uint64_t qp;        /* its place among the process's QPs, from 1 */
	uint64_t length;
	const char *call;
	unsigned device; /* its index plus 1, or 0 for none */
};

static inline bool av_fault_selects(const struct av_fault *fault, unsigned device_index)
{
	return !fault->device || fault->device == device_index + 1;
}

/*
 * Counts the target against each fault of the kind, and returns the first that strikes, or NULL.
 * The answer depends only on the seed and on how many targets matched before. *value is the
 * fault's, or a time from its range.
 */
const struct av_fault *av_fault_strikes(enum av_fault_kind kind,
					const struct av_fault_target *target, uint64_t *value);

/* 0, or an errno for the call to fail with, which has been reported. */
int av_fault_call(const char *call);
/* For transfers outside verbs: the nanoseconds by which to delay one. */
uint64_t av_fault_transfer_delay(void);
