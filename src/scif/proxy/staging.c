#include "scif/proxy/staging.h"

#include <sys/mman.h>

#include "os/util.h"

/* Below this, starting a DMA costs more than the copy. */
#define SMALLEST_DMA 256
/* The signal words come after the slices, on a page of their own of any size. */
#define WINDOW_BYTES (STAGING_BYTES + (64U << 10))

int staging_open(struct staging *staging, scif_epd_t epd, struct ibv_pd *pd, unsigned access)
{
	void *memory = mmap(NULL, WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			    -1, 0);

	if (memory == MAP_FAILED)
		return errno;
	*staging = (struct staging){.epd = epd, .memory = memory};
	staging->offset =
		scif_register(epd, memory, WINDOW_BYTES, 0, SCIF_PROT_READ | SCIF_PROT_WRITE, 0);
	if (staging->offset == SCIF_REGISTER_FAILED)
		return errno;
	staging->mr = ibv_reg_mr(pd, memory, STAGING_BYTES, access);
	return staging->mr ? 0 : errno;
}

void staging_close(struct staging *staging)
{
	if (!staging->memory)
		return;
	if (staging->mr)
		ibv_dereg_mr(staging->mr);
	if (staging->offset != SCIF_REGISTER_FAILED && staging->epd != SCIF_OPEN_FAILED)
		scif_unregister(staging->epd, staging->offset, WINDOW_BYTES);
	munmap(staging->memory, WINDOW_BYTES);
}

bool take_slice(struct staging *staging, uint32_t length, struct slice *slice)
{
	uint32_t padded = (uint32_t)av_align_up(length, AV_CACHE_LINE);

	/* Starting again keeps a light load within the cache. */
	if (!staging->used)
		staging->head = 0;

	uint32_t gap = padded > STAGING_BYTES - staging->head ? STAGING_BYTES - staging->head : 0;

	if (gap + padded > STAGING_BYTES - staging->used)
		return false;
	*slice = (struct slice){(staging->head + gap) % STAGING_BYTES, length, gap + padded};
	staging->head = (slice->start + padded) % STAGING_BYTES;
	staging->used += slice->charged;
	return true;
}

void return_slice(struct staging *staging, struct slice slice)
{
	staging->used -= slice.charged;
}

struct ibv_sge sge_of(const struct staging *staging, struct slice slice)
{
	return (struct ibv_sge){(uintptr_t)staging->memory + slice.start, slice.length,
				staging->mr->lkey};
}

static int flags_for(uint32_t length)
{
	return length < SMALLEST_DMA ? SCIF_RMA_USECPU : 0;
}

bool pull(const struct staging *staging, uint32_t to, uint32_t length, off_t from)
{
	return !scif_readfrom(staging->epd, staging->offset + to, length, from, flags_for(length));
}

bool push(const struct staging *staging, uint32_t from, uint32_t length, off_t to, bool ordered)
{
	return !scif_writeto(staging->epd, staging->offset + from, length, to,
			     flags_for(length) | (ordered ? SCIF_RMA_ORDERED : 0));
}

static size_t word_of(uint32_t segment)
{
	return STAGING_BYTES + segment % WINDOW * sizeof(uint64_t);
}

/* Neither the zero that a word starts with, nor what its previous segment left there. */
static uint64_t value_of(uint32_t segment)
{
	return (uint64_t)segment + 1;
}

bool signal_when_done(struct staging *staging, uint32_t segment)
{
	return !scif_fence_signal(staging->epd, staging->offset + (off_t)word_of(segment),
				  value_of(segment), 0, 0,
				  SCIF_FENCE_INIT_SELF | SCIF_SIGNAL_LOCAL);
}

bool is_signalled(const struct staging *staging, uint32_t segment)
{
	return av_acquire((_Atomic uint64_t *)(staging->memory + word_of(segment))) ==
	       value_of(segment);
}
