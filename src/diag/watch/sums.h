/* What the device adds to the counts of `anyverbs run --summary`. */
#pragma once

#include "device/hooks.h"

/* Only while av_summary is set. */
void av_sum_qp_created(void);
/* With the QP's lock held. */
void av_sum_modified(struct av_qp *qp, enum ibv_qp_state from);
void av_sum_request(const struct av_request_event *event);
void av_sum_completion(const struct av_cqe *cqe);

/* For all but flushes. */
void av_sum_incident(const struct av_incident *incident);
/* With the QP's lock held. */
void av_sum_if_target(const struct av_qp *qp);
/* In a forked child. */
void av_sums_forget(void);
