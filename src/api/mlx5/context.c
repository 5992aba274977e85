/* Opening the device as a ConnectX, and what its queues share. */
#include "api/mlx5/context.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "api/mlx5/audit.h"
#include "api/mlx5/bells.h"
#include "api/mlx5/dc.h"
#include "api/mlx5/devx/devx.h"
#include "api/mlx5/post.h"
#include "device/hooks.h"
#include "os/settings.h"

pthread_mutex_t av_mlx5_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

struct av_mlx5_context *av_mlx5_require(const char *call, struct ibv_context *context)
{
	struct av_mlx5_context *found = av_mlx5_context(context);

	return found ? found : av_fail_null(call, NULL, NOT_MLX5, 0);
}

struct av_uar *av_uar_create(struct av_mlx5_context *context)
{
	static uint32_t last_id;
	struct av_uar *uar = calloc(1, sizeof(*uar));
	char *page = uar ? mmap(NULL, AV_UAR_BYTES, PROT_READ | PROT_WRITE,
				MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
			 : MAP_FAILED;

	if (page == MAP_FAILED) {
		free(uar);
		return NULL;
	}
	uar->devx.base_addr = page;
	uar->devx.reg_addr = page + AV_UAR_SEND;
	uar->references = 1;
	pthread_mutex_lock(&av_mlx5_lock);
	uar->devx.page_id = last_id = last_id % AV_NUMBER_MASK + 1;
	av_list_append(&context->uars, &uar->node);
	pthread_mutex_unlock(&av_mlx5_lock);
	return uar;
}

void av_uar_put(struct av_uar *uar)
{
	pthread_mutex_lock(&av_mlx5_lock);
	if (!--uar->references) {
		if (av_list_linked(&uar->node))
			av_list_remove(&uar->node);
		munmap(uar->devx.base_addr, AV_UAR_BYTES);
		free(uar);
	}
	pthread_mutex_unlock(&av_mlx5_lock);
}

void *av_queue_allocate(struct av_mlx5_context *context, const struct av_queue_kind *kind,
			size_t size, struct av_uar *uar)
{
	struct av_queue *queue = aligned_alloc(AV_CACHE_LINE, av_align_up(size, AV_CACHE_LINE));

	if (!queue)
		return NULL;
	memset(queue, 0, size);
	queue->kind = kind;
	queue->context = context;
	queue->uar = uar;
	pthread_mutex_lock(&av_mlx5_lock);
	if (uar)
		uar->references++;
	av_list_append(&context->queues, &queue->node);
	pthread_mutex_unlock(&av_mlx5_lock);
	return queue;
}

void av_queue_free(struct av_queue *queue)
{
	int error = errno;

	pthread_mutex_lock(&av_mlx5_lock);
	av_list_remove(&queue->node);
	pthread_mutex_unlock(&av_mlx5_lock);
	if (queue->uar)
		av_uar_put(queue->uar);
	queue->kind->free(queue);
	av_ring_free(&queue->memory);
	free(queue);
	errno = error;
}

static int open_context(struct av_context *device)
{
	struct av_mlx5_context *context = calloc(1, sizeof(*context));
	struct ibv_context *verbs = &device->verbs.context;

	if (!context)
		return ENOMEM;
	context->device = device;
	av_list_init(&context->queues);
	av_list_init(&context->uars);
	av_list_init(&context->umems);
	av_list_init(&context->objects);
	av_list_init(&context->channels);
	av_list_init(&context->subscriptions);
	av_list_init(&context->reserved_numbers);
	context->uar = av_uar_create(context);
	if (!context->uar) {
		free(context);
		return ENOMEM;
	}
	av_verbs_context(verbs)->vendor = context;
	device->divert_event = av_devx_divert_event;
	verbs->ops.poll_cq = av_mlx5_poll_cq;
	verbs->ops.post_send = av_mlx5_post_send;
	verbs->ops.post_recv = av_mlx5_post_recv;
	verbs->ops.post_srq_recv = av_mlx5_post_srq_recv;
	return 0;
}

static void close_context(struct av_context *device)
{
	struct av_mlx5_context *context = av_mlx5_context(&device->verbs.context);

	pthread_mutex_lock(&av_mlx5_lock);
	av_list_each(node, &context->queues)
		av_bell_forget(av_container(node, struct av_queue, node));
	pthread_mutex_unlock(&av_mlx5_lock);

	av_context_close(device);

	pthread_mutex_lock(&av_mlx5_lock);
	av_list_each(node, &context->queues)
		av_queue_free(av_container(node, struct av_queue, node));
	av_devx_close(context);
	av_free_reserved_numbers(context);
	av_list_each(node, &context->uars)
		av_uar_put(av_container(node, struct av_uar, node));
	pthread_mutex_unlock(&av_mlx5_lock);
	free(context);
}

static void in_child(void)
{
	av_bells_start_over();
	av_devx_start_over();
	av_mlx5_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}

static int open_and_watch_forks(struct av_context *device)
{
	static const struct av_fork_handlers handlers = {.child = in_child};

	av_on_fork(AV_FORK_MLX5, &handlers);
	return open_context(device);
}

__attribute__((constructor)) static void install_provider(void)
{
	static const struct av_provider provider = {
		.open = open_and_watch_forks,
		.close = close_context,
		.create_cq = av_mlx5_create_cq,
		.resize_cq = av_mlx5_resize_cq,
		.destroy_cq = av_mlx5_destroy_cq,
		.poll = av_mlx5_poll_entries,
		.create_qp = av_mlx5_create_qp,
		.modify_qp = av_mlx5_modify_qp,
		.queried_qp = av_mlx5_queried_qp,
		.destroy_qp = av_mlx5_destroy_qp,
		.post = av_mlx5_post,
		.forget_region = av_devx_forget_region,
		.create_srq = av_mlx5_create_srq,
		.destroy_srq = av_mlx5_destroy_srq,
	};

	av_verbs_install_mlx5(&provider);
	av_watch_describe_request = av_describe_oldest_wqe;
}

bool mlx5dv_is_supported(struct ibv_device *device)
{
	return device && av_settings()->as_mlx5;
}

/* DEVX needs no flag, as with every libmlx5 that can have it. */
struct ibv_context *mlx5dv_open_device(struct ibv_device *device, struct mlx5dv_context_attr *attr)
{
	if (!av_enter(device))
		return NULL;
	if (!av_settings()->as_mlx5)
		return av_fail_null(__func__, NULL, NOT_MLX5, 0);
	if (attr && attr->comp_mask)
		return av_fail_null(__func__, "comp_mask", BAD_ARGUMENT, attr->comp_mask);
	if (attr && attr->flags & ~(uint32_t)MLX5DV_CONTEXT_FLAGS_DEVX)
		return av_fail_null(__func__, "flags", BAD_ARGUMENT, attr->flags);
	return ibv_open_device(device);
}
