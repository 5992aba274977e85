/* Where the device hands over to --chaos. Call these only if av_chaos is set. */
#pragma once

#include "device/placement.h"
#include "diag/chaos/choice.h"

/* Once in each process, and again after fork. */
void av_chaos_start_device(void);

/* These make and free qp->chaos, with no lock held. */
bool av_chaos_create(struct av_qp *qp);
void av_chaos_destroy(struct av_qp *qp);
/* For a new QP whose program has said that any message may take any of its receives. */
void av_chaos_allow_any_receive(struct av_qp *qp);

/* The send queue. All but the first need the QP's lock. */

/* The QP is about to stop. An adapter would have sent by now what we are holding back. */
void av_chaos_hurry(struct av_qp *qp);
/* Decides about the request with count qp->sq.posted. */
void av_chaos_plan(struct av_qp *qp, const struct av_wqe *wqe);
/* Runs the queue, in place of sq.c. */
void av_chaos_run(struct av_qp *qp);
/* What is left in the queue is about to be flushed, or with `discard` forgotten. */
void av_chaos_stop(struct av_qp *qp, bool discard);
/* av_sq_peek and av_sq_complete for the steps that a link sees in place of requests. */
struct av_wqe *av_chaos_peek(struct av_qp *qp, uint32_t count);
void av_chaos_complete(struct av_qp *qp, const struct av_cause *cause);
/* Whether the step that a link is running is part of a split atomic. */
bool av_chaos_is_splitting(const struct av_qp *qp);

/* The responder on a wire, under the QP's lock. */

/* How many of the first bytes of this part of a WRITE are kept back, to be placed later. */
uint32_t av_chaos_keep_payload(struct av_qp *qp, const struct av_request *request, uint32_t offset,
			       const void *from, uint32_t length);
/* Places them now. */
void av_chaos_place_payload(struct av_qp *qp);
bool av_chaos_withholds_ack(const struct av_qp *qp);
/* av_buffers_atomic in a section of its own. */
bool av_chaos_atomic(struct av_qp *qp, const struct av_buffers *word,
		     const struct av_atomic *atomic, uint64_t *old_value, struct av_cause *cause);

/* Completion queues, under their lock. */

/* How many entries a poll may take, of the `present` ones. */
int av_chaos_poll_limit(struct av_cq *cq, int wanted, uint32_t present);
/* True if the entry is kept back. It is then pushed again later. */
bool av_chaos_keep_entry(struct av_cq *cq, const struct av_cqe *cqe);
/* Pushes all that were kept. */
void av_chaos_push_entries(struct av_cq *cq);
