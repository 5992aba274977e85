/* The wording of the causes in causes/mlx5.def. */
#include "insight/report.h"

const struct av_wording av_mlx5_wording[] = {
	{AV_NO_CAUSE, NULL, NULL, NULL},
};
