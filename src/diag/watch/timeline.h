/* What the device shows in --trace. Locks are held as for the hooks, and av_tracing is set. */
#pragma once

#include "device/hooks.h"
#include "diag/trace/trace.h"

/* How much a QP needs in its av_qp_watch.timeline. */
size_t av_timeline_size(const struct av_qp *qp);

void av_timeline_created(struct av_object *object);
void av_timeline_destroying(struct av_object *object);
void av_timeline_modified(struct av_qp *qp);
void av_timeline_resetting(struct av_qp *qp);

void av_timeline_posting(struct av_qp *qp, const struct av_wqe *wqe);
void av_timeline_moment(const struct av_request_event *event);
/* Marks a step, whose name is a constant, inside the slice of the request with this count. */
void av_timeline_step(struct av_qp *qp, uint32_t count, const char *name);
void av_timeline_incident(const struct av_incident *incident);

void av_timeline_receive_posted(struct av_object *owner, const struct ibv_recv_wr *wr,
				const void *site);
void av_timeline_datagram(struct av_qp *qp, uint32_t source_qp, uint32_t psn);
void av_timeline_received(struct av_cq *cq, const struct av_cqe *cqe);
void av_timeline_polled(struct av_cq *cq, const struct av_cqe *cqe);
void av_timeline_event(const struct av_object *object, const struct ibv_async_event *event);
