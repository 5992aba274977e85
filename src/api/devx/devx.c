/* The standalone DEVX interface, over libmlx5's. Its handles are libmlx5's own. */
#include <devx/devx.h>
#include <infiniband/mlx5dv.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "api/verbs/arguments.h"
#include "os/list.h"
#include "os/settings.h"

/* A UAR or a doorbell record, which the program gives back by its address. */
struct loan {
	struct av_list node;
	void *address;
	struct mlx5dv_devx_uar *uar;
	struct mlx5dv_devx_umem *umem;
};

struct context {
	struct ibv_context *verbs;
	pthread_mutex_t lock;
	struct av_list loans;
};

static struct ibv_context *verbs_of(void *ctx)
{
	return ctx ? ((struct context *)ctx)->verbs : NULL;
}

/* A device lives as long as the process. NULL with errno. */
static struct ibv_device *find_device(const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL), *found = NULL;

	if (!list)
		return NULL;
	for (size_t i = 0; list[i]; i++)
		if (!strncmp(list[i]->name, name, sizeof(list[i]->name)))
			found = list[i];
	ibv_free_device_list(list);
	if (!found)
		errno = ENODEV;
	return found;
}

static struct devx_device *describe(struct devx_device *to, const struct ibv_device *device)
{
	memcpy(to->name, device->name, sizeof(device->name));
	memcpy(to->dev_name, device->dev_name, sizeof(device->dev_name));
	memcpy(to->dev_path, device->dev_path, sizeof(device->dev_path));
	memcpy(to->ibdev_path, device->ibdev_path, sizeof(device->ibdev_path));
	return to;
}

struct devx_device **devx_get_device_list(int *num)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);
	struct {
		struct devx_device *pointers[AV_MAX_DEVICES + 1];
		struct devx_device devices[];
	} *list = devices ? calloc(1, sizeof(*list) + (size_t)count * sizeof(struct devx_device))
			  : NULL;

	av_note_call_site();
	if (!list || !av_settings()->as_mlx5)
		count = 0;
	for (int i = 0; i < count; i++)
		list->pointers[i] = describe(&list->devices[i], devices[i]);
	if (devices)
		ibv_free_device_list(devices);
	if (num)
		*num = count;
	if (list && !av_settings()->as_mlx5)
		av_report(&(struct av_report){
			.severity = AV_WARNING,
			.cause = &(struct av_cause){.code = AV_CAUSE_NOT_MLX5},
			.what = "devx_get_device_list found no device",
			.site = av_call_site,
		});
	return list ? list->pointers : NULL;
}

void devx_free_device_list(struct devx_device **list)
{
	free((void *)list);
}

void *devx_open_device(struct devx_device *device)
{
	struct ibv_device *found = av_enter(device) ? find_device(device->name) : NULL;
	struct context *context = found ? calloc(1, sizeof(*context)) : NULL;

	if (context)
		context->verbs = mlx5dv_open_device(
			found, &(struct mlx5dv_context_attr){.flags = MLX5DV_CONTEXT_FLAGS_DEVX});
	if (!context || !context->verbs) {
		free(context);
		return NULL;
	}
	pthread_mutex_init(&context->lock, NULL);
	av_list_init(&context->loans);
	return context;
}

static void free_loan(struct loan *loan)
{
	if (!loan->uar)
		free(loan->address);
	free(loan);
}

int devx_close_device(void *ctx)
{
	struct context *context = ctx;

	if (!av_enter(ctx))
		return EINVAL;
	ibv_close_device(context->verbs);
	av_list_each(node, &context->loans)
		free_loan(av_container(node, struct loan, node));
	free(context);
	return 0;
}

int devx_cmd(void *ctx, void *in, size_t inlen, void *out, size_t outlen)
{
	return mlx5dv_devx_general_cmd(verbs_of(ctx), in, inlen, out, outlen);
}

struct devx_obj_handle *devx_obj_create(void *ctx, void *in, size_t inlen, void *out, size_t outlen)
{
	return (struct devx_obj_handle *)mlx5dv_devx_obj_create(verbs_of(ctx), in, inlen, out,
								outlen);
}

int devx_obj_query(struct devx_obj_handle *obj, void *in, size_t inlen, void *out, size_t outlen)
{
	return mlx5dv_devx_obj_query((struct mlx5dv_devx_obj *)obj, in, inlen, out, outlen);
}

