/*
 * The standalone DEVX library has a private header of this name, which its own programs include.
 * Here contexts and handles are opaque: a program that reads their members does not compile.
 */
#ifndef ANYVERBS_DEVX_PRIV_H
#define ANYVERBS_DEVX_PRIV_H

#include "devx.h"

struct devx_context;

enum {
	MLX5_ADAPTER_PAGE_SIZE = 4096,
	MLX5_NUM_NON_FP_BFREGS_PER_UAR = 2,
};

#endif
