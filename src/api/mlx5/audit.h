/* Mistakes with doorbells that give no CQE. Each is reported once for each queue, as a warning. */
#pragma once

#include "api/mlx5/qp.h"

/* Now and then, under the bells' lock. A finding must hold for two calls in a row. */
void av_audit_sends(struct av_mlx5_qp *qp);
void av_audit_receives(struct av_receive_ring *ring);

/* A record that should be zero has this value. which names it: "send", for one. */
void av_audit_fresh_record(struct av_queue *queue, struct av_object *object, const char *which,
			   uint32_t value);
/* A sound WQE, of which wqe holds whole blocks, has no data. */
void av_audit_empty_wqe(struct av_mlx5_qp *qp, const struct av_wqe_control *control,
			const uint8_t *wqe);

/* Whether the last doorbell in some register of its UAR is this QP's. */
bool av_uar_names_qp(const struct av_mlx5_qp *qp);
/* The QP was reset, so its doorbells in the UAR belong to the past. */
void av_audit_forget_rings(struct av_mlx5_qp *qp);

/* Fits av_watch_describe_request. */
void av_describe_oldest_wqe(struct av_qp *device, char *text, size_t size);
