/* The wording of the causes in causes/verbs.def. */
#include "insight/report.h"

const struct av_wording av_verbs_wording[] = {
	{AV_NO_CAUSE, NULL, NULL, NULL},
};
