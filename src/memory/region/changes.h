/* What must happen around the program's own changes to its mappings. Each keeps errno. */
#pragma once

#include <sys/types.h>

#include "os/util.h"

/*
 * Around munmap, or a call that replaces or moves the pages. Registered ranges keep the old ones.
 */
void av_before_unmap(void *address, size_t length);
void av_after_unmap(void *address, size_t length);
/* The length of the SysV segment that is attached there, if any of it matters to us; else 0. */
size_t av_segment_length(const void *address);

/* A memfd to stand behind shared anonymous memory, so that peers can map it too; or -1. */
int av_file_for_shared(size_t length, int flags);
/* After mmap gave a fresh range: whatever was registered there was unmapped unseen. */
void av_after_map(void *address, size_t length);
/* After a shared mapping of a file has been made. */
void av_after_map_file(void *address, size_t length, int fd);

/* Before mprotect takes a right away. Registered ranges ignore that. */
void av_before_protect(void *address, size_t length);

/*
 * Returns what madvise should, and has the kernel's part done by advise. Sets errno as that does.
 */
int av_advise(void *address, size_t length, int advice,
	      int (*advise)(void *address, size_t length, int advice));

/* Whether some of the pages are adopted, and so no longer the mapping that the program made. */
bool av_has_adopted(void *address, size_t length);
/* What mremap would do without moving, for such pages. False if there is no room. */
bool av_grow_in_place(void *address, size_t old_length, size_t new_length);
/* Makes one anonymous mapping of pages that adoption has left in pieces. False if it has not. */
bool av_rejoin(void *address, size_t length);
