/* For watch/ alone: what its parts need of incident.c, flushes.c and overrun.c. */
#pragma once

#include "device/hooks.h"
#include "diag/text.h"

/* As "RDMA WRITE (wr_id 7) on QP 0x004012". */
void av_text_add_request(struct av_text *text, const char *operation, uint64_t wr_id,
			 uint32_t qp_number);

/* Reports the flushes that have been gathered. */
void av_flushes_report(void);
void av_flushes_forget(void);

/* The engine explains an overrun, unless the program gets to the CQ's end, or its own, first. */
void av_overrun_destroying(struct av_cq *cq);
void av_overruns_await(void);
void av_overruns_forget(void);
