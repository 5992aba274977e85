/*
 * Our large mappings, of which only a little is ever touched. They are listed so that a program's
 * mlockall can leave them out. Nothing here uses malloc or libc's wrappers.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Private and zero. Both take whole pages. NULL with errno. */
void *av_map_sparse(size_t size);
void av_unmap_sparse(void *memory, size_t size);
/* The same at a given address, if that is free. */
void *av_map_sparse_at(void *address, size_t size);

/* Maps a file shared and writable, but not into children or core dumps. NULL with errno. */
void *av_map_shared(int fd, size_t size);
void av_unmap_shared(void *memory, size_t size);

/*
 * Lists a mapping that was made in another way. A forked child starts with an empty list of these.
 */
void av_mark_sparse(void *memory, size_t size);
void av_unmark_sparse(void *memory);

/* While the list is held, no sparse mapping is made or removed. */
void av_sparse_hold(void);
void av_sparse_release(void);
/* Under the hold. Finds the lowest listed range that overlaps [*start, *end), and narrows to it. */
bool av_sparse_find(uint64_t *start, uint64_t *end);
