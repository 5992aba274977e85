/* For device/ alone: what a send queue does to memory windows. */
#pragma once

#include "device/qp.h"

/* A bind names its window and region by key, since either may be destroyed while it is queued. */
enum {
	AV_BIND_WINDOW_KEY,
	AV_BIND_REGION_KEY
};

/* With the QP's lock held, outside a hazard section. */
bool av_window_bind(struct av_qp *qp, const struct av_wqe *wqe, struct av_cause *cause);
bool av_window_invalidate(struct av_qp *qp, enum av_key_role role, uint32_t key,
			  struct av_cause *cause);

/* Under av_device_lock and av_keys_lock. */
unsigned av_windows_bound_to(uint32_t region_key);
