/* The wording of the causes in causes/kverbs.def. */
#include "insight/report.h"

const struct av_wording av_kverbs_wording[] = {
	{AV_NO_CAUSE, NULL, NULL, NULL},
};
