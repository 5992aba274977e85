/* What each completion status means on any adapter. */
#pragma once

#include <infiniband/verbs.h>

struct av_status_meaning {
	const char *text; /* what ibv_wc_status_str gives, and so what programs print */
	const char *meaning;
};

/* NULL if there is no such status. */
const struct av_status_meaning *av_status_meaning(unsigned status);
