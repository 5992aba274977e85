/* The general forms of av_own_read and av_own_write. Inside a hazard section. */
#pragma once

#include "memory/access/copy.h"
#include "memory/region/range.h"

enum av_own_how {
	AV_OWN_WRITE = 1 << 0, /* as av_copy_ordered */
	AV_OWN_WARY = 1 << 1,  /* ask the kernel first: free() may have unmapped it unseen */
};

bool av_own_access(av_range_id range_id, uint64_t address, void *buffer, size_t length,
		   unsigned how);
/* False if nothing writable is mapped there. A word without pages reads as 0. */
bool av_own_atomic(av_range_id range_id, uint64_t address, const struct av_atomic *atomic,
		   uint64_t *old);
