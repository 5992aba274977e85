/* DEVX's memory: umems, UARs and protection domains. */
#include <stdlib.h>
#include <unistd.h>

#include "api/mlx5/bells.h"
#include "api/mlx5/devx/command.h"
#include "device/dependents.h"

static struct av_list all_umems = AV_LIST_INIT(all_umems);

/* An adapter's pages stay pinned when the program unmaps them. Our queues go on with a copy. */
static void detach(struct av_umem *umem)
{
	uint64_t bad_address;
	struct av_move move = {umem->address, calloc(1, umem->size), umem->size};

	if (!move.to)
		return;
	av_bells_lock();
	if (!av_memory_check((uintptr_t)move.from, move.size, false, &bad_address))
		memcpy(move.to, move.from, move.size);
	av_list_each(node, &umem->context->queues) {
		struct av_queue *queue = av_container(node, struct av_queue, node);

		if (queue->by_devx && av_list_linked(&queue->bell))
			queue->kind->move(queue, &move);
	}
	av_bells_unlock();
	umem->address = umem->copy = move.to;
}

static void before_unmap(uint64_t address, uint64_t length)
{
	pthread_mutex_lock(&av_mlx5_lock);
	av_list_each(node, &all_umems) {
		struct av_umem *umem = av_container(node, struct av_umem, everywhere);
		uint64_t start = (uintptr_t)umem->address;

		if (umem->has_rings && !umem->copy && start < address + length &&
		    address < start + umem->size)
			detach(umem);
	}
	pthread_mutex_unlock(&av_mlx5_lock);
}

static bool range_id(const char *call, struct av_umem *umem, uint32_t access)
{
	uint64_t address = (uintptr_t)umem->address, bad_address = 0;
	unsigned flags =
		AV_RANGE_PRIVATE | (access & IBV_ACCESS_LOCAL_WRITE ? AV_RANGE_WRITABLE : 0);
	int error = av_device_start();

	if (error) {
		errno = error;
		return false;
	}
	if (!umem->size || umem->size > UINT64_MAX - address) {
		av_fail_call(call, "umem", REGION_RANGE, address, umem->size);
		return false;
	}
	error = av_register_range(address, umem->size, flags, &umem->range_id, &bad_address);
	if (error == EFAULT)
		av_fail_call(call, "umem", REGION_UNMAPPED, address, umem->size, bad_address);
	else if (error == EACCES)
		av_fail_call(call, "umem", REGION_READ_ONLY, address, umem->size, bad_address,
			     access);
	else if (error)
		av_fail_call(call, "umem", EXHAUSTED, AV_MAX_RANGES);
	return !error;
}

static struct mlx5dv_devx_umem *register_umem(const char *call, struct ibv_context *verbs,
					      void *address, size_t size, uint32_t access)
{
	static uint32_t last_id;
	struct av_mlx5_context *context = av_mlx5_require(call, verbs);
	struct av_umem *umem = context ? malloc(sizeof(*umem)) : NULL;

	if (!umem)
		return NULL;
	*umem = (struct av_umem){.context = context,
				 .address = address,
				 .size = size,
				 .generation = av_fork_generation};
	if (!range_id(call, umem, access)) {
		free(umem);
		return NULL;
	}
	av_on_unmap(before_unmap);
	pthread_mutex_lock(&av_mlx5_lock);
	umem->devx.umem_id = last_id = last_id % AV_NUMBER_MASK + 1;
	av_list_append(&context->umems, &umem->node);
	av_list_append(&all_umems, &umem->everywhere);
	pthread_mutex_unlock(&av_mlx5_lock);
	return &umem->devx;
}

struct mlx5dv_devx_umem *mlx5dv_devx_umem_reg(struct ibv_context *ctx, void *addr, size_t size,
					      uint32_t access)
{
	return av_enter(ctx) ? register_umem(__func__, ctx, addr, size, access) : NULL;
}

struct mlx5dv_devx_umem *mlx5dv_devx_umem_reg_ex(struct ibv_context *ctx,
						 struct mlx5dv_devx_umem_in *umem_in)
{
	if (!av_enter(ctx, umem_in) || !av_only_flags(__func__, "comp_mask", umem_in->comp_mask, 0))
		return NULL;
	if (!umem_in->pgsz_bitmap)
		return av_fail_null(__func__, "pgsz_bitmap", BAD_ARGUMENT, 0);
	return register_umem(__func__, ctx, umem_in->addr, umem_in->size, umem_in->access);
}

static void free_umem(struct av_umem *umem)
{
	av_list_remove(&umem->node);
	if (av_list_linked(&umem->everywhere))
		av_list_remove(&umem->everywhere);
	if (umem->generation == av_fork_generation)
		av_deregister_range(umem->range_id);
	free(umem->copy);
	free(umem);
}

