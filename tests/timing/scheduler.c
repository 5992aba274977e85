#include "timing/scheduler.h"

#include "os/activity.h"
#include "os/clock.h"

enum scheduling late_side;

bool __wrap_av_activity_add(struct av_activity *activity, int pid AV_UNUSED)
{
	activity->threads = 1;
	activity->stopped = late_side == STOPPED;
	activity->runnable = activity->runnable_id =
		late_side == RUNNING || late_side == WITHOUT_CPU;
	activity->ran = late_side == RUNNING ? av_now() : 0;
	return late_side != HIDDEN;
}
