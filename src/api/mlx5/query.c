/* What the mlx5dv calls say about the device and its clock. */
#include "api/mlx5/context.h"
#include "device/dc.h"
#include "os/clock.h"

/* The caller's structure may end after the last field that its comp_mask names. */
int mlx5dv_query_device(struct ibv_context *ctx_in, struct mlx5dv_context *attrs_out)
{
	if (!av_enter(ctx_in, attrs_out) || !av_mlx5_require(__func__, ctx_in))
		return errno;
	attrs_out->version = 0;
	attrs_out->flags = MLX5DV_CONTEXT_FLAGS_CQE_V1 | MLX5DV_CONTEXT_FLAGS_CQE_128B_PAD;
	attrs_out->comp_mask &=
		MLX5DV_CONTEXT_MASK_CQE_COMPRESION | MLX5DV_CONTEXT_MASK_CLOCK_INFO_UPDATE |
		(av_device_has_dc(av_device_of(ctx_in)) ? MLX5DV_CONTEXT_MASK_DC_ODP_CAPS : 0);
	if (attrs_out->comp_mask & MLX5DV_CONTEXT_MASK_DC_ODP_CAPS)
		attrs_out->dc_odp_caps = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_SRQ_RECV |
					 IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ |
					 IBV_ODP_SUPPORT_ATOMIC;
	if (attrs_out->comp_mask & MLX5DV_CONTEXT_MASK_CQE_COMPRESION)
		attrs_out->cqe_comp_caps = (struct mlx5dv_cqe_comp_caps){0};
	if (attrs_out->comp_mask & MLX5DV_CONTEXT_MASK_CLOCK_INFO_UPDATE)
		attrs_out->max_clock_info_update_nsec = INT64_MAX / 2; /* the counter never wraps */
	return 0;
}

/* All of its fields concern an embedded switch, so none is valid. */
int _mlx5dv_query_port(struct ibv_context *context, uint32_t port_num, struct mlx5dv_port *info,
		       size_t info_len)
{
	const char *call = "mlx5dv_query_port";

	if (!av_enter_as(call, context, info) || !av_mlx5_require(call, context))
		return errno;
	if (!av_port(av_device_of(context), port_num))
		return av_fail_call(call, NULL, NO_SUCH_PORT, port_num,
				    av_device_of(context)->port_count);
	memset(info, 0, info_len);
	return 0;
}

/* A cycle is a nanosecond. */
int mlx5dv_get_clock_info(struct ibv_context *context, struct mlx5dv_clock_info *clock_info)
{
	if (!av_enter(context, clock_info) || !av_mlx5_require(__func__, context))
		return errno;
	uint64_t now = av_now();

	*clock_info = (struct mlx5dv_clock_info){
		.nsec = now + av_verbs_wallclock_offset(),
		.last_cycles = now,
		.mult = 1,
		.mask = INT64_MAX,
	};
	return 0;
}

int mlx5dv_set_context_attr(struct ibv_context *context, enum mlx5dv_set_ctx_attr_type type,
			    void *attr)
{
	struct av_mlx5_context *ours =
		av_enter(context, attr) ? av_mlx5_require(__func__, context) : NULL;

	if (!ours)
		return errno;
	if (type != MLX5DV_CTX_ATTR_BUF_ALLOCATORS)
		return av_fail_call(__func__, "type", UNSUPPORTED, type);
	ours->allocators = *(const struct mlx5dv_ctx_allocators *)attr;
	return 0;
}
