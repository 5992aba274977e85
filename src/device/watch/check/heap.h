/* How the library that replaces free under --check tells the checker. Safe at any time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whether anything is registered, and the caller is not the checker itself. */
bool av_check_watches_heap(void);
/* Before a block is freed. If true it overlaps a region, and av_check_freed must follow. */
bool av_check_freeing(uint64_t address, uint64_t length, const void *site);
void av_check_freed(uint64_t address, uint64_t length);
