/* What must happen around the program's own changes to its mappings. Each keeps errno. */
#pragma once

#include "os/util.h"

/* Before munmap, or before a call that replaces the range but may fail and leave it. */
void av_before_unmap(void *address, size_t length);
void av_before_replace(void *address, size_t length);
/* After mmap gave a fresh range: whatever was pinned there was unmapped unseen. */
void av_after_map(void *address, size_t length);

/* Before a call that means something else for shared pages. Its pins, if it has any, go on working:
 * the result says whether it has. */
bool av_make_private(void *address, size_t length, bool keep_contents);

/* Before advice that memory/region/advice.h lists. */
void av_before_lasting_advice(void *address, size_t length);

/* Whether the range holds a private mapping of the pages file, which is not quite anonymous. */
bool av_has_remnant(void *address, size_t length);
/* Makes one anonymous mapping of a range that adoption has left in pieces. False if it has not. */
bool av_rejoin(void *address, size_t length);
