/* What the rest of libmlx5 needs of DEVX. */
#pragma once

#include "api/mlx5/context.h"

/* Fit av_context.divert_event and av_cq_sink.notify. */
bool av_devx_divert_event(struct av_context *device, struct av_object *object,
			  const struct ibv_async_event *event);
void av_devx_notify(struct av_cq *cq);

/* Fits av_provider.forget_region: the indirect keys over it reach nothing from now on. */
void av_devx_forget_region(struct av_mr *region);

/* After the device has closed its context; under av_mlx5_lock. */
void av_devx_close(struct av_mlx5_context *context);

/* In a forked child. */
void av_devx_start_over(void);
