/* Address vectors: checking them, choosing their link, and address handles. */
#include <stdlib.h>
#include <string.h>

#include "device/object.h"
#include "wire/gid.h"

enum {
	FIRST_MULTICAST_LID = 0xc000,
	PERMISSIVE_LID = 0xffff
};

static const struct av_port *destination_port(const struct av_port *source,
					      const struct ibv_ah_attr *attr)
{
	if (source->ethernet)
		return av_port_by_gid(&attr->grh.dgid, source);

	/* Switches go by the LID, but the port that it leads to drops a GRH with another's GID. */
	const struct av_port *port = av_port_by_lid(attr->dlid);

	if (port && attr->is_global && av_port_find_gid(port, &attr->grh.dgid) < 0)
		return NULL;
	return port;
}

bool av_route_resolve(const struct av_device *device, const struct ibv_ah_attr *attr,
		      struct av_route *route, struct av_cause *cause)
{
	const struct av_port *source = av_port(device, attr->port_num);

	if (!source)
		return av_refuse(cause, NO_SUCH_PORT, attr->port_num, device->port_count);
	if (source->ethernet && !attr->is_global)
		return av_refuse(cause, GRH_REQUIRED, attr->port_num);
	if (attr->is_global && attr->grh.sgid_index >= source->gid_count)
		return av_refuse(cause, NO_SUCH_GID, attr->port_num, attr->grh.sgid_index,
				 source->gid_count);
	if (attr->is_global && !av_port_has_gid(source, attr->grh.sgid_index))
		return av_refuse(cause, GID_GONE, attr->port_num, attr->grh.sgid_index);

	const struct av_port *destination = destination_port(source, attr);
	bool leaves = device->network_link && !destination && !av_gid_is_loopback(&attr->grh.dgid);

	*route = (struct av_route){
		.attr = *attr,
		.sgid = av_port_gids(source)[attr->is_global ? attr->grh.sgid_index : 0].gid,
		.port = source,
		.link = leaves ? device->network_link : device->local_link,
		.dest_port = destination ? destination->id : 0,
		.multicast = attr->is_global && av_gid_is_multicast(&attr->grh.dgid),
	};
	return true;
}

bool av_route_leads_to(const struct av_route *route, av_port_id port)
{
	if (likely(route->dest_port == port))
		return true;
	const struct av_port *other = av_port_by_id(port);

	return other && other->ethernet && av_port_find_gid(other, &route->attr.grh.dgid) >= 0;
}

bool av_lid_is_multicast(uint16_t lid)
{
	return lid >= FIRST_MULTICAST_LID && lid != PERMISSIVE_LID;
}

struct av_ah *av_ah_create(struct av_pd *pd, const struct ibv_ah_attr *attr)
{
	static const char call[] = "ibv_create_ah";
	struct av_route route;
	struct av_cause cause;

	if (av_begin_call(call, pd->object.context))
		return NULL;
	if (!av_route_resolve(pd->object.context->device, attr, &route, &cause)) {
		av_report_call(call, NULL, &cause);
		return NULL;
	}
	struct av_ah *ah = av_object_new(call, AV_AH, struct av_ah, AV_MAX_AHS);

	if (!ah)
		return NULL;
	ah->ibv = (struct ibv_ah){.context = pd->ibv.context, .pd = &pd->ibv};
	ah->pd_number = pd->ibv.handle;
	ah->route = route;
	pthread_mutex_lock(&av_device_lock);
	pd->object.users++;
	av_object_add(&ah->object, AV_AH, pd->object.context);
	pthread_mutex_unlock(&av_device_lock);
	return ah;
}

int av_ah_destroy(struct av_ah *ah)
{
	if (av_inherited(&ah->object))
		return 0;
	pthread_mutex_lock(&av_device_lock);
	av_object_remove(&ah->object);
	av_pd(ah->ibv.pd)->object.users--;
	pthread_mutex_unlock(&av_device_lock);
	av_object_free(&ah->object, ah);
	return 0;
}
