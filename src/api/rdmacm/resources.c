/* The ids of this process, for `rdma resource show cm_id`. */
#include "api/rdmacm/resources.h"

#include <string.h>

#include "api/rdmacm/channel.h"
#include "diag/watch/resources.h"

/* Linux's enum rdma_cm_state. */
static const uint8_t kernel_states[] = {
	[AV_CM_IDLE] = 0,           [AV_CM_BOUND] = 7,     [AV_CM_ADDRESS_RESOLVED] = 2,
	[AV_CM_ROUTE_RESOLVED] = 4, [AV_CM_LISTENING] = 8, [AV_CM_REQ_SENT] = 5,
	[AV_CM_REQ_RECEIVED] = 5,   [AV_CM_REP_SENT] = 5,  [AV_CM_REP_RECEIVED] = 5,
	[AV_CM_ESTABLISHED] = 5,    [AV_CM_DREQ_SENT] = 5, [AV_CM_DREQ_RECEIVED] = 6,
	[AV_CM_TIME_WAIT] = 6,      [AV_CM_CLOSED] = 6,
};

static void copy_address(uint8_t *to, size_t size, const struct av_cm_address *address,
			 uint16_t space)
{
	struct sockaddr_storage exported = {0};

	av_cm_address_export(address, space, &exported);
	memcpy(to, &exported, size);
}

/* As in Linux, an id shows once it has a device, and a wildcard listener shows on each. */
static void describe_id(const struct av_ucm_object *object, FILE *out)
{
	const struct av_cm_id *id = object->id;
	struct av_resource resource = {.kind = AV_RESOURCE_CM_ID,
				       .port = id->path.port ? id->path.port->number : 0,
				       .id = av_resource_id(object->handle),
				       .type = id->qp_type,
				       .state = kernel_states[id->state],
				       .qp = id->connection.local_qp,
				       .port_space = id->source.space};

	copy_address(resource.source, sizeof(resource.source), &id->source.address,
		     id->source.space);
	copy_address(resource.destination, sizeof(resource.destination), &id->destination,
		     id->source.space);
	av_each_device(device) {
		resource.device = device->index;
		if (id->path.port ? id->path.port->device == device : id->state == AV_CM_LISTENING)
			(void)fwrite(&resource, sizeof(resource), 1, out);
	}
}

void av_ucm_describe_ids(FILE *out)
{
	pthread_mutex_lock(&av_cm_lock);
	for (uint32_t handle = 0; handle < av_ucm_handle_limit(); handle++) {
		const struct av_ucm_object *object = av_ucm_object_find(handle);

		if (object && object->id)
			describe_id(object, out);
	}
	pthread_mutex_unlock(&av_cm_lock);
}
