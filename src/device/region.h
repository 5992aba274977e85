/* Memory regions, memory windows and DMA mappings. */
#pragma once

#include "device/domain.h"
#include "device/keys.h"

struct av_mr {
	struct ibv_mr ibv;
	struct av_object object;
	av_range_id range_id;
	unsigned access;
	uint32_t key; /* the program may write to ibv.lkey */
	uint64_t iova;
};

struct av_mw {
	struct ibv_mw ibv;
	struct av_object object;
	uint32_t key; /* as first issued; the program may write to ibv.rkey */
};

#define av_mr(pointer) ((struct av_mr *)(pointer))
#define av_mw(pointer) ((struct av_mw *)(pointer))

struct av_mr_attr {
	enum {
		AV_MR_MEMORY,
		AV_MR_NULL,
		AV_MR_EMPTY, /* of no length, which ibv_reg_mr refuses */
		AV_MR_DMA
	} kind;
	void *address;
	uint64_t length, iova;
	unsigned access; /* enum ibv_access_flags */
	bool keeps_iova; /* IBV_ACCESS_ZERO_BASED has no effect */
	bool has_tag;    /* the caller chooses the key's low byte */
	uint8_t tag;
};

struct av_mr *av_mr_create(struct av_pd *pd, const struct av_mr_attr *attr);
/* Gives the region a new PD, range and access. On failure it stays as it was. */
int av_mr_change(struct av_mr *mr, struct av_pd *pd, const struct av_mr_attr *attr);
int av_mr_destroy(struct av_mr *mr);

/* Windows of both types are bound by posting IBV_WR_BIND_MW. */
struct av_mw *av_mw_create(struct av_pd *pd, enum ibv_mw_type type);
int av_mw_destroy(struct av_mw *mw);

/* Makes memory reachable through AV_MR_DMA regions. The address is 0, with errno, on failure. */
uint64_t av_dma_map(void *memory, size_t length, bool device_reads, bool device_writes);
int av_dma_unmap(uint64_t dma_address);
