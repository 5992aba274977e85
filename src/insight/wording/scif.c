/* The wording of the causes in causes/scif.def. */
#include "insight/report.h"

const struct av_wording av_scif_wording[] = {
	{AV_NO_CAUSE, NULL, NULL, NULL},
};