int mlx5dv_devx_umem_dereg(struct mlx5dv_devx_umem *umem)
{
	if (!av_enter(umem))
		return EINVAL;
	pthread_mutex_lock(&av_mlx5_lock);
	unsigned users = ((struct av_umem *)umem)->users;

	if (!users)
		free_umem((struct av_umem *)umem);
	pthread_mutex_unlock(&av_mlx5_lock);
	return users ? av_refuse_in_use_by(
			       __func__, "umem", users,
			       "DEVX object whose ring, doorbell record or mkey lies in it")
		     : 0;
}

void av_devx_free_umems(struct av_mlx5_context *context)
{
	av_list_each(node, &context->umems)
		free_umem(av_container(node, struct av_umem, node));
}

void av_devx_forget_all_umems(void)
{
	av_list_each(node, &all_umems)
		av_list_remove(node);
}

static struct av_umem *find_umem(struct av_mlx5_context *context, uint32_t id)
{
	for (struct av_list *node = context->umems.prev; node != &context->umems;
	     node = node->prev) {
		struct av_umem *umem = av_container(node, struct av_umem, node);

		if (umem->devx.umem_id == id && umem->generation == av_fork_generation)
			return umem;
	}
	return NULL;
}

static bool check_use(struct av_command *command, const struct av_umem *umem,
		      const struct av_umem_use *use)
{
	if (!umem)
		return av_refuse_field(command, use->id_field, DEVX_NO_OBJECT, use->id);
	if (use->offset > umem->size || use->length > umem->size - use->offset)
		return av_refuse_field(command, use->what, DEVX_UMEM_RANGE, use->id, use->offset,
				       use->length, umem->size);

	uint64_t address = (uintptr_t)umem->address + use->offset, bad_address = 0;

	if (address % use->alignment)
		return av_refuse_field(command, use->what, DEVX_ALIGNMENT, address, use->alignment);
	if (use->length && av_memory_check(address, use->length, use->written, &bad_address))
		return av_refuse_field(command, use->what, REGION_READ_ONLY, address, use->length,
				       bad_address, IBV_ACCESS_LOCAL_WRITE);
	return true;
}

void *av_use_umem(struct av_command *command, const struct av_umem_use *use)
{
	struct av_umem *umem = find_umem(command->context, use->id),
		       **held = command->handle->umems;

	if (!check_use(command, umem, use))
		return NULL;
	held[held[0] != NULL] = umem;
	umem->users++;
	umem->has_rings |= use->alignment > 1;
	return umem->address + use->offset;
}

__be32 *av_use_record(struct av_command *command, uint32_t id, uint64_t offset, bool written)
{
	struct av_umem_use use = {
		.what = "the doorbell record",
		.id_field = "dbr_umem_id",
		.id = id,
		.offset = offset,
		.length = 2 * sizeof(__be32),
		.alignment = sizeof(__be32),
		.written = written,
	};

	return av_use_umem(command, &use);
}

struct mlx5dv_devx_uar *mlx5dv_devx_alloc_uar(struct ibv_context *context, uint32_t flags)
{
	struct av_mlx5_context *ours =
		av_enter(context) ? av_mlx5_require(__func__, context) : NULL;
	const uint32_t dedicated = 1U << 31; /* in newer headers; each of ours is */

	if (!ours || !av_only_flags(__func__, "flags", flags, MLX5DV_UAR_ALLOC_TYPE_NC | dedicated))
		return NULL;
	return (struct mlx5dv_devx_uar *)av_uar_create(ours);
}

void mlx5dv_devx_free_uar(struct mlx5dv_devx_uar *devx_uar)
{
	struct av_uar *uar = (struct av_uar *)devx_uar;

	if (!av_enter(devx_uar))
		return;
	pthread_mutex_lock(&av_mlx5_lock);
	av_list_remove(&uar->node);
	av_uar_put(uar);
	pthread_mutex_unlock(&av_mlx5_lock);
}

struct av_uar *av_find_uar(struct av_command *command, uint32_t id)
{
	struct av_list *uars = &command->context->uars;

	for (struct av_list *node = uars->prev; node != uars; node = node->prev)
		if (av_container(node, struct av_uar, node)->devx.page_id == id)
			return av_container(node, struct av_uar, node);
	av_refuse_field(command, "uar_page", DEVX_NO_OBJECT, id);
	return NULL;
}

bool av_devx_alloc_pd(struct av_command *command)
{
	struct av_pd *pd = av_pd_create(command->context->device, NULL);

	command->handle->object = pd ? &pd->object : NULL;
	return pd;
}