int devx_obj_modify(struct devx_obj_handle *obj, void *in, size_t inlen, void *out, size_t outlen)
{
	return mlx5dv_devx_obj_modify((struct mlx5dv_devx_obj *)obj, in, inlen, out, outlen);
}

int devx_obj_destroy(struct devx_obj_handle *obj)
{
	return mlx5dv_devx_obj_destroy((struct mlx5dv_devx_obj *)obj);
}

struct devx_obj_handle *devx_umem_reg(void *ctx, void *addr, size_t size, int access, uint32_t *id)
{
	struct mlx5dv_devx_umem *umem =
		av_enter(ctx, id)
			? mlx5dv_devx_umem_reg(verbs_of(ctx), addr, size, (uint32_t)access)
			: NULL;

	if (umem)
		*id = umem->umem_id;
	return (struct devx_obj_handle *)umem;
}

int devx_umem_dereg(struct devx_obj_handle *obj)
{
	return mlx5dv_devx_umem_dereg((struct mlx5dv_devx_umem *)obj);
}

static void lend(struct context *context, struct loan *loan)
{
	pthread_mutex_lock(&context->lock);
	av_list_append(&context->loans, &loan->node);
	pthread_mutex_unlock(&context->lock);
}

/* A record that a queue still uses stays until the context closes. */
static void take_back(const char *call, struct context *context, void *address)
{
	struct loan *loan = NULL;

	pthread_mutex_lock(&context->lock);
	av_list_each(node, &context->loans)
		if (av_container(node, struct loan, node)->address == address)
			loan = av_container(node, struct loan, node);
	if (!loan) {
		av_fail_call(call, "the address", BAD_ARGUMENT, (uintptr_t)address);
	} else if (loan->uar || !mlx5dv_devx_umem_dereg(loan->umem)) {
		if (loan->uar)
			mlx5dv_devx_free_uar(loan->uar);
		av_list_remove(&loan->node);
		free_loan(loan);
	}
	pthread_mutex_unlock(&context->lock);
}

int devx_alloc_uar(void *ctx, uint32_t *idx, void **addr, off_t *off)
{
	struct loan *loan = av_enter(ctx, idx, (void *)addr) ? calloc(1, sizeof(*loan)) : NULL;

	if (loan)
		loan->uar = mlx5dv_devx_alloc_uar(verbs_of(ctx), MLX5DV_UAR_ALLOC_TYPE_BF);
	if (!loan || !loan->uar) {
		free(loan);
		return -errno;
	}
	*idx = loan->uar->page_id;
	*addr = loan->address = loan->uar->base_addr;
	if (off)
		*off = loan->uar->mmap_off;
	lend(ctx, loan);
	return 0;
}

void devx_free_uar(void *ctx, void *addr)
{
	if (av_enter(ctx))
		take_back(__func__, ctx, addr);
}

void *devx_alloc_dbrec(void *ctx, uint32_t *mem_id, size_t *off)
{
	struct loan *loan = av_enter(ctx, mem_id, off) ? calloc(1, sizeof(*loan)) : NULL;

	if (!loan)
		return NULL;
	loan->address = aligned_alloc(AV_CACHE_LINE, AV_CACHE_LINE);
	if (loan->address)
		loan->umem =
			mlx5dv_devx_umem_reg(verbs_of(ctx), memset(loan->address, 0, AV_CACHE_LINE),
					     AV_CACHE_LINE, IBV_ACCESS_LOCAL_WRITE);
	if (!loan->umem) {
		free_loan(loan);
		return NULL;
	}
	*mem_id = loan->umem->umem_id;
	*off = 0;
	lend(ctx, loan);
	return loan->address;
}

void devx_free_dbrec(void *ctx, void *db)
{
	if (av_enter(ctx))
		take_back(__func__, ctx, db);
}

int devx_query_eqn(void *ctx, uint32_t vector, uint32_t *eqn)
{
	return mlx5dv_devx_query_eqn(verbs_of(ctx), vector, eqn);
}

int devx_query_gid(void *ctx, uint8_t port, int index, uint8_t *gid)
{
	union ibv_gid found;

	if (!av_enter(ctx, gid) || ibv_query_gid(verbs_of(ctx), port, index, &found))
		return -1;
	memcpy(gid, found.raw, sizeof(found));
	return 0;
}

AV_UNSUPPORTED_CONSTRUCTOR(devx_fs_rule_add)
AV_UNSUPPORTED_CALL(devx_fs_rule_del)
