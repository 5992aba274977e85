/* Linux finds an object by the handle in its structure, so a call fails if that was overwritten. */
#pragma once

#include "api/verbs/arguments.h"
#include "device/qp.h"

static inline bool av_handle_is(const char *call, const char *kind, uint32_t handle,
				uint32_t issued)
{
	if (handle != issued)
		av_fail_call(call, kind, WRONG_HANDLE, handle, issued);
	return handle == issued;
}

/* Each is false with ENOENT reported. NULL passes. */

static inline bool av_knows_pd(const char *call, struct ibv_pd *pd)
{
	return !pd || av_handle_is(call, "PD", pd->handle, av_pd(pd)->number);
}

static inline bool av_knows_mr(const char *call, struct ibv_mr *mr)
{
	return !mr || av_handle_is(call, "memory region", mr->handle, av_mr(mr)->key >> 8);
}

static inline bool av_knows_mw(const char *call, struct ibv_mw *mw)
{
	return !mw || av_handle_is(call, "memory window", mw->handle, av_mw(mw)->key >> 8);
}

static inline bool av_knows_qp(const char *call, struct ibv_qp *qp)
{
	return !qp || av_handle_is(call, "QP", qp->handle, qp->qp_num);
}

/* A forked child cannot read the records of what it inherited. */

static inline bool av_knows_cq(const char *call, struct ibv_cq *cq)
{
	return !cq || av_inherited(&av_cq(cq)->object) ||
	       av_handle_is(call, "CQ", cq->handle, av_cq(cq)->record->number);
}

static inline bool av_knows_srq(const char *call, struct ibv_srq *srq)
{
	return !srq || av_inherited(&av_srq(srq)->object) ||
	       av_handle_is(call, "SRQ", srq->handle, av_srq(srq)->record->number);
}
