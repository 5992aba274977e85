/* Where a QP keeps the state of its ibv_wr_* calls. */
#pragma once

#include "device/qp.h"

/* Our use of av_qp.room, leaving newer headers space for more operations. */
struct av_extended_qp {
	struct ibv_qp_ex ex;
	void *newer_ops[7];
	struct av_batch *batch; /* NULL on a plain QP */
};

_Static_assert(sizeof(struct av_extended_qp) <= sizeof(av_qp(NULL)->room), "fits in av_qp");

#define av_batch_of(qp) (((struct av_extended_qp *)(qp))->batch)

/* Gives a QP the ibv_wr_* operations. False with errno on failure. */
bool av_batch_create(struct av_qp *qp, bool single_threaded);
/* batch may be NULL. */
void av_batch_destroy(struct av_batch *batch);

/* For a vendor's builders. *place is the request's in the batch, at most the QP's max_send_wr. */
struct ibv_send_wr *av_batch_append(struct av_qp *qp, enum ibv_wr_opcode opcode, uint32_t *place);
/* For its setters: the last request, or NULL, and then ibv_wr_complete fails. */
struct ibv_send_wr *av_batch_current(struct av_qp *qp, const char *setter);
