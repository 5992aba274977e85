/*
 * Where the rings of verbs queues come from: the program's allocators, huge pages, or plain ones.
 */
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api/mlx5/context.h"

enum {
	HUGE_PAGE = 2 << 20
};

static const char *variable_for(uint64_t resource)
{
	if (resource == MLX5DV_RES_TYPE_CQ)
		return "MLX_CQ_ALLOC_TYPE";
	return resource == MLX5DV_RES_TYPE_QP ? "MLX_QP_ALLOC_TYPE" : "MLX_SRQ_ALLOC_TYPE";
}

static bool map(struct av_ring_memory *memory, size_t size, int flags)
{
	void *address = mmap(NULL, size, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	if (address == MAP_FAILED)
		return false;
	memory->address = address;
	memory->size = size;
	return true;
}

/* Contiguous pages mean nothing without a bus, so the CONTIG types get plain ones. */
static bool map_as_asked(struct av_ring_memory *memory)
{
	const char *type = getenv(variable_for(memory->resource));
	bool must = type && !strcasecmp(type, "HUGE");
	bool may = must || (type && (!strcasecmp(type, "PREFER_HUGE") || !strcasecmp(type, "ALL")));

	if (may && map(memory, av_align_up(memory->size, HUGE_PAGE), MAP_HUGETLB))
		return true;
	return !must && map(memory, memory->size, 0);
}

/* False if the program leaves it to us. Otherwise the address is NULL if its allocator failed. */
static bool ask_program(struct av_mlx5_context *context, struct av_pd *domain, size_t page,
			struct av_ring_memory *memory)
{
	const struct av_parent_domain *parent = domain ? domain->object.provider : NULL;

	if (parent && parent->attr.alloc && parent->attr.free) {
		void *address = parent->attr.alloc(&domain->ibv, parent->attr.pd_context,
						   memory->size, page, memory->resource);

		if (address != av_pointer(UINTPTR_MAX)) { /* IBV_ALLOCATOR_USE_DEFAULT */
			memory->address = address;
			memory->domain = domain;
			memory->parent = *parent;
			return true;
		}
	}
	if (!context->allocators.alloc || !context->allocators.free)
		return false;
	memory->allocators = context->allocators;
	memory->address = memory->allocators.alloc(memory->size, memory->allocators.data);
	return true;
}

bool av_ring_allocate(const char *call, struct av_mlx5_context *context, struct av_pd *domain,
		      uint64_t resource, size_t size, struct av_ring_memory *memory)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);

	*memory = (struct av_ring_memory){.size = av_align_up(AV_MAX(size, 1), page),
					  .resource = resource};
	if (!ask_program(context, domain, page, memory))
		map_as_asked(memory);
	else if (memory->address)
		memset(memory->address, 0, memory->size);
	if (!memory->address)
		av_fail_call(call, variable_for(resource), RING_MEMORY, memory->size);
	return memory->address;
}

void av_ring_free(struct av_ring_memory *memory)
{
	if (!memory->address)
		return;
	if (memory->domain)
		memory->parent.attr.free(&memory->domain->ibv, memory->parent.attr.pd_context,
					 memory->address, memory->resource);
	else if (memory->allocators.free)
		memory->allocators.free(memory->address, memory->allocators.data);
	else
		munmap(memory->address, memory->size);
}
