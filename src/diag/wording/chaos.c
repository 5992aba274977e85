/* The wording of the causes in cause/chaos.def. `explore` words each race in detail itself. */
#include "diag/report.h"

const struct av_wording av_chaos_wording[] = {
	{AV_CAUSE_RACE, "a program fails under an order that an adapter may choose",
	 "the command passes as it is, but fails under --chaos {seed}. Its smallest replay failed {failures} times in {replays}.",
	 "apply the cure that the finding names, and run `anyverbs explore` again."},
	{AV_NO_CAUSE, NULL, NULL, NULL},
};
