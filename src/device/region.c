/* Memory regions and DMA mappings. */
#include <errno.h>
#include <stdlib.h>

#include "device/dependents.h"
#include "device/late_side.h"
#include "device/object.h"
#include "device/window.h"

enum {
	KNOWN_ACCESS = IBV_ACCESS_LOCAL_WRITE | AV_REMOTE_ACCESS | IBV_ACCESS_MW_BIND |
		       IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB,
	FLUSH_ACCESS = 3 << 8, /* IBV_ACCESS_FLUSH_GLOBAL and _PERSISTENT in newer headers */
	DMA_PAGE = 4096,
};

static bool check_attr(const struct av_mr_attr *attr, struct av_cause *cause)
{
	uint64_t address = (uintptr_t)attr->address;

	if (attr->access & ~(unsigned)(KNOWN_ACCESS | FLUSH_ACCESS | IBV_ACCESS_OPTIONAL_RANGE))
		return av_refuse(cause, ACCESS_UNKNOWN, attr->access);
	if (attr->access & FLUSH_ACCESS)
		return av_refuse(cause, UNSUPPORTED, attr->access & FLUSH_ACCESS);
	if (attr->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) &&
	    !(attr->access & IBV_ACCESS_LOCAL_WRITE))
		return av_refuse(cause, ACCESS_NEEDS_LOCAL_WRITE, attr->access);
	if (attr->kind == AV_MR_MEMORY && (!attr->length || attr->length > UINT64_MAX - address ||
					   attr->length - 1 > UINT64_MAX - attr->iova))
		return av_refuse(cause, REGION_RANGE, address, attr->length);
	return true;
}

static bool register_memory(const struct av_mr_attr *attr, av_range_id *range_id,
			    struct av_cause *cause)
{
	uint64_t address = (uintptr_t)attr->address, bad_address = 0;
	unsigned flags = 0;
	int error = 0;

	if (attr->access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND))
		flags |= AV_RANGE_WRITABLE;
	if (attr->access & IBV_ACCESS_ON_DEMAND)
		flags |= AV_RANGE_ON_DEMAND;
	if (!(attr->access & (IBV_ACCESS_LOCAL_WRITE | AV_REMOTE_ACCESS | IBV_ACCESS_MW_BIND)))
		flags |= AV_RANGE_PRIVATE;
	*range_id = 0;
	if (attr->kind == AV_MR_NULL)
		error = av_register_range(0, UINT64_MAX, AV_RANGE_VOID | AV_RANGE_WRITABLE,
					  range_id, &bad_address);
	else if (attr->kind == AV_MR_MEMORY)
		error = av_register_range(address, attr->length, flags, range_id, &bad_address);

	if (error == EFAULT)
		return av_refuse(cause, REGION_UNMAPPED, address, attr->length, bad_address);
	if (error == EACCES)
		return av_refuse(cause, REGION_READ_ONLY, address, attr->length, bad_address,
				 attr->access);
	return !error || av_refuse(cause, EXHAUSTED, AV_MAX_KEYS);
}

/* Returns 0 or an errno, reported. */
static int prepare(const char *call, struct av_pd *pd, const struct av_mr_attr *attr,
		   av_range_id *range_id)
{
	struct av_cause cause;
	int error = av_begin_call(call, pd->object.context);

	if (!error && !(check_attr(attr, &cause) && register_memory(attr, range_id, &cause)))
		error = av_report_call(call, "memory region", &cause);
	return error;
}

static void deregister(av_range_id range_id)
{
	if (range_id)
		av_deregister_range(range_id);
	else
		av_revoke(0, 0);
}

/* Under av_keys_lock. */
static void publish(struct av_mr *mr, struct av_pd *pd, const struct av_mr_attr *attr,
		    av_range_id range_id, uint32_t key)
{
	struct av_key_entry *entry = av_key_entry(av_arena, key);
	bool memory = attr->kind == AV_MR_MEMORY;

	mr->range_id = range_id;
	mr->access = attr->access;
	mr->iova = memory && (attr->keeps_iova || !(attr->access & IBV_ACCESS_ZERO_BASED))
			   ? attr->iova
			   : 0;
	mr->key = key;
	mr->ibv = (struct ibv_mr){
		.context = pd->ibv.context,
		.pd = &pd->ibv,
		.addr = attr->address,
		.length = memory || attr->kind == AV_MR_EMPTY ? attr->length : SIZE_MAX,
		.handle = key >> 8,
		.lkey = key,
		.rkey = attr->kind == AV_MR_DMA || attr->has_tag ? key : av_key_as_rkey(key),
	};
	entry->last_key = key;
	entry->kind = attr->kind == AV_MR_DMA ? AV_KEY_DMA_REGION : AV_KEY_REGION;
	entry->one_key = mr->ibv.rkey == key;
	entry->pd = pd->ibv.handle;
	entry->access = (uint8_t)(attr->access & KNOWN_ACCESS);
	entry->relaxed = attr->access & IBV_ACCESS_RELAXED_ORDERING;
	entry->range_id = range_id;
	entry->start = mr->iova;
	entry->length = mr->ibv.length;
	entry->address = (uintptr_t)attr->address;
	av_release(&entry->live_key, key);
}

struct av_mr *av_mr_create(struct av_pd *pd, const struct av_mr_attr *attr)
{
	AV_SLOW_CALL;
	static const char call[] = "ibv_reg_mr";
	av_range_id range_id = 0;

