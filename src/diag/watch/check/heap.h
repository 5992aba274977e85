/* How the library that replaces free under --check tells the checker. Safe at any time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether anything is registered, and the caller is not the checker itself. */
bool av_check_watches_heap(void);
/* Checks a block, and gives it to the allocator's own free. */
void av_check_free(void *block, size_t length, void (*release)(void *block), const void *site);
