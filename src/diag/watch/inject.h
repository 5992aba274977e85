/* Carries out the faults of --fault in the device. Locks are held as for the hooks in watch.h. */
#pragma once

#include "device/hooks.h"

/* Starts the clocks of the timed faults. */
void av_inject_start(void);
void av_inject_forget(void);

void av_inject_request(struct av_qp *qp, struct av_wqe *wqe);
void av_inject_completion(struct av_cq *cq, struct av_cqe *cqe);
