/* The wording of the causes in causes/cm.def. */
#include "insight/report.h"

const struct av_wording av_cm_wording[] = {
	{AV_NO_CAUSE, NULL, NULL, NULL},
};
