/* The kernel's short integer types, its allocation flags, and Barrelfish's dma_alloc. */
#ifndef ANYVERBS_LINUX_GFP_H
#define ANYVERBS_LINUX_GFP_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef uint64_t dma_addr_t;
typedef uint64_t genpaddr_t;

/* Accepted and ignored. */
typedef unsigned int gfp_t;
#define GFP_ATOMIC 0x20U
#define GFP_KERNEL 0xd0U

/* Zeroed pages, mapped for DMA both ways until the process ends. NULL on failure. */
void *dma_alloc(unsigned int size, genpaddr_t *phys);

#ifdef __cplusplus
}
#endif

#endif
