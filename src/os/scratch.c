/* A fixed pool of scratch buffers. What does not fit in it gets a mapping of its own. */
#include "os/scratch.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/lock.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

enum {
	SLOTS = 64,
	SLOT_BYTES = AV_POOLED_SCRATCH_BYTES
};

static struct slot {
	AV_OWN_LINE struct av_lock taken;
	AV_OWN_LINE char bytes[SLOT_BYTES];
} slots[SLOTS];

/* Where a search starts. It moves on only past another thread's slot, so threads stay apart. */
static AV_THREAD_LOCAL unsigned first_slot, slots_held;

static void *take_slot(size_t size AV_UNUSED)
{
	for (unsigned step = 0; step < SLOTS; step++) {
		unsigned index = (first_slot + step) % SLOTS;
		struct slot *slot = &slots[index];

		if (av_load(&slot->taken.held) || !av_trylock(&slot->taken))
			continue;
		if (!slots_held++)
			first_slot = index;
		ASAN_POISON_MEMORY_REGION(slot->bytes, SLOT_BYTES);
		ASAN_UNPOISON_MEMORY_REGION(slot->bytes, size);
		return slot->bytes;
	}
	return NULL;
}

/* The mapping's first cache line holds its length. */
static void *map_buffer(size_t size)
{
	int saved = errno;
	long address = syscall(SYS_mmap, NULL, size + AV_CACHE_LINE, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);

	errno = saved;
	if (address == -1)
		return NULL;
	*(size_t *)av_pointer((uint64_t)address) = size + AV_CACHE_LINE;
	return av_pointer((uint64_t)address + AV_CACHE_LINE);
}

void *av_scratch_take(size_t size)
{
	for (unsigned round = 0;; av_back_off(&round)) {
		void *buffer = size <= SLOT_BYTES ? take_slot(size) : NULL;

		if (buffer || (buffer = map_buffer(size)))
			return buffer;
	}
}

void av_scratch_return(void *buffer)
{
	uintptr_t offset = (uintptr_t)buffer - (uintptr_t)slots;

	if (offset < sizeof(slots)) {
		slots_held--;
		av_unlock(&slots[offset / sizeof(*slots)].taken);
		return;
	}

	size_t *length = av_pointer((uintptr_t)buffer - AV_CACHE_LINE);

	syscall(SYS_munmap, length, *length);
}
