/* From a multicast IP address to the group that carries it. */
#include <errno.h>

#include "cm/internal.h"

#define MULTICAST_QP 0xffffff

/* A subnet manager's own groups, which programs pass around as IPv6 addresses. */
static bool is_assigned(const union ibv_gid *gid)
{
	return gid->raw[0] == 0xff && gid->raw[1] >> 4 == 1 && gid->raw[2] == 0xa0 &&
	       gid->raw[3] == 0x1b;
}

static union ibv_gid assign_group(void)
{
	union ibv_gid gid = {.raw = {0xff, 0x12, 0xa0, 0x1b, 0xff, 0xff}};

	gid.global.interface_id = (uint64_t)av_cm_random() << 32 | av_cm_random();
	return gid;
}

/* The mapping of RFC 4391, with the mark that keeps rdma_cm's groups apart from IPoIB's. */
static union ibv_gid infiniband_group(const struct av_cm_address *group, uint16_t space)
{
	bool ipv4 = group->family == AF_INET;
	union ibv_gid gid = {.raw = {0xff, 0x12, ipv4 ? 0x40 : 0x60, 0x1b, 0xff, 0xff}};
	size_t kept = ipv4 ? AV_GID_IPV4_OFFSET : 6;

	if (av_cm_is_wildcard(group))
		return assign_group();
	if (group->family == AF_IB || is_assigned(&group->gid))
		return group->gid;
	memcpy(gid.raw + kept, group->gid.raw + kept, sizeof(gid) - kept);
	if (ipv4)
		gid.raw[kept] &= 0x0f;
	if (space == RDMA_PS_UDP)
		gid.raw[7] = 0x01;
	return gid;
}

int av_cm_join(struct av_cm_id *id, const struct av_cm_address *group, struct av_cm_event *joined)
{
	if (!id->path.port || (id->state != AV_CM_BOUND && id->state != AV_CM_ADDRESS_RESOLVED))
		return av_cm_wrong_state(id, "rdma_join_multicast");
	bool ethernet = id->path.port->ethernet;

	if (!av_cm_is_datagram(id) || group->family == AF_UNSPEC ||
	    !(av_gid_is_multicast(&group->gid) || (!ethernet && av_cm_is_wildcard(group))))
		return av_cm_report(AV_ERROR, "rdma_join_multicast failed with EINVAL", group,
				    CM_BAD_GROUP, id->qp_type);
	union ibv_gid gid = ethernet ? group->gid : infiniband_group(group, id->source.space);

	*joined = (struct av_cm_event){
		.type = AV_CM_EVENT_MULTICAST_JOIN,
		.terms = {.qp_number = MULTICAST_QP, .qkey = id->qkey},
		.ah = {.grh = {.dgid = gid,
			       .sgid_index = id->path.gid_index,
			       .hop_limit = ethernet ? 64 : 1,
			       .traffic_class = id->type_of_service},
		       .dlid = ethernet ? 0 : av_multicast_lid(&gid),
		       .is_global = true,
		       .port_num = id->path.port->number},
	};
	return 0;
}
