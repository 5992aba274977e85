/*
 * Device memory: plain pages of ours, which the program reaches by copy or by a zero-based region.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "api/verbs/internal.h"
#include "device/dependents.h"

enum {
	COPY_UNIT = 4
};

struct device_memory {
	struct ibv_dm ibv;
	struct av_list node; /* in its context; under av_device_lock */
	char *bytes;
	size_t length;
	_Atomic unsigned regions;
};

#define device_memory(pointer) ((struct device_memory *)(pointer))

/* Both under av_device_lock. */
static size_t allocated;
static uint32_t last_handle;

static int check_range(const char *call, const struct device_memory *dm, uint64_t offset,
		       size_t length)
{
	if (offset > dm->length || length > dm->length - offset)
		return av_fail_call(call, NULL, DM_RANGE, offset, length, dm->length);
	return 0;
}

static int check_copy(const char *call, const struct device_memory *dm, uint64_t offset,
		      size_t length)
{
	if (check_range(call, dm, offset, length))
		return EFAULT;
	if (offset % COPY_UNIT || length % COPY_UNIT)
		return av_fail_call(call, NULL, DM_ALIGNMENT, offset, length);
	return 0;
}

static int copy_to(struct ibv_dm *dm, uint64_t offset, const void *host_addr, size_t length)
{
	const char *call = "ibv_memcpy_to_dm";
	int error = av_enter_as(call, host_addr)
			    ? check_copy(call, device_memory(dm), offset, length)
			    : EINVAL;

	if (!error)
		memcpy(device_memory(dm)->bytes + offset, host_addr, length);
	return error;
}

static int copy_from(void *host_addr, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	const char *call = "ibv_memcpy_from_dm";
	int error = av_enter_as(call, host_addr)
			    ? check_copy(call, device_memory(dm), offset, length)
			    : EINVAL;

	if (!error)
		memcpy(host_addr, device_memory(dm)->bytes + offset, length);
	return error;
}

static void release(struct device_memory *dm)
{
	pthread_mutex_lock(&av_device_lock);
	if (av_list_linked(&dm->node)) {
		av_list_remove(&dm->node);
		allocated -= dm->length;
	}
	pthread_mutex_unlock(&av_device_lock);
	munmap(dm->bytes, dm->length);
	free(dm);
}

/* False if the device has too little left. */
static bool enrol(struct device_memory *dm)
{
	bool fits;

	pthread_mutex_lock(&av_device_lock);
	fits = dm->length <= AV_MAX_DEVICE_MEMORY - allocated;
	if (fits) {
		allocated += dm->length;
		dm->ibv.handle = ++last_handle;
		av_list_append(&av_verbs_context(dm->ibv.context)->device_memory, &dm->node);
	}
	pthread_mutex_unlock(&av_device_lock);
	return fits;
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	const char *call = "ibv_alloc_dm";
	struct device_memory *dm;

	if (!av_enter_as(call, attr))
		return NULL;
	if (attr->comp_mask)
		return av_fail_null(call, "comp_mask", BAD_ARGUMENT, attr->comp_mask);
	if (!attr->length)
		return av_fail_null(call, "length", BAD_ARGUMENT, 0);
	if (attr->length > AV_MAX_DEVICE_MEMORY)
		return av_fail_null(call, "length", OVER_LIMIT, attr->length, AV_MAX_DEVICE_MEMORY);
	dm = calloc(1, sizeof(*dm));
	if (!dm)
		return NULL;
	dm->ibv = (struct ibv_dm){context, copy_to, copy_from, IBV_DM_MASK_HANDLE, 0};
	dm->length = attr->length;
	dm->bytes =
		mmap(NULL, dm->length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (dm->bytes == MAP_FAILED) {
		free(dm);
		return NULL;
	}
	if (!enrol(dm)) {
		release(dm);
		return av_fail_null(call, "bytes of device memory", EXHAUSTED,
				    AV_MAX_DEVICE_MEMORY);
	}
	return &dm->ibv;
}

static int free_dm(struct ibv_dm *dm)
{
	unsigned regions = device_memory(dm)->regions;

	av_note_call_site();
	if (regions)
		return av_refuse_in_use_by("ibv_free_dm", "device memory", regions,
					   "region that is registered in it");
	release(device_memory(dm));
	return 0;
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				size_t length, unsigned access)
{
	const char *call = "ibv_reg_dm_mr";
	struct av_mr_attr attr = {
		.kind = length ? AV_MR_MEMORY : AV_MR_EMPTY, .length = length, .access = access};
	struct av_mr *mr;

	if (!av_enter_as(call, dm) || check_range(call, device_memory(dm), offset, length))
		return NULL;
	if (!(access & IBV_ACCESS_ZERO_BASED))
		return av_fail_null(call, NULL, DM_NOT_ZERO_BASED, access);
	attr.address = device_memory(dm)->bytes + offset;
	mr = av_mr_create(av_pd(pd), &attr);
	if (!mr)
		return NULL;
	mr->ibv.addr = NULL;
	mr->object.provider = dm;
	device_memory(dm)->regions++;
	return &mr->ibv;
}

void av_device_memory_put(void *memory)
{
	device_memory(memory)->regions--;
}

void *av_verbs_device_memory(struct ibv_dm *dm, size_t *length)
{
	*length = device_memory(dm)->length;
	return device_memory(dm)->bytes;
}

void av_free_device_memory(struct av_verbs_context *context)
{
	av_list_each(node, &context->device_memory)
		release(av_container(node, struct device_memory, node));
}

void av_add_device_memory_ops(struct verbs_context *verbs)
{
	verbs->alloc_dm = alloc_dm;
	verbs->free_dm = free_dm;
	verbs->reg_dm_mr = reg_dm_mr;
}
