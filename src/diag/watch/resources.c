/* Describing this process's objects as resources, and gathering those of the others. */
#include "diag/watch/resources.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "device/cq.h"
#include "device/object.h"
#include "device/region.h"
#include "diag/watch/status_query.h"
#include "os/clock.h"
#include "topology/hosts.h"

#define ID_BITS 20
#define KEY_TAG_BITS 8

void (*_Atomic av_describe_cm_ids)(FILE *out);

uint32_t av_resource_id(uint32_t number)
{
	return av_fabric_self() % AV_MAX_MEMBERS << ID_BITS | number % (1U << ID_BITS);
}

static uint32_t context_id(const struct av_context *context)
{
	return av_resource_id((uint32_t)context->verbs.context.async_fd);
}

static uint32_t pd_id(const struct ibv_pd *pd)
{
	return pd ? av_resource_id(pd->handle) : 0;
}

static void describe_qp(struct av_qp *qp, struct av_resource *resource)
{
	av_lock(&qp->lock);
	resource->id = qp->ibv.qp_num;
	resource->pd = pd_id(qp->ibv.pd);
	resource->port = qp->attr.port_num;
	resource->type = qp->ibv.qp_type;
	resource->state = qp->record ? av_load(&qp->record->state) : qp->state;
	resource->dest_qp = qp->attr.dest_qp_num;
	resource->send_psn = qp->attr.sq_psn;
	resource->receive_psn = qp->attr.rq_psn;
	av_unlock(&qp->lock);
}

static void describe_region(const struct av_mr *mr, struct av_resource *resource)
{
	resource->id = av_resource_id(mr->key >> KEY_TAG_BITS);
	resource->pd = pd_id(mr->ibv.pd);
	resource->lkey = mr->key;
	resource->rkey = mr->ibv.rkey;
	resource->address = mr->iova;
	resource->size = mr->ibv.length;
}

static void describe_srq(const struct av_srq *srq, struct av_resource *resource)
{
	resource->id = srq->ibv.handle;
	resource->pd = pd_id(srq->ibv.pd);
	resource->type = srq->xrcd ? IBV_SRQT_XRC : IBV_SRQT_BASIC;
	resource->cq = srq->cq ? av_resource_id(srq->cq->ibv.handle) : 0;
}

/* False for what the kernel does not track, or never sees. */
static bool describe(struct av_object *object, struct av_resource *resource)
{
	const struct av_pd *pd = av_container(object, struct av_pd, object);
	const struct av_cq *cq = av_container(object, struct av_cq, object);
	struct av_qp *qp = av_container(object, struct av_qp, object);

	switch (object->kind) {
	case AV_PD:
		resource->kind = AV_RESOURCE_PD;
		resource->id = pd_id(&pd->ibv);
		return !pd->parent;
	case AV_CQ:
		resource->kind = AV_RESOURCE_CQ;
		resource->id = av_resource_id(cq->ibv.handle);
		resource->size = (uint64_t)cq->ibv.cqe;
		return true;
	case AV_QP:
		resource->kind = AV_RESOURCE_QP;
		describe_qp(qp, resource);
		return !qp->opened;
	case AV_MR:
		resource->kind = AV_RESOURCE_MR;
		describe_region(av_container(object, struct av_mr, object), resource);
		return true;
	case AV_SRQ:
		resource->kind = AV_RESOURCE_SRQ;
		describe_srq(av_container(object, struct av_srq, object), resource);
		return true;
	default:
		return false;
	}
}

static struct av_resource resource_in(const struct av_context *context)
{
	return (struct av_resource){.kind = AV_RESOURCE_CONTEXT,
				    .device = context->device->index,
				    .id = context_id(context),
				    .context = context_id(context)};
}

void av_describe_resources(FILE *out)
{
	pthread_mutex_lock(&av_device_lock);
	av_list_each(node, &av_contexts) {
		struct av_resource resource =
			resource_in(av_container(node, struct av_context, node));

		(void)fwrite(&resource, sizeof(resource), 1, out);
	}
	for (enum av_object_kind kind = 0; kind < AV_OBJECT_KINDS; kind++) {
		av_list_each(node, &av_objects[kind]) {
			struct av_object *object = av_container(node, struct av_object, node);
			struct av_resource resource = resource_in(object->context);

			resource.users = object->users;
			if (describe(object, &resource))
				(void)fwrite(&resource, sizeof(resource), 1, out);
		}
	}
	pthread_mutex_unlock(&av_device_lock);
	if (av_describe_cm_ids)
		av_describe_cm_ids(out);
}

static void add_process(const struct av_status_process *process, FILE *out)
{
	for (size_t i = 0; i < process->resource_count; i++) {
		struct av_resource resource = process->resources[i];

		resource.pid = (uint32_t)process->pid;
		(void)fwrite(&resource, sizeof(resource), 1, out);
	}
}

int av_resources_take(struct av_resource **resources, size_t *count)
{
	struct av_status_query query;
	char *bytes = NULL;
	size_t size = 0;
	int error = av_status_query_resources(&query, AV_SECOND);
	FILE *out = error ? NULL : open_memstream(&bytes, &size);

	if (out) {
		av_describe_resources(out);
		for (size_t i = 0; i < query.count; i++)
			if (av_fabric_host(query.processes[i].member) == av_own_host())
				add_process(&query.processes[i], out);
	}
	av_status_query_free(&query);
	if (!out || fclose(out)) {
		free(bytes);
		return error ?: ENOMEM;
	}
	*resources = (void *)bytes;
	*count = size / sizeof(**resources);
	for (size_t i = 0; i < *count; i++)
		(*resources)[i].pid = (*resources)[i].pid ?: (uint32_t)getpid();
	return 0;
}
