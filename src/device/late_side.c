/* A member of the fabric as the late side of a wait. */
#include "device/late_side.h"

#include <unistd.h>

#include "device/record.h"

static struct av_directory *directory_of(struct av_peer *peer)
{
	return peer && av_acquire(&peer->state) == AV_PEER_UP ? av_directory(peer->arena) : NULL;
}

static bool observe_program(void *subject, struct av_activity *activity)
{
	struct av_peer *peer = subject;
	const struct av_directory *directory = directory_of(peer);
	char name[16];
	int pid = 0;

	if (peer && av_acquire(&peer->state) == AV_PEER_UP)
		pid = peer->pid;
	else if (peer && !av_fabric_describe(peer->id, &pid, name))
		pid = 0;
	activity->in_call = directory && av_load(&directory->slow_calls);
	return pid && av_activity_add(activity, pid);
}

static bool observe_engines(void *subject, struct av_activity *activity)
{
	bool seen = observe_program(subject, activity);

	activity->in_call = false;
	if (subject != av_self)
		av_activity_add(activity, getpid());
	return seen;
}

struct av_late_side av_late_program(struct av_peer *peer)
{
	return (struct av_late_side){observe_program, peer};
}

struct av_late_side av_late_engine(struct av_peer *peer)
{
	return (struct av_late_side){observe_engines, peer};
}

_Atomic uint32_t *av_slow_call_begin(void)
{
	struct av_directory *directory = directory_of(av_self);

	if (!directory)
		return NULL;
	atomic_fetch_add(&directory->slow_calls, 1);
	return &directory->slow_calls;
}

void av_slow_call_end(_Atomic uint32_t **calls)
{
	if (*calls)
		atomic_fetch_sub(*calls, 1);
}