	if (prepare(call, pd, attr, &range_id))
		return NULL;
	struct av_mr *mr = av_object_new(call, AV_MR, struct av_mr, AV_MAX_REGIONS);

	av_lock(&av_keys_lock);
	uint32_t key = mr ? av_key_allocate() : 0;

	if (key)
		publish(mr, pd, attr, range_id,
			attr->has_tag ? (key & ~AV_KEY_TAG_MASK) | attr->tag : key);
	av_unlock(&av_keys_lock);
	if (!key) {
		if (mr)
			av_fail_call(call, "memory region", EXHAUSTED, AV_MAX_KEYS);
		deregister(range_id);
		free(mr);
		errno = ENOMEM;
		return NULL;
	}
	pthread_mutex_lock(&av_device_lock);
	pd->object.users++;
	av_object_add(&mr->object, AV_MR, pd->object.context);
	pthread_mutex_unlock(&av_device_lock);
	return mr;
}

/* Under av_device_lock. What arrived under the key is placed before the key dies. */
static int withdraw(const char *call, struct av_mr *mr)
{
	if (mr->access & IBV_ACCESS_LOCAL_WRITE)
		av_collect_all();

	av_lock(&av_keys_lock);
	unsigned windows = av_windows_bound_to(mr->key);

	if (!windows)
		av_key_kill(av_key_entry(av_arena, mr->key));
	av_unlock(&av_keys_lock);
	return windows ? av_refuse_in_use(call, "memory region", &mr->object, NULL) : 0;
}

int av_mr_change(struct av_mr *mr, struct av_pd *pd, const struct av_mr_attr *attr)
{
	AV_SLOW_CALL;
	static const char call[] = "ibv_rereg_mr";
	av_range_id range_id = 0;
	int error = av_check_usable(call, pd->object.context, &mr->object);

	if (!error)
		error = prepare(call, pd, attr, &range_id);
	if (error)
		return error;

	pthread_mutex_lock(&av_device_lock);
	error = withdraw(call, mr);
	av_range_id unused = error ? range_id : mr->range_id;

	if (!error) {
		av_revoke(0, mr->range_id);
		av_pd(mr->ibv.pd)->object.users--;
		pd->object.users++;
		av_lock(&av_keys_lock);
		publish(mr, pd, attr, range_id, mr->key);
		av_unlock(&av_keys_lock);
	}
	pthread_mutex_unlock(&av_device_lock);
	deregister(unused);
	return error;
}

static void free_key(uint32_t key, av_range_id range_id)
{
	deregister(range_id);
	av_lock(&av_keys_lock);
	av_key_free(key);
	av_unlock(&av_keys_lock);
}

int av_mr_destroy(struct av_mr *mr)
{
	AV_SLOW_CALL;
	if (av_inherited(&mr->object))
		return 0;
	pthread_mutex_lock(&av_device_lock);
	int error = withdraw("ibv_dereg_mr", mr);

	if (!error) {
		av_object_remove(&mr->object);
		av_pd(mr->ibv.pd)->object.users--;
	}
	pthread_mutex_unlock(&av_device_lock);
	if (!error) {
		free_key(mr->key, mr->range_id);
		av_object_free(&mr->object, mr);
	}
	return error;
}

uint64_t av_dma_map(void *memory, size_t length, bool device_reads, bool device_writes)
{
	static const char call[] = "ib_dma_map_single";
	struct av_mr_attr attr = {.address = memory, .length = length};
	struct av_cause cause;
	av_range_id range_id = 0;
	uint64_t start = 0;

	errno = av_device_start();
	if (errno)
		return 0;
	if (device_reads)
		attr.access |= IBV_ACCESS_REMOTE_READ;
	if (device_writes)
		attr.access |= IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
			       (device_reads ? IBV_ACCESS_REMOTE_ATOMIC : 0);
	if (length > UINT32_MAX - DMA_PAGE) {
		av_fail_call(call, "size", OVER_LIMIT, length, UINT32_MAX - DMA_PAGE);
		return 0;
	}
	if (!check_attr(&attr, &cause) || !register_memory(&attr, &range_id, &cause)) {
		av_report_call(call, "DMA mapping", &cause);
		return 0;
	}
	av_lock(&av_keys_lock);
	uint32_t key = av_key_allocate();

	if (key) {
		struct av_key_entry *entry = av_key_entry(av_arena, key);

		entry->kind = AV_KEY_DMA_MAPPING;
		entry->access = (uint8_t)attr.access;
		entry->range_id = range_id;
		entry->address = (uintptr_t)memory;
		entry->start = start = av_key_dma_base(key) + entry->address % DMA_PAGE;
		entry->length = length;
		av_release(&entry->live_key, key);
	}
	av_unlock(&av_keys_lock);
	if (!key) {
		deregister(range_id);
		av_fail_call(call, "DMA mapping", EXHAUSTED, AV_MAX_KEYS);
	}
	return start;
}

int av_dma_unmap(uint64_t dma_address)
{
	if (av_device_start())
		return EIO;
	av_collect_all();
	av_lock(&av_keys_lock);
	struct av_key_entry *entry = av_key_dma_entry(av_arena, dma_address);
	bool found = entry && entry->start == dma_address;

	if (found)
		av_key_kill(entry);
	av_unlock(&av_keys_lock);
	if (!found)
		return av_fail_call("ib_dma_unmap_single", "the DMA address", BAD_ARGUMENT,
				    dma_address);
	free_key(entry->last_key, entry->range_id);
	return 0;
}
