/* Finding, opening and closing the device, and its asynchronous events. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/verbs/batch.h"
#include "api/verbs/internal.h"
#include "diag/fault.h"
#include "link/links.h"
#include "os/settings.h"
#include "preload/view.h"
#include "topology/links.h"

/* Never freed. A device that returns gets a new one, by which librdmacm knows to open it again. */
static struct listed_device {
	struct ibv_device ibv;
	struct av_device *device;
	int kernel_index;
	struct listed_device *earlier;
} * _Atomic listed[AV_MAX_DEVICES];

static void describe(struct listed_device *entry, struct av_device *device)
{
	struct ibv_device *ibv = &entry->ibv;

	entry->device = device;
	ibv->node_type = IBV_NODE_CA;
	snprintf(ibv->name, sizeof(ibv->name), "%s", device->name);
	snprintf(ibv->dev_name, sizeof(ibv->dev_name), "uverbs%u", device->index);
	snprintf(ibv->dev_path, sizeof(ibv->dev_path), "/sys/class/infiniband_verbs/uverbs%u",
		 device->index);
	snprintf(ibv->ibdev_path, sizeof(ibv->ibdev_path), "/sys/class/infiniband/%s",
		 device->name);
}

/* NULL if memory is short. */
static struct ibv_device *list_device(struct av_device *device, int kernel_index)
{
	struct listed_device *known = listed[device->index], *fresh;

	if (known && known->kernel_index == kernel_index)
		return &known->ibv;
	fresh = calloc(1, sizeof(*fresh));
	if (!fresh)
		return NULL;
	describe(fresh, device);
	fresh->kernel_index = kernel_index;
	fresh->earlier = known;
	if (atomic_compare_exchange_strong(&listed[device->index], &known, fresh))
		return &fresh->ibv;
	free(fresh);
	return &known->ibv;
}

static struct av_cq *create_plain_cq(struct av_context *context, struct av_cq_attr *attr,
				     AV_UNUSED struct av_pd *domain,
				     AV_UNUSED const void *vendor_attr)
{
	return av_cq_create(context, attr);
}

static const struct av_provider plain_provider = {
	.close = av_context_close,
	.create_cq = create_plain_cq,
	.resize_cq = av_cq_resize,
	.destroy_cq = av_cq_destroy,
	.poll = av_cq_poll_entries,
	.create_qp = av_qp_create,
	.modify_qp = av_qp_modify,
	.destroy_qp = av_qp_destroy,
	.post = av_qp_post,
	.create_srq = av_srq_create,
	.destroy_srq = av_srq_destroy,
};

static const struct av_provider *mlx5_provider = &plain_provider;

void av_verbs_install_mlx5(const struct av_provider *provider)
{
	mlx5_provider = provider;
}

static int fill_list(struct ibv_device **list, int *count)
{
	static _Atomic bool noted;
	bool outages = av_link_changes();

	av_each_device(device) {
		if (outages && av_device_is_removed(device))
			continue;
		list[*count] = list_device(device, outages ? av_device_kernel_index(device)
							   : (int)device->index);
		if (!list[(*count)++])
			return ENOMEM;
	}
	if (!*count && !av_settings()->quiet && !atomic_exchange(&noted, true))
		av_say(AV_NOTE,
		       "there is no device, because of `anyverbs link remove`; see `anyverbs link`");
	return 0;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct ibv_device **list = calloc(AV_MAX_DEVICES + 1, sizeof(struct ibv_device *));
	int count = 0, error = av_topology_init() ?: list ? fill_list(list, &count) : ENOMEM;

	if (num_devices)
		*num_devices = error ? 0 : count;
	if (!error)
		return list;
	free((void *)list);
	errno = error;
	return NULL;
}

void ibv_free_device_list(struct ibv_device **list)
{
	free((void *)list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
	return av_enter(device) ? device->name : NULL;
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
	return av_enter(device) ? ((struct listed_device *)device)->device->guid : 0;
}

int ibv_get_device_index(struct ibv_device *device)
{
	return av_enter(device) ? ((struct listed_device *)device)->kernel_index : -1;
}

static void add_operations(struct verbs_context *verbs)
{
	verbs->sz = sizeof(*verbs);
	verbs->context.abi_compat = av_pointer(UINTPTR_MAX);
	av_add_query_ops(verbs);
	av_add_domain_ops(verbs);
	av_add_region_ops(verbs);
	av_add_device_memory_ops(verbs);
	av_add_cq_ops(verbs);
	av_add_qp_ops(verbs);
	av_add_srq_ops(verbs);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	const struct av_provider *provider =
		av_settings()->as_mlx5 ? mlx5_provider : &plain_provider;
	struct av_verbs_context *state;
	struct av_context *context;
	int error;

	if (!av_enter(device) || av_fault_call(__func__))
		return NULL;
	state = calloc(1, sizeof(*state));
	context = state ? av_open_device(((struct listed_device *)device)->device) : NULL;
	if (!context) {
		free(state);
		return NULL;
	}
	state->provider = &plain_provider;
	av_list_init(&state->device_memory);
	context->provider = state;
	context->verbs.context.device = device;
	add_operations(&context->verbs);

	/* Nothing is sent through it, but programs dup and fstat it. */
	context->verbs.context.cmd_fd = open("/dev/null", O_RDWR | O_CLOEXEC);

	error = provider->open ? provider->open(context) : 0;
	if (error) {
		ibv_close_device(&context->verbs.context);
		errno = error;
		return NULL;
	}
	state->provider = provider;
	return &context->verbs.context;
}

static void free_additions(struct av_object *object)
{
	if (object->kind == AV_QP)
		av_batch_destroy(av_batch_of(av_container(object, struct av_qp, object)));
	else if (object->kind == AV_CQ)
		av_free_cursor(av_container(object, struct av_cq, object));
	else
		free(object->provider);
}

int ibv_close_device(struct ibv_context *context)
{
	static const enum av_object_kind kinds[] = {AV_QP, AV_CQ, AV_PD, AV_AH};
	struct av_verbs_context *state;

	if (!av_enter(context))
		return -1;
	state = av_verbs_context(context);

	pthread_mutex_lock(&av_device_lock);
	for (size_t i = 0; i < AV_COUNT(kinds); i++) {
		av_list_each(node, &av_objects[kinds[i]]) {
			struct av_object *object = av_container(node, struct av_object, node);

			if (object->context == av_context(context))
				free_additions(object);
		}
	}
	pthread_mutex_unlock(&av_device_lock);

	if (context->cmd_fd >= 0)
		close(context->cmd_fd);
	state->provider->close(av_context(context));
	av_free_device_memory(state);
	free(state);
	return 0;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	return av_enter(context, event) ? av_async_event_get(av_context(context), event) : -1;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	if (av_enter(event))
		av_async_event_ack(event);
}

/* Registered memory survives fork as it is, so there is nothing to prepare. */
int ibv_fork_init(void)
{
	return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

int ibv_dontfork_range(AV_UNUSED void *base, AV_UNUSED size_t size)
{
	return 0;
}

int ibv_dofork_range(AV_UNUSED void *base, AV_UNUSED size_t size)
{
	return 0;
}

const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size)
{
	return av_enter(dir, file, buf) ? av_sysfs_read(dir, file, buf, size) : -1;
}
