/* The checker's memory, which comes straight from the kernel. Under av_check_lock. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "diag/watch/check/state.h"

/* Sizes are powers of two. Small blocks are cut from chunks; each larger one is a mapping. */
#define SMALLEST_ORDER 6
#define CHUNK_BYTES ((size_t)256 << 10)
#define KEPT_BYTES ((size_t)64 << 20)

struct block {
	_Alignas(16) struct block *next_free;
	unsigned order;
};

static struct block *free_blocks[64];
static size_t kept_bytes; /* in mappings that are free */

static char *map(size_t size)
{
	long address = syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);

	return address == -1 ? NULL : av_pointer((uint64_t)address);
}

static struct block *cut(size_t size)
{
	static char *chunk;
	static size_t left;

	if (left < size) {
		chunk = map(CHUNK_BYTES);
		left = chunk ? CHUNK_BYTES : 0;
	}
	if (!chunk)
		return NULL;
	left -= size;
	return (struct block *)(chunk + left);
}

void *av_check_allocate(size_t size)
{
	unsigned order = 64 - (unsigned)__builtin_clzll(size + sizeof(struct block) - 1);

	order = AV_MAX(order, SMALLEST_ORDER);
	size = (size_t)1 << order;

	struct block *block = free_blocks[order];

	if (block) {
		free_blocks[order] = block->next_free;
		kept_bytes -= size < CHUNK_BYTES ? 0 : size;
	} else {
		block = size < CHUNK_BYTES ? cut(size) : (struct block *)map(size);
	}
	if (!block)
		return NULL;
	block->order = order;
	return block + 1;
}

void av_check_release(void *memory)
{
	if (!memory)
		return;

	struct block *block = (struct block *)memory - 1;
	size_t size = (size_t)1 << block->order;

	if (size >= CHUNK_BYTES && kept_bytes + size > KEPT_BYTES) {
		syscall(SYS_munmap, block, size);
		return;
	}
	kept_bytes += size < CHUNK_BYTES ? 0 : size;
	block->next_free = free_blocks[block->order];
	free_blocks[block->order] = block;
}
