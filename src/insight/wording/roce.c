/* The wording of the causes in causes/roce.def. */
#include "insight/report.h"

const struct av_wording av_roce_wording[] = {
	{AV_NO_CAUSE, NULL, NULL, NULL},
};
