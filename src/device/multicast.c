/* Which of our UD QPs belong to which multicast group. */
#include <errno.h>
#include <stdlib.h>

#include "device/object.h"
#include "device/placement.h"
#include "wire/gid.h"

/* Changes need av_device_lock and members_lock; either is enough for reading. */
struct membership {
	struct av_list in_qp, in_process;
	union ibv_gid group;
	const struct av_device *device;
	uint32_t qp_number, generation;
	uint16_t lid;
};

static struct av_list members = AV_LIST_INIT(members);
static struct av_lock members_lock;
/* The groups that have a member, in the fork generation that counted them. */
static uint32_t group_count, counted_in;

static struct membership *find(struct av_qp *qp, const union ibv_gid *group)
{
	av_list_each(node, &qp->groups) {
		struct membership *member = av_container(node, struct membership, in_qp);

		if (av_gid_equal(&member->group, group))
			return member;
	}
	return NULL;
}

/* On one device, or with NULL on all. */
static unsigned list_members(const struct av_device *device, const union ibv_gid *group,
			     uint32_t numbers[AV_MAX_MULTICAST_QPS])
{
	unsigned count = 0;

	av_lock(&members_lock);
	av_list_each(node, &members) {
		const struct membership *member = av_container(node, struct membership, in_process);

		if (count < AV_MAX_MULTICAST_QPS && member->generation == av_fork_generation &&
		    (!device || member->device == device) && av_gid_equal(&member->group, group))
			numbers[count++] = member->qp_number;
	}
	av_unlock(&members_lock);
	return count;
}

static void tell_links_of_leaving(struct av_qp *qp, const union ibv_gid *group, unsigned links)
{
	for (unsigned i = 0; i < links; i++)
		if (av_links[i]->group_changed)
			av_links[i]->group_changed(qp, group, false);
}

static int join(struct av_qp *qp, const union ibv_gid *group, uint16_t lid)
{
	uint32_t numbers[AV_MAX_MULTICAST_QPS];
	unsigned others = list_members(NULL, group, numbers);

	if (counted_in != av_fork_generation)
		group_count = 0;
	counted_in = av_fork_generation;
	if (!others && group_count == AV_MAX_MULTICAST_GROUPS)
		return av_fail_call("ibv_attach_mcast", "multicast group", EXHAUSTED,
				    AV_MAX_MULTICAST_GROUPS);
	struct membership *member = others < AV_MAX_MULTICAST_QPS ? malloc(sizeof(*member)) : NULL;

	if (!member)
		return av_fail_call("ibv_attach_mcast", "QP in a multicast group", EXHAUSTED,
				    AV_MAX_MULTICAST_QPS);
	for (unsigned i = 0; i < av_link_count; i++) {
		int error = av_links[i]->group_changed ? av_links[i]->group_changed(qp, group, true)
						       : 0;

		if (error) {
			tell_links_of_leaving(qp, group, i);
			free(member);
			return errno = error;
		}
	}
	*member = (struct membership){.group = *group,
				      .device = qp->object.context->device,
				      .qp_number = qp->ibv.qp_num,
				      .generation = av_fork_generation,
				      .lid = lid};
	av_list_append(&qp->groups, &member->in_qp);
	av_lock(&members_lock);
	av_list_append(&members, &member->in_process);
	av_unlock(&members_lock);
	group_count += !others;
	return 0;
}

static void leave(struct av_qp *qp, struct membership *member)
{
	uint32_t numbers[AV_MAX_MULTICAST_QPS];

	group_count -= list_members(NULL, &member->group, numbers) == 1;
	tell_links_of_leaving(qp, &member->group, av_link_count);
	av_list_remove(&member->in_qp);
	av_lock(&members_lock);
	av_list_remove(&member->in_process);
	av_unlock(&members_lock);
	free(member);
}

int av_qp_attach(struct av_qp *qp, const union ibv_gid *group, uint16_t lid)
{
	static const char call[] = "ibv_attach_mcast";

	if (av_check_own(call, &qp->object) || av_begin_call(call, qp->object.context))
		return errno;
	if (!av_qp_is_datagram(qp) || !av_gid_is_multicast(group) ||
	    (!qp->object.context->device->ports->ethernet && !av_lid_is_multicast(lid)))
		return av_fail_call(call, NULL, NOT_MULTICAST, qp->ibv.qp_type,
				    be64toh(group->global.subnet_prefix),
				    be64toh(group->global.interface_id), lid);
	pthread_mutex_lock(&av_device_lock);
	int error = find(qp, group) ? 0 : join(qp, group, lid);

	pthread_mutex_unlock(&av_device_lock);
	return error;
}

int av_qp_detach(struct av_qp *qp, const union ibv_gid *group, uint16_t lid)
{
	static const char call[] = "ibv_detach_mcast";

	if (av_check_own(call, &qp->object))
		return errno;
	pthread_mutex_lock(&av_device_lock);
	struct membership *member = find(qp, group);
	bool attached =
		member && (member->lid == lid || qp->object.context->device->ports->ethernet);

	if (attached)
		leave(qp, member);
	pthread_mutex_unlock(&av_device_lock);
	return attached ? 0
			: av_fail_call(call, NULL, NOT_ATTACHED,
				       be64toh(group->global.subnet_prefix),
				       be64toh(group->global.interface_id));
}

void av_qp_leave_groups(struct av_qp *qp)
{
	pthread_mutex_lock(&av_device_lock);
	av_list_each(node, &qp->groups)
		leave(qp, av_container(node, struct membership, in_qp));
	pthread_mutex_unlock(&av_device_lock);
}

void av_responder_multicast(const struct av_device *device, const union ibv_gid *group,
			    const struct av_datagram *datagram)
{
	uint32_t numbers[AV_MAX_MULTICAST_QPS];
	unsigned count = list_members(device, group, numbers);

	for (unsigned i = 0; i < count; i++)
		av_responder_datagram(numbers[i], datagram);
}
