/* DMA mappings. The device keeps them, as an IOMMU would; address 0 is never one. */
#include <sys/mman.h>

#include "api/kverbs/objects.h"
#include "memory/kernel.h"

u64 ib_dma_map_single(struct ib_device *device, void *cpu_addr, size_t size,
		      enum dma_data_direction direction)
{
	if (enter(device, cpu_addr))
		return 0;
	if ((unsigned)direction >= DMA_NONE) {
		av_fail_call(__func__, "direction", BAD_ARGUMENT, direction);
		return 0;
	}
	return av_dma_map(cpu_addr, size, direction != DMA_FROM_DEVICE, direction != DMA_TO_DEVICE);
}

int ib_dma_mapping_error(struct ib_device *device AV_UNUSED, u64 dma_addr)
{
	return dma_addr ? 0 : -ENOMEM;
}

void ib_dma_unmap_single(struct ib_device *device, u64 dma_addr, size_t size AV_UNUSED,
			 enum dma_data_direction direction AV_UNUSED)
{
	if (!enter(device))
		av_dma_unmap(dma_addr);
}

/* Mappings are coherent, so only the order of accesses is left to keep. */
void ib_dma_sync_single_for_cpu(struct ib_device *device AV_UNUSED, u64 dma_addr AV_UNUSED,
				size_t size AV_UNUSED, enum dma_data_direction direction AV_UNUSED)
{
	atomic_thread_fence(memory_order_acquire);
}

void ib_dma_sync_single_for_device(struct ib_device *device AV_UNUSED, u64 dma_addr AV_UNUSED,
				   size_t size AV_UNUSED,
				   enum dma_data_direction direction AV_UNUSED)
{
	atomic_thread_fence(memory_order_release);
}

/* The kernel maps the whole of the last page too. */
static void *allocate(const char *call, size_t size, u64 *dma_addr)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED) {
		av_fail_call(call, "size", BAD_ARGUMENT, size);
		return NULL;
	}
	*dma_addr = av_dma_map(memory, av_align_up(size, av_page_size()), true, true);
	if (*dma_addr)
		return memory;
	munmap(memory, size);
	return NULL;
}

void *ib_dma_alloc_coherent(struct ib_device *device, size_t size, u64 *dma_handle,
			    gfp_t flags AV_UNUSED)
{
	return enter(device, dma_handle) ? NULL : allocate(__func__, size, dma_handle);
}

void ib_dma_free_coherent(struct ib_device *device, size_t size, void *cpu_addr, u64 dma_handle)
{
	if (cpu_addr && !enter(device) && !av_dma_unmap(dma_handle))
		munmap(cpu_addr, size);
}

void *dma_alloc(unsigned int size, genpaddr_t *phys)
{
	return enter(phys) ? NULL : allocate(__func__, size, phys);
}
